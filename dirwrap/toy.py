"""The toy problem of Mena et al. (2020), section V."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array
from scipy import special

_CENTRES = np.array([[0.0, 5.0], [4.2, -3.0], [-4.5, -2.5]])
_NEW_CENTRE = np.array([20.0, -20.0])
_DEVIATION = 3.0


class ToyRows(NamedTuple):
    """Labelled rows, in the order in which `fit` takes them."""

    embeddings: np.ndarray
    predictions: np.ndarray
    labels: np.ndarray


def toy_problem(key: Array, *, size: int = 20_000) -> tuple[ToyRows, ToyRows]:
    """Training and test rows on which a black box is confidently wrong.

    Of `size` points in three Gaussian blobs, 48% fit the black box, a linear discriminant, 32%
    are for training a wrapper and 20% for testing it. Each of the last two gains `size / 20`
    points of class 2 from a distant cluster, which the black box takes for class 1.

    Args:
        key: A JAX random key.
        size: The number of points in the three blobs.

    Returns:
        The training rows and the test rows. Each holds two-dimensional `embeddings`, the black
        box's `predictions` of three classes, and `labels`.

    Example:
        >>> train, test = toy_problem(jax.random.key(0))
        >>> correct = test.predictions.argmax(axis=1) == test.labels
        >>> print(test.predictions.shape, correct.mean().round(1))
        (5000, 3) 0.7
    """
    rng = np.random.default_rng(np.asarray(jax.random.bits(key, (4,), np.uint32)))

    def draw(share: float, new_share: float) -> tuple[np.ndarray, np.ndarray]:
        labels, new = np.arange(round(share * size)) % 3, round(new_share * size)
        centres = np.vstack([_CENTRES[labels], np.tile(_NEW_CENTRE, (new, 1))])
        order = rng.permutation(len(centres))
        return rng.normal(centres, _DEVIATION)[order], np.r_[labels, np.full(new, 2)][order]

    source, source_labels = draw(0.48, 0)
    means = np.stack([source[source_labels == label].mean(axis=0) for label in range(3)])
    variance = (source - means[source_labels]).var()

    def query(points: np.ndarray, labels: np.ndarray) -> ToyRows:
        logits = (points @ means.T - np.square(means).sum(axis=1) / 2) / variance
        predictions = special.softmax(logits, axis=1)
        return ToyRows(points.astype(np.float32), predictions.astype(np.float32), labels)

    return query(*draw(0.32, 0.05)), query(*draw(0.2, 0.05))
