"""Promises within strata, sets, and the tests of a promise, on scores whose truth is known."""

import numpy as np
import pytest
from scipy import special, stats

from dirwrap.decisions.by_label import thresholds_by_label
from dirwrap.decisions.sets import find_cutoffs
from dirwrap.decisions.strata import Acceptance, column_strata, share_delta
from dirwrap.decisions.thresholds import Sample
from dirwrap.decisions.verdicts import any_looks, far_worse, judge, one_look


def at_most(rate, runs):
    """A count that a true `rate` exceeds once in a thousand tries."""
    return stats.binom.ppf(0.999, runs, rate)


def calibrated(rng, size, shares):
    logits = np.log(shares) + 3 * rng.normal(size=(size, len(shares)))
    q = special.softmax(logits, axis=1)
    return 1 - q.max(axis=1), q.argmax(axis=1), (logits + rng.gumbel(size=q.shape)).argmax(axis=1)


@pytest.mark.parametrize("shares", [(0.97, 0.03), (0.6, 0.3, 0.1)])
def test_every_true_class_keeps_its_promise(shares):
    rng, count, broken, coverage = np.random.default_rng(0), len(shares), 0, []
    future, future_answers, future_labels = calibrated(rng, 100_000, shares)
    for _ in range(60):
        uncertainty, answers, labels = calibrated(rng, 2000, shares)
        samples = {
            k: [Sample(uncertainty[labels == k], answers[labels == k] == k)] for k in range(count)
        }
        found = thresholds_by_label(samples, uncertainty, answers, count, 0.15, 0.2)
        accepted = future < np.array([found[k] for k in range(count)])[future_answers]
        excess = accepted * ((future_answers != future_labels) - 0.15)
        broken += (np.bincount(future_labels, excess) > 0).any()
        coverage.append(accepted.mean())
    assert broken <= at_most(0.2, 60)
    assert np.mean(coverage) > 0.6


def test_a_class_without_labels_leaves_nothing_certified_by_label():
    right = {0: [Sample(np.zeros(500), np.ones(500, bool))]}
    assert not thresholds_by_label(right, np.zeros(500), np.zeros(500, int), 2, 0.1, 0.05)


def test_only_strata_that_could_pass_take_a_share_of_delta():
    sizes = {
        0: 500,
        1: 3,
        2: 72,
        3: 70,
    }  # 59 rows certify 5% alone, 72 as one of two, and 80 of three
    samples = {code: [Sample(np.zeros(size), np.ones(size))] for code, size in sizes.items()}
    assert share_delta(samples, 0.05, 0.05) == ([0, 2], 0.025)


def test_values_are_matched_as_a_spreadsheet_leaves_them():
    strata = column_strata("shop", np.arange(5), ["007", "North", "7", "", "new"])
    assert list(strata.look_up({"7": 1, "north": 2, "": 3}, -1)) == [1, 2, 1, 3, -1]


@pytest.mark.parametrize("copies", [1, 5])
def test_a_cutoff_covers_with_the_promised_chance_and_no_more(copies):
    # The scores are uniform, so a cutoff is itself the share of new rows that it misses.
    rng = np.random.default_rng(0)
    draws = (np.repeat(rng.random(300), copies) for _ in range(1000))
    cutoffs = [find_cutoffs({0: [Sample(one, one, 1 / copies)]}, 0.9, 0.05)[0] for one in draws]
    assert 15 < np.sum(np.array(cutoffs) > 0.1) <= at_most(0.05, 1000)


def test_28_rows_certify_no_sets_at_90_percent_and_29_do():
    found = [find_cutoffs({0: [Sample(np.ones(n), np.ones(n))]}, 0.9, 0.05) for n in (28, 29)]
    assert found == [{}, {0: pytest.approx(1, abs=1e-3)}]


def chance_of_alarm(test, true_risk, looks=600):
    """Exactly, if the test of a risk of 5% is run at 5% after every label."""
    alive, limit = np.ones(1), 1
    for rows in range(1, looks + 1):
        alive = np.convolve(alive, [1 - true_risk, true_risk])
        while limit <= rows and test(rows, limit, 0.05) > 0.05:
            limit += 1
        alive[limit:] = 0
    return 1 - alive.sum()


def test_the_sequential_test_may_be_read_after_every_label():
    assert chance_of_alarm(any_looks, 0.05) < 0.05 < 0.2 < chance_of_alarm(one_look, 0.05)
    assert chance_of_alarm(any_looks, 0.1) > 0.95


@pytest.mark.parametrize(
    ("errors", "weight", "status"),
    [(20, 1, "holds"), (24, 1, "unclear"), (40, 1, "broken"), (40, 0.1, "unclear")],
)
def test_a_promise_is_broken_only_beyond_chance(errors, weight, status):
    rejected = np.arange(250) >= 200
    samples = {
        3: [Sample(rejected, np.arange(250) >= errors, weight)],
        0: [Sample(rejected, ~rejected)],
    }
    assert judge(samples, 0.1, 0.05, one_look) == (status, 200, errors, 3)


def test_a_class_is_named_only_if_it_is_far_worse_and_not_by_chance():
    counts = {"a little": (5000, 350), "by chance": (10, 2), "plainly": (100, 30), "never": (0, 0)}
    records = [Acceptance(name, 9999, n, e, 0, e / max(n, 1)) for name, (n, e) in counts.items()]
    assert [one.name for one in far_worse(records, 0.05)] == ["plainly"]
