"""What the GPU and TPU kernels share.

A kernel takes a few rows, computes their coefficients once, and then loops over their draws.
"""

import abc
import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap.sampling import simplex
from dirwrap.sampling.elementary import Instructions
from dirwrap.sampling.request import Parameters, Request
from dirwrap.sampling.statistics import Summand, Terms
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, LazyWords, ceil_div

T = TypeVar("T")

# A tile holds every class of its rows, so its code and its storage grow with their number.
MOST_CLASSES = 4096


class Size(NamedTuple):
    """Lengths, indexed by `DRAWS`, `ROWS` and `CLASSES`."""

    draws: int
    rows: int
    classes: int


@dataclasses.dataclass(frozen=True)
class KernelTile(abc.ABC):
    """A `Tile` inside a kernel. Every value has its full `shape`."""

    size: Size
    order: tuple[int, int, int]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.size[axis] for axis in self.order)

    @property
    @abc.abstractmethod
    def using(self) -> Instructions:
        """The device's forms of the elementary operations."""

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

    def stage(self, compute: Callable[[], T]) -> T:
        return compute()

    def stage_words(self, compute: LazyWords) -> LazyWords:
        return KernelTile.share(self, compute)

    def share(self, compute: Callable[[], T]) -> Callable[[], T]:
        shared = compute()
        return lambda: shared

    def cut_loop(self, compute: Callable[[], Array], *, if_: Array | bool = True) -> Array:
        return compute()

    def anywhere(self, mask: Array) -> Array | bool:
        return True


def operands(request: Request, size: Size) -> tuple[Array, Parameters]:
    """A kernel's inputs: three uint32 scalars, and the parameters padded to whole tiles."""
    _, num_rows, num_classes = request.shape
    if num_classes > MOST_CLASSES:
        raise ValueError(
            f"alpha has {num_classes} classes, and a kernel holds at most {MOST_CLASSES}; "
            "use implementation='xla'."
        )
    widths = ((0, -num_rows % size.rows), (0, size.classes - num_classes))

    def pad(matrices: T, fill: float) -> T:
        return jax.tree.map(lambda x: jnp.pad(x, widths, constant_values=fill), matrices)

    # A class with no concentration and no floor gets no mass, so padding needs no mask.
    alpha, log_floor, others = request.parameters.expanded()
    padded = Parameters(pad(alpha, 0.0), pad(log_floor, -jnp.inf), pad(others, 0.0))
    return jnp.stack([*request.seed, request.first_row]), padded


class Stream(NamedTuple):
    """The draws that one block makes: every `splits`-th tile of draws, from tile `split` on."""

    tile: KernelTile
    request: Request  # with its scalars loaded inside the kernel
    own: Parameters  # those of the tile's rows, repeated for each draw
    first_row: Array
    split: Array | int = 0
    splits: int = 1

    @property
    def stride(self) -> int:
        return self.splits * self.tile.size.draws

    def loop(
        self, consume: Callable[[T, Array, simplex.Draw], T], start: T, *, sloped: bool = False
    ) -> T:
        """Loop over the tiles of draws, with `state = consume(state, first_draw, draw)`.

        The last tile may reach past the number of draws that was asked for.
        """
        tile, offset = self.tile, self.tile.index(DRAWS)
        row, column = _unsigned(self.first_row + tile.index(ROWS)), _unsigned(tile.index(CLASSES))
        parts = simplex.components(tile, self.request, row, column, self.own, sloped=sloped)

        def body(step: Array, state: T) -> T:
            first_draw = step * self.stride + self.split * tile.size.draws
            draw = simplex.draw(tile, parts, _unsigned(first_draw + offset))
            return consume(state, first_draw, draw)

        steps = jnp.int32(ceil_div(self.request.num_samples, self.stride))
        return lax.fori_loop(jnp.int32(0), steps, body, start)

    def totals(self, summand: Summand) -> Terms:
        """Add up the terms of `summand`. The tile's own draw axis is left to be summed."""
        offset, num_samples = self.tile.index(DRAWS), self.request.num_samples

        def add(sums: Terms, first_draw: Array, draw: simplex.Draw) -> Terms:
            terms = summand.terms(self.tile, draw, self.own.operands)
            if num_samples % self.stride:
                # Subtracting avoids the overflow of `first_draw + offset` near the largest int32.
                counts = (offset < num_samples - first_draw).astype(jnp.float32)
                terms = tuple(term * counts for term in terms)
            return tuple(old + term for old, term in zip(sums, terms, strict=True))

        # Mosaic GPU needs a loop's first values to have a layout, which a constant lacks.
        zeros = ((offset * 0).astype(jnp.float32),) * summand.num_terms
        return self.loop(add, zeros, sloped=summand.sloped)


def with_scalars(request: Request, read: Callable[[int], Array]) -> Request:
    """Inside a kernel, put the scalars of `operands` back into the request.

    `read` loads the scalar at a position.
    """
    return dataclasses.replace(request, seed=(read(0), read(1)), first_row=read(2))


def _unsigned(x: Array) -> Array:
    return lax.bitcast_convert_type(x, jnp.uint32)
