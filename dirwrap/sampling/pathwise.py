"""How a draw moves with α and the floor while its noise stays fixed, for JAX to differentiate.

The arithmetic of a draw works on bits, so JAX cannot follow it. These functions give a finished
draw its derivatives in both modes. They are unbiased to any order, or to the second with a floor.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import gamma, simplex
from dirwrap.sampling.linear import linear
from dirwrap.sampling.request import Parameters
from dirwrap.sampling.simplex import Draw, Field
from dirwrap.sampling.tile import Tile


def slopes(tile: Tile, draw: Draw, parameters: Parameters) -> tuple[Array, ...]:
    """`draw.slopes`, as differentiable functions of the tile's parameters."""
    alpha, log_floor, _ = parameters
    coefficients = tile.share(lambda: gamma.slope_coefficients(alpha, using=tile.using))
    found = tile.stage(lambda: simplex.slopes(coefficients(), draw))
    if log_floor is None:
        return found
    return _with_crossings(found, draw.noise.deviate, draw.above, alpha, log_floor)


@jax.custom_jvp
def _with_crossings(
    slopes: tuple[Array, ...], deviate: Array, above: Array, alpha: Array, log_floor: Array
) -> tuple[Array, ...]:
    """The slopes, whose derivative now counts the variates that cross their floor.

    A slope jumps at the floor. No one path shows that in its second derivative, but the mean does.
    A floored variate gives the same draw as one that is just crossing, so the floored variates
    stand in for those, each weighted by the share of them that would cross.
    """
    return slopes


@_with_crossings.defjvp
def _with_crossings_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (_, deviate, above, alpha, log_floor), (changes, _, _, by_alpha, by_floor) = primals, tangents
    hazard, slope = _at_floor(*lax.stop_gradient((deviate, alpha, log_floor)))
    crossing = (1 - above) * hazard * (slope * by_alpha - by_floor)
    return _with_crossings(*primals), (changes[0] + crossing * slope, changes[1] - crossing)


def _at_floor(deviate: Array, alpha: Array, log_floor: Array) -> tuple[Array, Array]:
    """A log-gamma variate's density at the floor over its mass below, and its slope there."""
    has_floor = log_floor > -jnp.inf
    log_floor = jnp.where(has_floor, log_floor, 0)

    # Given its first uniform, a boosted variate lies an exponential distance below a quantile.
    first = gamma.Noise(deviate, jnp.zeros_like(deviate))
    quantile, quantile_slope = (
        gamma.evaluate(coefficients, first) / gamma.LOG2_E
        for coefficients in (gamma.coefficients(alpha, 1.0), gamma.slope_coefficients(alpha))
    )
    boosted_slope = quantile_slope + (quantile - log_floor) / jnp.maximum(
        alpha, gamma.SMALLEST_SLOPED_ALPHA
    )

    # Any other variate is a quantile, which moves so as to keep the mass below it.
    def log_mass(alpha: Array, log_floor: Array) -> Array:
        return jnp.log(lax.igamma(alpha, jnp.exp(log_floor))).sum()

    by_alpha, by_floor = jax.grad(log_mass, (0, 1))(*jnp.broadcast_arrays(alpha, log_floor))
    boosted = gamma.is_boosted(alpha)
    hazard = jnp.where(boosted, jnp.where(quantile > log_floor, alpha, 0), by_floor)
    slope = jnp.where(boosted, boosted_slope, -by_alpha / by_floor)
    can_cross = has_floor & (alpha > 0) & jnp.isfinite(hazard * slope)
    return jnp.where(can_cross, hazard, 0), jnp.where(can_cross, slope, 0)


def moves(slopes: tuple[Array, ...], changes: Parameters) -> Array:
    """The change in the log-gamma variates."""
    by_alpha = slopes[0] * changes.alpha
    return by_alpha if changes.log_floor is None else by_alpha + slopes[1] * changes.log_floor


def tangent(tile: Tile, field: Field, point: Array, moves: Array) -> Array:
    """The change in a field of the draw at `point`, when its log-gamma variates move."""

    # JAX's own transposes would fuse each sum with its neighbours, which XLA gets wrong in 0.10.
    def centre(point: Array, moves: Array) -> Array:
        product = tile.split(lambda: point * moves)
        return moves - tile.stage(lambda: tile.class_sum(product))

    def centre_transposed(point: Array, cotangent: Array) -> Array:
        staged = tile.split(lambda: cotangent)
        return staged - point * tile.stage(lambda: tile.class_sum(staged))

    if field == "log_gamma":
        return moves
    if field == "log_point":
        return linear(centre, centre_transposed, point, moves, like=point)
    symmetric = functools.partial(simplex.softmax_derivative, tile)
    return linear(symmetric, symmetric, point, moves, like=point)


def follow(tile: Tile, draw: Draw, parameters: Parameters) -> Draw:
    """The draw, whose `point` and `log_point` now depend on the parameters that it was made at."""
    point, log_point = _attach(tile, draw, parameters._replace(operands=()))
    return draw._replace(point=point, log_point=log_point)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _attach(tile: Tile, draw: Draw, parameters: Parameters) -> tuple[Array, Array]:
    return draw.point, draw.log_point


@_attach.defjvp
def _attach_jvp(
    tile: Tile, primals: tuple[Draw, Parameters], tangents: tuple[Draw, Parameters]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (draw, parameters), (_, changes) = primals, tangents
    point, log_point = _attach(tile, draw, parameters)
    moved = moves(slopes(tile, draw, parameters), changes)
    # A class that has underflowed to 0 does not move, but `x·log(x)` or `√x` has an infinite slope
    # there, and the product would be NaN. So derivatives are taken just above 0.
    above_zero = jnp.where(point == 0, simplex.SMALLEST_NORMAL, point)
    return (above_zero, log_point), (
        tangent(tile, "point", point, moved),
        tangent(tile, "log_point", point, moved),
    )
