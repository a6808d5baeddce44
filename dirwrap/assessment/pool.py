"""The rows under assessment: checked once, then counted by predicted class."""

from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Values

AnyArray: TypeAlias = Any
"""A NumPy or a JAX array, for code that runs both on the host and under `jit`."""


class Tally(NamedTuple):
    """All that the models see of each predicted class. Every field is `[*batch, C]`."""

    rows: AnyArray
    labelled: AnyArray
    right: AnyArray
    confidence: AnyArray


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
        """`[predicted, true]` counts of wrong labels, plus a prior that shares 1 in each row."""
        wrong = (self.labels >= 0) & (self.labels != self.predicted)
        counts = (1 - np.eye(self.num_classes)) / max(self.num_classes - 1, 1)
        np.add.at(counts, (self.predicted[wrong], self.labels[wrong]), 1)
        return counts

    def tally(self) -> tuple[np.ndarray, Tally]:
        """The classes that are ever predicted, and their counts in float32."""
        rows = self.per_class()
        classes = np.flatnonzero(rows)
        fields = (
            rows,
            self.per_class(self.labels >= 0),
            self.per_class(self.labels == self.predicted),
            group_means(self.predicted, self.confidence, np.full(self.num_classes, 0.5)),
        )
        return classes, Tally(*(field[classes].astype(np.float32) for field in fields))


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


def group_means(groups: np.ndarray, values: np.ndarray | None, default: np.ndarray) -> np.ndarray:
    """Each group's mean value, or its entry in `default` if it has none."""
    if values is None:
        return default
    rows = np.bincount(groups, minlength=len(default))
    totals = np.bincount(groups, values, len(default))
    return np.where(rows > 0, totals / np.maximum(rows, 1), default)


def host_generator(key: Array) -> np.random.Generator:
    """A NumPy generator that depends on `key` alone, for draws too few to be worth compiling."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))


def require_count(name: str, value: int) -> int:
    """A whole number from 1 up."""
    if not isinstance(value, int | np.integer) or value < 1:
        raise InputError(f"{name} is {value!r}; use a whole number from 1 up.")
    return int(value)
