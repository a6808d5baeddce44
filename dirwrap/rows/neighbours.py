"""Find rows that lie far closer to each other than to their other neighbours.

All pairs of a million rows are too many to compare. So the rows are sorted by which side of some
random planes they lie on, which brings close rows together, and compared within short runs.
"""

from collections.abc import Iterator

import numpy as np

SKETCH_WIDTH = 64

# A row's scale is the distance to its neighbour of this rank. More rows than this that lie close
# together are therefore a cluster, with a scale of its own, and not copies of each other.
_SCALE_RANK = 32
_LARGEST_RATIO = 1 / 3  # of that scale, within which a neighbour is a near copy
_CHANCE_MATCHES = 1e-3  # the share of distinct rows that may find one by chance
_ALL_PAIRS_ROWS = 4096
_RUN = 128
_ROUNDS = 12
_PLANES = 32
_ROWS_AT_ONCE = 4096  # keeps the distances in the processor's cache


def near_ratio(sample: np.ndarray, most_dimensions: float) -> float:
    """The share of a row's scale within which another row is too close to be there by chance.

    In `d` dimensions the number of neighbours grows as the `d`-th power of the distance. So the
    fewer dimensions the `sample` of distinct rows fills, the closer two rows have to be.
    """
    ranks = np.array([8, 16, 32, 64]) * min(len(sample), 256) // 256
    if not ranks[0]:
        return 0.0
    squares = np.maximum(np.sort(_squared_distances(sample[None])[0], axis=1)[:, ranks], 1e-30)
    # The median ignores a step that happens to reach from one cluster into the next.
    growth = np.median(np.log(squares[:, 1:] / squares[:, :-1])) / 2
    dimensions = min(np.log(2) / max(growth, 1e-9), most_dimensions)
    return float(min((_CHANCE_MATCHES / _SCALE_RANK) ** (1 / dimensions), _LARGEST_RATIO))


def near_pairs(points: np.ndarray, ratio: float) -> np.ndarray:
    """`[2, pairs]` positions of distinct `points` that are within `ratio` of both their scales."""
    if not ratio or len(points) < 4:
        return np.zeros((2, 0), int)
    scales, found = np.full(len(points), np.inf, np.float32), []
    for runs in _runs(points):
        squares = _squared_distances(points[runs])
        # Sorting is the costly step, and a row with nothing below its mean distance can skip it.
        nearest, mean = squares.min(axis=2), squares.mean(axis=2, where=squares < np.inf)
        run, place = np.nonzero(nearest <= ratio**2 * mean)
        rows, squares = runs[run, place], squares[run, place]
        rank = min(_SCALE_RANK, runs.shape[1] // 4)
        scales[rows] = np.minimum(scales[rows], np.partition(squares, rank, axis=1)[:, rank])
        row, other = np.nonzero(squares <= ratio**2 * scales[rows, None])
        found.append((rows[row], runs[run[row], other], squares[row, other]))
    first, second, squares = map(np.concatenate, zip(*found, strict=True))
    near = squares <= ratio**2 * np.minimum(scales[first], scales[second])
    return np.stack([first[near], second[near]])


def _runs(points: np.ndarray) -> Iterator[np.ndarray]:
    """`[runs, length]` positions, such that close points share a run at least once."""
    size = len(points)
    if size <= _ALL_PAIRS_ROWS:
        yield np.arange(size)[None]
        return
    rng = np.random.default_rng(0)
    # The last run overlaps the one before, so that all have the same length.
    starts = np.minimum(np.arange(0, size, _RUN), size - _RUN)
    for _ in range(_ROUNDS):
        heights = points @ rng.standard_normal((points.shape[1], _PLANES), np.float32)
        sides = heights > np.median(heights[rng.integers(size, size=7)], axis=0)
        cells = np.packbits(sides, axis=1).view(">u4")[:, 0]
        # Few dimensions leave many rows in one cell, so a height breaks the ties.
        order = np.argsort(cells + np.arctan(heights[:, 0], dtype=np.float64) / 4)
        runs = order[starts[:, None] + np.arange(_RUN)]
        yield from np.array_split(runs, size // _ROWS_AT_ONCE)


def _squared_distances(points: np.ndarray) -> np.ndarray:
    """Between all of `[runs, length, width]` points in each run. A point's own is infinite."""
    # About their own centre, the distances of close points survive the subtraction below.
    points = points - points.mean(axis=1, keepdims=True)
    lengths = np.einsum("rlw,rlw->rl", points, points)
    squares = (-2 * points) @ points.swapaxes(1, 2)
    squares += lengths[:, None]
    squares += lengths[:, :, None]
    np.einsum("rll->rl", squares)[:] = np.inf
    return squares
