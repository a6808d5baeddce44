"""Gauges: a few bounded numbers for each row, whose averages move when the data changes.

They measure the inputs, the black box's outputs, and the link between the two. None depends on the
wrapper's model, because that scores its own training rows differently from new ones.
"""

from typing import NamedTuple

import numpy as np

from dirwrap.rows.scaling import fit_scaler

_MOST_AXES = 64
_ROWS_AN_AXIS = 6  # with fewer rows, an axis could reveal a single one
_LARGEST_VALUE = 5.0  # in standard deviations, so that one wild row cannot move an average
_MOST_BUCKETS = 32
_BINS = 8
_MOST_PAIRS = 4
# This is added to every variance, so that a tiny change in a nearly constant gauge cannot swamp
# the others. It is the variance of the flag for an answer that 1% of the rows get.
_LEAST_VARIANCE = 0.01


class Readings(NamedTuple):
    """The gauges of `N` rows.

    Attributes:
        inputs: Their coordinates on the features' main axes, and their distances from the centre
            within those axes and outside them.
        outputs: Flags for the answer and for bins of its probabilities, and the confidence.
        expected, given: Pairs of summaries, one of the inputs and one of the outputs, chosen to be
            as closely correlated as possible. Each has variance 1 on the reference's rows.
    """

    inputs: np.ndarray
    outputs: np.ndarray
    expected: np.ndarray
    given: np.ndarray


class Gauges(NamedTuple):
    """How to take `Readings`. Without features, the arrays for inputs and pairs are empty.

    Attributes:
        centre, scale, axes: They standardise the features, and project them on their main axes.
        buckets: The flag that each answer raises. Beyond 32 classes, several share a flag. The last
            entry is for a row with no answer.
        commonest: The commonest answer, whose probability is binned beside the confidence.
        edges: `[2, bins - 1]`; the bin edges for the confidence, and for that probability.
        to_expected, to_given: Linear maps to the pairs. Their last row is the intercept.
    """

    centre: np.ndarray
    scale: np.ndarray
    axes: np.ndarray
    buckets: np.ndarray
    commonest: np.ndarray
    edges: np.ndarray
    to_expected: np.ndarray
    to_given: np.ndarray

    def read(self, features: np.ndarray, p: np.ndarray, predicted: np.ndarray) -> Readings:
        """From `[N, D]` features, `[N, C]` probabilities in the user's classes, and the answers."""
        inputs, outputs = self._read_inputs(features), self._read_outputs(p, predicted)
        expected, given = (
            values @ weights[:-1] + weights[-1]
            for values, weights in (
                (inputs, self.to_expected),
                (self._read_evidence(p), self.to_given),
            )
        )
        return Readings(inputs, outputs, expected, given)

    def standardise(self, features: np.ndarray) -> np.ndarray:
        """The features in the units in which they are compared."""
        return np.clip((features - self.centre) * self.scale, -_LARGEST_VALUE, _LARGEST_VALUE)

    def _read_inputs(self, features: np.ndarray) -> np.ndarray:
        if not len(self.centre):
            return features[:, :0]
        x = self.standardise(features)
        along = x @ self.axes
        total, inside = (np.einsum("nd,nd->n", one, one) for one in (x, along))
        return np.column_stack([along, np.sqrt(inside), np.sqrt(np.maximum(total - inside, 0))])

    def _read_evidence(self, p: np.ndarray) -> np.ndarray:
        """Square roots of the probabilities. With few rows, these work better than bins."""
        return np.sqrt(p) @ (self.buckets[:-1, None] == np.arange(self.buckets[-1]))

    def _read_outputs(self, p: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        chances = _chances(p, predicted, self.commonest)
        bins = [np.searchsorted(*pair) for pair in zip(self.edges, chances, strict=True)]
        answers = self.buckets[predicted][:, None] == np.arange(self.buckets[-1] + 1)
        flags = [answers, *(one[:, None] == np.arange(_BINS) for one in bins)]
        return np.column_stack([*flags, chances[0]]).astype(np.float32)


def fit_gauges(features: np.ndarray, p: np.ndarray, predicted: np.ndarray) -> Gauges:
    """Choose the gauges from rows in random order. The pairs' scales are left to `rescaled`."""
    counts = np.bincount(predicted[predicted >= 0], minlength=p.shape[1])
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    buckets = np.r_[ranks % _MOST_BUCKETS, min(len(ranks), _MOST_BUCKETS)]
    commonest = np.asarray(counts.argmax())
    edges = np.stack([_edges(chance) for chance in _chances(p, predicted, commonest)])
    none = np.zeros(0, np.float32)
    gauges = Gauges(none, none, none, buckets, commonest, edges, none, none)
    if features.shape[1]:
        centre, scale = map(np.asarray, fit_scaler(features)[:2])
        gauges = gauges._replace(centre=centre, scale=scale)
        gauges = gauges._replace(axes=_main_axes(gauges.standardise(features)))
    to_expected, to_given = _canonical_pairs(
        gauges._read_inputs(features), gauges._read_evidence(p)
    )
    return gauges._replace(to_expected=to_expected, to_given=to_given)


def rescaled(gauges: Gauges, readings: Readings) -> Gauges:
    """The gauges whose pairs have mean 0 and variance 1 on the rows that gave these readings."""

    def standard(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        centred = np.vstack([weights[:-1], weights[-1] - values.mean(axis=0)])
        return centred / np.sqrt(values.var(axis=0) + _LEAST_VARIANCE)

    return gauges._replace(
        to_expected=standard(gauges.to_expected, readings.expected),
        to_given=standard(gauges.to_given, readings.given),
    )


def whitening(values: np.ndarray) -> np.ndarray:
    """A matrix that makes the columns of `[N, K]` values uncorrelated, with variance up to 1."""
    centred = values - values.mean(axis=0, dtype=float)
    variances, axes = np.linalg.eigh(centred.T @ centred / len(values))
    return axes / np.sqrt(np.maximum(variances, 0) + _LEAST_VARIANCE)


def _chances(p: np.ndarray, predicted: np.ndarray, commonest: np.ndarray) -> list[np.ndarray]:
    return [p[np.arange(len(p)), predicted], p[:, commonest]]


def _edges(values: np.ndarray) -> np.ndarray:
    """Edges of equally full bins. They lie between the values, so rounding cannot split a tie."""
    # Coarser than float32, so that two routes to the same confidence give one level.
    levels, counts = np.unique(np.round(values.astype(float), 6), return_counts=True)
    below = np.searchsorted(np.cumsum(counts), np.arange(1, _BINS) * len(values) / _BINS)
    middles = np.r_[(levels[:-1] + levels[1:]) / 2, 2]
    return middles[np.minimum(below, max(len(levels) - 2, 0))]


def _main_axes(x: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span about the widest directions, by subspace iteration."""
    count = min(x.shape[1], _MOST_AXES, len(x) // _ROWS_AN_AXIS + 1)
    axes = np.random.default_rng(0).standard_normal((x.shape[1], count), np.float32)
    for _ in range(3):
        axes = np.linalg.qr(x.T @ (x @ axes))[0]
    return axes


def _canonical_pairs(inputs: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hotelling's canonical correlations, as linear maps with an intercept of 0."""
    # A black box's probabilities may all lie close together, and still follow its inputs.
    spread = outputs.std(axis=0) + 1e-4
    left, right = whitening(inputs), whitening(outputs / spread) / spread[:, None]
    cross = (inputs - inputs.mean(axis=0)).T @ (outputs - outputs.mean(axis=0)) / len(inputs)
    from_left, _, from_right = np.linalg.svd(left.T @ cross @ right, full_matrices=False)
    to_expected, to_given = (
        np.pad(weights[:, :_MOST_PAIRS], ((0, 1), (0, 0)))
        for weights in (left @ from_left, right @ from_right.T)
    )
    return to_expected, to_given
