"""Tiles of draws in the shape and axis order that XLA compiles well."""

import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from dirwrap.sampling.elementary import PORTABLE, Instructions, stacked_polynomials
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, Pair

T = TypeVar("T")

_LANES = 16  # float32 values in the widest CPU vector
_RUN = 128  # a loop this long hides its set-up
_STORED_RUN = 336  # transposing runs whose length is a power of two would thrash the cache
_LOOP_OVERHEAD = 4  # a loop's set-up, in values
_CPU_COMPONENTS = 2**15  # a tile's stages then stay in a core's own cache
_SHARED_CPU_COMPONENTS = 2**18  # enough that handing each stage to several cores pays
_ACCELERATOR_COMPONENTS = 2**23
LONGEST_UNROLLED = 32


@dataclasses.dataclass(frozen=True)
class XlaTile:
    """A `Tile` of `draws × rows × classes`, whose axes are stored in `order`."""

    draws: int
    rows: int
    order: tuple[int, int, int]
    on_cpu: bool = False
    single_draw: bool = False

    @property
    def using(self) -> Instructions:
        return PORTABLE if self.single_draw else Instructions(polynomials=stacked_polynomials)

    def arrange(self, x: Array) -> Array:
        """From `[draws, rows, classes]`, or its last axes, to this tile's order."""
        return _transpose(lax.broadcast_to_rank(x, 3), self.order)

    def restore(self, x: Array) -> Array:
        """The inverse of `arrange`."""
        return _transpose(x, np.argsort(self.order).tolist())

    def class_max(self, x: Array) -> Array:
        return self._reduce(lax.max, jnp.max, x, CLASSES)

    def class_sum(self, x: Array) -> Array:
        return self._reduce(lax.add, jnp.sum, x, CLASSES)

    def draw_sum(self, x: Array) -> Array:
        return self._reduce(lax.add, jnp.sum, x, DRAWS)

    def fold_draws(self, x: Array) -> Array:
        """As much of `draw_sum` as is cheap. A CPU keeps one sum a lane until the last tile."""
        return x if self.on_cpu and self.order[-1] == DRAWS else self.draw_sum(x)

    def _reduce(self, combine: Callable, reduce: Callable, x: Array, over: int) -> Array:
        axis = self.order.index(over)
        if x.shape[axis] > LONGEST_UNROLLED or over == self.order[-1]:
            return reduce(x, axis, keepdims=True)
        # Written out, a short reduction is elementwise, and fuses and vectorises as such.
        slices = [lax.index_in_dim(x, i, axis) for i in range(x.shape[axis])]
        return functools.reduce(combine, slices)

    def stage(self, compute: Callable[[], T]) -> T:
        return stage(compute, on_cpu=self.on_cpu)

    def stage_words(self, compute: Pair) -> Pair:
        if not self.on_cpu:
            return compute  # integers never round, so XLA may fuse them as it likes
        cast = lax.bitcast_convert_type

        # A CPU loop has a single output, and a complex one carries two words bit for bit. They are
        # mixed so that each needs both parts: a loop that skips one part ends in slow scalar steps.
        def pack() -> Array:
            first, second = compute()
            parts = first + second, first + 2 * second
            return lax.complex(*(cast(part, jnp.float32) for part in parts))

        def unpack() -> tuple[Array, Array]:
            real, imaginary = cast(packed.real, jnp.uint32), cast(packed.imag, jnp.uint32)
            return 2 * real - imaginary, imaginary - real

        packed = self.stage(pack)
        return unpack

    def share(self, compute: Callable[[], T]) -> Callable[[], T]:
        if self.single_draw:
            return compute  # read only once, the values are better made where they are used
        shared = compute()
        return lambda: shared

    def split(self, compute: Callable[[], Array], *, if_: Array | bool = True) -> Array:
        # A core overlaps more passes of a short loop than of a long one.
        return in_branch(compute, if_) if self.on_cpu else compute()

    def anywhere(self, mask: Array) -> Array | bool:
        # An accelerator would wait for the host to choose a branch.
        return any_across_vmap(mask) if self.on_cpu else True


def _transpose(x: Array, order: Sequence[int]) -> Array:
    """A reshape if only axes of length 1 move. For a transpose, XLA would copy at each branch."""
    moved = [axis for axis in order if x.shape[axis] != 1]
    return (
        x.reshape([x.shape[axis] for axis in order])
        if moved == sorted(moved)
        else x.transpose(order)
    )


def stage(compute: Callable[[], T], *, on_cpu: bool) -> T:
    """`compute()`, held in memory so that XLA works it out only once."""
    # A value computed twice may round in two ways, and then differ from its own maximum. On a CPU,
    # XLA fuses a producer into each of its consumers even across `optimization_barrier`.
    return in_branch(compute, True) if on_cpu else lax.optimization_barrier(compute())


def in_branch(compute: Callable[[], T], condition: Array | bool) -> T:
    """`compute()` if the condition holds, and zeros if not. XLA never fuses across a branch."""
    return lax.cond(lax.optimization_barrier(condition), *traced_once(compute))


def traced_once(
    function: Callable[..., T], *examples: Array
) -> tuple[Callable[..., T], Callable[[], T]]:
    """The function, and another that makes zeros like its result, for the price of one trace."""
    function = jax.jit(function, inline=True)
    with jax.disable_jit(False):
        types = function.eval_shape(*examples)
    return function, functools.partial(jax.tree.map, jnp.zeros_like, types)


@jax.custom_batching.custom_vmap
def any_across_vmap(mask: Array) -> Array:
    """`mask.any()`, over mapped axes too. With a mapped condition, `vmap` runs both branches."""
    return mask.any()


@any_across_vmap.def_vmap
def _any_in_all_copies(size: int, is_mapped: list[bool], mask: Array) -> tuple[Array, bool]:
    return any_across_vmap(mask), False


def cpu_tile(draws: int, rows: int, classes: int, *, stored: bool, mapped: bool = False) -> XlaTile:
    """Put last, where loops vectorise, the axis that fills long runs of whole vectors best.

    `mapped` says that a function will be applied to the draws with `vmap`.
    """

    def fit(length: int) -> float:
        return length / (_round_up(length, _LANES) + _LOOP_OVERHEAD)

    tile = functools.partial(XlaTile, on_cpu=True, single_draw=draws == 1)
    if draws * rows < _LANES // 2 and classes < _LANES:
        return tile(draws, rows, (DRAWS, ROWS, CLASSES))  # `vmap` would multiply any padding
    # Stored draws have their classes last and rows next, and the further from that, the dearer.
    fits = {
        DRAWS: fit(min(draws, _RUN)) * (0.97 if stored else 1),
        ROWS: fit(min(rows, 2 * _RUN)) * 0.95,
        CLASSES: fit(classes) * (1.05 if stored else 0.9),
    }
    if mapped and classes > LONGEST_UNROLLED:
        fits[CLASSES] *= 4 / 3  # `vmap` often moves them last, and XLA undoes that only for a few
    last = max(fits, key=fits.__getitem__)
    share = rows * classes * min(draws, _RUN) // 16 if _count_cores() > 1 else 0
    points = max(min(max(share, _CPU_COMPONENTS), _SHARED_CPU_COMPONENTS) // classes, 1)
    if last == DRAWS:
        wanted = max(points // rows, _STORED_RUN) if stored else max(points // rows // 4, _RUN)
        run = min(wanted, max(2 * points, 2 * _LANES))
        tile_draws = even_split(draws, run, _LANES)
        tile_rows = even_split(rows, points // tile_draws)
        return tile(tile_draws, tile_rows, (ROWS, CLASSES, DRAWS))
    if last == ROWS:
        tile_rows = even_split(rows, max(points // min(draws, 10), 2 * _LANES), _LANES)
        tile_draws = even_split(draws, points // tile_rows)
        return tile(tile_draws, tile_rows, (CLASSES, DRAWS, ROWS))
    tile_draws = even_split(draws, points if stored else min(points, LONGEST_UNROLLED))
    tile_rows = even_split(rows, points // tile_draws)
    return tile(tile_draws, tile_rows, (ROWS, DRAWS, CLASSES))


def _count_cores() -> int:
    """Those that this process may use, for each of the devices that it is tracing for."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (cores or 1) // max(jax.sharding.get_abstract_mesh().size, 1)


def sharing_stages(tile: XlaTile, classes: int) -> AbstractContextManager:
    """Trace the loops over a tile that is sized for several cores, so that they get to share it.

    From jax 0.12 on, XLA would compile such a loop into one kernel, which runs on one core.
    """
    if tile.draws * tile.rows * classes <= 2 * _CPU_COMPONENTS or _count_cores() <= 1:
        return contextlib.nullcontext()
    return set_xla_metadata(xla_cpu_small_call="false")


def accelerator_tile(draws: int, rows: int, classes: int, *, stored: bool) -> XlaTile:
    """As few tiles as a bounded scratch allows, since each costs several kernel launches."""
    points = max(_ACCELERATOR_COMPONENTS // classes, 1)
    tile_draws = even_split(draws, max(points // rows, min(points, 1024)))
    order = (DRAWS, ROWS, CLASSES) if stored else (ROWS, CLASSES, DRAWS)
    return XlaTile(tile_draws, even_split(rows, points // tile_draws), order)


def even_split(length: int, longest: int, multiple: int = 1) -> int:
    """The length of the fewest equal pieces of about `longest` that cover `length`."""
    pieces = -(-length // max(longest, multiple))
    return _round_up(-(-length // pieces), multiple)


def _round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple
