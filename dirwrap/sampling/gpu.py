"""The Mosaic GPU back end, for Hopper and newer: all draws and their sums in one kernel.

The 128 threads of a block are divided among rows, draws and classes. Each thread keeps the tables
and running sums of a few classes in its registers, so the loop over draws reads no input.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.mosaic import gpu as mgpu
from jax.experimental.pallas import mosaic_gpu as plgpu

from dirwrap.sampling import kernel, simplex
from dirwrap.sampling.kernel import Size, pieces
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS

_THREADS, _WARPS = 128, 4
_PROCESSORS = 132  # an H100's
_BLOCKS_A_PROCESSOR = 6  # whole waves, whether the registers let two or three run at once
# The most that `ptxas -v` fits in registers. A gradient has a second table, of slopes.
_CLASSES_A_THREAD, _SLOPED_CLASSES_A_THREAD = 7, 5


@dataclasses.dataclass(frozen=True)
class _Block(kernel.Block):
    """A block with one thread for each draw and row, and `class_threads` for the classes."""

    class_threads: int

    @property
    def layout(self) -> Any:
        """Whole warps divide the first axis that has enough threads, and lanes take the rest."""
        threads = (self.size.draws, self.size.rows, self.class_threads)
        warp_axis = next(axis for axis in (ROWS, DRAWS, CLASSES) if threads[axis] >= _WARPS)
        lanes = tuple(n // _WARPS if axis == warp_axis else n for axis, n in enumerate(threads))
        # The tiles leave three axes of warps, three of lanes and a vector, counted from the end.
        tiling = plgpu.Tiling((threads, lanes, (1,)))
        plain = mgpu.TiledLayout(
            tiling, (warp_axis - 7,), (-4, -3, -2), vector_dim=-1, _check_canonical=False
        ).canonicalize()
        return plgpu.Layout.TILED(plain.tiling, plain.warp_dims, plain.lane_dims, plain.vector_dim)

    def index(self, axis: int) -> Array:
        return plgpu.broadcasted_iota(jnp.int32, self.shape, axis, layout=self.layout)

    def across_classes(self, reduce: Callable[..., Array], x: Array) -> Array:
        return self._spread(reduce(x, CLASSES), (DRAWS, ROWS))

    def load(self, ref: Any) -> Array:
        """Give `[rows, classes]` from global memory to every draw."""
        return self._spread(_load(ref, self.layout.reduce(DRAWS)), (ROWS, CLASSES))

    def _spread(self, x: Array, axes: tuple[int, int]) -> Array:
        return plgpu.layout_cast(lax.broadcast_in_dim(x, self.shape, axes), self.layout)


def totals(statistic: simplex.Statistic, rows: simplex.Rows, num_samples: int) -> tuple[Array, ...]:
    """Each term of `statistic` summed over the draws, `[rows, classes]`."""
    problem = Size(num_samples, *rows.alpha.shape)
    blocks = _blocks(problem.classes, sloped=rows.cotangent is not None)
    plans = ((block, splits) for block in blocks for splits in (1, _filling_splits(problem, block)))
    block, splits = min(plans, key=lambda plan: _duration(problem, *plan))
    scalars, matrices = kernel.operands(rows, block)

    def dirichlet_totals(scalars_ref: Any, matrix_refs: Any, *out_refs: Any) -> None:
        row_block, split = lax.axis_index("row_block"), lax.axis_index("split")
        own_rows = pl.ds(row_block * block.size.rows, block.size.rows)
        sums = kernel.accumulate(
            block,
            statistic,
            problem,
            [scalars_ref[i] for i in range(len(scalars))],
            {name: block.load(ref.at[own_rows]) for name, ref in matrix_refs.items()},
            row_block=row_block,
            split=split,
            splits=splits,
        )
        for out_ref, total in zip(out_refs, sums, strict=True):
            _store(out_ref.at[split, own_rows], total.sum(DRAWS))

    out = jax.ShapeDtypeStruct((splits, *matrices["alpha"].shape), jnp.float32)
    partial_sums = plgpu.kernel(
        dirichlet_totals,
        out_type=(out,) * simplex.count_terms(statistic, rows),
        grid=(splits, pieces(problem.rows, block.size.rows)),
        grid_names=("split", "row_block"),
        compiler_params=plgpu.CompilerParams(lowering_semantics=plgpu.LoweringSemantics.Lane),
    )(scalars, matrices)
    return tuple(part[:, : problem.rows, : problem.classes].sum(0) for part in partial_sums)


# A block reads and writes once, so its transfers need not be the coalesced ("optimized") kind.
def _load(ref: Any, layout: Any) -> Array:
    index = [()] if jax.__version_info__ < (0, 11) else []
    return plgpu.load(ref, *index, layout=layout, optimized=False)


def _store(ref: Any, value: Array) -> None:
    if hasattr(plgpu, "store"):  # from jax 0.12
        plgpu.store(ref, value, optimized=False)
    else:
        ref[...] = value


def _blocks(classes: int, *, sloped: bool) -> Iterator[_Block]:
    """Every division of the threads whose tables fit in registers, or else comes closest."""
    most = _SLOPED_CLASSES_A_THREAD if sloped else _CLASSES_A_THREAD
    for threads in itertools.product([2**i for i in range(8)], repeat=3):
        draws, rows, class_threads = threads
        each = pieces(classes, class_threads)
        fits = each <= most or class_threads == _THREADS
        # A reduction across warps goes through shared memory, so all four help with it or none.
        whole_warps = max(draws, rows) >= _WARPS or class_threads == _THREADS
        if math.prod(threads) == _THREADS and fits and whole_warps:
            size = Size(draws, rows, each * class_threads)
            yield _Block(size, (DRAWS, ROWS, CLASSES), class_threads)


def _filling_splits(problem: Size, block: _Block) -> int:
    """How many blocks must share each row's draws for a few rows to fill the card."""
    filling = _PROCESSORS * _BLOCKS_A_PROCESSOR // pieces(problem.rows, block.size.rows)
    return min(max(filling, 1), pieces(problem.draws, block.size.draws))


def _duration(problem: Size, block: _Block, splits: int) -> float:
    """An estimate from instruction counts, in units of the time one block takes for one variate."""
    # A lone block leaves a processor waiting on its own results about half of the time.
    turns = max(pieces(splits * pieces(problem.rows, block.size.rows), _PROCESSORS), 2)
    # The tables cost about two draws, and each halving of a class reduction a few shuffles.
    steps = 2 + pieces(problem.draws, splits * block.size.draws)
    step = block.size.classes / block.class_threads + 0.2 + 0.05 * math.log2(block.class_threads)
    duration = turns * steps * step
    # Splits cost scratch and a launch to add them up, so they must win by a clear margin.
    return duration if splits == 1 else 1.2 * duration + 20
