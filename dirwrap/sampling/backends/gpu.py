"""The Mosaic GPU back end, for Hopper and newer: all draws, stored or summed, in one kernel.

The 128 threads of a block are divided among rows, draws and classes. Each thread keeps the
coefficients and running sums of a few classes in its registers, so the loop reads no input.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxlib.mlir import ir
from jaxlib.mlir.dialects import arith, memref

from dirwrap.sampling import gamma, simplex
from dirwrap.sampling.backends import gpu_plan, kernel
from dirwrap.sampling.backends.gpu_plan import WARPS, Plan
from dirwrap.sampling.backends.kernel import Size, Stream
from dirwrap.sampling.elementary import Instructions
from dirwrap.sampling.request import Request
from dirwrap.sampling.statistics import Summand, Terms
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, ceil_div

T = TypeVar("T")

_MOST_COPIES = 2**16 - 1  # all mapped axes share the third axis of CUDA's grid


@dataclasses.dataclass(frozen=True)
class _GpuTile(kernel.KernelTile):
    """A tile with one thread for each draw and row, and `class_threads` for the classes."""

    class_threads: int

    @classmethod
    def of(cls, threads: Size, *, classes: int) -> "_GpuTile":
        padded = ceil_div(classes, threads.classes) * threads.classes
        return cls(threads._replace(classes=padded), (DRAWS, ROWS, CLASSES), threads.classes)

    @property
    def layout(self) -> Any:
        """How Mosaic GPU places the tile's elements in the block's threads.

        The four warps divide the first axis that has enough threads, and the lanes of each warp
        divide the rest.
        """
        threads = (self.size.draws, self.size.rows, self.class_threads)
        warp_axis = next(axis for axis in (ROWS, DRAWS, CLASSES) if threads[axis] >= WARPS)
        lanes = tuple(n // WARPS if axis == warp_axis else n for axis, n in enumerate(threads))
        # The tiling has seven axes, which are counted from the end: three for the warps, three for
        # the lanes and one for the vector.
        tiling = plgpu.Tiling((threads, lanes, (1,)))
        plain = mgpu.TiledLayout(
            tiling, (warp_axis - 7,), (-4, -3, -2), vector_dim=-1, _check_canonical=False
        ).canonicalize()
        return plgpu.Layout.TILED(plain.tiling, plain.warp_dims, plain.lane_dims, plain.vector_dim)

    @property
    def using(self) -> Instructions:
        return Instructions(
            multiply=functools.partial(_multiply, layout=self.layout),
            # Mosaic GPU has no `sqrt` in jax 0.10. This form is NaN at 0, but `gamma.deviate` does
            # not use the value there.
            sqrt=lambda x: x * lax.rsqrt(x),
            rough_log2=lambda x: gamma.LOG2_E * jnp.log(x),
            exp2=lax.exp2,
        )

    def share(self, compute: Callable[[], T]) -> Callable[[], T]:
        # Without a barrier, the compiler redoes each coefficient's last product inside the loop.
        return super().share(lambda: jax.tree.map(lax.optimization_barrier, compute()))

    def index(self, axis: int) -> Array:
        return plgpu.broadcasted_iota(jnp.int32, self.shape, axis, layout=self.layout)

    def across_classes(self, reduce: Callable[..., Array], x: Array) -> Array:
        return self._spread(reduce(x, CLASSES), (DRAWS, ROWS))

    def load(self, ref: Any) -> Array:
        """Read `[rows, classes]` from global memory, and repeat it for every draw."""
        return self._spread(_load(ref, self.layout.reduce(DRAWS)), (ROWS, CLASSES))

    def _spread(self, x: Array, axes: tuple[int, int]) -> Array:
        return plgpu.layout_cast(lax.broadcast_in_dim(x, self.shape, axes), self.layout)


def draws(request: Request, kept: int, field: simplex.Field) -> Array:
    """A field of the first `kept` classes of all draws, `[num_samples, rows, kept]`."""
    plan = gpu_plan.plan(Size(*request.shape), request.design, stored=True)

    def store_draws(stream: Stream, layout: Any, out_ref: Any) -> None:
        def store(_: None, first_draw: Array, draw: simplex.Draw) -> None:
            _store_within(out_ref, (first_draw, stream.first_row), getattr(draw, field), layout)

        stream.loop(store, None)

    return _launch(store_draws, request, plan, (*request.shape[:2], kept))


def totals(summand: Summand, request: Request) -> Terms:
    """Each term of `summand` summed over the draws, `[rows, classes]`."""
    plan = gpu_plan.plan(Size(*request.shape), request.design, stored=False)

    def store_totals(stream: Stream, layout: Any, out_ref: Any) -> None:
        for term, total in enumerate(stream.totals(summand)):
            own = out_ref.at[stream.split * summand.num_terms + term]
            _store_within(own, (stream.first_row,), total.sum(DRAWS), layout.reduce(DRAWS))

    # The terms share one array, so that one small kernel adds up the splits of them all.
    matrix = request.shape[1:]
    parts = _launch(store_totals, request, plan, (plan.splits * summand.num_terms, *matrix))
    return tuple(parts.reshape(plan.splits, summand.num_terms, *matrix).sum(0))


def _launch(consume: Callable[..., None], request: Request, plan: Plan, shape: tuple) -> Array:
    """Launch the kernel. Each block calls `consume(stream, layout, output)`.

    All blocks write to one output, which has this `shape`.
    """
    problem = Size(*request.shape)
    tile = _GpuTile.of(plan.threads, classes=problem.classes)
    size = tile.size

    def dirichlet(scalars_ref: Any, matrix_refs: Any, out_ref: Any) -> None:
        first_row, split = lax.axis_index("row_block") * size.rows, lax.axis_index("split")
        own = jax.tree.map(lambda ref: tile.load(ref.at[pl.ds(first_row, size.rows)]), matrix_refs)
        read = kernel.with_scalars(request, lambda position: scalars_ref[position])
        consume(Stream(tile, read, own, first_row, split, plan.splits), tile.layout, out_ref)

    launch = plgpu.kernel(
        dirichlet,
        out_type=(jax.ShapeDtypeStruct(shape, jnp.float32),),
        grid=(plan.splits, ceil_div(problem.rows, size.rows)),
        grid_names=("split", "row_block"),
        compiler_params=plgpu.CompilerParams(
            approx_math=True, lowering_semantics=plgpu.LoweringSemantics.Lane
        ),
    )
    return _within_grid(launch)(*kernel.operands(request, size))[0]


def _within_grid(launch: Callable, copies: int = 1) -> Callable:
    """Wrap `launch` so that under `vmap` it runs in pieces that fit CUDA's grid.

    `copies` is the number of mapped elements that one call of `launch` already covers.
    """
    call = jax.custom_batching.custom_vmap(lambda *operands: launch(*operands))

    @call.def_vmap
    def mapped(size: int, is_mapped: list, *operands: Any) -> tuple:
        piece = max(min(size, _MOST_COPIES // copies), 1)

        def in_pieces(*operands: Any) -> Any:
            return lax.map(lambda each: launch(*each), operands, batch_size=piece)

        spread = jax.tree.map(
            lambda x, has_axis: x if has_axis else lax.broadcast(x, [size]), [*operands], is_mapped
        )
        results = _within_grid(in_pieces, copies * piece)(*spread)
        return results, jax.tree.map(lambda _: True, results)

    return call


def _multiply(word: Array, factor: int, *, layout: Any) -> tuple[Array, Array]:
    """Both halves of a 32-bit product. The card has an instruction for it, which Pallas lacks."""
    half = plgpu.ShapeDtypeStruct(word.shape, word.dtype, layout=layout)

    @plgpu.inline_mgpu(arg_types=(layout,), return_type=(half, half))
    def multiply(_: Any, array: Any) -> tuple:
        product = array.astype(ir.IntegerType.get_signless(64), is_signed=False) * factor
        return tuple(x.astype(array.mlir_dtype, is_signed=False) for x in (product >> 32, product))

    return multiply(word)


# A block reads once, so its transfer need not be the coalesced ("optimized") kind.
def _load(ref: Any, layout: Any) -> Array:
    index = [()] if jax.__version_info__ < (0, 11) else []
    return plgpu.load(ref, *index, layout=layout, optimized=False)


def _store_within(ref: Any, starts: tuple[Array, ...], value: Array, layout: Any) -> None:
    """Write `value` to `ref` at `starts`, and drop the elements that fall outside `ref`.

    `starts` has no entry for the last axis, which starts at 0. Pallas has no masked store, and
    trimming a padded result afterwards would copy all of it.
    """
    scalar = plgpu.Layout.WG_SPLAT(())

    @plgpu.inline_mgpu(arg_types=(plgpu.RefType(), layout, *[scalar] * len(starts)))
    def store(_: Any, target: Any, array: Any, *offsets: Any) -> None:
        @array.foreach
        def store_element(element: Any, within: tuple) -> None:
            index = list(within)
            for axis, offset in enumerate(offsets):
                start = arith.index_castui(index[axis].type, offset.registers.item())
                index[axis] = arith.addi(start, index[axis])
            inside = (
                arith.cmpi(arith.CmpIPredicate.ult, i, mgpu.c(length, i.type))
                for i, length in zip(index, ref.shape, strict=True)
            )
            with mgpu.when(functools.reduce(arith.andi, inside)):
                memref.store(element, target, index)

    store(ref, value, *starts)
