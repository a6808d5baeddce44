"""The lattice design. Copies of a row are its independent repeats, and give standard errors."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import dirwrap
from dirwrap.sampling import lattice
from dirwrap.sampling.elementary import PORTABLE
from tests.compiling import quick_compiling
from tests.sampling.checks import assert_beta, assert_mean, assert_uncorrelated

pytestmark = pytest.mark.optimised

REPEATS = 20_000
# At 20 draws, four classes get searched generators and the others random ones.
ALPHA = np.float32([0.3, 7.0, 0.05, 0.5, 1.0, 0.44])


def copies(alpha, count=REPEATS):
    return np.broadcast_to(np.float32(alpha), (count, *np.shape(alpha)))


@pytest.fixture(scope="module")
def draws():
    return np.float64(
        dirwrap.sample_dirichlet(jax.random.key(1), copies(ALPHA), 20, design="lattice")
    )


@pytest.mark.parametrize("index", [0, 1, 10, 19])
def test_each_draw_is_dirichlet(draws, index):
    for column, a in enumerate(np.float64(ALPHA)):
        assert_beta(draws[index, :, column], a, ALPHA.sum() - a)
    exact = stats.dirichlet(np.float64(ALPHA))
    centred = draws[index] - exact.mean()
    assert_mean(centred[:, :, None] * centred[:, None, :], exact.cov())


def test_means_and_gradients_are_unbiased(key, fused):
    mean, pullback = jax.vjp(lambda alpha: fused.mean(key, alpha, 20), copies(ALPHA))
    first = np.eye(len(ALPHA))[0]
    total = ALPHA.sum()
    assert_mean(mean, ALPHA / total)
    assert_mean(pullback(copies(first))[0], (first - ALPHA[0] / total) / total)


def test_rows_and_keys_are_independent(draws):
    other = dirwrap.sample_dirichlet(jax.random.key(2), copies(ALPHA), 20, design="lattice")
    for ours, theirs in [(draws[3], other[3]), (draws.mean(axis=0), other.mean(axis=0))]:
        for transform in (lambda x: x, lambda x: np.abs(x - x.mean())):
            values = transform(ours[:, 1])
            assert_uncorrelated(values, transform(theirs[:, 1]))
            for lag in (1, 2, 16):
                assert_uncorrelated(values[:-lag], values[lag:])


def test_two_rows_may_be_compared_draw_by_draw(key):
    # Were their points in the same order, the gap between two rows would hardly vary over draws.
    pairs = dirwrap.sample_beta(key, np.full((2, 4000), 3.0), 3.0, 101, design="lattice")
    close = np.abs(pairs[:, 0] - pairs[:, 1]) < 0.1
    assert close.mean(axis=0).var() < 1.1 * close.var() / 101


def variances(key, alpha, num_samples, repeats, design):
    """Those of the mean, the expected entropy and the votes, for each row."""
    points = np.asarray(
        dirwrap.sample_dirichlet(key, copies(alpha, repeats), num_samples, design=design)
    )
    entropy = special.entr(points).sum(axis=-1, keepdims=True)
    votes = points == points.max(axis=-1, keepdims=True)
    return np.array([x.mean(axis=0).var(axis=0).sum(axis=-1) for x in (points, entropy, votes)])


@pytest.mark.parametrize(("num_samples", "classes"), [(2, 2), (16, 2), (20, 5), (30, 3)])
def test_the_variance_is_never_much_above_that_of_independent_draws(key, num_samples, classes):
    # Two equal classes leave the most to their interplay, which is what a lattice can magnify.
    alpha = np.outer([0.01, 0.1, 1, 100], np.where(np.arange(classes) < classes - 2, 1e-3, 1))
    ours, plain = (
        variances(key, alpha, num_samples, 30_000, design) for design in ("lattice", "independent")
    )
    assert (ours / plain).max() < 1.1


@pytest.mark.parametrize(
    ("alpha", "num_samples", "gain"),
    [
        ([0.007, 0.003], 1000, 30),
        ([30.0, 4.0, 300.0], 1000, 5000),
        ([0.0] * 20 + [0.35, 0.15], 1000, 30),  # the leading classes get the searched generators
        ([30.0, 4.0, 300.0], 200_003, 500),  # too many draws for a search
    ],
)
def test_the_mean_has_far_less_variance(key, fused, alpha, num_samples, gain):
    mean = np.array(alpha) / sum(alpha)
    independent = (mean * (1 - mean)).sum() / (sum(alpha) + 1) / num_samples
    found = np.float64(fused.mean(key, copies(alpha, 60), num_samples))
    assert np.square(found - mean).sum(axis=1).mean() < independent / gain


@pytest.mark.parametrize("num_points", [7, 20, 210, 1000, 1024, 30_030, 99_991])
@quick_compiling()
def test_every_coordinate_visits_every_stratum(key, num_points):
    words = jax.random.bits(key, (2, 40))
    steps = np.asarray(lattice.step(num_points, jnp.arange(40), *words, PORTABLE), np.int64)
    generators = np.rint(steps * num_points / 2**32).astype(int)
    assert all(math.gcd(generator, num_points) == 1 for generator in generators)
    np.testing.assert_allclose(steps, generators * 2**32 / num_points, rtol=0, atol=3)


def test_random_generators_are_equally_likely(key):
    words = jax.random.bits(key, (2, 16_000))
    steps = np.asarray(lattice.step(60, jnp.full(16_000, 99), *words, PORTABLE))
    _, counts = np.unique(np.rint(steps / 2**32 * 60), return_counts=True)
    assert len(counts) == 16
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("design", ["lattice", "independent"])
def test_finite_differences_hold_at_round_and_equal_concentrations(key, design):
    alpha = jnp.array([0.5, 1.0, 1.0, 2.0, 0.25])
    mean = functools.partial(dirwrap.dirichlet_mean, key, num_samples=50, design=design)
    direction = jnp.array([1.0, -1.0, 1.0, 1.0, -1.0])
    difference = (mean(alpha + 1e-3 * direction) - mean(alpha - 1e-3 * direction)) / 2e-3
    slope = jax.jit(jax.grad(lambda alpha: mean(alpha)[1]))(alpha) @ direction
    assert slope == pytest.approx(float(difference[1]), abs=2e-4)


@quick_compiling()
def test_averages_default_to_the_lattice_and_returned_draws_do_not(key):
    alpha = ALPHA[None]
    draw = functools.partial(dirwrap.sample_dirichlet, key, alpha)
    spread = draw(20, design="lattice").mean(axis=0)
    np.testing.assert_allclose(dirwrap.dirichlet_mean(key, alpha, 20), spread, atol=1e-6)
    np.testing.assert_allclose(dirwrap.dirichlet_scores(key, alpha, 20).mean, spread, atol=1e-6)
    np.testing.assert_allclose(draw(20), draw(30)[:20], atol=1e-6)
    with pytest.raises(ValueError, match=r"design is 'sobol'; use one of"):
        draw(20, design="sobol")
