"""The back end for every device: loops over tiles of rows and of draws, in plain JAX."""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import simplex
from dirwrap.sampling.backends.xla_tile import XlaTile, accelerator_tile, cpu_tile, sharing_stages
from dirwrap.sampling.request import Parameters, Request
from dirwrap.sampling.statistics import Summand, Terms
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, ceil_div

T = TypeVar("T")


def draws(request: Request, kept: int, field: simplex.Field) -> Array:
    """A field of the first `kept` classes of all draws, `[num_samples, rows, kept]`."""
    return on_tiles(functools.partial(_draws, request, kept, field), request.shape, stored=True)


def totals(summand: Summand, request: Request) -> Terms:
    """Each term of `summand` summed over the draws, `[rows, classes]`."""
    return on_tiles(functools.partial(_totals, summand, request), request.shape, stored=False)


def on_tiles(
    run: Callable[[XlaTile], T], shape: tuple[int, int, int], *, stored: bool, mapped: bool = False
) -> T:
    """Call `run` with the tile that suits the device and these numbers of draws, rows and classes.

    `stored` says that the draws are returned instead of summed, and `mapped` that a user's function
    will be applied to them with `vmap`.
    """

    def on_cpu() -> T:
        tile = cpu_tile(*shape, stored=stored, mapped=mapped)
        with sharing_stages(tile, shape[-1]):
            return run(tile)

    return lax.platform_dependent(
        cpu=on_cpu, default=lambda: run(accelerator_tile(*shape, stored=stored))
    )


def on_one_tile(run: Callable[[XlaTile], T], request: Request) -> T:
    """Call `run` with one tile that holds all of the draws, in their stored order."""
    tile = functools.partial(XlaTile, *request.shape[:2], (DRAWS, ROWS, CLASSES))
    tile = functools.partial(tile, single_draw=request.num_samples == 1)
    return lax.platform_dependent(cpu=lambda: run(tile(on_cpu=True)), default=lambda: run(tile()))


def whole(tile: XlaTile, request: Request) -> simplex.Draw:
    """Make all of the request's draws at once, in the tile that `on_one_tile` gives."""
    own = jax.tree.map(tile.arrange, request.parameters)
    parts = components(tile, request, lax.iota(jnp.uint32, tile.rows), own, sloped=False)
    return simplex.draw(tile, parts, draw_index(tile, jnp.uint32(0)))


def _draws(request: Request, kept: int, field: simplex.Field, tile: XlaTile) -> Array:
    num_samples, num_rows, _ = request.shape

    def fill_rows(first_row: Array, out: Array) -> Array:
        parts, _ = _cut_components(tile, request, first_row, sloped=False)

        def fill_draws(first_draw: Array, out: Array) -> Array:
            draw = simplex.draw(tile, parts, draw_index(tile, first_draw))
            piece = tile.restore(getattr(draw, field))[:num_samples, :num_rows, :kept]
            return lax.dynamic_update_slice(out, piece, (first_draw, first_row, jnp.uint32(0)))

        return cover(num_samples, tile.draws, fill_draws, out)

    out = jnp.zeros_like(request.parameters.alpha, shape=(num_samples, num_rows, kept))
    return cover(num_rows, tile.rows, fill_rows, out)


def _totals(summand: Summand, request: Request, tile: XlaTile) -> Terms:
    num_samples, num_rows, _ = request.shape
    alpha = request.parameters.alpha

    def fill_rows(first_row: Array, out: Terms) -> Terms:
        parts, own = _cut_components(tile, request, first_row, sloped=summand.sloped)

        def add_draws(step: Array, sums: Terms) -> Terms:
            index = draw_index(tile, jnp.uint32(step) * tile.draws)
            terms = summand.terms(tile, simplex.draw(tile, parts, index), own.operands)
            if num_samples % tile.draws:
                counts = (index < num_samples).astype(jnp.float32)
                terms = tuple(term * counts for term in terms)
            return tuple(
                old + tile.partial_draw_sum(term) for old, term in zip(sums, terms, strict=True)
            )

        whole = jnp.broadcast_shapes(own.alpha.shape, draw_index(tile, jnp.uint32(0)).shape)
        zeros = (tile.partial_draw_sum(jnp.zeros_like(alpha, shape=whole)),) * len(out)
        steps = jnp.uint32(ceil_div(num_samples, tile.draws))
        sums = lax.fori_loop(jnp.uint32(0), steps, add_draws, zeros)
        return tuple(
            lax.dynamic_update_slice_in_dim(
                old, tile.restore(tile.draw_sum(new))[0, :num_rows], first_row, 0
            )
            for old, new in zip(out, sums, strict=True)
        )

    return cover(num_rows, tile.rows, fill_rows, (jnp.zeros_like(alpha),) * summand.num_terms)


def _cut_components(
    tile: XlaTile, request: Request, first_row: Array, *, sloped: bool
) -> tuple[simplex.Components, Parameters]:
    def cut(x: Array) -> Array:
        return tile.cut_loop(lambda: tile.arrange(cut_rows(x, first_row, tile.rows)))

    own = jax.tree.map(cut, request.parameters)
    row = first_row + lax.iota(jnp.uint32, tile.rows)
    return components(tile, request, row, own, sloped=sloped), own


def components(
    tile: XlaTile, request: Request, row: Array, own: Parameters, *, sloped: bool
) -> simplex.Components:
    """`simplex.components` for a vector of rows, whose `own` parameters are in the tile's order."""
    column = lax.broadcasted_iota(jnp.uint32, own.alpha.shape, tile.order.index(CLASSES))
    return simplex.components(tile, request, tile.arrange(row[:, None]), column, own, sloped=sloped)


def draw_index(tile: XlaTile, first_draw: Array) -> Array:
    """The uint32 number of each of the tile's draws."""
    return tile.arrange(first_draw + lax.broadcasted_iota(jnp.uint32, (tile.draws, 1, 1), 0))


def cut_rows(matrix: Array, first_row: Array, length: int) -> Array:
    """`length` rows from `first_row` on, padded with zeros. A matrix of one row is repeated."""
    if len(matrix) == 1:
        return jnp.broadcast_to(matrix, (length, matrix.shape[1]))
    padded = jnp.pad(matrix, ((0, max(length - len(matrix), 0)), (0, 0)))
    return lax.dynamic_slice_in_dim(padded, first_row, length)


def cover(length: int, step: int, fill: Callable[[Array, T], T], out: T) -> T:
    """Call `fill(start, out)` for pieces of size `step` that cover `length`.

    The last piece is moved back so that it fits. Where it overlaps the piece before, it writes the
    same values again.
    """
    last = max(length - step, 0)
    return lax.fori_loop(
        jnp.uint32(0),
        jnp.uint32(ceil_div(length, step)),
        lambda piece, out: fill(jnp.minimum(jnp.uint32(piece) * step, last), out),
        out,
    )
