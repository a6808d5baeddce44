"""Effective sample sizes: how many independent rows of equal weight some rows are worth."""

import numpy as np


def kish_size(weights: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """`(Σ w)² / Σ w²` (Kish 1965), or 0 if all weights are 0.

    The sums run over the first axis. With `[N]` group numbers, they run within each group.
    """
    if groups is None:
        sums, squares = weights.sum(axis=0), np.einsum("n...,n...->...", weights, weights)
    else:
        sums, squares = np.bincount(groups, weights), np.bincount(groups, weights**2)
    return sums**2 / np.where(squares > 0, squares, 1)


def effective_size(units: np.ndarray) -> float:
    """What `N` rows are worth, if those with the same entry in `units` count as one heavy row."""
    return float(kish_size(np.unique(units, return_counts=True)[1]))
