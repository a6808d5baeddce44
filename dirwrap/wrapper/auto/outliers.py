"""The chance that a row is out of distribution, learned from examples of such rows."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dirwrap.wrapper.auto.arithmetic import Matrix, Scalar, Vector
from dirwrap.wrapper.auto.head import most_probable
from dirwrap.wrapper.auto.ridge import Fold, Moments, Ridge
from dirwrap.wrapper.layer import wrapper_loss

_DEVIATION = 4.0  # of each weight's prior: any one sign may decide a row


class Signs(NamedTuple):
    """What `N` rows show of being outliers.

    Attributes:
        features: The kernel's.
        outputs: The black box's probabilities, after and before any class map.
        novelty, student: As `Student` gives them. New outliers may not resemble the known ones,
            but they are novel, and resemble no class.
    """

    features: Matrix
    outputs: Matrix
    novelty: Vector
    student: Matrix

    def regressors(self) -> tuple[Matrix, Matrix]:
        return self.features, self.outputs**0.5

    def votes(self, inlier_estimates: list[Vector]) -> Matrix:
        xp = self.novelty.__array_namespace__()
        votes = [1 - 2 * estimate for estimate in inlier_estimates]
        return xp.column_stack([*votes, xp.log(self.novelty), -self.student.max(axis=1)])


class Detector(NamedTuple):
    """A logistic regression on the `Signs`, two of which are ridge regressions themselves."""

    feature_weights: Vector
    output_weights: Vector
    weights: Vector
    bias: Scalar

    def __call__(self, signs: Signs) -> Vector:
        """The logit of each row's being an outlier."""
        features, outputs = signs.regressors()
        votes = signs.votes([features @ self.feature_weights, outputs @ self.output_weights])
        return votes @ self.weights + self.bias


def flatten(q: Array, outlier_logit: Array) -> Array:
    """Make an outlier's probabilities uniform, as the KL term asks."""
    chance = jax.nn.sigmoid(outlier_logit)[:, None]
    return jax.nn.sigmoid(-outlier_logit)[:, None] * q + chance / q.shape[1]


def fit_detector(
    signs: Signs, q: np.ndarray, inside: np.ndarray, folds: np.ndarray, precision: np.ndarray
) -> tuple[Detector, np.ndarray]:
    """Fit to rows in random order, and give their logits as if each had been left out.

    Args:
        signs, q: The rows' signs and class probabilities.
        inside: Whether each is in distribution.
        folds: The fold that is left out with each, or -1 for the row alone.
        precision: The kernel's.
    """
    # Far from every landmark the radial kernel says 0, which must mean an outlier.
    targets = inside[:, None].astype(np.float32)
    members = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds >= 0])]
    fits = []
    for features, prior in zip(signs.regressors(), (precision, None), strict=True):
        parts = [Fold(Moments.of(features[rows], targets[rows]), rows) for rows in members]
        ridge = Ridge(Moments.of(features, targets), features, targets, parts, prior)
        fits.append(ridge.fit(slice(None)))
    votes = signs.votes([fit.left_out[:, 0] for fit in fits])
    centre = votes.mean(axis=0)
    start = np.zeros(votes.shape[1], np.float32), np.float32(0)
    lowest = start[0], np.float32(-math.inf)
    rows = _DEVIATION * (votes - centre), q, inside
    weights, bias = (_DEVIATION * x for x in most_probable(_misfits, start, lowest, None, rows))
    detector = Detector(*(fit.weights[:, 0] for fit in fits), weights, bias - centre @ weights)  # type: ignore[call-arg]
    return detector, votes @ detector.weights + detector.bias


def _misfits(
    parameters: tuple[Array, Array], _: None, votes: Array, q: Array, inside: Array
) -> Array:
    """The cross-entropy of the detector, plus the paper's KL term on the outliers."""
    logits = votes @ parameters[0] + _DEVIATION * parameters[1]
    divergence = wrapper_loss(
        jax.random.key(0),
        jnp.ones_like(logits),
        flatten(q, logits),
        jnp.zeros(len(q), int),
        in_distribution=jnp.zeros_like(inside),
        log_floor=None,
        num_samples=None,
        penalty=0.0,
    )
    outside = (~inside).astype(logits.dtype)
    return optax.sigmoid_binary_cross_entropy(logits, outside) + outside * divergence
