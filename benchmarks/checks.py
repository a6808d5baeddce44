"""Checks that dirwrap and every peer compute the same thing, made before any is timed."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from benchmarks.cells import Cell

OPERATIONS = ("mean", "scores", "entropy", "gradient")


def cell(operation: str) -> Cell:
    """A small cell that every peer can run, and in which no class wins all the votes."""
    return Cell(operation, 3, 1000, 10, "moderate")


def require_right(operation: str, results: Mapping[str, list]) -> None:
    """Compare each runner's result on `cell(operation)` with the true one."""
    expected = _truth(np.float64(cell(operation).alpha()))[operation]
    for name, pieces in results.items():
        for (truth, tolerance), field in zip(expected, zip(*pieces, strict=True), strict=True):
            found = np.concatenate([np.ravel(_on_host(piece)) for piece in field])
            message = f"{name} gives the wrong {operation}"
            np.testing.assert_allclose(found, truth.ravel(), 0, tolerance, err_msg=message)


def mean_and_entropy(alpha: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The exact mean and expected entropy of each row's Dirichlet distribution."""
    total = alpha.sum(axis=1)
    mean = alpha / total[:, None]
    return mean, special.digamma(total + 1) - (mean * special.digamma(alpha + 1)).sum(axis=1)


def _truth(alpha: np.ndarray) -> dict[str, list[tuple[np.ndarray, float]]]:
    """Each operation's true results, with tolerances of about five standard errors."""
    total = alpha.sum(axis=1, keepdims=True)
    mean, entropy = mean_and_entropy(alpha)
    gradient = 2 * (mean - np.square(mean).sum(axis=1, keepdims=True)) / total
    winners = np.random.default_rng(0).standard_gamma(alpha, (50_000, *alpha.shape)).argmax(axis=2)
    votes = np.array([np.bincount(row).max() for row in winners.T]) / len(winners)
    return {
        "mean": [(mean, 0.012)],
        "scores": [(mean, 0.012), (special.entr(mean).sum(axis=1), 0.02), (1 - votes, 0.075)],
        "entropy": [(entropy, 0.02)],
        "gradient": [(gradient, 8e-4)],
    }


def _on_host(array: Any) -> Any:
    """PyTorch and CuPy do not hand an array on a GPU to NumPy by themselves."""
    if hasattr(array, "cpu"):
        return array.cpu().numpy()
    return array.get() if hasattr(array, "get") else array
