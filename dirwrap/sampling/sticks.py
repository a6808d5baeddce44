"""A back end for many classes, whose cost a draw does not depend on their number.

With β = Σα, the gamma variates of a row are `Gamma(β)` times a Dirichlet draw. Sethuraman (1994)
builds that draw from sticks: each takes a Beta(1, β) share of what remains, and goes to a class
drawn with probability α / β. After about 1 + 17β sticks, less remains than float32 can show.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import bits, gamma, simplex, xla
from dirwrap.sampling.elementary import exp2, log2
from dirwrap.sampling.simplex import Rows
from dirwrap.sampling.tile import even_split

_LARGEST_TOTAL = 1.001
_MOST_STICKS = 48  # at β = 1, one draw in 10⁹ would use more; its last stick takes the rest
_LOG_NEGLIGIBLE = -24
_DRAWS_AT_ONCE = 1024
_ENTRIES_AT_ONCE = 2**16
_IN_BOUNDS: Any = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class _Sticks(NamedTuple):
    """The sticks of `[rows, draws]` draws. A class's whole share is on its first stick."""

    used: Array
    classes: Array  # [_MOST_STICKS, rows, draws]
    shares: Array
    log_remaining: Array


def totals(statistic: simplex.Statistic, rows: Rows, num_samples: int) -> tuple[Array, ...]:
    """Each term of `statistic` summed over the draws. A row with β above 1 is NaN."""
    if statistic is simplex.gradient_terms:
        # A stick's class has no derivative, so the gradient takes ordinary draws.
        return xla.totals(statistic, rows, num_samples)
    num_rows, num_classes = rows.alpha.shape
    draws = even_split(num_samples, _DRAWS_AT_ONCE, 16 if num_samples > 64 else 1)
    step = even_split(num_rows, min(_DRAWS_AT_ONCE // draws, _ENTRIES_AT_ONCE // num_classes))

    def fill(first_row: Array, out: tuple[Array, ...]) -> tuple[Array, ...]:
        cut = functools.partial(lax.dynamic_slice_in_dim, start_index=first_row, slice_size=step)
        alpha, log_floor = jax.tree.map(cut, (rows.alpha, rows.log_floor))
        part = Rows(rows.seed, rows.first_row + first_row, alpha, log_floor)
        return tuple(
            lax.dynamic_update_slice_in_dim(old, new, first_row, 0)
            for old, new in zip(out, _sums(part, num_samples, draws), strict=False)
        )

    out = (jnp.zeros_like(rows.alpha),) * simplex.count_terms(statistic, rows)
    return xla.cover(num_rows, step, fill, out)


def _sums(rows: Rows, num_samples: int, draws: int) -> tuple[Array, Array]:
    """The sums of the draws and of their votes, `draws` at a time."""
    alpha = rows.alpha
    row = lax.broadcasted_iota(jnp.uint32, (len(alpha), 1), 0)
    counter = (rows.first_row + row) * (_MOST_STICKS + 1)
    beta = alpha.sum(axis=1, keepdims=True)
    table = gamma.table(beta, jnp.ones_like(beta))
    # Whole numbers add exactly, so a class with no concentration is never drawn.
    tickets = jnp.round(alpha / jnp.where(beta > 0, beta, 1) * 2.0**31).astype(jnp.uint32)
    ends = jnp.cumsum(tickets, axis=1)

    log_floor = jnp.full_like(alpha, -jnp.inf) if rows.log_floor is None else rows.log_floor
    highest = log_floor.max(axis=1, keepdims=True)
    floors = jnp.where(log_floor > -jnp.inf, jnp.exp(log_floor - highest), 0)
    floor_votes = (log_floor == highest) / (log_floor == highest).sum(axis=1, keepdims=True)

    def add_draws(step: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        above, votes, on_floors, floored = sums
        index = step * draws + lax.broadcasted_iota(jnp.uint32, (1, draws), 1)
        sticks = _break_sticks(rows.seed, counter + 1, index, table.inverse_alpha, ends)
        # Measure each draw in units of the larger of its total and its highest floor.
        log_total = gamma.evaluate(table, gamma.noise(*bits.threefry(rows.seed, counter, index)))
        lead = log_total - gamma.LOG2_E * highest
        total, floor_unit = exp2(jnp.minimum(lead, 0)), exp2(jnp.minimum(-lead, 0))

        def excess(stick: Array) -> Array:
            own_floor = floor_unit * floors.at[row, sticks.classes[stick]].get(**_IN_BOUNDS)
            return jnp.maximum(total * sticks.shares[stick] - own_floor, 0)

        def survey(stick: Array, found: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            mass, largest, winner = found
            variate = total * sticks.shares[stick]
            winner = jnp.where(variate > largest, sticks.classes[stick], winner)
            return mass + excess(stick), jnp.maximum(variate, largest), winner

        start = floor_unit * floors.sum(axis=1, keepdims=True), floor_unit, sticks.classes[0]
        mass, largest, winner = lax.fori_loop(0, sticks.used, survey, start)
        counts = (index < num_samples).astype(jnp.float32)
        weight, clears = counts / mass, largest > floor_unit

        def scatter(stick: Array, above: Array) -> Array:
            return above.at[row, sticks.classes[stick]].add(weight * excess(stick), **_IN_BOUNDS)

        return (
            above + lax.fori_loop(0, sticks.used, scatter, jnp.zeros_like(alpha)),
            votes.at[row, winner].add(counts * clears, **_IN_BOUNDS),
            on_floors + (weight * floor_unit).sum(axis=1, keepdims=True),
            floored + (counts * ~clears).sum(axis=1, keepdims=True),
        )

    zeros = (jnp.zeros_like(alpha),) * 2 + (jnp.zeros_like(beta),) * 2
    steps = jnp.uint32(-(-num_samples // draws))
    above, votes, on_floors, floored = lax.fori_loop(jnp.uint32(0), steps, add_draws, zeros)
    valid = (beta <= _LARGEST_TOTAL) & (alpha.min(axis=1, keepdims=True) >= 0)
    return (
        jnp.where(valid, above + on_floors * floors, jnp.nan),
        jnp.where(valid, votes + floored * floor_votes, jnp.nan),
    )


def _break_sticks(
    seed: bits.Seed, counter: Array, index: Array, inverse_beta: Array, ends: Array
) -> _Sticks:
    def break_one(sticks: _Sticks) -> _Sticks:
        used, classes, shares, log_before = sticks
        length_word, class_word = bits.threefry(seed, counter + used.astype(jnp.uint32), index)
        log_after = log_before + log2(bits.uniform(length_word)) * inverse_beta
        goes_on = (log_after > _LOG_NEGLIGIBLE) & (used < _MOST_STICKS - 1)
        log_after = jnp.where(goes_on, log_after, -jnp.inf)
        chosen = _holder(ends, jnp.minimum(class_word >> 1, ends[:, -1:] - 1))

        def merge(earlier: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
            shares, share = state
            moved = share * (classes[earlier] == chosen)
            row = lax.dynamic_index_in_dim(shares, earlier, keepdims=False) + moved
            return lax.dynamic_update_index_in_dim(shares, row, earlier, 0), share - moved

        shares, share = lax.fori_loop(0, used, merge, (shares, exp2(log_before) - exp2(log_after)))
        put = functools.partial(lax.dynamic_update_index_in_dim, index=used, axis=0)
        return _Sticks(used + 1, put(classes, chosen), put(shares, share), log_after)

    whole = jnp.zeros_like(inverse_beta, shape=(len(ends), index.shape[1]))
    empty = jnp.zeros_like(whole, shape=(_MOST_STICKS, *whole.shape))
    start = _Sticks(jnp.int32(0), empty.astype(jnp.int32), empty, whole)
    return lax.while_loop(lambda sticks: sticks.log_remaining.max() > -jnp.inf, break_one, start)


def _holder(ends: Array, ticket: Array) -> Array:
    """The first class whose `ends` exceeds the ticket, by bisection."""
    return jax.vmap(functools.partial(jnp.searchsorted, side="right"))(ends, ticket)
