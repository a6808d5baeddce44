"""The chance that a row is out of distribution, learned from examples of such rows."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dirwrap.wrapper.auto.arithmetic import Matrix, Scalar, Vector
from dirwrap.wrapper.auto.optimising import most_probable
from dirwrap.wrapper.auto.ridge import Fold, Ridge, Totals
from dirwrap.wrapper.auto.student import StudentOutput
from dirwrap.wrapper.layer import wrapper_loss

_DEVIATION = 4.0  # the prior on each weight is this wide, so that any one sign can decide a row


class Signs(NamedTuple):
    """What `N` rows show of being outliers.

    Attributes:
        features: The kernel's features.
        outputs: The black box's probabilities, after and before any class map.
        student: What it says of the rows. A new kind of outlier may not resemble the known ones,
            but it is still novel, and resembles no class.
    """

    features: Matrix
    outputs: Matrix
    student: StudentOutput

    def regressors(self) -> tuple[Matrix, Matrix]:
        """The inputs of the two ridge regressions, which estimate whether a row is an inlier."""
        return self.features, self.outputs**0.5

    def votes(self, inlier_estimates: list[Vector]) -> Matrix:
        """The `[N, 4]` inputs of the logistic regression. Each is higher for an outlier."""
        logits, _, novelty = self.student
        xp, votes = novelty.__array_namespace__(), [1 - 2 * one for one in inlier_estimates]
        return xp.column_stack([*votes, xp.log(novelty), -logits.max(axis=1)])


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
    """Make an outlier's probabilities uniform, as the paper's KL term asks."""
    chance = jax.nn.sigmoid(outlier_logit)[:, None]
    return jax.nn.sigmoid(-outlier_logit)[:, None] * q + chance / q.shape[1]


def fit_detector(
    signs: Signs,
    q: np.ndarray,
    in_distribution: np.ndarray,
    folds: np.ndarray,
    precision: np.ndarray,
) -> tuple[Detector, np.ndarray]:
    """Fit to rows in random order, and give their logits as if each had been left out.

    Args:
        signs, q: The rows' signs and class probabilities.
        in_distribution: False for the known outliers.
        folds: The fold that is left out with each, or -1 for the row alone.
        precision: Of the prior on the weights of the kernel's features.
    """
    # Far from every landmark the radial kernel predicts 0, so 0 is the target for an outlier.
    targets = in_distribution[:, None].astype(np.float32)
    members = [np.flatnonzero(folds == fold) for fold in np.unique(folds[folds >= 0])]
    fits = []
    for features, prior in zip(signs.regressors(), (precision, None), strict=True):
        parts = [Fold(Totals.of(features[rows], targets[rows]), rows) for rows in members]
        ridge = Ridge(Totals.of(features, targets), features, targets, parts, prior)
        fits.append(ridge.fit(slice(None)))
    votes = signs.votes([fit.left_out[:, 0] for fit in fits])
    centre = votes.mean(axis=0)
    start = np.zeros(votes.shape[1], np.float32), np.float32(0)
    lowest = start[0], np.float32(-math.inf)
    rows = _DEVIATION * (votes - centre), q, in_distribution
    weights, bias = (_DEVIATION * x for x in most_probable(_losses, start, lowest, None, rows))
    detector = Detector(*(fit.weights[:, 0] for fit in fits), weights, bias - centre @ weights)  # type: ignore[call-arg]
    return detector, votes @ detector.weights + detector.bias


def _losses(
    parameters: tuple[Array, Array], _: None, votes: Array, q: Array, in_distribution: Array
) -> Array:
    """The cross-entropy of the detector, plus the paper's KL term on the outliers."""
    logits = votes @ parameters[0] + _DEVIATION * parameters[1]
    divergence = wrapper_loss(
        jax.random.key(0),
        jnp.ones_like(logits),
        flatten(q, logits),
        jnp.zeros(len(q), int),
        in_distribution=jnp.zeros_like(in_distribution),
        log_floor=None,
        num_samples=None,
        penalty=0.0,
    )
    return jnp.where(
        in_distribution, jax.nn.softplus(logits), jax.nn.softplus(-logits) + divergence
    )
