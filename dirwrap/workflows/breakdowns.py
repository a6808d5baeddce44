"""The parts of an assessment that cut across classes: calibration, `--by` and `--compare`."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from jax import Array

from dirwrap._checks import Values
from dirwrap.assessment.calibration import Reliability, ece_posterior, reliability_diagram
from dirwrap.assessment.cells import count_cells
from dirwrap.assessment.comparison import Comparison, compare_classifiers, compare_groups
from dirwrap.assessment.forecast import label_weights
from dirwrap.assessment.groups import accuracy_posterior
from dirwrap.assessment.pool import Pool, effective_weights
from dirwrap.metrics.calibration import confidence_bins
from dirwrap.rows.batch import Batch
from dirwrap.rows.provenance import Provenance
from dirwrap.workflows.estimates import Estimate, estimate, estimates
from dirwrap.workflows.pools import answered, as_pool


@dataclasses.dataclass(frozen=True)
class BinEstimate:
    """One bin of confidence: its rows, how many have a label, and their confidence and accuracy."""

    rows: int
    labelled: int
    confidence: float
    accuracy: Estimate


@dataclasses.dataclass(frozen=True)
class ValueEstimate:
    """One `value` of a column: the rows that have it, how many have a label, and their accuracy."""

    value: str
    rows: int
    labelled: int
    accuracy: Estimate


@dataclasses.dataclass(frozen=True)
class Gap:
    """A comparison of two accuracies.

    Attributes:
        first, second: The names of the two groups of rows, or of the two black boxes.
        margin: A difference too small to matter.
        difference: The accuracy of `first` minus that of `second`.
        below, within, above: The chances that the difference is below `-margin`, within `±margin`,
            and above `margin`.
    """

    first: str
    second: str
    margin: float
    difference: Estimate
    below: float
    within: float
    above: float


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """The accuracy for each value of a column, and their `comparison` if there are just two."""

    values: list[ValueEstimate]
    comparison: Gap | None = None


class WeightedSample(NamedTuple):
    """The labels of rows that were drawn from the whole table, with a weight for each.

    A search draws its rows within one predicted class, so they would bias any figure that mixes
    classes. Their labels are left out.

    Attributes:
        pool: All rows, with only those labels.
        stands_for: `[N]`; how many rows each label stands for, up to a common factor. The numbers
            differ only if doubtful rows were drawn more often than others.
        design_effect: How many labels it takes to equal one independent label, given the copies
            and the groups among them.
    """

    pool: Pool
    stands_for: np.ndarray
    design_effect: float

    @classmethod
    def of(cls, outline: Batch, provenance: Provenance, count: int, design_effect: float) -> Self:
        pool = as_pool(outline, provenance.covering, count)
        stands_for = (pool.labels >= 0).astype(float)
        if (provenance.covering & ~provenance.random).any():
            grid = count_cells(pool)
            stands_for *= grid.by_row(label_weights(grid.cells))
        return cls(pool, stands_for, design_effect)

    def weights(self, groups: np.ndarray) -> np.ndarray:
        """What each label is worth, in independent labels, to a figure for its own group."""
        return effective_weights(self.stands_for, groups) / self.design_effect


def calibration(
    key: Array, sample: WeightedSample
) -> tuple[Reliability | None, Estimate | None, list[BinEstimate] | None]:
    """The reliability diagram, the ECE and the bins, if there are confidences and labels."""
    predicted, confidence, labels, _ = answered(sample.pool)
    if confidence is None or not (labels >= 0).any():
        return None, None, None
    bins = confidence_bins(confidence)
    has_answer = sample.pool.predicted < sample.pool.num_classes - 1
    weights = sample._replace(stands_for=sample.stands_for[has_answer]).weights(bins)
    diagram = reliability_diagram(predicted, confidence, labels, weights=weights)
    labelled = np.bincount(bins[labels >= 0], minlength=len(diagram.rows))
    columns = (one.tolist() for one in (diagram.rows, labelled, diagram.confidence))
    reliability = list(map(BinEstimate, *columns, estimates(diagram.accuracy)))
    return diagram, estimate(ece_posterior(key, diagram)), reliability


def accuracy_by_value(
    key: Array, sample: WeightedSample, codes: np.ndarray, names: Sequence[str], margin: float
) -> Breakdown:
    """The accuracy for each value of a column. `codes` holds each row's position in `names`."""
    predicted, _, labels, _ = sample.pool
    posterior = accuracy_posterior(
        codes, labels == predicted, len(names), weights=sample.weights(codes)
    )
    counts = (
        np.bincount(one, minlength=len(names)).tolist() for one in (codes, codes[labels >= 0])
    )
    values = list(map(ValueEstimate, names, *counts, estimates(posterior)))
    if len(names) != 2:
        return Breakdown(values)
    found = compare_groups(key, posterior.select(0), posterior.select(1), margin=margin)
    return Breakdown(values, _gap(found, names[0], names[1], margin))


def compare_with_rival(
    key: Array, sample: WeightedSample, rival: Values, name: str, margin: float
) -> Gap:
    """Compare the answers of another black box, called `name`, with the table's own."""
    predicted, _, labels, _ = sample.pool
    weights = sample.weights(np.zeros_like(labels))
    found = compare_classifiers(key, rival, predicted, labels, weights=weights, margin=margin)
    return _gap(found, name, "the black box", margin)


def _gap(found: Comparison, first: str, second: str, margin: float) -> Gap:
    chances = map(float, (found.below, found.within, found.above))
    return Gap(first, second, margin, estimate(found.difference), *chances)
