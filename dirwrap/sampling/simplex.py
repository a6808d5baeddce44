"""From random words to points on the simplex.

Every back end runs these functions on tiles of its own shape. They use only operations that XLA,
Mosaic GPU and Pallas TPU all lower, and reach the class axis through a `Tile`.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import bits, designs, gamma, lattice
from dirwrap.sampling.elementary import log2_complement
from dirwrap.sampling.request import Parameters, Request
from dirwrap.sampling.tile import Tile

_MOST_LEADERS = 10
# A row whose α are all below this is scaled up to it. That leaves its classes their shares of the
# corners, on which all its draws land, and leaves ten digits above `gamma.SMALLEST_ALPHA`.
_SMALLEST_LARGEST_ALPHA = 1e10 * gamma.SMALLEST_ALPHA
_SMALLEST_NORMAL = 2.0**-126


class Components(NamedTuple):
    """What all draws of a component (one class of one row) share."""

    source: designs.WordSource
    variate: Callable[[], gamma.Coefficients]
    slope: Callable[[], gamma.Coefficients] | None
    floor: Array | None
    any_boosted: Array | bool


class Draw(NamedTuple):
    """A point on the simplex, with the steps that led to it. Logarithms are in base 2."""

    point: Array
    log_gamma: Array  # floored, and less a constant for each row
    largest: Array  # of `log_gamma`, over the classes
    total: Array  # of `2**(log_gamma - largest)`, over the classes
    slopes: tuple[Array, ...] = ()  # of the natural log-gamma, in α and in the floor if any


def components(
    tile: Tile, request: Request, row: Array, column: Array, own: Parameters, *, sloped: bool
) -> Components:
    """Do all the work that does not depend on the number of draws.

    `own` is the tile's part of the request's parameters, at these uint32 rows and columns.
    """
    num_samples, _, num_classes = request.shape
    largest = tile.stage(lambda: tile.class_max(own.alpha))
    shortfall = _SMALLEST_LARGEST_ALPHA / jnp.maximum(largest, _SMALLEST_NORMAL)
    alpha = tile.stage(lambda: own.alpha * jnp.maximum(shortfall, 1))
    # Measuring a row in units of its largest α keeps the digits in which large variates differ.
    unit = largest + 1
    floor = None if own.log_floor is None else gamma.LOG2_E * (own.log_floor - jnp.log(unit))

    row += request.first_row
    positions = functools.partial(_lattice_positions, tile, alpha, column, num_samples, num_classes)
    source = designs.source(tile, request, row, row * num_classes + column, positions)
    variate = tile.share(lambda: gamma.coefficients(alpha, unit))
    slope = tile.share(lambda: gamma.slope_coefficients(alpha)) if sloped else None
    return Components(source, variate, slope, floor, tile.anywhere(gamma.is_boosted(alpha)))


def _lattice_positions(
    tile: Tile, alpha: Array, column: Array, num_samples: int, num_classes: int
) -> tuple[Array, Array]:
    """Order a row's words so that those which matter most get the searched generators.

    First comes one word from each of the leading classes, and then their other words.
    """
    searched = len(lattice.searched_generators(num_samples))
    leaders = min(num_classes, searched, _MOST_LEADERS)
    rank = lax.bitcast_convert_type(column, jnp.int32).astype(jnp.float32)
    if num_classes > 2:
        rank = _rank_leaders(tile, alpha, rank, leaders, others=searched)
    # The smaller a boosted α is, the more its second uniform outweighs its first.
    boosted = gamma.is_boosted(alpha)
    return jnp.where(boosted, rank + leaders, rank), jnp.where(boosted, rank, rank + leaders)


def _rank_leaders(tile: Tile, alpha: Array, column: Array, leaders: int, *, others: int) -> Array:
    """Number the classes with the largest α from 0, and give `others` to the rest."""
    # A new rank changes a class's draws. Comparing only the binary exponents of α/π, and then the
    # columns, keeps the draws continuous where two α cross, and at round numbers.
    exponent = lax.bitcast_convert_type(alpha * (1 / jnp.pi), jnp.int32) >> 23
    priority = exponent.astype(jnp.float32) * 2.0**15 - column

    def rank_next(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        priority, rank = state
        waiting = jnp.where(priority == tile.class_max(priority), -jnp.inf, priority)
        return waiting, rank + (waiting > -jnp.inf).astype(jnp.float32)

    _, rank = lax.fori_loop(jnp.int32(0), jnp.int32(leaders), rank_next, (priority, 0 * priority))
    return jnp.where(rank < leaders, rank, others)


def draw(tile: Tile, parts: Components, index: Array) -> Draw:
    """`softmax(max(log Gamma(α), floor))`, for the draws with this uint32 index."""
    words = parts.source.words(tile, index)
    noise = gamma.Noise(
        tile.split(lambda: gamma.deviate(bits.signed_uniform(words()[0]), using=tile.using)),
        tile.split(lambda: log2_complement(parts.source.gap(words()[1])), if_=parts.any_boosted),
    )

    def floored() -> Array:
        variate = gamma.evaluate(parts.variate(), noise)
        return variate if parts.floor is None else jnp.maximum(variate, parts.floor)

    log_gamma = tile.stage(floored)
    largest = tile.class_max(log_gamma)
    weight = tile.stage(lambda: tile.using.exp2(log_gamma - largest))
    total = tile.class_sum(weight)
    slopes: tuple[Array, ...] = ()
    if parts.slope:
        slope = gamma.evaluate(parts.slope(), noise) * (1 / gamma.LOG2_E)
        slopes = _floored_slopes(slope, log_gamma, parts.floor)
    return Draw(weight * (1 / total), log_gamma, largest, total, slopes)


def _floored_slopes(slope: Array, log_gamma: Array, floor: Array | None) -> tuple[Array, ...]:
    if floor is None:
        return (slope,)
    above = (log_gamma > floor).astype(jnp.float32)
    return slope * above, 1 - above


def softmax_derivative(tile: Tile, point: Array, vector: Array) -> Array:
    """Multiply by softmax's Jacobian, which is symmetric and so serves both directions."""
    product = tile.split(lambda: point * vector)
    return product - point * tile.stage(lambda: tile.class_sum(product))
