"""Counter-based random words, and the uniforms made from them."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dirwrap._compat import enable_x64
from dirwrap.sampling.elementary import PORTABLE, Instructions

_ROUNDS = 10
_MULTIPLIER = 0xD256D193
_KEY_INCREMENT = 0x9E3779B9

Seed = tuple[Array, Array]


# A lattice hashes several times with the same shapes, and `jit` lets those calls share one trace.
@functools.partial(jax.jit, static_argnames="using", inline=True)
def philox(
    seed: Seed, first: Array, second: Array, *, using: Instructions = PORTABLE
) -> tuple[Array, Array]:
    """Hash two uint32 counters into two words, with 10 rounds of Philox-2x32 (Salmon et al. 2011).

    It is written out here so that XLA can fuse it on a CPU, and so that it lowers inside kernels.
    Philox-2x32 takes a key of one word, so the seed's second word is mixed into the second counter.
    Two seeds then share no draws even if their first words happen to be equal.
    """
    key, second = seed[0], second ^ seed[1]
    with enable_x64(True):
        for done in range(_ROUNDS):
            round_key = key + np.uint32(done * _KEY_INCREMENT % 2**32)
            high, low = using.multiply(first, _MULTIPLIER)
            first, second = high ^ (second.astype(low.dtype) ^ round_key.astype(low.dtype)), low
        return first.astype(jnp.uint32), second.astype(jnp.uint32)


def scale(word: Array, factor: int, *, using: Instructions = PORTABLE) -> Array:
    """Map a word to a whole number below `factor`, as `floor(word · factor / 2³²)`."""
    with enable_x64(True):
        return using.multiply(word, factor)[0].astype(jnp.uint32)


def uniform(word: Array) -> Array:
    """Map a word to an odd multiple of 2⁻²⁴ in (0, 1). The result is never 0 or 1."""
    return (_signed(word >> 8) | 1).astype(jnp.float32) * 2.0**-24


def signed_uniform(word: Array) -> Array:
    """Map a word to an odd multiple of 2⁻²⁴ in (-1, 1). The result is never -1 or 1.

    The map is a tent: it rises over the first half of the words and falls over the second. A
    lattice's words wrap around from 2³² to 0, and the tent keeps a smooth function of the uniform
    from jumping there.
    """
    folded = _signed(word) ^ (_signed(word) >> 31)
    return (((folded >> 6) | 1) - 2**24).astype(jnp.float32) * 2.0**-24


def fine_uniform(word: Array, slopes: tuple[Array, Array] | None = None) -> Array:
    """Map a word to (0, 1], in steps of about 1e-9 near 0. Near 1 the result may round to 1.

    With `slopes` the map is a tent, which rises at the first slope and falls at the second. Their
    reciprocals must sum to 2³¹, so that the tent's peak is 1.
    """
    rising = _signed(word >> 1) | 1
    if slopes is None:
        return rising.astype(jnp.float32) * 2.0**-31
    falling = rising ^ (2**31 - 2)
    up, down = slopes
    return jnp.minimum(rising.astype(jnp.float32) * up, falling.astype(jnp.float32) * down)


def _signed(word: Array) -> Array:
    return lax.bitcast_convert_type(word, jnp.int32)
