"""Blocks of draws in the shape and axis order that XLA compiles well."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dirwrap.sampling.simplex import Words

DRAWS, ROWS, CLASSES = range(3)

_LANES = 16  # float32 values in the widest CPU vector
_CPU_COMPONENTS = 2**16  # a tile's stages then stay in a core's own cache
_ACCELERATOR_COMPONENTS = 2**23
_LONGEST_UNROLLED = 32


@dataclasses.dataclass(frozen=True)
class Tile:
    """A `simplex.Block` of `draws × rows × classes`, whose axes are stored in `order`."""

    draws: int
    rows: int
    order: tuple[int, int, int]
    on_cpu: bool = False

    def arrange(self, x: Array) -> Array:
        """From `[draws, rows, classes]`, or its last axes, to this tile's order."""
        return lax.broadcast_to_rank(x, 3).transpose(self.order)

    def restore(self, x: Array) -> Array:
        """The inverse of `arrange`."""
        return x.transpose(np.argsort(self.order))

    def class_max(self, x: Array) -> Array:
        return self._reduce(lax.max, jnp.max, x, CLASSES)

    def class_sum(self, x: Array) -> Array:
        return self._reduce(lax.add, jnp.sum, x, CLASSES)

    def draw_sum(self, x: Array) -> Array:
        return self._reduce(lax.add, jnp.sum, x, DRAWS)

    def _reduce(self, combine: Callable, reduce: Callable, x: Array, over: int) -> Array:
        axis = self.order.index(over)
        if x.shape[axis] > _LONGEST_UNROLLED or over == self.order[-1]:
            return reduce(x, axis, keepdims=True)
        # Written out, a short reduction is elementwise, and fuses and vectorises as such.
        slices = [lax.index_in_dim(x, i, axis) for i in range(x.shape[axis])]
        return functools.reduce(combine, slices)

    def stage(self, compute: Callable[[], Array]) -> Array:
        if not self.on_cpu:
            # A value computed twice may round in two ways, and then differ from its own maximum.
            return lax.optimization_barrier(compute())
        # On a CPU, XLA fuses a producer into each of its consumers, even across
        # `optimization_barrier`, and so hashes several times. It never fuses across a branch.
        compute = jax.jit(compute, inline=True)
        result = compute.eval_shape()
        always = lax.optimization_barrier(True)
        return lax.cond(always, compute, lambda: jnp.zeros(result.shape, result.dtype))

    def stage_words(self, compute: Words) -> Words:
        if not self.on_cpu:
            words = compute()
            return lambda: words
        # A CPU loop has a single output. A complex one carries both words, bit for bit.
        cast = lax.bitcast_convert_type
        packed = self.stage(lambda: lax.complex(*(cast(w, jnp.float32) for w in compute())))
        return lambda: (cast(packed.real, jnp.uint32), cast(packed.imag, jnp.uint32))


def cpu_tile(draws: int, rows: int, classes: int, *, stored: bool) -> Tile:
    """Put last, where loops vectorise, the axis that fills whole vectors best."""

    def filled(length: int) -> float:
        return length / _round_up(length, _LANES)

    # Stored draws have the classes last, so with enough classes that order saves a transpose.
    fit = {
        DRAWS: filled(draws) * (draws >= 64),
        ROWS: filled(rows) * 0.9,
        CLASSES: filled(classes) * (classes >= 64) * (1.1 if stored else 0.8),
    }
    last = max(fit, key=fit.__getitem__)
    points = max(_CPU_COMPONENTS // classes, 1)
    if last == DRAWS:
        tile_draws = _even_split(
            draws, min(points, 256) if stored and rows > 16 else points, _LANES
        )
        tile_rows = _even_split(rows, points // tile_draws)
        return Tile(tile_draws, tile_rows, (ROWS, CLASSES, DRAWS), on_cpu=True)
    if last == ROWS:
        tile_rows = _even_split(rows, points // min(draws, _LONGEST_UNROLLED), _LANES)
        tile_draws = _even_split(draws, points // tile_rows)
        return Tile(tile_draws, tile_rows, (CLASSES, DRAWS, ROWS), on_cpu=True)
    tile_draws = _even_split(draws, points)
    tile_rows = _even_split(rows, points // tile_draws)
    return Tile(tile_draws, tile_rows, (ROWS, DRAWS, CLASSES), on_cpu=True)


def accelerator_tile(draws: int, rows: int, classes: int, *, stored: bool) -> Tile:
    """As few tiles as a bounded scratch allows, since each costs several kernel launches."""
    points = max(_ACCELERATOR_COMPONENTS // classes, 1)
    tile_draws = _even_split(draws, max(points // rows, min(points, 1024)))
    order = (DRAWS, ROWS, CLASSES) if stored else (ROWS, CLASSES, DRAWS)
    return Tile(tile_draws, _even_split(rows, points // tile_draws), order)


def _even_split(length: int, longest: int, multiple: int = 1) -> int:
    """The length of the fewest equal pieces of about `longest` that cover `length`."""
    pieces = -(-length // max(longest, multiple))
    return _round_up(-(-length // pieces), multiple)


def _round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple
