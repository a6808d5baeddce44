"""Find rows that lie far closer to each other than to their other neighbours.

All pairs of a million rows are too many to compare. So the rows are sorted by which side of some
random planes they lie on, which brings close rows together, and compared within short runs.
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
_DISTANCES_AT_ONCE = 2**19  # they then stay in the processor's cache


def count_dimensions(sample: np.ndarray) -> float:
    """How many dimensions some distinct rows fill, or 0 if they are too few to tell.

    In `d` dimensions, the number of neighbours grows as the `d`-th power of the distance.
    """
    ranks = np.array([8, 16, 32, 64]) * min(len(sample), 256) // 256
    if not ranks[0]:
        return 0.0
    left, right = _factors(sample)
    ranked = np.sort(left @ right.T, axis=1)
    squares = np.maximum(ranked[:, ranks], 1e-30)
    # The median ignores a step that happens to reach from one cluster into the next.
    growth = np.median(np.log(squares[:, 1:] / squares[:, :-1])) / 2
    return float(np.log(2) / max(growth, 1e-9))


def near_pairs(points: np.ndarray, dimensions: float) -> np.ndarray:
    """`[2, pairs]` positions of distinct `points` that are too close to be so by chance.

    A neighbour is that close if it lies before a wide gap in the point's sorted distances, or
    within a small share of the point's scale, which is the distance to its 32nd neighbour. The
    fewer the `dimensions`, the smaller both ratios are. The pair must be close for both points.
    """
    if not dimensions or len(points) < 8:
        return np.zeros((2, 0), int)
    gap = min(_CHANCE_MATCHES ** (1 / dimensions), _WIDEST_GAP_RATIO) ** 2
    share = min((_CHANCE_MATCHES / _NEIGHBOURS) ** (1 / dimensions), _WIDEST_SCALE_RATIO) ** 2
    limits, found = np.full(len(points), np.inf, np.float32), []
    left, right = _factors(points)
    compared = matches = 0
    for rows, others, own in _comparisons(points):
        # A few rounds show most near copies. If they show none, hardly any can be there.
        if compared >= _TRIAL_ROUNDS * len(points) and not matches:
            break
        compared += rows.size
        members = (right[others] if others.shape[1] < len(right) else right[None]).swapaxes(1, 2)
        squares = left[rows] @ members
        mean = squares @ np.full(others.shape[1], 1 / others.shape[1], np.float32)
        squares[:, np.arange(len(own)), own] = np.inf
        # Sorting is the costly step, and a row with nothing far below its mean distance skips it.
        run, place = np.nonzero(squares.min(axis=2) <= gap * mean)
        rows, squares = rows[run, place], squares[run, place]
        rank = min(_NEIGHBOURS, others.shape[1] // 4)
        ranked = np.sort(np.partition(squares, rank, axis=1)[:, : rank + 1], axis=1)
        outer = ranked[:, 1:].max(axis=1, where=ranked[:, :-1] <= gap * ranked[:, 1:], initial=0)
        limit = np.maximum(gap * outer, share * ranked[:, -1])
        row, other = np.nonzero(squares <= limit[:, None])
        matches += len(row)
        # A run lacks some of a row's neighbours, so its smallest limit is the truest.
        limits[rows[row]] = np.minimum(limits[rows[row]], limit[row])
        found.append((rows[row], others[run[row], other], squares[row, other]))
    first, second, squares = map(np.concatenate, zip(*found, strict=True))
    limits[limits == np.inf] = -1
    near = squares <= np.minimum(limits[first], limits[second])
    return np.stack([first[near], second[near]])


def _comparisons(points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Positions `[runs, rows]` and `[runs, others]`, and where each row is among the others.

    Close points nearly always meet at least once.
    """
    size = len(points)
    if size <= _ALL_PAIRS_ROWS:
        everyone = np.arange(size)[None]
        for rows in np.array_split(everyone[0], size // _RUN + 1):
            yield rows[None], everyone, rows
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
        for part in np.array_split(runs, size * _RUN // _DISTANCES_AT_ONCE):
            yield part, part, np.arange(_RUN)


def _factors(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two matrices such that `left @ right.T` holds the squared distances between the points."""
    lengths = np.einsum("nw,nw->n", points, points)
    ones = np.ones_like(lengths)
    return np.column_stack([-2 * points, lengths, ones]), np.column_stack([points, ones, lengths])
