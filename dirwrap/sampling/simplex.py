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
# If all of a row's α are below this, they are scaled up together until the largest reaches it. That
# changes no draw's distribution: every draw lands on a corner of the simplex, with chances that
# depend only on the ratios of the α. Classes up to 1e10 times smaller then stay in range.
_SMALLEST_LARGEST_ALPHA = 1e10 * gamma.SMALLEST_ALPHA
SMALLEST_NORMAL = 2.0**-126

Field = Literal["point", "log_point", "log_gamma"]  # the fields that can be returned


class Components(NamedTuple):
    """What all draws of a component (one class of one row) share."""

    source: designs.WordSource
    variate: Callable[[], gamma.Coefficients]
    slope: Callable[[], gamma.Coefficients] | None
    floor: Array | None  # in the variates' base and unit
    any_boosted: Array | bool  # whether any variate of the tile needs its second uniform
    to_natural: Array | float  # the factor from `Draw.variates` to `Draw.log_gamma`


class Draw(NamedTuple):
    """A point on the simplex, with the steps that led to it. XLA drops those that nobody reads."""

    point: Array
    log_point: Array
    log_gamma: Array  # log(G / unit) after the floor, where unit is the row's largest α plus 1
    variates: Array  # `log_gamma` in base 2, with any tiny α scaled up by `components`
    largest: Array  # the maximum of `variates` over the classes
    noise: gamma.Noise
    above: Array | None  # 1 where a variate clears its floor, and 0 elsewhere
    slopes: tuple[Array, ...] = ()  # derivatives of `log_gamma` in α and in any floor


def components(
    tile: Tile, request: Request, row: Array, column: Array, own: Parameters, *, sloped: bool
) -> Components:
    """Do the set-up that all draws of a component share.

    `row` and `column` are the uint32 positions of the tile's components, and `own` holds the
    request's parameters at those positions. With `sloped`, the draws get their slopes too.
    """
    num_samples, _, num_classes = request.shape
    largest = tile.stage(lambda: tile.class_max(own.alpha))
    shortfall = _SMALLEST_LARGEST_ALPHA / jnp.maximum(largest, SMALLEST_NORMAL)
    factor = jnp.maximum(shortfall, 1)
    alpha = tile.stage(lambda: own.alpha * factor)
    # The logarithms of large variates differ only in their last digits. Dividing a row's variates
    # by its largest α keeps those digits, and the softmax cancels the division.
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
    # Scaling up a tiny α has divided its log-variates by `factor`, so undo that. With a floor there
    # is nothing to undo, because such variates all lie on the floor.
    to_natural = (factor if floor is None else 1) * (1 / gamma.LOG2_E)
    return Components(source, variate, slope, floor, any_boosted, to_natural)


def _lattice_positions(
    tile: Tile, alpha: Array, column: Array, num_samples: int, num_classes: int
) -> tuple[Array, Array]:
    """Rank a row's words, so that the most influential ones get the searched generators.

    The *leaders* are the classes with the largest α. The more influential word of each leader comes
    first, and the leaders' other words follow.
    """
    searched = len(lattice.searched_generators(num_samples))
    leaders = min(num_classes, searched, _MOST_LEADERS)
    rank = lax.bitcast_convert_type(column, jnp.int32).astype(jnp.float32)
    if num_classes > 2:
        rank = _rank_leaders(tile, alpha, rank, leaders, others=searched)
    # For a boosted α, the second uniform has more effect on the variate than the first.
    boosted = gamma.is_boosted(alpha)
    return jnp.where(boosted, rank + leaders, rank), jnp.where(boosted, rank, rank + leaders)


def _rank_leaders(tile: Tile, alpha: Array, column: Array, leaders: int, *, others: int) -> Array:
    """Number the classes with the largest α from 0, and give `others` to the rest."""
    # A class's draws jump when its rank changes. So compare only the binary exponents of α/π, and
    # break ties by column. The draws then stay continuous where two α cross, and at round values of
    # α, which are never π times a power of two.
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
        tile.cut_loop(lambda: gamma.deviate(bits.signed_uniform(words()[0]), using=tile.using)),
        tile.cut_loop(lambda: log2_complement(parts.source.gap(words()[1])), if_=parts.any_boosted),
    )

    def floored() -> Array:
        variate = gamma.evaluate(parts.variate(), noise)
        return variate if parts.floor is None else jnp.maximum(variate, parts.floor)

    variates = tile.stage(floored)
    largest = tile.class_max(variates)
    weight = tile.stage(lambda: tile.using.exp2(variates - largest))
    total = tile.class_sum(weight)
    # One logarithm serves all of a draw's classes. Our `log2` turns NaN into a number, so `0 *
    # total` puts the NaN back.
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
    """The derivatives of `draw.log_gamma` in α and, if there is a floor, in the floor.

    `coefficients` are the `gamma.slope_coefficients` of the draw's α.
    """
    slope = gamma.evaluate(coefficients, draw.noise) * (1 / gamma.LOG2_E)
    return (slope,) if draw.above is None else (slope * draw.above, 1 - draw.above)


def softmax_derivative(tile: Tile, point: Array, vector: Array) -> Array:
    """Multiply by softmax's Jacobian, which is symmetric and so serves both directions."""
    product = tile.cut_loop(lambda: point * vector)
    return product - point * tile.stage(lambda: tile.class_sum(product))
