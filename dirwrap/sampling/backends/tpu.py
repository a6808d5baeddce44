"""The Pallas TPU back end: all draws and their sums in one kernel, a tile of rows at a time."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

from dirwrap._compat import enable_x64
from dirwrap.sampling.backends import kernel
from dirwrap.sampling.backends.kernel import Size, Stream
from dirwrap.sampling.elementary import Instructions
from dirwrap.sampling.request import Request
from dirwrap.sampling.statistics import Summand, Terms
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, ceil_div

_REGISTER = (1, 8, 128)  # a vector register spans the last two axes
_FEWEST_REGISTERS = 8  # a tile of fewer leaves the pipeline waiting for its own results
_MOST_REGISTERS = 32
_FEW_ROWS = 512


class _TpuTile(kernel.KernelTile):
    @property
    def using(self) -> Instructions:
        return Instructions(multiply=_multiply)

    def index(self, axis: int) -> Array:
        return lax.broadcasted_iota(jnp.int32, self.shape, self.order.index(axis))

    def across_classes(self, reduce: Callable[..., Array], x: Array) -> Array:
        return jnp.broadcast_to(reduce(x, self.order.index(CLASSES), keepdims=True), self.shape)


def _multiply(word: Array, factor: int) -> tuple[Array, Array]:
    """A TPU keeps only the lower half of a product, so this multiplies 16 bits at a time."""
    high, low = word >> 16, word & 0xFFFF
    factor_high, factor_low = map(np.uint32, divmod(factor, 2**16))
    middle = high * factor_low + ((low * factor_low) >> 16)
    carried = (low * factor_high + (middle & 0xFFFF)) >> 16
    return high * factor_high + (middle >> 16) + carried, word * np.uint32(factor)


def totals(summand: Summand, request: Request) -> Terms:
    """Each term of `summand` summed over the draws, `[rows, classes]`."""
    problem = Size(*request.shape)
    tile = min(_tiles(problem), key=lambda tile: _padded_work(problem, tile))
    scalars, matrices = kernel.operands(request, tile.size)
    matrices = jax.tree.map(lambda matrix: matrix[None].transpose(tile.order), matrices)

    def dirichlet_totals(scalars_ref: Any, matrix_refs: Any, *out_refs: Any) -> None:
        read = kernel.with_scalars(request, lambda position: scalars_ref[0, position])
        own = jax.tree.map(lambda ref: jnp.broadcast_to(ref[...], tile.shape), matrix_refs)
        sums = Stream(tile, read, own, pl.program_id(0) * tile.size.rows).totals(summand)
        for out_ref, total in zip(out_refs, sums, strict=True):
            out_ref[...] = total.sum(tile.order.index(DRAWS), keepdims=True)

    own_rows = pl.BlockSpec(
        tuple(1 if axis == DRAWS else tile.size[axis] for axis in tile.order),
        lambda row_tile: tuple(row_tile * int(axis == ROWS) for axis in tile.order),
    )
    launch = pl.pallas_call(
        dirichlet_totals,
        out_shape=(jax.ShapeDtypeStruct(matrices.alpha.shape, jnp.float32),) * summand.num_terms,
        grid=(ceil_div(problem.rows, tile.size.rows),),
        in_specs=(
            pl.BlockSpec(memory_space=pltpu.SMEM),
            jax.tree.map(lambda _: own_rows, matrices),
        ),
        out_specs=(own_rows,) * summand.num_terms,
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel",)),
    )
    with enable_x64(False):  # a TPU kernel has no float64, not even for a constant
        sums = launch(scalars[None], matrices)  # vmap may only add an axis before the last two
    restore = np.argsort(tile.order)
    return tuple(total.transpose(restore)[0, : problem.rows, : problem.classes] for total in sums)


def _tiles(problem: Size) -> Iterator[_TpuTile]:
    """For each order of the axes, the smallest tile of whole registers that holds every class."""
    for first, second, third in itertools.permutations((CLASSES, ROWS, DRAWS)):
        order = (first, second, third)
        size = [_REGISTER[order.index(axis)] for axis in range(3)]
        registers = ceil_div(problem.classes, size[CLASSES])
        size[CLASSES] *= registers
        if first != CLASSES:
            size[first] = min(ceil_div(_FEWEST_REGISTERS, registers), problem[first])
        fits = registers <= _MOST_REGISTERS or third == CLASSES
        # With the draws last, every entry of an operand is padded to a whole row of lanes.
        if fits and (third != DRAWS or problem.rows <= _FEW_ROWS):
            yield _TpuTile(Size(*size), order)


def _padded_work(problem: Size, tile: _TpuTile) -> int:
    return math.prod(
        ceil_div(n, piece) * piece for n, piece in zip(problem, tile.size, strict=True)
    )
