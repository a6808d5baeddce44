"""The back end for every device: loops over tiles of rows and of draws, in plain JAX."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import simplex
from dirwrap.sampling.simplex import Rows
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, Tile, accelerator_tile, cpu_tile

T = TypeVar("T")


def draws(rows: Rows, num_samples: int) -> Array:
    """All draws, `[num_samples, rows, classes]`."""
    return _on_tiles(functools.partial(_draws, rows, num_samples), rows, num_samples, stored=True)


def totals(statistic: simplex.Statistic, rows: Rows, num_samples: int) -> tuple[Array, ...]:
    """Each term of `statistic` summed over the draws, `[rows, classes]`."""
    run = functools.partial(_totals, statistic, rows, num_samples)
    return _on_tiles(run, rows, num_samples, stored=False)


def _on_tiles(run: Callable[[Tile], T], rows: Rows, num_samples: int, *, stored: bool) -> T:
    size = (num_samples, *rows.alpha.shape)
    return lax.platform_dependent(
        cpu=lambda: run(cpu_tile(*size, stored=stored)),
        default=lambda: run(accelerator_tile(*size, stored=stored)),
    )


def _draws(rows: Rows, num_samples: int, tile: Tile) -> Array:
    num_rows, num_classes = rows.alpha.shape

    def fill_rows(first_row: Array, out: Array) -> Array:
        parts = _components(tile, rows, first_row)

        def fill_draws(first_draw: Array, out: Array) -> Array:
            point = simplex.draw(tile, rows.seed, parts, _draw_index(tile, first_draw)).point
            block = tile.restore(point)[:num_samples, :num_rows]
            return lax.dynamic_update_slice(out, block, (first_draw, first_row, jnp.uint32(0)))

        return cover(num_samples, tile.draws, fill_draws, out)

    out = jnp.zeros_like(rows.alpha, shape=(num_samples, num_rows, num_classes))
    return cover(num_rows, tile.rows, fill_rows, out)


def _totals(
    statistic: simplex.Statistic, rows: Rows, num_samples: int, tile: Tile
) -> tuple[Array, ...]:
    num_rows = len(rows.alpha)

    def fill_rows(first_row: Array, out: tuple[Array, ...]) -> tuple[Array, ...]:
        parts = _components(tile, rows, first_row)

        def add_draws(step: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
            index = _draw_index(tile, step * tile.draws)
            terms = statistic(tile, parts, simplex.draw(tile, rows.seed, parts, index))
            if num_samples % tile.draws:
                counts = (index < num_samples).astype(jnp.float32)
                terms = tuple(term * counts for term in terms)
            return tuple(old + tile.fold_draws(term) for old, term in zip(sums, terms, strict=True))

        whole = jnp.broadcast_shapes(parts.counter.shape, _draw_index(tile, jnp.uint32(0)).shape)
        zeros = (tile.fold_draws(jnp.zeros_like(rows.alpha, shape=whole)),) * len(out)
        steps = jnp.uint32(-(-num_samples // tile.draws))
        sums = lax.fori_loop(jnp.uint32(0), steps, add_draws, zeros)
        return tuple(
            lax.dynamic_update_slice_in_dim(
                old, tile.restore(tile.draw_sum(new))[0, :num_rows], first_row, 0
            )
            for old, new in zip(out, sums, strict=True)
        )

    out = (jnp.zeros_like(rows.alpha),) * simplex.count_terms(statistic, rows)
    return cover(num_rows, tile.rows, fill_rows, out)


def tangent(rows: Rows, points: Array, tangents: tuple[Array, ...]) -> Array:
    """How `points`, the result of `draws`, move with α and, if there is one, the floor."""
    tile = Tile(len(points), len(rows.alpha), (DRAWS, ROWS, CLASSES))
    parts = _components(tile, rows, jnp.uint32(0), sloped=True)
    draw = simplex.draw(tile, rows.seed, parts, _draw_index(tile, jnp.uint32(0)))
    slopes = simplex.log_gamma_slopes(parts, draw)
    moves = [slope * tile.arrange(change) for slope, change in zip(slopes, tangents, strict=True)]
    return simplex.softmax_derivative(tile, points, functools.reduce(jnp.add, moves))


def _components(
    tile: Tile, rows: Rows, first_row: Array, *, sloped: bool = False
) -> simplex.Components:
    def cut(x: Array) -> Array:
        spare = max(tile.rows - len(x), 0)
        return tile.arrange(
            lax.dynamic_slice_in_dim(jnp.pad(x, ((0, spare), (0, 0))), first_row, tile.rows)
        )

    alpha, log_floor, cotangent = jax.tree.map(cut, (rows.alpha, rows.log_floor, rows.cotangent))
    row, column = (
        lax.broadcasted_iota(jnp.uint32, alpha.shape, tile.order.index(axis))
        for axis in (ROWS, CLASSES)
    )
    counter = (rows.first_row + first_row + row) * rows.alpha.shape[1] + column
    return simplex.components(tile, counter, alpha, log_floor, cotangent, sloped=sloped)


def _draw_index(tile: Tile, first_draw: Array) -> Array:
    return tile.arrange(first_draw + lax.broadcasted_iota(jnp.uint32, (tile.draws, 1, 1), 0))


def cover(length: int, step: int, fill: Callable[[Array, T], T], out: T) -> T:
    """Call `fill` at every `step`. The last piece moves back to fit, and rewrites equal values."""
    last = max(length - step, 0)
    return lax.fori_loop(
        jnp.uint32(0),
        jnp.uint32(-(-length // step)),
        lambda piece, out: fill(jnp.minimum(piece * step, last), out),
        out,
    )
