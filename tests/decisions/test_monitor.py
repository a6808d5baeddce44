"""The monitor's alarms and estimates, on generated changes whose truth is known."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import dirwrap
from dirwrap.decisions import drift
from experiments.monitoring import as_table
from experiments.task import Rows

KEY, RUNS, ROWS = jax.random.key(0), 20, 500


def draw(rng, size=ROWS, *, positive=0.1, factor=1.0, offset=0.0):
    """The black box is calibrated while a tenth of the rows are positive and `factor` is 1."""
    labels, x = np.int32(rng.random(size) < positive), rng.standard_normal((size, 8), np.float32)
    x[:, 0] += 2 * labels
    x[:, 5] += offset
    p = factor * special.expit(2 * x[:, :1] - 2 - np.log(9))
    return Rows(x, np.hstack([1 - p, p]), labels)


@pytest.fixture(scope="module")
def wrapper():
    rng = np.random.default_rng(0)
    fitted = dirwrap.fit(KEY, *draw(rng, 2000))
    return dirwrap.certify(fitted, *draw(rng, 2000), max_risk=0.05)[0]


def mixed_up(rows):
    return rows.take(np.argsort(rows.predictions[:, 1]))._replace(embeddings=rows.embeddings)


UNCHANGED = {
    "plain": draw,
    "forty rows": lambda rng: draw(rng, 40),
    "each row three times": lambda rng: draw(rng, 170).take(np.arange(510) // 3),
    "a shift too small to matter": lambda rng: draw(rng, 2000, offset=0.05),
}
CHANGED = {
    "black_box": lambda rng: draw(rng, factor=0.3),
    "class_shares": lambda rng: draw(rng, positive=0.3),
    "other_rows": lambda rng: draw(rng, offset=1),
    "mixed_up": lambda rng: mixed_up(draw(rng)),
}


@pytest.mark.parametrize("name", UNCHANGED)
def test_unchanged_rows_seldom_raise_an_alarm(wrapper, name):
    rng = np.random.default_rng(1)
    alarms = sum(dirwrap.monitor(wrapper, *UNCHANGED[name](rng)).alarm for _ in range(2 * RUNS))
    assert alarms <= stats.binom.ppf(0.95, 2 * RUNS, 0.05)


def test_a_group_is_one_draw(wrapper):
    rng, groups, alarms = np.random.default_rng(1), np.arange(ROWS) // 10, np.zeros(2)
    for _ in range(RUNS // 2):
        x, p, _ = draw(rng, ROWS // 10).take(groups)
        x = x + rng.normal(size=x.shape) * (np.arange(8) > 3) * 0.8
        x[:, 4:] /= np.hypot(1, 0.8)
        alarms += [dirwrap.monitor(wrapper, x, p, groups=one).alarm for one in (groups, None)]
    assert alarms[0] <= 1 < 5 < alarms[1]


@pytest.mark.parametrize("cause", CHANGED)
def test_a_change_is_caught_and_named_and_the_accuracy_follows(wrapper, cause):
    rng = np.random.default_rng(2)
    tables = [CHANGED[cause](rng) for _ in range(RUNS)]
    results = [dirwrap.monitor(wrapper, *rows[:2]) for rows in tables]
    assert sum(one.alarm for one in results) >= 0.95 * RUNS
    assert sum(one.cause == cause for one in results) >= 0.8 * RUNS
    estimated = np.mean([one.accuracy.estimated for one in results])
    assert estimated == pytest.approx(np.mean([rows.correct for rows in tables]), abs=0.02)


def test_labels_find_a_change_that_nothing_else_shows(wrapper):
    x, p, labels = draw(rng := np.random.default_rng(3), 2000)
    flipped = np.where(rng.random(2000) < 0.1, 1 - labels, labels)
    found = dirwrap.monitor(wrapper, x, p, np.where(np.arange(2000) < 400, flipped, -1))
    assert (found.alarm, found.cause, found.certificate.status) == (True, "none", "broken")
    assert found.accuracy.labelled == 400


def test_labels_on_the_doubtful_rows_alone_test_nothing(wrapper):
    x, p, labels = draw(np.random.default_rng(3), 2000)
    found = dirwrap.monitor(wrapper, x, p, np.where(p[:, 1] > 0.1, labels, -1))
    assert (found.alarm, found.certificate.status, found.accuracy.measured) == (
        False,
        "untested",
        None,
    )
    assert "not a random sample" in found.notes[0]


def test_a_new_certificate_moves_the_reference_unless_an_old_promise_stays(wrapper):
    rng = np.random.default_rng(4)
    fresh, later = (draw(rng, 2000, positive=0.3) for _ in range(2))
    renewed, _ = dirwrap.certify(wrapper, *fresh, max_risk=0.1)
    found = dirwrap.monitor(renewed, *later[:2])
    assert not found.alarm
    assert found.accuracy.estimated == pytest.approx(later.correct.mean(), abs=0.025)
    assert dirwrap.monitor(dirwrap.certify(wrapper, *fresh, sets=0.9)[0], *later[:2]).alarm


def test_the_reference_does_not_grow_with_the_rows(wrapper):
    assert max(np.size(leaf) for leaf in jax.tree.leaves(wrapper.record.reference)) < 500


def test_score_refuses_mixed_up_features_and_no_selection_of_rows(wrapper):
    rows = draw(np.random.default_rng(5), 2000)
    with pytest.raises(dirwrap.InputError, match="Was the table sorted"):
        dirwrap.score_table(KEY, wrapper, as_table(mixed_up(rows)))
    with pytest.raises(dirwrap.InputError, match="Was the table sorted"):
        dirwrap.certify(wrapper, *mixed_up(rows), max_risk=0.1)
    assert dirwrap.score_table(KEY, wrapper, as_table(mixed_up(rows)), trust_features=True).rows
    chance = rows.predictions[:, 1]
    selections = (
        chance > 0.5,
        chance < 0.01,
        abs(chance - 0.1) < 0.03,
        ~rows.correct,
        np.arange(500) % 5,
        np.argsort(chance),
        [0],
    )
    for selection in selections:
        assert not dirwrap.score_table(KEY, wrapper, as_table(rows.take(selection))).notes


@pytest.mark.parametrize("variances", [[2, 2, 2], [5, 1, 0.2, 0.1]])
def test_the_tail_of_a_squared_distance_matches_simulation(variances):
    squares = np.square(np.random.default_rng(0).normal(size=(200_000, len(variances)))) @ variances
    assert drift._tail(np.quantile(squares, 0.99), np.diag(variances)) == pytest.approx(0.01, 0.1)
