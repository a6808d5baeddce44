"""Run a compiled function over any number of rows, with few compilations and bounded memory."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from dirwrap._jit import outside_trace
from dirwrap._mesh import to_host

T = TypeVar("T")

_SIZES = (8, 64, 512, 2048)


def chunks(tree: T) -> Iterator[tuple[T, np.ndarray]]:
    """Cut NumPy arrays into pieces of one standard length, each with a mask of its real rows."""
    length = len(jax.tree.leaves(tree)[0])
    size = next((size for size in _SIZES if size >= length), _SIZES[-1])

    def cut(x: np.ndarray, start: int) -> np.ndarray:
        piece = x[start : start + size]
        if len(piece) == size:
            return piece
        return np.concatenate([piece, np.zeros((size - len(piece), *x.shape[1:]), x.dtype)])

    for start in range(0, max(length, 1), size):
        yield jax.tree.map(lambda x: cut(x, start), tree), np.arange(size) < length - start  # noqa: B023


def map_rows(function: Callable[..., T], shared: Any, *arrays: Any) -> T:
    """`function(shared, *arrays)`, for a function that treats each row alone."""
    if not outside_trace():
        return function(shared, *arrays)
    length = len(jax.tree.leaves(arrays)[0])
    results = [to_host(function(shared, *chunk)) for chunk, _ in chunks(arrays)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:length], *results)
