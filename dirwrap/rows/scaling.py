"""Bring embeddings of any units to one size."""

from typing import Any, NamedTuple

import numpy as np

_LARGEST_WEIGHT = 3.0
_LARGEST_VALUE = 30.0
_QUANTILE_ROWS = 2048
_WILD = 2.0  # times the width of the middle nine tenths, beyond it: 8 deviations of a normal column


class Scaler(NamedTuple):
    """Centres each column, and scales the average column to variance 1, in NumPy or JAX.

    `limits` is `[2, D]`, and is there only if training had wild values, which it cuts short.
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
    """Measure the columns of rows in random order, and silence the constant ones.

    A wider column matters more in a learned embedding, but in a table its width is only a choice
    of units. So columns keep their relative widths, up to a small factor from the median.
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
    """Bounds on the columns with a value far from the rest, such as -999 for "unknown"."""
    low, high = np.quantile(embeddings[:_QUANTILE_ROWS].astype(float), (0.05, 0.95), axis=0)
    limits = np.stack([low - _WILD * (high - low), high + _WILD * (high - low)])
    wild = (high > low) & ((embeddings < limits[0]) | (embeddings > limits[1])).any(axis=0)
    widest = np.finfo(np.float32).max * np.array([[-1.0], [1.0]])
    return np.where(wild, np.clip(limits, *widest), widest) if wild.any() else None
