"""Sums over the draws of any JAX function, a tile at a time, on every device.

The other back ends add up a `Summand`, whose terms have one value for each class. This one serves a
user's own function, and any derivative that has no hand-written summand.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap import _mesh
from dirwrap.sampling import simplex
from dirwrap.sampling.backends import xla
from dirwrap.sampling.backends.xla_tile import XlaTile, traced_once
from dirwrap.sampling.request import Request, planned_rows
from dirwrap.sampling.tile import ceil_div

# A step's own arrays may hold this many times as many values as the tile's draws.
_ROOM = 16


class Operands(NamedTuple):
    """Two pytrees: one whose arrays have a first axis of rows, and one that all rows share."""

    rows: Any
    shared: Any = ()


class DrawnTile(NamedTuple):
    """A tile of draws. Draws that only pad the tile repeat real ones, and are not `counted`."""

    tile: XlaTile
    draw: simplex.Draw
    counted: Array  # in the tile's order, with one entry for all classes


class Step(NamedTuple):
    """The function that gives one tile's contribution to the sums, from its rows' operands."""

    function: Callable[[DrawnTile, Operands], Operands]
    width: int = 0  # the size of the largest array that it makes for one draw


def sums(step: Step, request: Request, operands: Operands) -> Operands:
    """Add up the step's results over the draws, and their `shared` part over the rows too."""
    num_samples, num_rows, num_classes = request.shape
    devices = _mesh.count_devices(_mesh.traced_mesh(request))

    def run(tile: XlaTile) -> Operands:
        blocks = ceil_div(num_rows, devices * tile.rows)
        starts = lax.iota(jnp.uint32, devices * blocks) * tile.rows
        add_blocks = functools.partial(_add_blocks, step, request, operands, tile)
        if devices == 1:
            rows, shared = add_blocks(starts)
        else:
            each = jax.vmap(add_blocks)(_mesh.split_rows(starts.reshape(devices, blocks)))
            rows = jax.tree.map(lambda x: lax.collapse(x, 0, 2), each.rows)
            shared = jax.tree.map(lambda x: x.sum(axis=0), each.shared)
        return Operands(jax.tree.map(lambda x: lax.collapse(x, 0, 2)[:num_rows], rows), shared)

    own_rows = -(-planned_rows(num_rows) // devices)
    planned = num_samples, own_rows, max(num_classes, step.width // _ROOM)
    return xla.on_tiles(run, planned, stored=False, mapped=True)


def _add_blocks(
    step: Step, request: Request, operands: Operands, tile: XlaTile, starts: Array
) -> Operands:
    """The sums for the blocks of rows that begin at `starts`, as `[blocks, rows of a block]`."""
    num_samples, num_rows, _ = request.shape

    def block(start: Array) -> Operands:
        wanted = start + lax.iota(jnp.uint32, tile.rows)
        row = jnp.minimum(wanted, jnp.uint32(num_rows - 1))
        own, rows = jax.tree.map(lambda x: x[row], (request.parameters.expanded(), operands.rows))
        parts = xla.components(tile, request, row, jax.tree.map(tile.arrange, own), sloped=False)

        def tile_sums(number: Array) -> Operands:
            index = xla.draw_index(tile, jnp.uint32(number) * tile.draws)
            draw = simplex.draw(tile, parts, jnp.minimum(index, num_samples - 1))
            counted = (index < num_samples) & tile.arrange((wanted == row)[:, None])
            return step.function(DrawnTile(tile, draw, counted), Operands(rows, operands.shared))

        each, zeros = traced_once(tile_sums, start)
        steps = jnp.uint32(ceil_div(num_samples, tile.draws))
        return lax.fori_loop(jnp.uint32(0), steps, lambda i, sums: _add(sums, each(i)), zeros())

    def add_block(total: Any, start: Array) -> tuple[Any, Any]:
        rows, shared = block(start)
        return _add(total, shared), rows

    block, zeros = traced_once(block, starts[0])
    shared, rows = lax.scan(add_block, zeros().shared, starts)
    return Operands(rows, shared)


def _add(first: Any, second: Any) -> Any:
    return jax.tree.map(jnp.add, first, second)
