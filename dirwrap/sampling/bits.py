"""Counter-based random words, and the uniforms made from them."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dirwrap._compat import enable_x64
from dirwrap.sampling.elementary import PORTABLE, Instructions

_ROUNDS = 10
_MULTIPLIER = 0xD256D193
_KEY_INCREMENT = 0x9E3779B9

Seed = tuple[Array, Array]


def philox(
    seed: Seed, first: Array, second: Array, *, using: Instructions = PORTABLE
) -> tuple[Array, Array]:
    """Hash two uint32 counters with Philox-2x32 at its full 10 rounds (Salmon et al. 2011).

    JAX has this generator too. It is spelt out here so that it fuses on a CPU and lowers inside
    kernels. Its key is a single word, so the seed's other word moves the second counter: two
    seeds then share no draws even if their keys happen to be equal.
    """
    key, second = seed[0], second ^ seed[1]
    with enable_x64(True):
        for done in range(_ROUNDS):
            round_key = key + np.uint32(done * _KEY_INCREMENT % 2**32)
            high, low = using.multiply(first, _MULTIPLIER)
            first, second = high ^ (second.astype(low.dtype) ^ round_key.astype(low.dtype)), low
        return first.astype(jnp.uint32), second.astype(jnp.uint32)


def scale(word: Array, factor: int, *, using: Instructions = PORTABLE) -> Array:
    """`word / 2³²` times a uint32, rounded down."""
    with enable_x64(True):
        return using.multiply(word, factor)[0].astype(jnp.uint32)


def uniform(word: Array) -> Array:
    """Map a word to an odd multiple of 2⁻²⁴ in (0, 1), so never to an end."""
    return (_signed(word >> 8) | 1).astype(jnp.float32) * 2.0**-24


def signed_uniform(word: Array) -> Array:
    """Map a word to an odd multiple of 2⁻²⁴ in (-1, 1), so never to an end.

    It rises over half the words and falls back over the rest. That fold is for the lattice, whose
    words wrap around: it joins the two ends, so that a smooth function has no jump there.
    """
    folded = _signed(word) ^ (_signed(word) >> 31)
    return (((folded >> 6) | 1) - 2**24).astype(jnp.float32) * 2.0**-24


def fine_uniform(word: Array, slopes: tuple[Array, Array] | None = None) -> Array:
    """Map a word to (0, 1], in steps of about 1e-9 near 0. Near 1 it may round to the end.

    With `slopes`, whose reciprocals sum to 2³¹, it rises at the first and falls back at the second.
    """
    rising = _signed(word >> 1) | 1
    if slopes is None:
        return rising.astype(jnp.float32) * 2.0**-31
    falling = rising ^ (2**31 - 2)
    up, down = slopes
    return jnp.minimum(rising.astype(jnp.float32) * up, falling.astype(jnp.float32) * down)


def _signed(word: Array) -> Array:
    return lax.bitcast_convert_type(word, jnp.int32)
