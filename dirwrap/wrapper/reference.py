"""The averages that a wrapper keeps of its table, so that `monitor` can tell when data changes."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from dirwrap.wrapper.gauges import Gauges, Readings

ASPECTS = ("inputs", "outputs", "link")


class Moments(NamedTuple):
    """The average of `K` gauges.

    Attributes:
        mean: `[K]`.
        whitening: `[K, K]`; it turns a difference from the mean into standard deviations.
        noise: `[K, K]`; the covariance of the mean itself, in those units.
        size: How many independent rows it rests on.
    """

    mean: np.ndarray
    whitening: np.ndarray
    noise: np.ndarray
    size: Any


class Reference(NamedTuple):
    """A summary of the rows that a wrapper was fitted or certified on.

    Attributes:
        gauges: What is measured.
        correlation: Between `expected` and `given`, for each pair of the gauges' `Readings`.
        inputs, outputs, link: The averages of `by_aspect`.
        class_shares: `[C]`; the mean of the wrapper's probabilities, after `trust`.
        trust: A factor that corrects the wrapper's odds that the black box is right. It is 1 unless
            fresh labels have shown those odds to be too high or too low.
        accuracy: The black box's, from the random labels, or from the wrapper if they are few.
        slopes: How its chance of being right varies with each of the outputs' gauges.
        rows: How many rows were summarised.
    """

    gauges: Gauges
    correlation: np.ndarray
    inputs: Moments
    outputs: Moments
    link: Moments
    class_shares: np.ndarray
    trust: Any
    accuracy: Any
    slopes: np.ndarray
    rows: Any

    def accuracy_by_outputs(self, readings: Readings) -> float:
        """Estimate the accuracy from the black box's outputs alone, if the features are suspect."""
        moved = readings.outputs.mean(axis=0) - self.outputs.mean
        return float(np.clip(self.accuracy + moved @ self.slopes, 0, 1))


def by_aspect(readings: Readings, correlation: np.ndarray) -> tuple[np.ndarray, ...]:
    """The `[N, K]` values that are averaged for each of `ASPECTS`.

    Those for the link are the normal equations of a regression of the outputs on the inputs. So
    they stay near 0 if only the inputs change, and the black box treats them as it did.
    """
    surprise = readings.given - correlation * readings.expected
    return readings.inputs, readings.outputs, np.hstack([surprise, surprise * readings.expected])


def noise_of_mean(deviations: np.ndarray, units: np.ndarray) -> np.ndarray:
    """The covariance of the mean of `[N, K]` deviations, if only `units` are independent."""
    size = len(units)
    sums = sparse.csr_array((np.ones(size), (units, np.arange(size)))) @ deviations
    return sums.T @ sums / size**2


def trusting(q: np.ndarray, predicted: np.ndarray, trust: float) -> np.ndarray:
    """`[N, C]` probabilities, with the odds of the black box's answer multiplied by `trust`."""
    q = q * np.where(np.arange(q.shape[1]) == predicted[:, None], np.float32(trust), 1)
    return q / q.sum(axis=1, keepdims=True)


def chance_of(q: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each row's probability of one class. Class -1, no answer, has none."""
    return np.where(classes < 0, 0, q[np.arange(len(q)), classes])
