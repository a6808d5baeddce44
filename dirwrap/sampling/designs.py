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
from dirwrap.sampling.tile import Pair, Tile


class Independent(NamedTuple):
    """Draw `m` hashes the component's counter and `m`, or with a `stride`, a later counter."""

    seed: bits.Seed
    counter: Array
    stride: int | None = None

    def words(self, tile: Tile, index: Array) -> Pair:
        """The two words of these draws. Call the result to get them."""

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
    """Draw `m` is `shift + m·step`, wrapping around. The random shift makes each draw uniform."""

    shifts: tuple[Array, Array]
    steps: tuple[Array, Array]
    fold: tuple[Array, Array]

    def words(self, tile: Tile, index: Array) -> Pair:
        """The two words of these draws. Call the result to get them."""
        shifts, steps = self.shifts, self.steps
        return lambda: (shifts[0] + index * steps[0], shifts[1] + index * steps[1])

    def gap(self, second_word: Array) -> Array:
        """The distance of a draw's second uniform from 1."""
        return bits.fine_uniform(second_word, self.fold)


WordSource = Independent | Lattice


def source(
    tile: Tile,
    request: Request,
    row: Array,
    counter: Array,
    positions: Callable[[], Sequence[Array]],
) -> WordSource:
    """The source of the components with these counters, in these rows of the whole problem.

    For a lattice, `positions()` places each of the two words among the coordinates of its row. The
    first few positions get the best generators, and no two words of a row may share one of those.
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
    # Two equal, tiny α share a draw only where their second uniforms nearly tie. That is a thin
    # strip along the diagonal, which a lattice hits many times or never. Folding each uniform at a
    # random place turns the strip away from the lattice's own lines.
    peak = 0.05 + 0.9 * bits.uniform(choices[0] << 20)
    return Lattice(shifts, (first, second), (2.0**-31 / peak, 2.0**-31 / (1 - peak)))
