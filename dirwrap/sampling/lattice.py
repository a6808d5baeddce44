"""Generators for a rank-1 lattice of M points. Coordinate `j` of point `m` is `m·z_j / M mod 1`.

A generator `z` with no factor in common with M visits every multiple of 1/M once. That removes
nearly all the error that comes from single coordinates, and leaves the error from coordinates that
act together. A search for generators that suit each other removes much of that too, but only for a
few coordinates. The other coordinates get random generators, because any fixed choice would
correlate the same pairs of them in every call.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dirwrap.sampling import bits
from dirwrap.sampling.elementary import Instructions

_FEWEST_GENERATORS = 3
_MOST_SEARCHED = 20
_MOST_SEARCHED_POINTS = 2**17
_LARGEST_SEARCH = 2**22  # candidates times points, which takes about 0.1 s


def is_worthwhile(num_points: int) -> bool:
    """Whether M has enough generators. With too few, a lattice can lose to independent draws."""
    return _count_generators(num_points) >= _FEWEST_GENERATORS


@functools.cache
def searched_generators(num_points: int) -> tuple[int, ...]:
    """Generators that work well together, the best first.

    This is the component-by-component construction. Each generator in turn minimises the variance
    for functions whose Fourier coefficients fall as 1/h, as those of a step function do. A very
    large lattice gets no searched generators: the search would be slow, and random generators are
    seldom a bad match when there are so many to choose from.
    """
    if num_points > _MOST_SEARCHED_POINTS:
        return ()
    # Points m and M - m mirror each other, and so do generators z and M - z.
    half = np.arange(1, num_points // 2 + 1)
    candidates = half[np.gcd(half, num_points) == 1]
    if len(candidates) > (affordable := _LARGEST_SEARCH // len(half)):
        # Take a scrambled subset. Evenly spaced candidates would be bad matches for each other, and
        # NumPy's random streams may change between releases.
        candidates = candidates[np.argsort(candidates**3 % 1_000_003, kind="stable")[:affordable]]
    fraction = candidates[:, None] * half % num_points / num_points
    kernel = 2 * np.pi**2 * (fraction**2 - fraction + 1 / 6)
    product = np.where(2 * half == num_points, 1.0, 2.0)
    repeats = np.zeros(len(candidates))
    chosen: list[int] = []
    for position in range(min(len(candidates), math.isqrt(num_points), _MOST_SEARCHED)):
        # Rounded, so that every machine breaks the ties between equally good candidates alike.
        cost = (kernel @ product + repeats).round(7)
        cost[chosen] = np.inf
        chosen.append(int(cost.argmin()))
        weight = 0.3 / (1 + position)  # how much this coordinate is expected to matter
        product *= 1 + weight * kernel[chosen[-1]]
        # Which of two classes is larger depends on the sum or difference of their coordinates. Each
        # value of that repeats gcd(z ± z', M) times, so penalise the repeats.
        for other in candidates[chosen[-1]] * np.array([1, -1]):
            repeats += 2 * weight * np.gcd(candidates + other, num_points)
    return tuple(candidates[chosen].tolist())


@functools.partial(jax.jit, static_argnames=("num_points", "using"), inline=True)  # to trace once
def step(
    num_points: int, position: Array, own_word: Array, row_word: Array, using: Instructions
) -> Array:
    """The lattice's step in words, `2³²·z / M`, for the searched generator `z` at `position`.

    A position beyond the searched generators gets a random generator, chosen by `own_word`.

    All of a row's searched generators are multiplied by one random generator, chosen by `row_word`.
    That keeps the row's set of points and shuffles their order, so that draw `m` of one row is not
    correlated with draw `m` of another.
    """
    whole, fraction = divmod(2**64 // num_points, 2**32)

    def over_points(generator: Array) -> tuple[Array, Array]:
        """The first 32 binary places of `generator / M`, and the next 32."""
        first = generator * np.uint32(whole) + bits.scale(generator, fraction, using=using)
        return first, generator * np.uint32(fraction)

    chosen, _ = over_points(_random_generator(num_points, own_word, using))
    if generators := searched_generators(num_points):
        searched = 0 * chosen
        for index, generator in enumerate(generators):
            searched = jnp.where(position == index, np.uint32(generator), searched)
        high, low = over_points(_random_generator(num_points, row_word, using))
        # A searched generator has 16 bits at most, so the low places' carry cannot overflow.
        ordered = high * searched + (((low >> 16) * searched) >> 16)
        chosen = jnp.where(position < len(generators), ordered, chosen)
    return chosen | 1  # an odd step never repeats a word, however many points there are


def _random_generator(num_points: int, word: Array, using: Instructions) -> Array:
    """A uniformly random generator, modulo M.

    A generator has a non-zero remainder by each prime factor of M. Each remainder is read from the
    word as one digit, and the digits are combined as in the Chinese remainder theorem.
    """
    primes = _prime_factors(num_points)
    period = math.prod(primes)
    generator = 0 * word + np.uint32(sum(period // prime for prime in primes))
    digits = [(prime - 1, period // prime) for prime in primes] + [(num_points // period, period)]
    for base, place in digits:
        if base > 1:
            generator += bits.scale(word, base, using=using) * np.uint32(place)
            word *= np.uint32(base)
    return generator


def _count_generators(num_points: int) -> int:
    """The number of generators, counting z and M - z as one."""
    primes = _prime_factors(num_points)
    return num_points // math.prod(primes) * math.prod(prime - 1 for prime in primes) // 2


@functools.cache
def _prime_factors(number: int) -> tuple[int, ...]:
    """The distinct prime factors, in rising order."""
    if number == 1:
        return ()
    prime = next((n for n in range(2, math.isqrt(number) + 1) if number % n == 0), number)
    while number % prime == 0:
        number //= prime
    return (prime, *_prime_factors(number))
