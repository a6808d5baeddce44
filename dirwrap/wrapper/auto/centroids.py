"""A second opinion: how closely a row resembles the mean row of each class.

The main model can be very sure and still wrong, mostly where self-training has merged two similar
classes. Plain resemblance stays in doubt between such classes. Mixing some of it into the
probabilities therefore moves those rows out of the surest ones, on which a certificate depends.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dirwrap.wrapper.auto.arithmetic import Matrix, Vector, project_without, squared_lengths
from dirwrap.wrapper.auto.ridge import categories

_STUDENT_WORTH = 2.0  # the student's mean row of a class counts as this many labelled rows
_FEWEST_LABELS = 2  # a class's only labelled row could be read back from its centroid


class Centroids(NamedTuple):
    """The direction of each class from the centre of the embedding.

    Attributes:
        sums: `[D, C]`; a multiple of the student's mean row of each class, plus its labelled rows.
        squares: `[C]`; their squared lengths.
        row_weights: `[C]`; the weight in each sum of a row that the student put in that class.
    """

    sums: Matrix
    squares: Vector
    row_weights: Vector

    @classmethod
    def of(cls, x: np.ndarray, memberships: np.ndarray) -> "Centroids":
        """The centroids before any label, from the student's `[N, C]` soft classes of the rows."""
        totals = memberships.sum(axis=0)
        row_weights = np.where(totals > 0, _STUDENT_WORTH / totals.clip(1e-9), 0)
        sums = x.T @ memberships * row_weights
        return cls(sums, squared_lengths(sums.T), row_weights)

    def __call__(self, x: Matrix, memberships: Matrix) -> Matrix:
        """`[N, C]` projections onto the centroids, leaving out each row's own `memberships`."""
        weights = memberships * self.row_weights[None]
        return project_without(x @ self.sums, self.squares, weights, squared_lengths(x))


def add_labels(
    unlabelled: Centroids,
    pieces: Iterable[tuple[int, np.ndarray, np.ndarray]],
    x: np.ndarray,
    memberships: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
) -> tuple[Centroids, np.ndarray]:
    """Add all labelled rows, and project a sample of them as if each had been left out.

    Args:
        unlabelled: The centroids before any label.
        pieces: All labelled rows, a few at a time, as their fold, features and labels.
        x, memberships, labels: The sample's features, soft classes in the student, and labels.
        folds: The fold that is left out with each row of the sample, or -1 for the row alone.
    """
    # A tally is `[1 + D, C]`. Its first row counts each class's labels, and the rest sum the rows.
    tallies: dict[int, np.ndarray] = {}
    for fold, rows, classes in pieces:
        tally = np.insert(rows, 0, 1, axis=1).T @ categories(classes, memberships.shape[1])
        tallies[fold] = tallies.get(fold, 0) + tally
    total = np.sum(list(tallies.values()), axis=0)

    def labelled_sums(tally: np.ndarray) -> np.ndarray:
        return tally[1:] * (tally[:1] >= _FEWEST_LABELS)

    def centroids(tally: np.ndarray) -> Centroids:
        sums = unlabelled.sums + labelled_sums(tally)
        return unlabelled._replace(sums=sums, squares=squared_lengths(sums.T))

    fitted = centroids(total)
    left_out = fitted(x, memberships)
    # Leaving out a single row's label changes only the centroid of that label.
    own = np.arange(len(x)), labels
    others = labelled_sums(total[:, labels] - np.insert(x, 0, 1, axis=1).T)
    sums = (unlabelled.sums[:, labels] + others).T
    sums -= x * (memberships[own] * unlabelled.row_weights[labels])[:, None]
    left_out[own] = np.einsum("nd,nd->n", x, sums) / np.sqrt(squared_lengths(sums) + 1e-6)
    for fold in np.unique(folds[folds >= 0]).tolist():
        rows = folds == fold
        left_out[rows] = centroids(total - tallies[fold])(x[rows], memberships[rows])
    return fitted, left_out
