"""The generators of a rank-1 lattice of M points: coordinate `j` of point `m` is `m·z_j / M`.

A generator `z` with no factor in common with M visits every multiple of 1/M once, which removes
nearly all the error that comes from one coordinate at a time. What is left comes from coordinates
that act together. A search removes much of that too, but only for a few coordinates. The others get
random generators, since any fixed choice would tie some of them together in every call.
"""

import functools
import math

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
    """Whether there are enough generators. With fewer, a lattice can do worse than chance."""
    return _count_generators(num_points) >= _FEWEST_GENERATORS


@functools.cache
def searched_generators(num_points: int) -> tuple[int, ...]:
    """Generators that suit each other, the best first.

    Each in turn minimises the variance for functions whose Fourier coefficients fall as 1/h, as
    those of a jump do (the component-by-component construction). A huge lattice gets none: the
    search would be slow, and its random generators are seldom tied together.
    """
    if num_points > _MOST_SEARCHED_POINTS:
        return ()
    # Points m and M - m mirror each other, and so do generators z and M - z.
    half = np.arange(1, num_points // 2 + 1)
    candidates = half[np.gcd(half, num_points) == 1]
    if len(candidates) > (affordable := _LARGEST_SEARCH // len(half)):
        # Evenly spaced ones would be tied together, and NumPy's random streams may change.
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
        # Classes compete along the diagonals, where the points line up gcd(z ± z', M) at a time.
        for other in candidates[chosen[-1]] * np.array([1, -1]):
            repeats += 2 * weight * np.gcd(candidates + other, num_points)
    return tuple(candidates[chosen].tolist())


def step(
    num_points: int, position: Array, own_word: Array, row_word: Array, using: Instructions
) -> Array:
    """`2³²·z / M` for the searched generator at `position`, or beyond them, for a random one.

    A row's searched generators are all multiplied by a random one. That keeps the row's points
    and changes their order, so that two rows are not tied together draw by draw.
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
    """Uniform over the generators, modulo M: by each prime of M, it has any remainder but 0."""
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
    """How many there are, counting z and M - z as one."""
    primes = _prime_factors(num_points)
    return num_points // math.prod(primes) * math.prod(prime - 1 for prime in primes) // 2


@functools.cache
def _prime_factors(number: int) -> tuple[int, ...]:
    """The distinct ones."""
    if number == 1:
        return ()
    prime = next((n for n in range(2, math.isqrt(number) + 1) if number % n == 0), number)
    while number % prime == 0:
        number //= prime
    return (prime, *_prime_factors(number))
