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
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, LazyWords, ceil_div

T = TypeVar("T")

_LANES = 16  # float32 values in the widest CPU vector
_RUN = 128  # an inner loop this long makes its overhead negligible
_STORED_RUN = 336  # for stored draws; a power of two would thrash the cache when transposed
_LOOP_OVERHEAD = 4  # the cost of starting a loop, counted in elements
_CPU_COMPONENTS = 2**15  # a tile of this size stays in one core's cache
_SHARED_CPU_COMPONENTS = 2**18  # a tile of this size is worth sharing among cores
_ACCELERATOR_COMPONENTS = 2**23
LONGEST_UNROLLED = 32  # the longest reduction that is written out term by term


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

    def partial_draw_sum(self, x: Array) -> Array:
        """Sum over the draws if that is cheap, and otherwise return `x` as it is.

        Summing across a CPU's vector lanes is slow, so that is left until after the last tile.
        """
        return x if self.on_cpu and self.order[-1] == DRAWS else self.draw_sum(x)

    def _reduce(self, combine: Callable, reduce: Callable, x: Array, over: int) -> Array:
        axis = self.order.index(over)
        if x.shape[axis] > LONGEST_UNROLLED or over == self.order[-1]:
            return reduce(x, axis, keepdims=True)
        # A short reduction written as a chain of elementwise operations fuses and vectorises well.
        slices = [lax.index_in_dim(x, i, axis) for i in range(x.shape[axis])]
        return functools.reduce(combine, slices)

    def stage(self, compute: Callable[[], T]) -> T:
        return stage(compute, on_cpu=self.on_cpu)

    def stage_words(self, compute: LazyWords) -> LazyWords:
        if not self.on_cpu:
            return compute  # integers never round, so computing them twice is harmless
        cast = lax.bitcast_convert_type

        # A fused CPU loop has only one output, so the two words travel as the bits of one complex
        # number. They are mixed so that reading either word needs both parts, because a loop that
        # reads only one part of a complex array is compiled into slow scalar steps.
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
            return compute  # the values are read only once, so fuse them into their reader
        shared = compute()
        return lambda: shared

    def cut_loop(self, compute: Callable[[], Array], *, if_: Array | bool = True) -> Array:
        # A core overlaps more iterations of a short loop than of a long one.
        return in_branch(compute, if_) if self.on_cpu else compute()

    def anywhere(self, mask: Array) -> Array | bool:
        # On an accelerator a branch makes the device wait for the host, so never skip work there.
        return any_across_vmap(mask) if self.on_cpu else True


def _transpose(x: Array, order: Sequence[int]) -> Array:
    """Transpose, using a reshape if only axes of length 1 move.

    XLA copies a transposed array at every branch that it enters, but not a reshaped one.
    """
    moved = [axis for axis in order if x.shape[axis] != 1]
    return (
        x.reshape([x.shape[axis] for axis in order])
        if moved == sorted(moved)
        else x.transpose(order)
    )


def stage(compute: Callable[[], T], *, on_cpu: bool) -> T:
    """Return `compute()`, held in memory so that XLA computes it only once."""
    # This matters for correctness too: a value that is computed twice may round differently each
    # time, and then differ from its own maximum. A CPU needs a branch here, because there XLA fuses
    # a producer into each of its consumers even across `optimization_barrier`.
    return in_branch(compute, True) if on_cpu else lax.optimization_barrier(compute())


def in_branch(compute: Callable[[], T], condition: Array | bool) -> T:
    """`compute()` if the condition holds, and zeros if not. XLA never fuses across a branch."""
    return lax.cond(lax.optimization_barrier(condition), *traced_once(compute))


def traced_once(
    function: Callable[..., T], *examples: Array
) -> tuple[Callable[..., T], Callable[[], T]]:
    """Return the function, and another that makes zeros like its result, tracing it only once."""
    function = jax.jit(function, inline=True)
    with jax.disable_jit(False):
        types = function.eval_shape(*examples)
    return function, functools.partial(jax.tree.map, jnp.zeros_like, types)


@jax.custom_batching.custom_vmap
def any_across_vmap(mask: Array) -> Array:
    """`mask.any()`, taken over the axes of any enclosing `vmap` too.

    The result is not mapped, so a `cond` on it stays a real branch instead of running both sides.
    """
    return mask.any()


@any_across_vmap.def_vmap
def _any_in_all_copies(size: int, is_mapped: list[bool], mask: Array) -> tuple[Array, bool]:
    return any_across_vmap(mask), False


def cpu_tile(draws: int, rows: int, classes: int, *, stored: bool, mapped: bool = False) -> XlaTile:
    """Choose a tile's size and the order of its axes for a CPU.

    Only the last axis is vectorised, so the axis that best fills whole vectors goes last. `stored`
    says that the draws are returned instead of summed, and `mapped` that a user's function will be
    applied to them with `vmap`.
    """

    def fit(length: int) -> float:
        """The share of a loop of this length that does useful work."""
        return length / (_round_up(length, _LANES) + _LOOP_OVERHEAD)

    tile = functools.partial(XlaTile, on_cpu=True, single_draw=draws == 1)
    if draws * rows < _LANES // 2 and classes < _LANES:
        return tile(draws, rows, (DRAWS, ROWS, CLASSES))  # unpadded, since `vmap` would repeat it
    # Stored draws are laid out as `[draws, rows, classes]`, and any other order costs a transpose.
    fits = {
        DRAWS: fit(min(draws, _RUN)) * (0.97 if stored else 1),
        ROWS: fit(min(rows, 2 * _RUN)) * 0.95,
        CLASSES: fit(classes) * (1.05 if stored else 0.9),
    }
    if mapped and classes > LONGEST_UNROLLED:
        # `vmap` often moves the classes last, and XLA undoes that only when there are few.
        fits[CLASSES] *= 4 / 3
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
    """The number of cores that this process may use, for each device of the current mesh."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return (cores or 1) // max(jax.sharding.get_abstract_mesh().size, 1)


def sharing_stages(tile: XlaTile, classes: int) -> AbstractContextManager:
    """A context that lets several cores share the loops over a tile that was sized for them.

    From jax 0.12 on, XLA would otherwise compile such a loop into one kernel that runs on one core.
    """
    if tile.draws * tile.rows * classes <= 2 * _CPU_COMPONENTS or _count_cores() <= 1:
        return contextlib.nullcontext()
    return set_xla_metadata(xla_cpu_small_call="false")


def accelerator_tile(draws: int, rows: int, classes: int, *, stored: bool) -> XlaTile:
    """Choose as large a tile as scratch memory allows, since each costs several launches."""
    points = max(_ACCELERATOR_COMPONENTS // classes, 1)
    tile_draws = even_split(draws, max(points // rows, min(points, 1024)))
    order = (DRAWS, ROWS, CLASSES) if stored else (ROWS, CLASSES, DRAWS)
    return XlaTile(tile_draws, even_split(rows, points // tile_draws), order)


def even_split(length: int, longest: int, multiple: int = 1) -> int:
    """The size of the fewest equal pieces, each about `longest` at most, that cover `length`.

    The size is rounded up to a multiple of `multiple`.
    """
    pieces = ceil_div(length, max(longest, multiple))
    return _round_up(ceil_div(length, pieces), multiple)


def _round_up(length: int, multiple: int) -> int:
    return ceil_div(length, multiple) * multiple
