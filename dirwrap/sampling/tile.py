"""What the arithmetic of a draw asks of a back end."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from jax import Array

from dirwrap.sampling.elementary import Instructions

T = TypeVar("T")

LazyWords = Callable[[], tuple[Array, Array]]  # computes or reads the two words of some draws

DRAWS, ROWS, CLASSES = range(3)


def ceil_div(length: int, size: int) -> int:
    """The number of pieces of this size that it takes to cover `length`."""
    return -(-length // size)


class Tile(Protocol):
    """How a back end holds the draws, rows and classes that it works on at one time.

    Only `class_max` and `class_sum` compute anything. The other methods change no result: they
    control where the compiler computes and stores a value, which decides the speed.
    """

    @property
    def using(self) -> Instructions:
        """The device's forms of the elementary operations."""

    def class_max(self, x: Array) -> Array:
        """The maximum over classes, in a shape that broadcasts against `x`."""

    def class_sum(self, x: Array) -> Array:
        """The sum over classes, in a shape that broadcasts against `x`."""

    def stage(self, compute: Callable[[], T]) -> T:
        """Return `compute()`, and make sure that it is computed once however often it is read."""

    def stage_words(self, compute: LazyWords) -> LazyWords:
        """Like `stage`, for two words that come from one hash. Returns a function to read them."""

    def share(self, compute: Callable[[], T]) -> Callable[[], T]:
        """Like `stage`, for values that all draws read. Returns a function to read them."""

    def cut_loop(self, compute: Callable[[], Array], *, if_: Array | bool = True) -> Array:
        """Return `compute()`. A back end may end its compiled loop here, to keep loops short.

        If `if_` is false, the back end may skip the work and return zeros.
        """

    def anywhere(self, mask: Array) -> Array | bool:
        """A condition for `cut_loop`. It is true if any of `mask` is, and may be true anyway."""
