"""Where a component's random words come from: a hash for each draw, or a shifted lattice.

In both designs the two words of any one draw are uniform, and independent of all the other words
of that draw. Only the way in which a component's draws relate to each other differs.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from dirwrap.sampling import bits, lattice
from dirwrap.sampling.request import Request
from dirwrap.sampling.tile import LazyWords, Tile


class Independent(NamedTuple):
    """Words from a hash of the component's counter and the draw's index.

    With a `stride`, draw `m` instead hashes the counter plus `m · stride`, with an index of 0.
    """

    seed: bits.Seed
    counter: Array
    stride: int | None = None

    def words(self, tile: Tile, index: Array) -> LazyWords:
        """A function that returns the two words of the draws with this index."""

        def hashed() -> tuple[Array, Array]:
            if self.stride is None:
                return bits.philox(self.seed, self.counter, index, using=tile.using)
            later = self.counter + index * self.stride
            return bits.philox(self.seed, later, 0 * later, using=tile.using)

        return tile.stage_words(hashed)

    def gap(self, second_word: Array) -> Array:
        """The distance of a draw's second uniform from 1."""
        return bits.fine_uniform(second_word)


class Lattice(NamedTuple):
    """Word `m` is `shift + m·step` modulo 2³². The random shift makes each word uniform."""

    shifts: tuple[Array, Array]
    steps: tuple[Array, Array]
    tent: tuple[Array, Array]  # the slopes of the second uniform's tent

    def words(self, tile: Tile, index: Array) -> LazyWords:
        """A function that returns the two words of the draws with this index."""
        shifts, steps = self.shifts, self.steps
        return lambda: (shifts[0] + index * steps[0], shifts[1] + index * steps[1])

    def gap(self, second_word: Array) -> Array:
        """The distance of a draw's second uniform from 1."""
        return bits.fine_uniform(second_word, self.tent)


WordSource = Independent | Lattice


def source(
    tile: Tile,
    request: Request,
    row: Array,
    counter: Array,
    positions: Callable[[], Sequence[Array]],
) -> WordSource:
    """The source of words for the components with these counters.

    `row` numbers the components' rows within the whole problem. For a lattice, `positions()` ranks
    each of a component's two words among all the words of its row. The lowest ranks get the
    searched generators, and no two words of a row may have the same one of those ranks.
    """
    hashed = Independent(request.seed, counter, request.stride)
    if request.design == "independent" or not lattice.is_worthwhile(request.num_samples):
        return hashed
    shifts, choices = (hashed.words(tile, jnp.uint32(index))() for index in range(2))
    row_word, _ = Independent(request.seed, row).words(tile, jnp.uint32(2))()
    first, second = (
        lattice.step(request.num_samples, position, choice, row_word, tile.using)
        for position, choice in zip(positions(), choices, strict=True)
    )
    # Two classes with the same tiny α both get mass in a draw only if their second uniforms nearly
    # tie. Those ties form a thin strip along the diagonal, which a lattice hits either many times
    # or never. Giving each uniform's tent a random peak turns the strip away from the lines on
    # which the lattice's points lie.
    peak = 0.05 + 0.9 * bits.uniform(choices[0] << 20)
    return Lattice(shifts, (first, second), (2.0**-31 / peak, 2.0**-31 / (1 - peak)))
