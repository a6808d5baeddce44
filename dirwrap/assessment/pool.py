"""The pool, which is the set of rows under assessment, and the checks on its arguments."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.rows.sizes import kish_size

AnyArray: TypeAlias = Any
"""A NumPy or a JAX array, for code that runs both on the host and under `jit`."""


class Pool(NamedTuple):
    """Checked rows. A label is -1 where it is unknown."""

    predicted: np.ndarray
    confidence: np.ndarray | None
    labels: np.ndarray
    num_classes: int

    def per_class(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The number of rows predicted as each class, or the sum of their `weights`."""
        return np.bincount(self.predicted, weights, self.num_classes)

    def mistakes(self) -> np.ndarray:
        """`[predicted, true]` counts of mistakes, plus a prior of one mistake for each class.

        The prior's mistake is spread evenly over all the other classes.
        """
        wrong = (self.labels >= 0) & (self.labels != self.predicted)
        counts = (1 - np.eye(self.num_classes)) / max(self.num_classes - 1, 1)
        np.add.at(counts, (self.predicted[wrong], self.labels[wrong]), 1)
        return counts


def read_pool(
    predicted: Values, confidence: Values | None, labels: Values, num_classes: int | None
) -> Pool:
    """Check the arguments that most assessments share."""
    predicted = _checks.classes("predicted", predicted, num_classes)
    labels = _checks.classes("labels", labels, num_classes, unknown=True)
    _checks.same_length(predicted=predicted, labels=labels)
    if not len(predicted):
        raise InputError("predicted and labels are empty; give at least one row.")
    if confidence is not None:
        confidence = _checks.fractions("confidence", confidence)
        _checks.same_length(predicted=predicted, confidence=confidence)
    if num_classes is None:
        num_classes = int(max(predicted.max(), labels.max(), 1)) + 1
    return Pool(predicted, confidence, labels, num_classes)


def read_weights(weights: Values | None, labels: np.ndarray) -> np.ndarray:
    """What each row's label is worth: 1 by default, and 0 where there is none."""
    if weights is None:
        return (labels >= 0).astype(float)
    weights = _checks.numbers("weights", weights, ndim=1)
    _checks.same_length(labels=labels, weights=weights)
    _checks.require("weights", weights, weights >= 0, "weights are not negative")
    return weights * (labels >= 0)


def effective_weights(weights: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Scale the weights within each group, so that they add up to its effective sample size."""
    sums = np.bincount(groups, weights)
    return weights * (kish_size(weights, groups) / np.where(sums > 0, sums, 1))[groups]


def group_means(groups: np.ndarray, values: np.ndarray | None, default: np.ndarray) -> np.ndarray:
    """Each group's mean value, or its entry in `default` if it has none."""
    if values is None:
        return default
    rows = np.bincount(groups, minlength=len(default))
    totals = np.bincount(groups, values, len(default))
    return np.where(rows > 0, totals / np.maximum(rows, 1), default)


def require_count(name: str, value: int) -> int:
    """Return `value` as an `int`, or raise `InputError` unless it is a whole number from 1 up."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} is {value!r}; use a whole number from 1 up.")
    return int(value)
