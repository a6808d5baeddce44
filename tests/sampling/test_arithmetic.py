"""Deterministic checks of the pieces that make one variate."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from dirwrap.sampling import bits, coefficients, elementary, gamma, refit

pytestmark = pytest.mark.optimised


def variate(alpha, first, second):
    """Natural log of the variate, in units of α + 1."""
    alpha = jnp.float32(alpha)
    value = gamma.evaluate(gamma.coefficients(alpha, alpha + 1), gamma.noise(first, second))
    return np.asarray(value, np.float64) * np.log(2)


@pytest.mark.parametrize(
    ("first", "second", "word", "expected"),
    [
        (0, 0, 0, (0xFF1DAE59, 0x6CD10DF2)),
        (0xFFFFFFFF, 0xFFFFFFFF, 0xFFFFFFFF, (0x2C3F628B, 0xAB4FD7AD)),
        (0x243F6A88, 0x85A308D3, 0x13198A2E, (0xDD7CE038, 0xF62A4C12)),
    ],
)
def test_philox_gives_the_known_answers_of_random123(first, second, word, expected):
    seed = jnp.uint32(word), jnp.uint32(0)
    assert tuple(map(int, bits.philox(seed, jnp.uint32(first), jnp.uint32(second)))) == expected


def test_log2_of_a_complement_keeps_the_digits_of_a_tiny_gap():
    gap = np.geomspace(1e-10, 1 - 2**-24, 1_000_001).astype(np.float32)
    expected = np.log1p(-np.float64(gap)) / np.log(2)
    np.testing.assert_allclose(jax.jit(elementary.log2_complement)(gap), expected, rtol=2e-6)


@pytest.mark.parametrize("peak", [None, 0.05, 0.5, 0.81])
def test_a_fine_uniform_is_uniform_wherever_it_is_folded(peak):
    words = (np.arange(2**16) * 2**16 + 2**15).astype(np.uint32)
    slopes = peak and (2.0**-31 / peak, 2.0**-31 / (1 - peak))
    ordered = np.sort(bits.fine_uniform(words, slopes))
    np.testing.assert_allclose(ordered, words / 2**32, atol=2**-16)


def test_log2_on_every_uniform():
    x = np.arange(1, 2**24, 2, dtype=np.float32) / 2**24
    np.testing.assert_allclose(jax.jit(elementary.log2)(x), np.log2(x, dtype=float), rtol=2e-6)


def test_exp2():
    x = np.linspace(-125, 20, 1_000_001, dtype=np.float32)
    np.testing.assert_allclose(jax.jit(elementary.exp2)(x), np.exp2(x, dtype=float), rtol=3e-7)
    edges = jax.jit(elementary.exp2)(jnp.array([0, -127, -1e38, -jnp.inf, jnp.nan]))
    np.testing.assert_array_equal(edges, [1, 0, 0, 0, np.nan])


@pytest.mark.parametrize(
    "alpha",
    [1e-30, 1e-3, 0.05, 0.3, 0.449, 0.45, 0.5, 0.6, 0.77, 1, 1.6, 2.5, 9, 70, 1e3, 1e4, 1e6],
)
def test_cdf_error_is_below_5e_5(alpha):
    # A boosted variate is the quantile of Gamma(α + 1) plus an independent term. Adding that cannot
    # raise the largest CDF error, and the tests of the logarithm bound its own by 1e-6.
    ends = np.arange(2**12) * 2**7
    centre = 2**30 + np.arange(-(2**12), 2**12) * 2**7
    words = np.r_[ends, 2**31 - 1 - ends, centre, np.arange(0, 2**31, 2**14)].astype(np.uint32)
    shape = alpha + (alpha < gamma.SMALLEST_SHAPE)
    terms = gamma.coefficients(jnp.float32(alpha), jnp.float32(shape))
    noise = gamma.noise(words, words)._replace(log_uniform=0.0)
    quantile = np.exp2(np.float64(gamma.evaluate(terms, noise))) * shape
    uniform = (np.float64(bits.signed_uniform(words)) + 1) / 2
    reached = special.gammainc(shape, quantile)
    assert np.abs(reached - uniform).max() < 5e-5
    # The tails are right in relative terms too, out to the generator's last word.
    tail = np.minimum(uniform, 1 - uniform)
    assert (np.abs(reached - uniform) / tail).max() < 0.05


@pytest.mark.parametrize("alpha", [2.5e-37, 1e-30, 1e-3, 1, 1e6])
def test_extreme_words_give_finite_variates(alpha):
    extremes = np.array([0, 2**31 - 1, 2**31, 2**32 - 1], np.uint32)
    assert np.isfinite(variate(alpha, *np.meshgrid(extremes, extremes))).all()


@pytest.mark.parametrize("alpha", [1e-3, 0.01, 0.1, 1.0, 30.0, 1e4])
def test_mean_slope_is_trigamma(alpha):
    # The slope is a sum of one term for each word, so an even grid integrates both.
    words = (np.arange(2**18) * 2**14 + 2**13).astype(np.uint32)
    slope = gamma.evaluate(gamma.slope_coefficients(jnp.float32(alpha)), gamma.noise(words, words))
    mean = np.float64(slope).mean() * np.log(2)
    assert float(mean) == pytest.approx(special.polygamma(1, alpha), rel=2e-4)


@pytest.mark.parametrize("alpha", [1e-3, 0.3, 0.45, 2.0, 70.0, 1e4])
def test_the_written_slope_is_that_of_autodiff(alpha):
    noise = gamma.noise(*np.random.default_rng(0).integers(2**32, size=(2, 2**10), dtype=np.uint32))
    alpha = jnp.float32(alpha)
    _, expected = jax.jvp(
        lambda a: gamma.evaluate(gamma.coefficients(a, 1.0), noise), (alpha,), (jnp.float32(1),)
    )
    slope = gamma.evaluate(gamma.slope_coefficients(alpha), noise)
    np.testing.assert_allclose(slope, expected, rtol=1e-4)


@pytest.mark.parametrize("alpha", [0.45, 0.6, 1.0, 2.5, 70.0, 1e4])
def test_each_slope_is_that_of_scipys_quantile(alpha):
    words = (np.arange(2**10) * 2**21 + 2**20).astype(np.uint32)
    uniform = (np.float64(bits.signed_uniform(words)) + 1) / 2
    low, high = (np.log2(special.gammaincinv(alpha * x, uniform)) for x in (1 - 1e-5, 1 + 1e-5))
    slope = gamma.evaluate(gamma.slope_coefficients(jnp.float32(alpha)), gamma.noise(words, words))
    error = np.abs(np.float64(slope) * (2e-5 * alpha) / (high - low) - 1)
    # The polynomial's derivative is least accurate at the end of its range, α = 0.45.
    assert error.max() < (0.05 if alpha < 1 else 0.01)
    assert error.mean() < 0.002


def test_the_script_reproduces_the_coefficients():
    np.testing.assert_allclose(refit.fit_log2(), coefficients.LOG2, atol=1e-6)
    np.testing.assert_allclose(refit.fit_exp2(), coefficients.EXP2, atol=1e-6)
    np.testing.assert_allclose(refit.fit_quantile(), coefficients.QUANTILE, atol=1e-3)
