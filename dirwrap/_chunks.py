"""Run a compiled function over any number of rows, with few compilations and bounded memory."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import numpy as np

from dirwrap._jit import outside_trace
from dirwrap._mesh import to_host

T = TypeVar("T")

_SIZES = (8, 64, 512, 2048)
# In a piece of one array. Larger temporaries would leave the cache, and be mapped anew each time.
_MOST_ENTRIES = 2**18


def _chunks(tree: T) -> Iterator[T]:
    """Cut NumPy arrays into pieces of one standard length, the last of them padded with zeros."""
    length = len(jax.tree.leaves(tree)[0])
    width = max(math.prod(leaf.shape[1:]) for leaf in jax.tree.leaves(tree))
    size = next((size for size in _SIZES if size >= length), _SIZES[-1])
    while size > _SIZES[1] and size * width > _MOST_ENTRIES:
        size //= 2

    def cut(x: np.ndarray, start: int) -> np.ndarray:
        piece = x[start : start + size]
        if len(piece) == size:
            return piece
        return np.concatenate([piece, np.zeros((size - len(piece), *x.shape[1:]), x.dtype)])

    for start in range(0, max(length, 1), size):
        yield jax.tree.map(lambda x: cut(x, start), tree)  # noqa: B023


def map_rows(function: Callable[..., T], shared: Any, *arrays: Any) -> T:
    """`function(shared, *arrays)`, for a function that treats each row alone."""
    if not outside_trace():
        return function(shared, *arrays)
    length = len(jax.tree.leaves(arrays)[0])
    results = [to_host(function(shared, *chunk)) for chunk in _chunks(arrays)]
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:length], *results)
