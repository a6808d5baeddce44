"""What the arithmetic of a draw asks of a back end."""

from collections.abc import Callable
from typing import Protocol, TypeVar

from jax import Array

from dirwrap.sampling.elementary import Instructions

T = TypeVar("T")

Pair = Callable[[], tuple[Array, Array]]

DRAWS, ROWS, CLASSES = range(3)


class Tile(Protocol):
    """How a back end holds the draws, rows and classes that it works on at one time.

    Apart from the two reductions, its methods change no result. They say where a value is made and
    kept, which decides the speed.
    """

    @property
    def using(self) -> Instructions:
        """The device's forms of the elementary operations."""

    def class_max(self, x: Array) -> Array:
        """The maximum over classes, in a shape that broadcasts against `x`."""

    def class_sum(self, x: Array) -> Array:
        """The sum over classes, in a shape that broadcasts against `x`."""

    def stage(self, compute: Callable[[], T]) -> T:
        """Return `compute()`, which is read several times and must be worked out only once."""

    def stage_words(self, compute: Pair) -> Pair:
        """Like `stage` for two words that share their work. Call the result to get them."""

    def share(self, compute: Callable[[], T]) -> Callable[[], T]:
        """Like `stage_words`, for values that every draw of a component reads."""

    def split(self, compute: Callable[[], Array], *, if_: Array | bool = True) -> Array:
        """Return `compute()`, the end of a long chain of operations and a good place to cut a loop.

        Unless `if_` holds, the result may be zeros.
        """

    def anywhere(self, mask: Array) -> Array | bool:
        """A condition for `split` that holds if any of `mask` does. It may hold otherwise too."""
