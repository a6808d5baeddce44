"""Base-2 logarithm and exponential from bit operations and short polynomials.

They skip the special cases that a draw never meets, which makes them about three times as fast
as XLA's on a CPU. They have no derivatives: the sampler supplies its own.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dirwrap.sampling.coefficients import EXP2, LOG2

_MANTISSA_BITS = 23
_EXPONENT_BIAS = 127
_BITS_OF_SQRT_HALF = 0x3F3504F3
# Adding this rounds a small float to an integer, which then sits in the sum's low bits.
_ROUNDER, _BITS_OF_ROUNDER = 1.5 * 2**23, 0x4B400000

Table = Sequence[Sequence[float]]


def polynomial(coefficients: Sequence[Array | float], x: Array) -> Array:
    """Evaluate a polynomial whose coefficients are listed from the lowest power up.

    The even and the odd powers form two independent chains, which a core can run side by side.
    """
    square = x * x

    def horner(terms: Sequence[Array | float]) -> Array | float:
        return terms[0] if len(terms) == 1 else terms[0] + square * horner(terms[1:])

    return horner(coefficients[0::2]) + x * horner(coefficients[1::2])


def polynomials(table: Table, x: Array, factor: Array) -> Iterable[Array]:
    """`factor` times the polynomial of each row of the table."""
    return tuple(factor * polynomial(row, x) for row in table)


def stacked_polynomials(table: Table, x: Array, factor: Array) -> Iterable[Array]:
    """`polynomials` as one stacked array, so that XLA compiles one loop instead of one a row."""
    columns = np.array(table, np.float32).T.reshape(-1, len(table), *[1] * x.ndim)
    return factor[None] * polynomial(list(columns), x[None])


def log2(x: Array) -> Array:
    """Logarithm of a positive normal float32, to a relative error of 2e-6."""
    return _log2_of_parts(*_split(x))


def log2_complement(x: Array) -> Array:
    """`log2(1 - x)` for `x` in [0, 1], accurate even for a tiny `x`. At 1 it gives -25."""
    exponent, excess = _split(jnp.maximum(1 - x, 2.0**-25))
    return _log2_of_parts(exponent, jnp.where(exponent == 0, -x, excess))


def _split(x: Array) -> tuple[Array, Array]:
    """Write `x` as `2**exponent * (1 + excess)`, with the second factor as near 1 as can be."""
    bits = lax.bitcast_convert_type(x, jnp.int32)
    exponent = (bits - _BITS_OF_SQRT_HALF) >> _MANTISSA_BITS
    return exponent, lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), jnp.float32) - 1


def _log2_of_parts(exponent: Array, excess: Array) -> Array:
    return exponent.astype(jnp.float32) + excess * polynomial(LOG2, excess)


def exp2(x: Array) -> Array:
    """`2**x` for `x < 127`, to a relative error of 3e-7: exactly 1 at 0, and 0 from -127 down."""
    x = jnp.where(x < -_EXPONENT_BIAS, jnp.float32(-_EXPONENT_BIAS), x)
    exponent = lax.bitcast_convert_type(x + _ROUNDER, jnp.int32) - _BITS_OF_ROUNDER
    rest = x - exponent.astype(jnp.float32)
    power = lax.bitcast_convert_type((exponent + _EXPONENT_BIAS) << _MANTISSA_BITS, jnp.float32)
    return power * (1 + rest * polynomial(EXP2, rest))


def _multiply(word: Array, factor: int) -> tuple[Array, Array]:
    """The upper and the lower 32 bits of a word's product with a uint32 constant.

    Each half is returned in the low 32 bits of a uint64. A CPU multiplies in 64-bit lanes, so a
    chain of products is faster if it never narrows them. `lax.mulhi` is no substitute: older
    releases of JAX lack it, and in jax 0.10 it fails on a mesh.
    """
    product = (word.astype(jnp.uint64) & np.uint64(2**32 - 1)) * np.uint64(factor)
    return product >> np.uint64(32), product


class Instructions(NamedTuple):
    """The operations of a draw for which a device may have a faster form."""

    multiply: Callable[[Array, int], tuple[Array, Array]] = _multiply  # needs 64-bit types enabled
    sqrt: Callable[[Array], Array] = jnp.sqrt
    rough_log2: Callable[[Array], Array] = log2  # near 1, a small absolute error is enough
    exp2: Callable[[Array], Array] = exp2
    polynomials: Callable[[Table, Array, Array], Iterable[Array]] = polynomials


PORTABLE = Instructions()
