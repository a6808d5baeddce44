"""Bring embeddings of any units to one size."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

_LARGEST_WEIGHT = 3.0
_LARGEST_VALUE = 30.0


class Scaler(NamedTuple):
    """Centres each column, and scales the average column to variance 1."""

    centre: Array
    scale: Array

    def __call__(self, embeddings: Array) -> Array:
        scaled = (embeddings - self.centre[None]) * self.scale[None]
        return jnp.clip(scaled, -_LARGEST_VALUE, _LARGEST_VALUE)


def fit_scaler(embeddings: np.ndarray) -> Scaler:
    """Measure the columns, and silence the constant ones.

    A wider column matters more in a learned embedding, but in a table its width is only a choice
    of units. So columns keep their relative widths, up to a small factor from the median.
    """
    centre = embeddings.mean(axis=0, dtype=np.float64)
    deviation = np.sqrt(np.square(embeddings - centre).mean(axis=0))
    varies = (embeddings != embeddings[0]).any(axis=0) & (deviation > 1e-30)
    scale = np.zeros_like(deviation)
    if varies.any():
        relative = deviation[varies] / np.median(deviation[varies])
        weight = np.clip(relative, 1 / _LARGEST_WEIGHT, _LARGEST_WEIGHT)
        scale[varies] = weight / deviation[varies] * np.sqrt(len(scale) / np.square(weight).sum())
    return Scaler(*(jnp.asarray(x.astype(np.float32)) for x in (centre, scale)))
