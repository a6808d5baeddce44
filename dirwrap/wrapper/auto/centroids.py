"""A second opinion: how closely a row resembles the mean row of each class.

The main model can be very sure and still wrong, mostly where self-training has merged two similar
classes. Plain resemblance stays in doubt between such classes. Mixing some of it into the
probabilities therefore moves those rows out of the surest ones, on which a certificate depends.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import special

from dirwrap.rows.batch import take
from dirwrap.wrapper.auto.arithmetic import Matrix, Vector, project_without, squared_lengths
from dirwrap.wrapper.auto.ridge import categories

# How many labelled rows the student's mean row of a class may be worth. Labels choose among these.
_WORTHS = np.array([1, 4, 16, 64], np.float32)
_SHARPNESSES = np.geomspace(1, 16, 9, dtype=np.float32)  # per standard deviation of a projection
_TUNING_ENTRIES = 2**17  # rows times classes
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
        row_weights = np.where(totals > 0, 1 / totals.clip(1e-9), 0)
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

    The student's mean rows count for less the more the labels disagree with them. Their worth is
    the posterior mean of its logarithm, where the likelihood is that of the left-out labels.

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

    def centroids(worth: float, tally: np.ndarray) -> Centroids:
        sums = worth * unlabelled.sums + labelled_sums(tally)
        return Centroids(sums, squared_lengths(sums.T), worth * unlabelled.row_weights)

    def left_out(worth: float, size: int) -> np.ndarray:
        rows, weights, classes, their_folds = take((x, memberships, labels, folds), slice(size))
        projections = (whole := centroids(worth, total))(rows, weights)
        # Leaving out a single row's label changes only the centroid of that label.
        own = np.arange(len(rows)), classes
        others = labelled_sums(total[:, classes] - np.insert(rows, 0, 1, axis=1).T)
        sums = (worth * unlabelled.sums[:, classes] + others).T
        sums -= rows * (weights[own] * whole.row_weights[classes])[:, None]
        projections[own] = np.einsum("nd,nd->n", rows, sums) / np.sqrt(squared_lengths(sums) + 1e-6)
        for fold in np.unique(their_folds[their_folds >= 0]).tolist():
            held = their_folds == fold
            projections[held] = centroids(worth, total - tallies[fold])(rows[held], weights[held])
        return projections

    size = _TUNING_ENTRIES // max(memberships.shape[1], 64)
    fits = [_log_likelihood(left_out(worth, size), labels[:size]) for worth in _WORTHS]
    worth = np.exp(special.softmax(fits) @ np.log(_WORTHS))
    return centroids(worth, total), left_out(worth, len(x))


def _log_likelihood(projections: np.ndarray, labels: np.ndarray) -> np.float32:
    """Of the labels under a softmax of the projections, at about the best sharpness."""
    logits = _SHARPNESSES[:, None, None] * projections / (projections.std() + 1e-9)
    return special.log_softmax(logits, axis=2)[:, np.arange(len(labels)), labels].sum(axis=1).max()
