"""Count the pool in cells, by predicted class and by a bin of confidence.

The models read only these counts, so their cost does not grow with the number of rows.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from dirwrap.assessment.pool import AnyArray, Pool

# Confidence is binned in standard deviations of its logit, so that its own scale does not matter.
_CONFIDENCE_EDGES = np.linspace(-3.6, 3.6, 19)
_BUMP_CENTRES = np.arange(-3, 4)
# A second model's probability is binned in plain logits. Standardising a nearly constant one would
# magnify the slight trace of a row's label that remains in its held-out probability.
_OPINION_EDGES = np.linspace(-6, 6, 17)

# Normal priors on the logit of being right.
_LEVEL_DEVIATION = 3.0
_SLOPE, _SLOPE_DEVIATION = 1.5, 1.0
_BUMP_DEVIATION = 0.5
_OPINION_WEIGHT, _OPINION_DEVIATION = 0.8, 0.4


class Cells(NamedTuple):
    """Counts for `C` predicted classes in `B` bins, and a prior on the accuracy in each bin.

    Attributes:
        rows, labelled, right: `[C, B]` counts.
        offset, basis: `[B]` and `[B, K]`. Before any label, the logits of the bins' accuracies are
            `offset + basis @ normal`, for `K` standard normal numbers.
    """

    rows: AnyArray
    labelled: AnyArray
    right: AnyArray
    offset: AnyArray
    basis: AnyArray


class Grid(NamedTuple):
    """A pool's cells, and the cell that each row is in.

    Attributes:
        cells: The counts and the prior.
        classes: `[C]`; the classes that are ever predicted.
        places: `[N]`; each row's position in the flattened `[C, B]` counts.
    """

    cells: Cells
    classes: np.ndarray
    places: np.ndarray

    def totals(self, weights: np.ndarray | None = None) -> np.ndarray:
        """`[C, B]`; the number of rows in each cell, or the sum of their `weights`."""
        shape = len(self.classes), len(self.cells.offset)
        return np.bincount(self.places, weights, np.prod(shape)).reshape(shape).astype(float)

    def by_row(self, values: np.ndarray) -> np.ndarray:
        """`[N]`; each row's entry in a `[C, B]` array."""
        return values.ravel()[self.places]


def count_cells(
    pool: Pool, opinion: np.ndarray | None = None, stands_for: np.ndarray | None = None
) -> Grid:
    """Count a pool's rows, labels and right answers in each cell.

    Args:
        pool: The rows.
        opinion: `[N]`; another model's probability that each answer is right. It divides the bins
            of confidence further.
        stands_for: `[N]`; how many of the table's rows each row represents, if the pool is a
            sample. It is 1 for a labelled row.
    """
    present = pool.per_class() > 0
    bins, offset, basis = _confidence_prior(pool.confidence, len(pool.labels))
    if opinion is not None:
        logit = special.logit(opinion.clip(1e-4, 1 - 1e-4))
        joint = bins * (len(_OPINION_EDGES) + 1) + np.searchsorted(_OPINION_EDGES, logit)
        filled = np.bincount(joint) > 0
        bins, own = (np.cumsum(filled) - 1)[joint], np.flatnonzero(filled)
        own //= len(_OPINION_EDGES) + 1
        logit = _bin_means(bins, logit, len(own))
        offset = (1 - _OPINION_WEIGHT) * offset[own] + _OPINION_WEIGHT * logit
        basis = np.column_stack([basis[own], _OPINION_DEVIATION * logit])
    places = (np.cumsum(present) - 1)[pool.predicted] * len(offset) + bins
    grid = Grid(Cells(None, None, None, offset, basis), np.flatnonzero(present), places)
    weights = stands_for, pool.labels >= 0, pool.labels == pool.predicted
    rows, labelled, right = map(grid.totals, weights)
    return grid._replace(cells=Cells(rows, labelled, right, offset, basis))


def _confidence_prior(
    confidence: np.ndarray | None, size: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's bin, and the `offset` and `basis` of the prior on the bins' accuracies.

    The prior is a straight line in the standardised confidence, plus smooth bumps.
    """
    if confidence is None:
        return np.zeros(size, int), np.zeros(1), np.full((1, 1), _LEVEL_DEVIATION)
    logit = _finite_logit(confidence)
    standard = (logit - logit.mean()) / max(logit.std(), 1e-6)
    bins = np.searchsorted(_CONFIDENCE_EDGES, standard)
    standard = _bin_means(bins, standard, len(_CONFIDENCE_EDGES) + 1)
    bumps = _BUMP_DEVIATION * np.exp(-0.5 * (standard[:, None] - _BUMP_CENTRES) ** 2)
    level = np.full_like(standard, _LEVEL_DEVIATION)
    offset = special.logit(np.clip(confidence.mean(), 0.5, 0.99)) + _SLOPE * standard
    return bins, offset, np.column_stack([level, _SLOPE_DEVIATION * standard, bumps])


def _finite_logit(confidence: np.ndarray) -> np.ndarray:
    """The logit, with a confidence of exactly 0 or 1 put just beyond the most extreme other one."""
    logit = special.logit(confidence.astype(float))
    finite = logit[np.isfinite(logit)]
    return logit.clip(finite.min(initial=0) - 1, finite.max(initial=0) + 1)


def _bin_means(bins: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    return np.bincount(bins, values, count) / np.maximum(np.bincount(bins, minlength=count), 1)
