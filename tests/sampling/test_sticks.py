import functools

import jax
import numpy as np
import pytest
from scipy import stats

import dirwrap
from dirwrap import PAPER_LOG_FLOOR
from tests.compiling import quick_compiling
from tests.sampling.checks import assert_mean

pytestmark = pytest.mark.optimised

scores = functools.partial(dirwrap.dirichlet_scores, implementation="sticks")
P = np.float32([0.5, 0.3, 0.15, 0.05, 0.0])


@pytest.mark.parametrize("beta", [0.1, 1.0])
def test_single_draws_are_dirichlet(key, beta):
    draws = np.float64(scores(key, np.tile(beta * P, (40_000, 1)), 1).mean)
    np.testing.assert_allclose(draws.sum(axis=1), 1, atol=1e-6)
    assert not draws[:, -1].any()
    # Shares under 1e-7 are left with another class, so the test is on the range that shows.
    edges = np.array([1e-5, 1e-3, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 0.999])
    for c in range(4):
        expected = np.diff(stats.beta(beta * P[c], beta * (1 - P[c])).cdf([0, *edges, 1]))
        counts = np.bincount(np.searchsorted(edges, draws[:, c]), minlength=len(expected))
        assert stats.chisquare(counts, expected * len(draws)).pvalue > 1e-3
    covariance = (np.diag(P) - np.outer(P, P)) / (beta + 1)
    np.testing.assert_allclose(np.cov(draws.T), covariance, atol=3e-3)
    assert abs(np.corrcoef(draws[1:, 0], draws[:-1, 0])[0, 1]) < 0.02


@pytest.mark.parametrize(
    "log_floor", [PAPER_LOG_FLOOR, -2.0, np.float32([-9, -3, -np.inf, -1, -1]), -np.inf]
)
def test_scores_match_those_of_gamma_draws(key, log_floor):
    alpha = np.float32([1e-30, 1e-4, 0.01, 0.1, 0.5, 1])[:, None] * P
    floor = np.broadcast_to(np.float32(log_floor), alpha.shape)
    ours, theirs = (
        f(key, alpha, 100_001, log_floor=floor) for f in (scores, dirwrap.dirichlet_scores)
    )
    np.testing.assert_allclose(ours.mean, theirs.mean, atol=0.008)
    np.testing.assert_allclose(ours.variation_ratio, theirs.variation_ratio, atol=0.008)
    np.testing.assert_allclose(ours.expected_entropy, theirs.expected_entropy, atol=0.004)


def test_the_floor_spreads_a_one_hot_row_of_a_thousand_classes(key):
    mean = scores(key, 0.0115 * np.eye(1000)[-1], 50_000, log_floor=PAPER_LOG_FLOOR).mean
    assert mean[-1] == pytest.approx(0.60, abs=0.015)


def test_an_invalid_or_too_concentrated_row_is_nan_alone(key):
    alpha = np.float32([[0.1, 0.2], [-0.1, 0.2], [np.nan, 0.2], [0, 0], [1, 1], [0.5, 0.5]])
    np.testing.assert_array_equal(np.isnan(scores(key, alpha, 20).entropy), [0, 1, 1, 1, 1, 0])


def test_the_gradient_is_that_of_gamma_draws(key):
    def gradient(implementation):
        mean = functools.partial(dirwrap.dirichlet_mean, implementation=implementation)
        return jax.jit(jax.grad(lambda alpha: mean(key, alpha, 100)[0]))(P)

    np.testing.assert_array_equal(gradient("sticks"), gradient("xla"))


@quick_compiling()
def test_sticks_are_automatic_where_they_are_valid_and_faster(key):
    host = jax.devices("cpu")[0]
    # Fast; valid but slow; and valid for one row only.
    totals = np.float32([[0.01, 0.1], [0.9, 0.9], [0.01, 1.5]])
    key, alpha = jax.device_put((key, totals[..., None] * np.full(200, 1 / 200)[None, None]), host)

    def means(implementation):
        mean = functools.partial(dirwrap.dirichlet_mean, implementation=implementation)
        return jax.vmap(lambda alpha: mean(key, alpha, 20))(alpha)

    automatic = means(None)
    direct = [dirwrap.dirichlet_mean(key, one, 20) for one in alpha]
    np.testing.assert_allclose(direct, automatic, atol=1e-6)
    np.testing.assert_allclose(automatic[0], means("sticks")[0], atol=1e-6)
    np.testing.assert_allclose(automatic[1:], means("xla")[1:], atol=1e-6)


def test_sticks_on_a_lattice_are_unbiased_and_have_less_variance(key):
    means = np.float64(scores(key, np.tile(0.1 * P, (4000, 1)), 100).mean)
    assert_mean(means, P)
    independent = (P * (1 - P)).sum() / 1.1 / 100
    assert means.var(axis=0).sum() < independent / 5
