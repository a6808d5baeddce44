"""From random words to points on the simplex.

Every back end runs these functions on tiles of its own shape. They use only operations that XLA,
Mosaic GPU and Pallas TPU all lower, and reach the class axis through a `Tile`.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import bits, designs, gamma, lattice
from dirwrap.sampling.elementary import log2, log2_complement
from dirwrap.sampling.request import Parameters, Request
from dirwrap.sampling.tile import Tile

_MOST_LEADERS = 10
# A row whose α are all below this is scaled up to it. That leaves its classes their shares of the
# corners, on which all its draws land, and leaves ten digits above `gamma.SMALLEST_ALPHA`.
_SMALLEST_LARGEST_ALPHA = 1e10 * gamma.SMALLEST_ALPHA
SMALLEST_NORMAL = 2.0**-126

Field = Literal["point", "log_point", "log_gamma"]  # those of a `Draw` that can be stored


class Components(NamedTuple):
    """What all draws of a component (one class of one row) share."""

    source: designs.WordSource
    variate: Callable[[], gamma.Coefficients]
    slope: Callable[[], gamma.Coefficients] | None
    floor: Array | None
    any_boosted: Array | bool
    to_natural: Array | float  # turns the variates' logarithms into natural ones, at the true α


class Draw(NamedTuple):
    """A point on the simplex, with the steps that led to it. XLA drops those that nobody reads."""

    point: Array
    log_point: Array
    log_gamma: Array  # floored, and in units of the row's largest α plus 1
    variates: Array  # the same in base 2, and at the α that `components` has scaled
    largest: Array  # of `variates`, over the classes
    noise: gamma.Noise
    above: Array | None  # 1 where a variate clears its floor, and 0 elsewhere
    slopes: tuple[Array, ...] = ()  # of `log_gamma`, in α and in the floor if any


def components(
    tile: Tile, request: Request, row: Array, column: Array, own: Parameters, *, sloped: bool
) -> Components:
    """Do all the work that does not depend on the number of draws.

    `own` is the tile's part of the request's parameters, at these uint32 rows and columns.
    """
    num_samples, _, num_classes = request.shape
    largest = tile.stage(lambda: tile.class_max(own.alpha))
    shortfall = _SMALLEST_LARGEST_ALPHA / jnp.maximum(largest, SMALLEST_NORMAL)
    factor = jnp.maximum(shortfall, 1)
    alpha = tile.stage(lambda: own.alpha * factor)
    # Measuring a row in units of its largest α keeps the digits in which large variates differ.
    unit = largest + 1
    floor = None if own.log_floor is None else gamma.LOG2_E * (own.log_floor - jnp.log(unit))

    row += request.first_row
    positions = functools.partial(_lattice_positions, tile, alpha, column, num_samples, num_classes)
    source = designs.source(tile, request, row, row * num_classes + column, positions)
    variate = tile.share(lambda: gamma.coefficients(alpha, unit, using=tile.using))
    slope = (
        tile.share(lambda: gamma.slope_coefficients(alpha, using=tile.using)) if sloped else None
    )
    any_boosted = tile.anywhere(gamma.is_boosted(alpha))
    # Scaling a tiny α divides its logarithms by the same factor, unless a floor has replaced them.
    to_natural = (factor if floor is None else 1) * (1 / gamma.LOG2_E)
    return Components(source, variate, slope, floor, any_boosted, to_natural)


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

    variates = tile.stage(floored)
    largest = tile.class_max(variates)
    weight = tile.stage(lambda: tile.using.exp2(variates - largest))
    total = tile.class_sum(weight)
    # One logarithm serves all of a draw's classes. The product restores a NaN, which `log2` loses.
    log_total = tile.stage(lambda: (log2(total) + 0 * total) * (1 / gamma.LOG2_E))
    result = Draw(
        point=weight * (1 / total),
        log_point=(variates - largest) * parts.to_natural - log_total,
        log_gamma=variates * parts.to_natural,
        variates=variates,
        largest=largest,
        noise=noise,
        above=None if parts.floor is None else (variates > parts.floor).astype(jnp.float32),
    )
    return result._replace(slopes=slopes(parts.slope(), result)) if parts.slope else result


def slopes(coefficients: gamma.Coefficients, draw: Draw) -> tuple[Array, ...]:
    """`draw.slopes`, from the `slope_coefficients` of its α."""
    slope = gamma.evaluate(coefficients, draw.noise) * (1 / gamma.LOG2_E)
    return (slope,) if draw.above is None else (slope * draw.above, 1 - draw.above)


def softmax_derivative(tile: Tile, point: Array, vector: Array) -> Array:
    """Multiply by softmax's Jacobian, which is symmetric and so serves both directions."""
    product = tile.split(lambda: point * vector)
    return product - point * tile.stage(lambda: tile.class_sum(product))
