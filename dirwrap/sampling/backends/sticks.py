"""A stick-breaking back end, in which the cost of a draw does not grow with the classes.

With β = Σα, the gamma variates of a row are a `Gamma(β)` total times a Dirichlet draw. Sethuraman
(1994) builds that draw by breaking sticks off a length of 1. Each stick takes a Beta(1, β) share of
what remains, and goes to a class chosen with probability α / β. After about 1 + 17β sticks, the
remainder is too small for float32 to show.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dirwrap.sampling import bits, designs, gamma
from dirwrap.sampling.backends import xla
from dirwrap.sampling.backends.xla_tile import XlaTile, even_split
from dirwrap.sampling.elementary import exp2, log2, log2_complement
from dirwrap.sampling.request import Request
from dirwrap.sampling.simplex import SMALLEST_NORMAL
from dirwrap.sampling.statistics import Summand, Terms
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, ceil_div

_ROUNDING = 1e-3  # how far above 1 rounding may put β
_MOST_STICKS = 48  # at β = 1, one draw in 10⁹ would use more; its last stick takes the rest
_LOG_NEGLIGIBLE = -24
_DRAWS_AT_ONCE = 1024
_ENTRIES_AT_ONCE = 2**16
# The measured cost of a draw is the first plus β times the second, in units
# of the time that one class's gamma variate takes.
_COST_OF_A_DRAW, _COST_OF_BETA = 30, 280
_FEWEST_CLASSES, _FEWEST_DRAWS = 100, 16
_IN_BOUNDS: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class _Sticks(NamedTuple):
    """The sticks of `[rows, draws]` draws. A class's first stick holds all of its share."""

    used: Array
    classes: Array  # [_MOST_STICKS, rows, draws]
    shares: Array
    log_remaining: Array


def may_be_faster(num_samples: int, num_classes: int) -> bool:
    """Whether sticks win often enough at these sizes to be worth compiling."""
    return num_classes >= _FEWEST_CLASSES and num_samples >= _FEWEST_DRAWS


def are_faster(num_samples: int, alpha: Array | np.ndarray) -> Any:
    """Whether sticks are valid for every row, and faster on a CPU than a variate for each class."""
    beta = alpha.sum(axis=-1)
    # With few draws, several rows share one loop, which runs as long as the largest β needs.
    typical = beta.mean() if num_samples > _DRAWS_AT_ONCE // 2 else beta.max()
    cost = _COST_OF_A_DRAW + _COST_OF_BETA * typical
    # Allow less rounding than `totals` does, because its own sum of α may round differently.
    return (beta.max() <= 1 + _ROUNDING / 2) & (cost < alpha.shape[-1])


def totals(summand: Summand, request: Request) -> Terms:
    """Each term of `summand` summed over the draws. A row with β above 1 is NaN."""
    if summand.from_scores is None:
        return xla.totals(summand, request)
    finish, (num_samples, num_rows, num_classes) = summand.from_scores, request.shape
    draws = even_split(num_samples, _DRAWS_AT_ONCE, 16 if num_samples > 64 else 1)
    step = even_split(num_rows, min(_DRAWS_AT_ONCE // draws, _ENTRIES_AT_ONCE // num_classes))

    def fill(first_row: Array, out: Terms) -> Terms:
        own = jax.tree.map(lambda x: xla.cut_rows(x, first_row, step), request.parameters)
        part = dataclasses.replace(request, first_row=request.first_row + first_row, parameters=own)
        return tuple(
            lax.dynamic_update_slice_in_dim(old, new, first_row, 0)
            for old, new in zip(out, finish(*_sums(part, draws)), strict=True)
        )

    out = (jnp.zeros_like(request.parameters.alpha),) * summand.num_terms
    return xla.cover(num_rows, step, fill, out)


def _sums(request: Request, draws: int) -> tuple[Array, Array, Array]:
    """The sums of the draws, their entropies and their votes, `draws` at a time."""
    (alpha, log_floor, _), num_samples = request.parameters, request.num_samples
    row = lax.broadcasted_iota(jnp.uint32, (len(alpha), 1), 0)
    randomness = _randomness(request, row, draws)
    beta = alpha.sum(axis=1, keepdims=True)
    coefficients = gamma.coefficients(beta, jnp.ones_like(beta))
    # Each class holds a number of lottery tickets in proportion to its α. Whole numbers add
    # exactly, so a class with α = 0 is never drawn.
    tickets = jnp.round(alpha / jnp.where(beta > 0, beta, 1) * 2.0**31).astype(jnp.uint32)
    ends = jnp.cumsum(tickets, axis=1)

    log_floor = jnp.full_like(alpha, -jnp.inf) if log_floor is None else log_floor
    highest = log_floor.max(axis=1, keepdims=True)
    floors = jnp.where(log_floor > -jnp.inf, jnp.exp(log_floor - highest), 0)
    is_highest = (log_floor == highest).astype(jnp.float32)
    floor_votes = is_highest / is_highest.sum(axis=1, keepdims=True)
    floors_mass, floors_moment = (x.sum(axis=1, keepdims=True) for x in (floors, _x_log2_x(floors)))

    def add_draws(step: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        above, votes, on_floors, floored, entropy = sums
        index = step * draws + lax.broadcasted_iota(jnp.uint32, (1, draws), 1)
        sticks = _break_sticks(functools.partial(randomness, index), beta, ends, draws)
        # Measure each draw in units of the larger of its total and its highest floor.
        word, log_uniform = randomness(index, 0)
        noise = gamma.Noise(gamma.deviate(bits.signed_uniform(word)), log_uniform)
        log_total = gamma.evaluate(coefficients, noise)
        lead = log_total - gamma.LOG2_E * highest
        total, floor_unit = exp2(jnp.minimum(lead, 0)), exp2(jnp.minimum(-lead, 0))

        def own_floor(stick: Array) -> Array:
            return floor_unit * floors.at[row, sticks.classes[stick]].get(**_IN_BOUNDS)

        def excess(stick: Array) -> Array:
            return jnp.maximum(total * sticks.shares[stick] - own_floor(stick), 0)

        # Start with every class on its floor, and raise the classes whose sticks exceed it. The
        # draw's entropy follows from its mass, Σx, and its moment, Σx·log(x).
        def survey(stick: Array, found: tuple[Array, ...]) -> tuple[Array, ...]:
            mass, moment, largest, winner = found
            variate, floor = total * sticks.shares[stick], own_floor(stick)
            moment += _x_log2_x(jnp.maximum(variate, floor)) - _x_log2_x(floor)
            winner = jnp.where(variate > largest, sticks.classes[stick], winner)
            return mass + excess(stick), moment, jnp.maximum(variate, largest), winner

        moment = floor_unit * floors_moment + _x_log2_x(floor_unit) * floors_mass
        start = floor_unit * floors_mass, moment, floor_unit, sticks.classes[0]
        mass, moment, largest, winner = lax.fori_loop(jnp.int32(0), sticks.used, survey, start)
        counts = (index < num_samples).astype(jnp.float32)
        weight, clears = counts / mass, (largest > floor_unit).astype(jnp.float32)

        def scatter(stick: Array, above: Array) -> Array:
            return above.at[row, sticks.classes[stick]].add(weight * excess(stick), **_IN_BOUNDS)

        return (
            above + lax.fori_loop(jnp.int32(0), sticks.used, scatter, jnp.zeros_like(alpha)),
            # Count this step's votes apart, because adding 1 to a float32 has no effect beyond 2²⁴.
            votes + jnp.zeros_like(alpha).at[row, winner].add(counts * clears, **_IN_BOUNDS),
            on_floors + (weight * floor_unit).sum(axis=1, keepdims=True),
            floored + (counts * (1 - clears)).sum(axis=1, keepdims=True),
            entropy + (weight * (_x_log2_x(mass) - moment)).sum(axis=1, keepdims=True),
        )

    zeros = (jnp.zeros_like(alpha),) * 2 + (jnp.zeros_like(beta),) * 3
    steps = jnp.uint32(ceil_div(num_samples, draws))
    above, votes, on_floors, floored, entropy = lax.fori_loop(
        jnp.uint32(0), steps, add_draws, zeros
    )
    valid = (beta <= 1 + _ROUNDING) & (alpha.min(axis=1, keepdims=True) >= 0)
    return (
        jnp.where(valid, above + on_floors * floors, jnp.nan),
        # Only the sum of the entropy's terms is known, so each class gets an equal part of it.
        jnp.where(valid, entropy / (gamma.LOG2_E * alpha.shape[1]), jnp.full_like(alpha, jnp.nan)),
        jnp.where(valid, votes + floored * floor_votes, jnp.nan),
    )


def _x_log2_x(x: Array) -> Array:
    return x * log2(jnp.maximum(x, SMALLEST_NORMAL))


def _randomness(request: Request, row: Array, draws: int) -> Callable[..., tuple[Array, Array]]:
    """Return a function from the draws' index and a slot to a word and the log2 of a uniform.

    Slot 0 makes a draw's `Gamma(β)` total. Each later slot makes the class and the length of one
    stick.
    """
    tile = XlaTile(draws, len(row), (CLASSES, ROWS, DRAWS))
    slots = lax.broadcasted_iota(jnp.uint32, (_MOST_STICKS + 1, 1, 1), 0)
    row = (request.first_row + row)[None]

    def positions() -> tuple[Array, Array]:
        # Rank the words by their influence: the total's second uniform, then the first stick's two
        # words, then the total's first uniform, and then the other sticks.
        return jnp.where(slots > 0, 3 * slots - 2, 3), jnp.where(slots > 0, 3 * slots - 1, 0)

    sources = designs.source(tile, request, row, row * len(slots) + slots, positions)

    def randomness(index: Array, slot: Array | int) -> tuple[Array, Array]:
        source = jax.tree.map(lambda x: x[slot] if x.ndim else x, sources)
        first, second = source.words(tile, index)()
        return first, log2_complement(source.gap(second))

    return randomness


def _break_sticks(
    randomness: Callable[..., tuple[Array, Array]], beta: Array, ends: Array, draws: int
) -> _Sticks:
    inverse_beta = 1 / jnp.maximum(beta, gamma.SMALLEST_ALPHA)

    def break_one(sticks: _Sticks) -> _Sticks:
        used, classes, shares, log_before = sticks
        class_word, log_uniform = randomness(used + 1)
        log_after = log_before + log_uniform * inverse_beta
        goes_on = (log_after > _LOG_NEGLIGIBLE) & (used < _MOST_STICKS - 1)
        log_after = jnp.where(goes_on, log_after, -jnp.inf)
        chosen = _holder(ends, jnp.minimum(class_word >> 1, ends[:, -1:] - 1))

        def merge(earlier: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            shares, share = state
            moved = jnp.where(classes[earlier] == chosen, share, 0)
            row = lax.dynamic_index_in_dim(shares, earlier, keepdims=False) + moved
            return lax.dynamic_update_index_in_dim(shares, row, earlier, 0), share - moved

        shares, share = lax.fori_loop(
            jnp.int32(0), used, merge, (shares, exp2(log_before) - exp2(log_after))
        )
        put = functools.partial(lax.dynamic_update_index_in_dim, index=used, axis=0)
        return _Sticks(used + 1, put(classes, chosen), put(shares, share), log_after)

    whole = jnp.zeros_like(inverse_beta, shape=(len(ends), draws))
    empty = jnp.zeros_like(whole, shape=(_MOST_STICKS, *whole.shape))
    start = _Sticks(jnp.int32(0), empty.astype(jnp.int32), empty, whole)
    return lax.while_loop(lambda sticks: sticks.log_remaining.max() > -jnp.inf, break_one, start)


def _holder(ends: Array, ticket: Array) -> Array:
    """The class that holds each ticket: the first whose cumulative count in `ends` exceeds it."""
    return jax.vmap(functools.partial(jnp.searchsorted, side="right"))(ends, ticket)
