"""Test whether two tables share rows, when rows may also be equal by chance."""

from typing import Literal

import numpy as np

_MOST_KINDS = 1024
# There are 2,000 shuffles in all. The first few nearly always settle a case without any overlap.
_SHUFFLES = 50, 1950
_ROWS_PER_KIND = 20  # with fewer, dealing out single rows is faster than drawing each kind's count


def count_kinds(old: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Number the distinct keys, or kinds, of two tables.

    Returns the kind of each `old` row, the kind of each `new` row, and `[2, kinds]` counts.
    """
    distinct, kinds = np.unique(np.r_[old, new], return_inverse=True)
    sides = np.split(kinds, [len(old)])
    counts = np.stack([np.bincount(side, minlength=len(distinct)) for side in sides])
    return sides[0], sides[1], counts


def overlaps(counts: np.ndarray, telling: np.ndarray | bool = True) -> bool:
    """Whether two tables' `[2, kinds]` counts agree more closely than independent samples' would.

    This is a permutation test. If the tables were independent, pooling their rows and dealing them
    out again would put equal rows on opposite sides just as often. Only the kinds that the mask
    `telling` selects are used.
    """
    old, new = counts
    if (old == new).all():
        return True
    totals = old + new
    rng = np.random.default_rng(0)
    kinds = rng.permutation(np.flatnonzero((totals > 1) & telling))[:_MOST_KINDS]
    if not (old * new)[kinds].any():
        return False
    sizes = totals[kinds]

    def opposite_pairs(on_old_side: np.ndarray) -> np.ndarray:
        return np.sum(on_old_side * (sizes - on_old_side) / sizes, axis=-1)

    colours = np.r_[sizes, totals.sum() - sizes.sum()]
    method: Literal["count", "marginals"] = (
        "count" if totals.sum() < _ROWS_PER_KIND * len(kinds) else "marginals"
    )
    shuffles = (rng.multivariate_hypergeometric(colours, old.sum(), n, method) for n in _SHUFFLES)
    observed = opposite_pairs(old[kinds])
    return all(observed > opposite_pairs(dealt[:, :-1]).max() + 1e-9 for dealt in shuffles)


def first_of_each(kinds: np.ndarray, quotas: np.ndarray, priority: np.ndarray) -> np.ndarray:
    """Whether each row is among the first `quotas[kind]` of its kind, by rising `priority`."""
    order = np.lexsort((priority, kinds))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])
    return ranks < quotas[kinds]
