"""Log-gamma variates with no rejection step.

For α of 0.45 or more, a variate is `log Quantile[Gamma(α)](u₁)` for one uniform u₁. It is
approximated by a polynomial in the *deviate*, a cheap transform of u₁ that is nearly normal. For a
smaller α the quantile bends too sharply for the polynomial. Such an α is *boosted*: the quantile is
taken at α + 1, and a second uniform corrects for that exactly:

    log Gamma(α) = log Quantile[Gamma(α + 1)](u₁) + log(u₂) / α.

The polynomial's coefficients depend on α alone, so they are computed once and shared by all draws.
Logarithms are in base 2 throughout.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import bits
from dirwrap.sampling.coefficients import QUANTILE
from dirwrap.sampling.elementary import PORTABLE, Instructions, log2_complement, polynomial

LOG2_E = 1 / math.log(2)

# The draws from one key jump where α crosses this value, so it avoids the common priors 0.5 and 1.
SMALLEST_SHAPE = 0.45

# Below these, log(u₂) / α and its derivative in α would overflow float32.
SMALLEST_ALPHA = 1e-36
SMALLEST_SLOPED_ALPHA = 1e-15


class Coefficients(NamedTuple):
    """The part of a variate that depends on α alone. A variate is linear in it."""

    constant: Array
    powers: Iterable[Array]  # the coefficients of deviate¹, deviate², and so on
    log_uniform: Array


class Noise(NamedTuple):
    """The part of a variate that depends on the random words alone."""

    deviate: Array
    log_uniform: Array


def is_boosted(alpha: Array) -> Array:
    """Whether a variate needs its second uniform."""
    return (alpha > 0) & (alpha < SMALLEST_SHAPE)


def coefficients(
    alpha: Array, unit: Array | float, *, using: Instructions = PORTABLE
) -> Coefficients:
    """The coefficients of `log2(Gamma(alpha) / unit)`.

    They give minus infinity for α = 0, and NaN for α < 0.
    """
    shape = _shape(alpha)
    scale = lax.rsqrt(shape)
    first = scale * polynomial(QUANTILE[0], scale) + LOG2_E * jnp.log(shape / unit)
    rest = using.polynomials(QUANTILE[1:], scale, scale)
    first = jnp.where(alpha == 0, -jnp.inf, jnp.where(alpha > 0, first, jnp.nan))
    inverse = 1 / jnp.maximum(alpha, SMALLEST_ALPHA)
    return Coefficients(first, rest, jnp.where(is_boosted(alpha), inverse, 0))


def slope_coefficients(alpha: Array, *, using: Instructions = PORTABLE) -> Coefficients:
    """The coefficients of the derivative of `log2(Gamma(alpha))` in α, at fixed noise."""
    # The derivative is written by hand, because Mosaic GPU cannot lower the sums that `jax.jvp`
    # makes.
    shape = _shape(alpha)
    scale = lax.rsqrt(shape)
    derivatives = [[(power + 1) * c for power, c in enumerate(row)] for row in QUANTILE]
    factor = -0.5 * scale**3
    first = factor * polynomial(derivatives[0], scale) + LOG2_E / shape
    rest = using.polynomials(derivatives[1:], scale, factor)
    inverse = 1 / jnp.maximum(alpha, SMALLEST_SLOPED_ALPHA)
    last = jnp.where(is_boosted(alpha), -inverse * inverse, 0)
    return Coefficients(first, rest, last)


def _shape(alpha: Array) -> Array:
    """The parameter of the gamma distribution whose quantile is taken."""
    return jnp.where(alpha < SMALLEST_SHAPE, alpha + 1, alpha)


def deviate(centred: Array, *, using: Instructions = PORTABLE) -> Array:
    """The variable of the quantile's polynomial, `±sqrt(-log2(1 - v²))`, from `v = 2·u₁ - 1`."""
    squared = -using.rough_log2((1 - centred) * (1 + centred))
    # The deviate is nearly proportional to the normal quantile of u₁, and far cheaper.
    magnitude = using.sqrt(squared)
    signed = jnp.where(centred < 0, -magnitude, magnitude)
    # Near the median, rounding 1 - v² loses the digits of v. The transform is linear there.
    return jnp.where(centred * centred < 4e-4, math.sqrt(LOG2_E) * centred, signed)


def noise(first_word: Array, second_word: Array) -> Noise:
    """The noise of one independent variate, from two random words."""
    gap = bits.fine_uniform(second_word)
    return Noise(deviate(bits.signed_uniform(first_word)), log2_complement(gap))


def evaluate(coefficients: Coefficients, noise: Noise) -> Array:
    """The variate that `coefficients` describe."""
    quantile = polynomial((coefficients.constant, *coefficients.powers), noise.deviate)
    return quantile + noise.log_uniform * coefficients.log_uniform
