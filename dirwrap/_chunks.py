"""Run a compiled function over any number of rows, with few compilations and bounded memory."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import jax
import numpy as np

from dirwrap._jit import outside_trace
from dirwrap._mesh import to_host

T = TypeVar("T")

_SIZES = (8, 64, 512, 2048)
# The most entries of one array in a chunk. Larger temporaries would not stay in the CPU's cache.
_MOST_ENTRIES = 2**18
_THREADS = 4


def _chunks(tree: T) -> Iterator[T]:
    """Cut NumPy arrays into chunks of one standard length, the last of them padded with zeros."""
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
    """`function(shared, *arrays)`, for a compiled function that treats each row by itself."""
    if not outside_trace():
        return function(shared, *arrays)

    def run(chunk: tuple) -> T:
        return to_host(function(shared, *chunk))

    length, chunks = len(jax.tree.leaves(arrays)[0]), _chunks(arrays)
    results = [run(next(chunks))]  # this compiles, which only one thread should do
    # A chunk is too small for XLA to share well among cores, so threads take whole chunks. They
    # would not see the caller's mesh or default device, which matter only with several devices.
    if jax.device_count() == 1 and jax.default_backend() == "cpu":
        with ThreadPoolExecutor(_THREADS) as threads:
            results += threads.map(run, chunks)
    else:
        results += map(run, chunks)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:length], *results)
