"""Standardise features, whatever their units."""

from typing import Any, NamedTuple

import numpy as np

_LARGEST_WEIGHT = 3.0  # how many times wider or narrower than the median a scaled column may be
_LARGEST_VALUE = 30.0
_QUANTILE_ROWS = 2048
# A value is an outlier if it lies beyond its column's 5% or 95% quantile by this many times the
# distance between them. In a normal column, that is 8 standard deviations from the mean.
_OUTLIER_WIDTHS = 2.0


class Scaler(NamedTuple):
    """Centres each column, and scales the average column to variance 1, in NumPy or JAX.

    Attributes:
        centre: `[D]` means to subtract.
        scale: `[D]` factors to multiply by then. A constant column has the factor 0.
        limits: `[2, D]` bounds to clip to first, or `None` if the training rows had no outliers.
    """

    centre: Any
    scale: Any
    limits: Any = None

    def __call__(self, embeddings: Any) -> Any:
        if self.limits is not None:
            embeddings = embeddings.clip(self.limits[:1], self.limits[1:])
        scaled = (embeddings - self.centre[None]) * self.scale[None]
        return scaled.clip(-_LARGEST_VALUE, _LARGEST_VALUE)


def fit_scaler(embeddings: np.ndarray) -> Scaler:
    """Fit a scaler to `[N, D]` rows, which must be in random order: the first few give quantiles.

    In a learned embedding, a column with a wider spread matters more. In a table, the spread only
    reflects a choice of units. As a compromise, columns keep their relative spreads, but only up to
    a small factor from the median spread.
    """
    limits = _limits(embeddings)
    if limits is not None:
        embeddings = np.clip(embeddings, *limits)
    centre = embeddings.mean(axis=0, dtype=np.float64)
    deviation = np.sqrt(np.square(embeddings - centre).mean(axis=0))
    varies = (embeddings != embeddings[0]).any(axis=0) & (deviation > 1e-30)
    scale = np.zeros_like(deviation)
    if varies.any():
        relative = deviation[varies] / np.median(deviation[varies])
        weight = np.clip(relative, 1 / _LARGEST_WEIGHT, _LARGEST_WEIGHT)
        scale[varies] = weight / deviation[varies] * np.sqrt(len(scale) / np.square(weight).sum())
    fields = centre, scale, limits
    return Scaler(*(None if x is None else x.astype(np.float32) for x in fields))


def _limits(embeddings: np.ndarray) -> np.ndarray | None:
    """Bounds for the columns that have outliers, such as -999 for "unknown", if any column does."""
    low, high = np.quantile(embeddings[:_QUANTILE_ROWS].astype(float), (0.05, 0.95), axis=0)
    limits = np.stack([low - _OUTLIER_WIDTHS * (high - low), high + _OUTLIER_WIDTHS * (high - low)])
    has_outliers = (high > low) & ((embeddings < limits[0]) | (embeddings > limits[1])).any(axis=0)
    widest = np.finfo(np.float32).max * np.array([[-1.0], [1.0]])
    return np.where(has_outliers, np.clip(limits, *widest), widest) if has_outliers.any() else None
