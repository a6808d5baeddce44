"""β as evidence, and what follows from the wrapper's Dirichlet."""

import jax
import numpy as np
import pytest
from scipy import special

import dirwrap
from dirwrap.wrapper.auto.teaching import pick_greedily, plan_labels
from dirwrap.wrapper.dirichlet import Layer, plain_summary
from dirwrap.wrapper.inputs import Inputs
from tests.problems import clusters, hide

pytestmark = pytest.mark.filterwarnings("ignore::dirwrap.UnlabelledClassWarning")
KEY = jax.random.key(0)
TRAIN, TEST = clusters(2000), clusters(2000, seed=1)


@pytest.fixture(scope="module")
def wrappers():
    return {n: dirwrap.fit(KEY, *TRAIN[:2], hide(TRAIN[2], n)) for n in (0, 100, 2000)}


def test_labels_add_evidence(wrappers):
    scores = [dirwrap.score(wrapper, *TEST[:2]) for wrapper in wrappers.values()]
    assert (np.diff([np.median(one.beta) for one in scores]) > 0).all()
    assert (np.diff([one.mutual_information.mean() for one in scores]) < 0).all()


def test_rows_of_another_kind_have_little_evidence(wrappers):
    strange = TEST[0] + np.random.default_rng(0).normal(size=32) * 1.5
    for wrapper in wrappers.values():
        beta = np.r_[tuple(dirwrap.concentration(wrapper, x, TEST[1]) for x in (TEST[0], strange))]
        assert dirwrap.error_auroc(-beta, np.arange(4000) < 2000) > 0.95


def test_evidence_is_where_the_labels_are():
    rng = np.random.default_rng(0)
    x, p = rng.uniform(-1, 1, (2000, 2)), np.tile([0.7, 0.3], (2000, 1))
    labels = np.where(x[:, 0] < 0, np.sin(4 * x[:, 1]) > 0, -1)
    beta = dirwrap.concentration(dirwrap.fit(KEY, x, p, labels), x, p)
    assert np.median(beta[x[:, 0] < -0.2]) > 3 * np.median(beta[x[:, 0] > 0.5])


def test_the_closed_form_matches_the_draws(wrappers):
    rows = TEST[0][:64], TEST[1][:64]
    exact = dirwrap.score(wrappers[100], *rows)
    drawn = dirwrap.sample_scores(KEY, wrappers[100], *rows, 4000)
    np.testing.assert_allclose(drawn.mean, exact.mean, atol=0.005)
    np.testing.assert_allclose(drawn.mutual_information, exact.mutual_information, atol=0.01)
    np.testing.assert_allclose(drawn.variation_ratio, exact.variation_ratio, atol=0.08)


def test_mutual_information_against_scipy():
    beta = np.float32(np.logspace(-3, 5, 50))
    q = np.float32(np.random.default_rng(0).dirichlet(np.ones(5), 50))
    wide, alpha = beta.astype(float), beta[:, None].astype(float) * q
    gaps = special.digamma(alpha + 1) - np.log(alpha)
    expected = np.sum(q * gaps, axis=1) - special.digamma(wide + 1) + np.log(wide)
    found = jax.jit(plain_summary)(Layer(beta, q)).mutual_information
    np.testing.assert_allclose(found, expected, rtol=1e-3)


def test_the_interval_holds_its_share_of_the_draws(wrappers):
    scores = dirwrap.score(wrappers[100], TEST[0][:64], TEST[1][:64])
    low, high = dirwrap.error_interval(scores, 0.8)
    draws = np.asarray(dirwrap.sample_dirichlet(KEY, scores.beta[:, None] * scores.mean, 4000))
    errors = np.sum(draws * (np.arange(10) != scores.answer[:, None]), axis=2)
    doubtful = (scores.error_probability > 0.1) & (scores.error_probability < 0.9)
    inside = np.mean((low <= errors) & (errors <= high), axis=0)
    assert doubtful.sum() > 5
    assert ((low <= scores.error_probability) & (scores.error_probability <= high)).all()
    np.testing.assert_allclose(inside[doubtful], 0.8, atol=0.03)
    with pytest.raises(dirwrap.InputError, match="level is 90"):
        dirwrap.error_interval(scores, 90)


def test_the_picks_match_refitting_the_process_for_each_candidate():
    rows = np.float32(np.random.default_rng(0).normal(size=(50, 12)) / 2)
    weights = np.linspace(0.2, 0.5, 50, dtype="f4")

    def variances(labelled):
        precision = np.eye(12) + rows[labelled].T @ rows[labelled]
        return np.einsum("nf,fn->n", rows, np.linalg.solve(precision, rows.T))

    def gain(labelled, row):
        fall = variances(labelled) - variances([*labelled, row])
        return weights[row] * np.delete(weights * fall, row).sum()

    labelled = []
    for pick in pick_greedily(rows, weights, 8):
        free = [row for row in range(50) if row not in labelled]
        assert pick == max(free, key=lambda row: gain(labelled, row))
        labelled.append(pick)


def test_the_plan_avoids_the_rows_already_asked_for(wrappers):
    def inputs(rows):
        x, p = TEST[0][rows], TEST[1][rows]
        return Inputs(x, p, p[:, :0], p.argmax(axis=1))

    model, covered = jax.device_get(wrappers[0].model), TEST[2] < 5
    asked = inputs(500 + np.flatnonzero(covered[500:]))
    picks = plan_labels(model, asked, inputs(np.arange(500)), 40)
    assert covered[picks].mean() < 0.25
