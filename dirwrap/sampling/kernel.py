"""What the GPU and TPU kernels share: a block of rows that keeps its sums while draws stream by."""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import simplex
from dirwrap.sampling.simplex import Pair, Rows
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS

# A block holds every class of its rows, so its code and its storage grow with their number.
MOST_CLASSES = 4096


class Size(NamedTuple):
    """Lengths, indexed by `DRAWS`, `ROWS` and `CLASSES`."""

    draws: int
    rows: int
    classes: int


@dataclasses.dataclass(frozen=True)
class Block(abc.ABC):
    """A `simplex.Block` inside a kernel. Every value has its full `shape`."""

    size: Size
    order: tuple[int, int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.size[axis] for axis in self.order)

    @abc.abstractmethod
    def index(self, axis: int) -> Array:
        """Each element's int32 position along `axis`."""

    @abc.abstractmethod
    def across_classes(self, reduce: Callable[..., Array], x: Array) -> Array:
        """Reduce over the classes, and give the result to each of them."""

    def class_max(self, x: Array) -> Array:
        return self.across_classes(jnp.max, x)

    def class_sum(self, x: Array) -> Array:
        return self.across_classes(jnp.sum, x)

    def stage(self, compute: Callable[[], Array]) -> Array:
        return compute()

    def stage_pair(self, compute: Pair) -> Pair:
        pair = compute()
        return lambda: pair


def operands(rows: Rows, block: Block) -> tuple[Array, dict[str, Array]]:
    """A kernel's inputs: three uint32 scalars, and the matrices padded to whole blocks."""
    num_rows, num_classes = rows.alpha.shape
    if num_classes > MOST_CLASSES:
        raise ValueError(
            f"alpha has {num_classes} classes, and a kernel holds at most {MOST_CLASSES}; "
            "use implementation='xla'."
        )
    widths = ((0, -num_rows % block.size.rows), (0, block.size.classes - num_classes))
    # A class with no concentration and no floor gets no mass, so padding needs no mask.
    neutral = {"alpha": 0.0, "log_floor": -jnp.inf, "cotangent": 0.0}
    matrices = {
        name: jnp.pad(matrix, widths, constant_values=fill)
        for name, fill in neutral.items()
        if (matrix := getattr(rows, name)) is not None
    }
    return jnp.stack([*rows.seed, rows.first_row]), matrices


def accumulate(
    block: Block,
    statistic: simplex.Statistic,
    problem: Size,
    scalars: list[Array],
    matrices: dict[str, Array],
    *,
    row_block: Array,
    split: Array | int = 0,
    splits: int = 1,
) -> tuple[Array, ...]:
    """Add up the terms of every `splits`-th block of draws. The draw axis is left to be summed."""
    optional = (matrices.get("log_floor"), matrices.get("cotangent"))
    rows = Rows((scalars[0], scalars[1]), scalars[2], matrices["alpha"], *optional)
    row = rows.first_row + _unsigned(row_block * block.size.rows + block.index(ROWS))
    counter = row * problem.classes + _unsigned(block.index(CLASSES))
    parts = simplex.components(block, counter, rows.alpha, rows.log_floor, rows.cotangent)
    offset = block.index(DRAWS)
    stride = splits * block.size.draws

    def add_draws(step: Array, sums: tuple[Array, ...]) -> tuple[Array, ...]:
        first_draw = step * stride + split * block.size.draws
        draw = simplex.draw(block, rows.seed, parts, _unsigned(first_draw + offset), sqrt=_sqrt)
        terms = statistic(block, parts, draw)
        if problem.draws % stride:
            # Compared in this form, an index just past the largest int32 is still left out.
            counts = (offset < problem.draws - first_draw).astype(jnp.float32)
            terms = tuple(term * counts for term in terms)
        return tuple(old + term for old, term in zip(sums, terms, strict=True))

    # Mosaic GPU needs a loop's first values in the layout of later ones, which a constant lacks.
    zeros = ((offset * 0).astype(jnp.float32),) * simplex.count_terms(statistic, rows)
    steps = jnp.int32(pieces(problem.draws, stride))
    return lax.fori_loop(jnp.int32(0), steps, add_draws, zeros)


def pieces(length: int, piece: int) -> int:
    """How many of `piece` cover `length`."""
    return -(-length // piece)


def _sqrt(x: Array) -> Array:
    """Mosaic GPU has no `sqrt` in jax 0.10. This is NaN at 0, where `gamma.noise` discards it."""
    return x * lax.rsqrt(x)


def _unsigned(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.uint32)
