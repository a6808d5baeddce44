"""Ridge regression that learns its own shrinkage, and tests itself, by exact leave-one-out.

One eigendecomposition serves every penalty and every left-out row, which makes this far cheaper
than cross-validating an iterative fit. Rows that give each other's labels away are left out
together, in a few folds, each of which takes one more decomposition.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy import sparse, special

# The candidate penalties, all equally likely at first. For features with a variance of about 1, the
# smallest hardly shrinks, and the largest still halves a correction that rests on 10,000 labels.
PENALTIES = np.logspace(-2, 4, 13, dtype=np.float32)
_TUNING_ROWS, _TUNING_TARGETS = 4096, 2**18

# Dense `[N, F]` features, or sparse ones that put each row in one of `F` categories.
Features = Any


class Totals(NamedTuple):
    """What a regression needs of `[N, F]` features `X` and `[N, T]` targets `Y`. They add up.

    Attributes:
        gram: `XᵀX`, or only its diagonal for categories.
        cross: `XᵀY`.
        powers: `[2, T]`; the sums of `Y²` and `Y⁴`.
    """

    gram: np.ndarray
    cross: np.ndarray
    powers: np.ndarray

    @classmethod
    def of(cls, features: Features, targets: np.ndarray) -> "Totals":
        gram = features.sum(axis=0) if sparse.issparse(features) else features.T @ features
        squares = np.square(targets)
        powers = [squares.sum(axis=0, dtype=float), np.square(squares).sum(axis=0, dtype=float)]
        return cls(gram.astype(float), features.T @ targets, np.stack(powers))

    def plus(self, other: "Totals") -> "Totals":
        return Totals(*map(np.add, self, other))


class Fold(NamedTuple):
    """Rows to leave out together: the totals of all, and the positions of those in the sample."""

    totals: Totals
    rows: np.ndarray


class Regression(NamedTuple):
    """Weights `[F, T]`, what they predict for rows that they had not seen, and their penalty."""

    weights: np.ndarray
    left_out: np.ndarray
    penalty: np.float32


class Ridge:
    """Regressions on one set of features.

    Args:
        totals: Of all the rows.
        features, targets: A sample of those rows, in random order.
        folds: Any rows that must not be left out alone.
        precision: `[F, F]`; the penalty is a multiple of this. The default is the identity.

    Attributes:
        eigenvalues, basis: Of the Gram matrix, in rising order.
        rotated: The sample's features in that basis.
    """

    def __init__(
        self,
        totals: Totals,
        features: Features,
        targets: np.ndarray,
        folds: Sequence[Fold] = (),
        precision: np.ndarray | None = None,
    ) -> None:
        self._totals, self._targets = totals, targets
        eigenvalues, self.basis = _diagonalise(totals.gram, precision)
        # Negative eigenvalues show the size of the rounding error, which a penalty must exceed.
        least = max(-3 * eigenvalues.min(initial=0), 1e-6 * eigenvalues.max(initial=0))
        self._penalties = np.maximum(PENALTIES, np.float32(least))
        self.eigenvalues = eigenvalues.clip(0)
        self.rotated, self._cross = features @ self.basis, self.basis.T @ totals.cross
        self._inverses = self._invert(self.eigenvalues)
        self._leverages = self.rotated**2 @ self._inverses.T
        self._folds = [self._without(fold, features) for fold in folds]

    def fit(self, columns: slice) -> Regression:
        """Regress those targets, with one penalty for them all."""
        targets = self._targets[:, columns]
        size = min(len(targets), _TUNING_ROWS, _TUNING_TARGETS // targets.shape[1] + 1)
        errors = np.array(
            [
                np.square(self._left_out(choice, columns, size) - targets[:size]).sum(dtype=float)
                for choice in range(len(PENALTIES))
            ]
        )
        # Among few labels, some penalty always looks best by chance. So the penalty is the mean
        # over their posterior, in which each row counts as one normal observation.
        posterior = special.softmax(-size / 2 * np.log(errors + 1e-12))
        choice = round(posterior @ np.arange(len(PENALTIES)))
        weights = self.basis @ (self._inverses[choice][:, None] * self._cross[:, columns])
        left_out = self._left_out(choice, columns, len(targets))
        if sparse.issparse(self.rotated):
            # A category with a single row would store that row's label, so it gets no weight.
            weights *= (self.eigenvalues > 1)[:, None]
            left_out *= (self.rotated @ self.eigenvalues > 2)[:, None]
        else:
            powers, squares = self._totals.powers[:, columns], np.square(targets, dtype=float)
            weights *= _is_shared(*powers)
            left_out *= _is_shared(powers[0] - squares, powers[1] - np.square(squares))
        return Regression(weights, left_out, self._penalties[choice])

    def _left_out(self, choice: int, columns: slice, size: int) -> np.ndarray:
        """The predictions for the first `size` rows, each made without that row or its fold."""
        fitted = (self.rotated[:size] * self._inverses[choice]) @ self._cross[:, columns]
        leverage = self._leverages[:size, choice, None]
        others = fitted - leverage * self._targets[:size, columns]
        predictions = others / (1 - leverage).clip(1e-4)
        for rows, rotated, inverses, cross in self._folds:
            count = np.searchsorted(rows, size)
            predictions[rows[:count]] = (rotated[:count] * inverses[choice]) @ cross[:, columns]
        return predictions

    def _without(self, fold: Fold, features: Features) -> tuple[Any, ...]:
        gram = self._totals.gram - fold.totals.gram
        if sparse.issparse(features):
            eigenvalues, basis = _diagonalise(gram, None)
        else:
            # Few rows span few directions, so only those have to be decomposed again.
            spanned = self.basis[:, self.eigenvalues > self._penalties[0] / 100]
            eigenvalues, rotation = _diagonalise((spanned.T @ gram @ spanned).astype("f4"), None)
            basis = spanned @ rotation
        cross = basis.T @ (self._totals.cross - fold.totals.cross)
        return fold.rows, features[fold.rows] @ basis, self._invert(eigenvalues.clip(0)), cross

    def _invert(self, eigenvalues: np.ndarray) -> np.ndarray:
        return 1 / (eigenvalues + self._penalties[:, None])


def categories(numbers: np.ndarray, count: int) -> Features:
    """The features of rows that each fall in one of `count` categories."""
    starts = np.arange(len(numbers) + 1)
    return sparse.csr_array((np.ones(len(numbers), "f4"), numbers, starts), (len(numbers), count))


def _diagonalise(gram: np.ndarray, precision: np.ndarray | None) -> tuple[np.ndarray, Any]:
    """Rising eigenvalues, and a basis in which `gram` is diagonal and `precision` the identity."""
    if gram.ndim == 1:
        return gram.astype(np.float32), sparse.eye_array(len(gram), dtype=np.float32, format="csr")
    if precision is None:
        eigenvalues, basis = np.linalg.eigh(gram)
    else:
        eigenvalues, basis = scipy.linalg.eigh(gram, precision)
    return eigenvalues.astype(np.float32), basis.astype(np.float32)


def _is_shared(squares: np.ndarray, fourth_powers: np.ndarray) -> np.ndarray:
    """Whether each target is spread over several rows, given the sums of its powers.

    If one row held four fifths of a target, the weights would point at that row and reveal it.
    """
    return np.square(squares) > 1.5 * fourth_powers
