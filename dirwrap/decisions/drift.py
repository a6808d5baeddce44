"""Measure, without labels, how far new rows have moved from a wrapper's `Reference`."""

import dataclasses

import numpy as np
from scipy import special

from dirwrap.rows.sizes import effective_size
from dirwrap.wrapper.gauges import Readings
from dirwrap.wrapper.reference import (
    ASPECTS,
    Moments,
    Reference,
    by_aspect,
    noise_of_mean,
)

TOLERANCE = 0.2  # in standard deviations: what Cohen calls a small effect
LEVEL = 0.01  # the significance level of each aspect's test


@dataclasses.dataclass(frozen=True)
class Shift:
    """How far one aspect of the rows has moved: their inputs, outputs, or the link between them.

    Attributes:
        changed: Whether the shift is beyond both chance and the tolerance.
        size: The Mahalanobis distance between the old and new averages of the aspect's statistics,
            less what sampling noise adds to it. Its unit is one row's standard deviation.
        p_value: The chance of so large a distance if nothing has changed.
    """

    changed: bool
    size: float
    p_value: float


def find_shifts(
    reference: Reference,
    readings: Readings,
    units: np.ndarray,
    *,
    tolerance: float = TOLERANCE,
    weights: np.ndarray | None = None,
) -> dict[str, Shift]:
    """A shift for each of `ASPECTS`, or only for the outputs if there are no features.

    Args:
        reference: The summary of the old rows.
        readings: The statistics of `N` new rows.
        units: `[N]`. Rows with the same number, such as copies, are not independent.
        tolerance: The smallest shift that counts as a change.
        weights: `[N]` weights for the rows, with a mean of 1.
    """
    shifts = {}
    for name, values in zip(ASPECTS, by_aspect(readings, reference.correlation), strict=True):
        if values.shape[1]:
            size, chance = _distance(getattr(reference, name), values, units, weights)
            shifts[name] = Shift(chance <= LEVEL and size >= tolerance, size, chance)
    return shifts


def _distance(
    moments: Moments, values: np.ndarray, units: np.ndarray, weights: np.ndarray | None
) -> tuple[float, float]:
    """The size and the p-value of the shift from `moments` to the mean of `values`."""
    deviations = (values - moments.mean) @ moments.whitening
    if weights is not None:
        deviations *= weights[:, None]
    squared = float(np.square(deviations.mean(axis=0)).sum())
    # The old or the new rows may happen to lack a rare value that the others have, and so
    # understate the variance. Compute the p-value with each set's variance, and keep the larger.
    noise, ratio = noise_of_mean(deviations, units), effective_size(units) / moments.size
    chance = max(
        _tail(squared, noise * (1 + ratio)), _tail(squared, moments.noise * (1 + 1 / ratio))
    )
    return float(np.sqrt(max(squared - np.trace(noise + moments.noise), 0))), chance


def _tail(squared: float, covariance: np.ndarray) -> float:
    """`P(|x|² ≥ squared)` for a centred normal `x`, by a chi-square that matches three moments."""
    variances = np.maximum(np.linalg.eigvalsh(covariance), 1e-12)
    first, second, third = (np.sum(variances**power) for power in (1, 2, 3))
    degrees = second**3 / third**2
    return float(special.chdtrc(degrees, max((squared - first) * second / third + degrees, 0)))
