"""Seeded comparisons with SciPy. Tolerances are five standard errors."""

import jax
import numpy as np
import pytest
from scipy import special, stats

import dirwrap
from dirwrap import PAPER_LOG_FLOOR
from tests.sampling.checks import assert_beta, assert_mean, assert_uncorrelated

pytestmark = pytest.mark.optimised

DRAWS = 200_000
ALPHAS = np.array(
    [
        [1.0, 1.0, 1.0],
        [0.3, 0.5, 0.9],
        [0.02, 0.05, 0.01],
        [0.2, 4.0, 37.0],
        [900.0, 150.0, 20.0],
        [1e6, 3e5, 5e5],
    ],
    np.float32,
)


@pytest.fixture(scope="module")
def draws():
    return np.asarray(dirwrap.sample_dirichlet(jax.random.key(1), ALPHAS, DRAWS), np.float64)


@pytest.mark.parametrize("row", range(len(ALPHAS)))
def test_marginals_moments_and_covariances(draws, row):
    alpha, points = ALPHAS[row].astype(float), draws[:, row]
    np.testing.assert_allclose(points.sum(axis=-1), 1, atol=1e-6)
    for column, a in enumerate(alpha):
        assert_beta(points[:, column], a, alpha.sum() - a)
        assert_mean(points[:, column] ** 3, stats.beta(a, alpha.sum() - a).moment(3))
    exact = stats.dirichlet(alpha)
    assert_mean(points, exact.mean())
    centred = (points - exact.mean()) / np.sqrt(exact.var())
    correlation = exact.cov() / np.sqrt(np.outer(exact.var(), exact.var()))
    assert_mean(centred[:, :, None] * centred[:, None, :], correlation)


def test_rows_draws_and_keys_are_independent(key):
    first, second = (
        np.asarray(dirwrap.sample_dirichlet(half, np.ones_like(ALPHAS), DRAWS))
        for half in jax.random.split(key)
    )
    assert_uncorrelated(first[:, 0, 0], second[:, 0, 0])
    for lag in (1, 2, 16, 1024):
        assert_uncorrelated(first[:-lag, 0, 0], first[lag:, 0, 0])
    for row in range(1, len(ALPHAS)):
        for column in range(3):
            assert_uncorrelated(first[:, 0, 2], first[:, row, column])


def test_floored_draws_match_a_scipy_simulation(key):
    alpha, floor = np.array([0.02, 0.005, 0.0]), np.array([-30.0, -31.0, -29.5])
    generator = np.random.default_rng(0)
    log_gamma = stats.loggamma.rvs(
        np.maximum(alpha, 1e-300), size=(DRAWS, 3), random_state=generator
    )
    expected = special.softmax(np.maximum(log_gamma, floor), axis=-1)
    points = np.asarray(dirwrap.sample_dirichlet(key, alpha, DRAWS, log_floor=floor), float)
    for ours, theirs in zip(points.T, expected.T, strict=True):
        assert stats.ks_2samp(ours.round(4), theirs.round(4)).pvalue > 1e-4


def test_beta(key):
    a, b = np.array([0.5, 2.0, 280.0, 0.001]), np.array([0.5, 7.0, 203.0, 0.001])
    values = np.asarray(dirwrap.sample_beta(key, a, b, 5 * DRAWS))
    for column in range(4):
        assert_beta(values[:, column], a[column], b[column])
    assert_mean((values[:, 3] > 0.4) & (values[:, 3] < 0.6), 0.000405)
    assert not (values[:, 3] == 0.5).any()


@pytest.mark.parametrize("scale", [1e-37, 1e-30, 1e-12, 1e-4])
def test_tiny_concentrations_pick_a_corner_in_proportion(key, scale):
    shares = np.array([[0.25, 0.25, 0.25, 0.25], [0.1, 0.2, 0.3, 0.4]])
    points = np.asarray(dirwrap.sample_dirichlet(key, 4 * scale * shares, DRAWS))
    np.testing.assert_allclose(points.sum(axis=-1), 1, atol=1e-6)
    assert_mean(points, shares)


def test_the_smallest_concentrations_keep_their_ratio(key, fused):
    assert fused.mean(key, np.array([9e-37, 1e-37]), DRAWS)[0] == pytest.approx(0.9, abs=0.003)


def test_a_class_with_one_part_in_a_hundred_million_gets_it(key, fused):
    # It shows in about ten draws of a billion, and a lattice does not leave that to chance.
    mean = fused.mean(key, np.array([1, 1e-8]), 10**9)
    assert mean[1] == pytest.approx(1e-8, rel=0.3, abs=0)


def test_zero_concentrations_give_exact_zeros(key):
    points = np.asarray(dirwrap.sample_dirichlet(key, np.array([0.09, 0.085, 0, 0, 0]), DRAWS))
    assert (points[:, 2:] == 0).all()
    assert_mean(points[:, 0], 0.09 / 0.175)


def test_the_floor_gives_the_papers_wrongly_labelled_point(key, fused):
    p = np.array([1.13e-3, 0.99887, 8.86e-24])
    scores = fused.scores(key, 1.06e-4 * p, DRAWS, log_floor=PAPER_LOG_FLOOR)
    np.testing.assert_allclose(scores.mean, [0.330, 0.339, 0.330], atol=1.5e-3)
    assert scores.entropy == pytest.approx(1.098, abs=1e-3)
    np.testing.assert_allclose(fused.mean(key, 1.06e-4 * p, DRAWS), p, atol=4e-4)


@pytest.mark.parametrize(("classes", "beta", "top"), [(3, 0.01, 0.72), (1000, 0.0115, 0.60)])
def test_the_floor_spreads_a_one_hot_row(key, fused, classes, beta, top):
    alpha = beta * np.eye(classes)[1]
    mean = fused.mean(key, alpha, 50_000, log_floor=PAPER_LOG_FLOOR)
    assert mean[1] == pytest.approx(top, abs=0.015)


def test_tied_classes_share_a_vote(key, fused):
    scores = fused.scores(key, 1e-4 * np.eye(3), DRAWS, log_floor=PAPER_LOG_FLOOR)
    np.testing.assert_allclose(scores.variation_ratio, 0.661, atol=2e-3)


def test_expected_entropy_and_mutual_information(key, fused):
    alpha = np.float64(np.r_[ALPHAS[:5], [[0.5, 2.0, 0.0]]])
    mean = alpha / alpha.sum(axis=1, keepdims=True)
    exact = special.digamma(alpha.sum(axis=1) + 1) - (mean * special.digamma(alpha + 1)).sum(axis=1)
    scores = fused.scores(key, alpha, DRAWS)
    np.testing.assert_allclose(scores.expected_entropy, exact, rtol=3e-3)
    information = special.entr(mean).sum(axis=1) - exact
    np.testing.assert_allclose(scores.mutual_information, information, rtol=3e-3)
