"""Find near copies: rows that lie far closer to each other than to their other neighbours.

A million rows have too many pairs to compare. So the rows are sorted by the side of some random
planes that they lie on, which brings close rows together, and each row is compared only with a
short run of that order. This is locality-sensitive hashing, repeated with new planes.
"""

from collections.abc import Iterator

import numpy as np

SKETCH_WIDTH = 64

# More rows than this that lie close together are a cluster, and not copies of each other.
_NEIGHBOURS = 32
_CHANCE_MATCHES = 1e-3  # the share of distinct rows that may find a near copy by chance
# In many dimensions chance would allow wider limits, but these would take in paraphrases.
_WIDEST_GAP_RATIO = 0.5
_WIDEST_SCALE_RATIO = 0.25
_ALL_PAIRS_ROWS = 16_384
_RUN = 128
_ROUNDS, _TRIAL_ROUNDS = 12, 3
_PLANES = 32
_DISTANCES_AT_ONCE = 2**18  # so that they stay in the processor's cache


def count_dimensions(sample: np.ndarray) -> float:
    """How many dimensions some distinct rows fill, or 0 if the rows are too few to tell.

    In `d` dimensions, the number of neighbours grows as the `d`-th power of the distance.
    """
    ranks = np.array([8, 16, 32, 64]) * min(len(sample), 256) // 256
    if not ranks[0]:
        return 0.0
    extended = _extend(sample)
    ranked = np.sort(_squared_distances(extended, extended), axis=1)
    squares = np.maximum(ranked[:, ranks], 1e-30)
    # The median ignores a step that happens to reach from one cluster into the next.
    growth = np.median(np.log(squares[:, 1:] / squares[:, :-1])) / 2
    return float(np.log(2) / max(growth, 1e-9))


def near_pairs(points: np.ndarray, dimensions: float) -> np.ndarray:
    """`[2, pairs]` positions of distinct `points` that are too close to be so by chance.

    A neighbour is that close if it lies before a wide gap in the point's sorted distances, or
    within a small share of the distance to the point's 32nd neighbour. With fewer `dimensions`,
    the gap must be wider and the share smaller. Each point of a pair must find the other close.
    """
    if not dimensions or len(points) < 8:
        return np.zeros((2, 0), int)
    gap = min(_CHANCE_MATCHES ** (1 / dimensions), _WIDEST_GAP_RATIO) ** 2
    share = min((_CHANCE_MATCHES / _NEIGHBOURS) ** (1 / dimensions), _WIDEST_SCALE_RATIO) ** 2
    limits, found = np.full(len(points), np.inf, np.float32), []
    extended = _extend(points)
    compared = matches = 0
    for runs, own in _comparisons(points):
        # A few rounds show most near copies. If they show none, hardly any can be there.
        if compared >= _TRIAL_ROUNDS * len(points) and not matches:
            break
        rows, length = runs[:, own], runs.shape[1]
        compared += rows.size
        members = extended.take(runs, axis=0) if length < len(points) else extended[None]
        squares = _squared_distances(members[:, own], members)
        mean = squares @ np.full(length, 1 / length, np.float32)
        squares[:, np.arange(rows.shape[1]), np.arange(length)[own]] = np.inf
        # Sorting is the costly step, and a row with nothing far below its mean distance skips it.
        run, place = _nonzero(squares.min(axis=2) <= gap * mean)
        rows, squares = rows[run, place], squares[run, place]
        limit = _copy_limit(squares, gap, share)
        row, other = _nonzero(squares <= limit[:, None])
        matches += len(row)
        # A run lacks some of a row's neighbours, which overstates its limit, so keep the smallest.
        limits[rows[row]] = np.minimum(limits[rows[row]], limit[row])
        found.append((rows[row], runs[run[row], other], squares[row, other]))
    first, second, squares = map(np.concatenate, zip(*found, strict=True))
    limits[limits == np.inf] = -1
    near = squares <= np.minimum(limits[first], limits[second])
    return np.stack([first[near], second[near]])


def _copy_limit(squares: np.ndarray, gap: float, share: float) -> np.ndarray:
    """For each row of squared distances, the one up to which a neighbour is a near copy."""
    rank = min(_NEIGHBOURS, squares.shape[1] // 4)
    if squares.shape[1] > _RUN:
        squares = np.partition(squares, rank, axis=1)[:, : rank + 1]
    # With the ranks on the first axis, the maximum below runs over long vectors.
    ranked = np.sort(squares, axis=1)[:, : rank + 1].T.copy()
    beyond_gap = np.max(ranked[1:] * (ranked[:-1] <= gap * ranked[1:]), axis=0, initial=0)
    return np.maximum(gap * beyond_gap, share * ranked[-1])


def _comparisons(points: np.ndarray) -> Iterator[tuple[np.ndarray, slice]]:
    """`[runs, length]` positions, and the part of each run to compare with the whole of that run.

    Two close points nearly always share a run at least once.
    """
    size = len(points)
    if size <= _ALL_PAIRS_ROWS:
        everyone = np.arange(size)[None]
        for start in range(0, size, _RUN):
            yield everyone, slice(start, start + _RUN)
        return
    rng = np.random.default_rng(0)
    # The last run overlaps the one before, so that all have the same length.
    starts = np.minimum(np.arange(0, size, _RUN), size - _RUN)
    for _ in range(_ROUNDS):
        runs = _hashed_order(rng, points)[starts[:, None] + np.arange(_RUN)]
        for part in np.array_split(runs, size * _RUN // _DISTANCES_AT_ONCE):
            yield part, slice(None)


def _hashed_order(rng: np.random.Generator, points: np.ndarray) -> np.ndarray:
    """An order in which points on the same sides of some random planes come together."""
    normals = rng.standard_normal((points.shape[1], _PLANES), np.float32)
    middle = np.median(points[rng.integers(len(points), size=7)] @ normals, axis=0)
    keys = []
    for part in np.array_split(points, len(points) * _PLANES // _DISTANCES_AT_ONCE):
        heights = part @ normals
        cells = np.packbits(heights > middle).view(">u4")
        # Few dimensions leave many rows in one cell, so the height above one plane breaks the ties.
        keys.append(cells + np.arctan(heights[:, 0], dtype=np.float64) / 4)
    return np.argsort(np.concatenate(keys))


def _extend(points: np.ndarray) -> np.ndarray:
    """Append 1 and the squared length to each point, so that one product gives all distances."""
    lengths = np.einsum("nw,nw->n", points, points)
    return np.column_stack([points, np.ones_like(lengths), lengths])


def _squared_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`[*batch, M, N]`, between `M` and `N` points from `_extend`."""
    left = -2 * first
    left[..., -2], left[..., -1] = first[..., -1], 1
    return left @ second.mT


def _nonzero(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`np.nonzero` of a matrix, by way of the flat version, which is several times as fast."""
    return np.divmod(np.flatnonzero(mask), mask.shape[1])
