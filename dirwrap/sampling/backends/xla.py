"""The back end for every device: loops over tiles of rows and of draws, in plain JAX."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import simplex
from dirwrap.sampling.backends.xla_tile import XlaTile, accelerator_tile, cpu_tile
from dirwrap.sampling.request import Parameters, Request
from dirwrap.sampling.statistics import Summand, Terms
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS

T = TypeVar("T")


def draws(request: Request, kept: int) -> Array:
    """The first `kept` classes of all draws, `[num_samples, rows, kept]`."""
    return _on_tiles(functools.partial(_draws, request, kept), request, stored=True)


def totals(summand: Summand, request: Request) -> Terms:
    """Each term of `summand` summed over the draws, `[rows, classes]`."""
    return _on_tiles(functools.partial(_totals, summand, request), request, stored=False)


def _on_tiles(run: Callable[[XlaTile], T], request: Request, *, stored: bool) -> T:
    return lax.platform_dependent(
        cpu=lambda: run(cpu_tile(*request.shape, stored=stored)),
        default=lambda: run(accelerator_tile(*request.shape, stored=stored)),
    )


def _draws(request: Request, kept: int, tile: XlaTile) -> Array:
    num_samples, num_rows, _ = request.shape

    def fill_rows(first_row: Array, out: Array) -> Array:
        parts, _ = _components(tile, request, first_row, sloped=False)

        def fill_draws(first_draw: Array, out: Array) -> Array:
            point = simplex.draw(tile, parts, _draw_index(tile, first_draw)).point
            piece = tile.restore(point)[:num_samples, :num_rows, :kept]
            return lax.dynamic_update_slice(out, piece, (first_draw, first_row, jnp.uint32(0)))

        return cover(num_samples, tile.draws, fill_draws, out)

    out = jnp.zeros_like(request.parameters.alpha, shape=(num_samples, num_rows, kept))
    return cover(num_rows, tile.rows, fill_rows, out)


def _totals(summand: Summand, request: Request, tile: XlaTile) -> Terms:
    num_samples, num_rows, _ = request.shape
    alpha = request.parameters.alpha

    def fill_rows(first_row: Array, out: Terms) -> Terms:
        parts, own = _components(tile, request, first_row, sloped=summand.sloped)

        def add_draws(step: Array, sums: Terms) -> Terms:
            index = _draw_index(tile, step * tile.draws)
            terms = summand.terms(tile, simplex.draw(tile, parts, index), own.operands)
            if num_samples % tile.draws:
                counts = (index < num_samples).astype(jnp.float32)
                terms = tuple(term * counts for term in terms)
            return tuple(old + tile.fold_draws(term) for old, term in zip(sums, terms, strict=True))

        whole = jnp.broadcast_shapes(own.alpha.shape, _draw_index(tile, jnp.uint32(0)).shape)
        zeros = (tile.fold_draws(jnp.zeros_like(alpha, shape=whole)),) * len(out)
        steps = jnp.uint32(-(-num_samples // tile.draws))
        sums = lax.fori_loop(jnp.uint32(0), steps, add_draws, zeros)
        return tuple(
            lax.dynamic_update_slice_in_dim(
                old, tile.restore(tile.draw_sum(new))[0, :num_rows], first_row, 0
            )
            for old, new in zip(out, sums, strict=True)
        )

    return cover(num_rows, tile.rows, fill_rows, (jnp.zeros_like(alpha),) * summand.num_terms)


def tangent(request: Request, points: Array, tangents: tuple[Array, ...]) -> Array:
    """How `points`, the result of `draws`, move with α and, if there is one, the floor."""

    def run(on_cpu: bool) -> Array:
        tile = XlaTile(*request.shape[:2], (DRAWS, ROWS, CLASSES), on_cpu=on_cpu)
        parts, _ = _components(tile, request, jnp.uint32(0), sloped=True)
        slopes = simplex.draw(tile, parts, _draw_index(tile, jnp.uint32(0))).slopes
        moves = (
            slope * tile.arrange(change) for slope, change in zip(slopes, tangents, strict=True)
        )
        return simplex.softmax_derivative(tile, points, functools.reduce(jnp.add, moves))

    return lax.platform_dependent(cpu=lambda: run(True), default=lambda: run(False))


def _components(
    tile: XlaTile, request: Request, first_row: Array, *, sloped: bool
) -> tuple[simplex.Components, Parameters]:
    def cut(x: Array) -> Array:
        return tile.split(lambda: tile.arrange(cut_rows(x, first_row, tile.rows)))

    own = jax.tree.map(cut, request.parameters)
    row = tile.arrange(lax.broadcasted_iota(jnp.uint32, (tile.rows, 1), 0))
    column = lax.broadcasted_iota(jnp.uint32, own.alpha.shape, tile.order.index(CLASSES))
    return simplex.components(tile, request, first_row + row, column, own, sloped=sloped), own


def _draw_index(tile: XlaTile, first_draw: Array) -> Array:
    return tile.arrange(first_draw + lax.broadcasted_iota(jnp.uint32, (tile.draws, 1, 1), 0))


def cut_rows(matrix: Array, first_row: Array, length: int) -> Array:
    """So many rows, with zeros past the end. A matrix of one row stands for every row."""
    if len(matrix) == 1:
        return jnp.broadcast_to(matrix, (length, matrix.shape[1]))
    padded = jnp.pad(matrix, ((0, max(length - len(matrix), 0)), (0, 0)))
    return lax.dynamic_slice_in_dim(padded, first_row, length)


def cover(length: int, step: int, fill: Callable[[Array, T], T], out: T) -> T:
    """Call `fill` at every `step`. The last piece moves back to fit, and rewrites equal values."""
    last = max(length - step, 0)
    return lax.fori_loop(
        jnp.uint32(0),
        jnp.uint32(-(-length // step)),
        lambda piece, out: fill(jnp.minimum(piece * step, last), out),
        out,
    )
