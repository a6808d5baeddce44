"""Pathwise derivatives: how a draw changes with α and the floor while its noise stays fixed.

The arithmetic of a draw works on bits, so JAX cannot differentiate it. These functions attach
derivatives to a finished draw, for both forward and reverse mode. The derivatives are unbiased to
any order without a floor, and up to the second order with one.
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
    """The slopes unchanged, with a derivative that accounts for variates crossing the floor.

    A slope jumps to 0 where its variate reaches the floor. That jump contributes to the second
    derivative of a mean, but no single path shows it. A variate on the floor gives the same draw as
    one that is just crossing it. So the floored variates carry the missing term, each weighted by
    the rate at which floored variates cross.
    """
    return slopes


@_with_crossings.defjvp
def _with_crossings_jvp(primals: tuple, tangents: tuple) -> tuple[tuple, tuple]:
    (_, deviate, above, alpha, log_floor), (changes, _, _, by_alpha, by_floor) = primals, tangents
    hazard, slope = _at_floor(*lax.stop_gradient((deviate, alpha, log_floor)))
    crossing = (1 - above) * hazard * (slope * by_alpha - by_floor)
    return _with_crossings(*primals), (changes[0] + crossing * slope, changes[1] - crossing)


def _at_floor(deviate: Array, alpha: Array, log_floor: Array) -> tuple[Array, Array]:
    """The hazard and the slope of a log-gamma variate at the floor.

    The hazard is the variate's density at the floor, divided by its probability of lying below it.
    """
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

    # A variate that is not boosted is a quantile: as α changes, it moves so that the probability
    # below it stays the same. Its slope follows from implicit differentiation of the CDF.
    def log_mass(alpha: Array, log_floor: Array) -> Array:
        return jnp.log(lax.igamma(alpha, jnp.exp(log_floor))).sum()

    by_alpha, by_floor = jax.grad(log_mass, (0, 1))(*jnp.broadcast_arrays(alpha, log_floor))
    boosted = gamma.is_boosted(alpha)
    hazard = jnp.where(boosted, jnp.where(quantile > log_floor, alpha, 0), by_floor)
    slope = jnp.where(boosted, boosted_slope, -by_alpha / by_floor)
    can_cross = has_floor & (alpha > 0) & jnp.isfinite(hazard * slope)
    return jnp.where(can_cross, hazard, 0), jnp.where(can_cross, slope, 0)


def moves(slopes: tuple[Array, ...], changes: Parameters) -> Array:
    """The change in the log-gamma variates, for these changes in α and the floor."""
    by_alpha = slopes[0] * changes.alpha
    return by_alpha if changes.log_floor is None else by_alpha + slopes[1] * changes.log_floor


def tangent(tile: Tile, field: Field, point: Array, moves: Array) -> Array:
    """The change in a field of the draw at `point`, when its log-gamma variates move."""

    # The transposes are written by hand. In JAX's own, XLA would fuse each sum with the operations
    # around it, and in jax 0.10 that fusion gives wrong results on a CPU.
    def centre(point: Array, moves: Array) -> Array:
        product = tile.cut_loop(lambda: point * moves)
        return moves - tile.stage(lambda: tile.class_sum(product))

    def centre_transposed(point: Array, cotangent: Array) -> Array:
        staged = tile.cut_loop(lambda: cotangent)
        return staged - point * tile.stage(lambda: tile.class_sum(staged))

    if field == "log_gamma":
        return moves
    if field == "log_point":
        return linear(centre, centre_transposed, point, moves, like=point)
    symmetric = functools.partial(simplex.softmax_derivative, tile)
    return linear(symmetric, symmetric, point, moves, like=point)


def follow(tile: Tile, draw: Draw, parameters: Parameters) -> Draw:
    """Make the draw's `point` and `log_point` differentiable in the parameters that produced it."""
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
