"""A prior for each class's accuracy, learned from the labels of all classes.

    accuracy_c ~ (1 - ε)·Beta(s_c·m_c, s_c·(1 - m_c)) + ε·Beta(1, 1)
    logit m_c  = level + slope·(how confident its rows are) + crowding·(how many they are)

The strength `s_c` is set so that the classes have similar variances in logits, which lets error
rates near zero differ by factors. The hyperparameters are the vector
`(level, slope, crowding, log precision)`. The flat component allows for an outlier, such as a class
that is confidently wrong. Inference uses only the likelihood, so it stays valid whichever classes
the labels were sought in.

Most functions take NumPy or JAX arrays. A simulation compiles them. A single assessment runs them
in NumPy, which takes far less time than compiling would.
"""

import math
from typing import NamedTuple

import jax
import numpy as np
from scipy import special

from dirwrap.assessment.cells import Cells
from dirwrap.assessment.numerics import digamma, log_beta, resample, sigmoid
from dirwrap.assessment.pool import AnyArray

# The hyperparameters have vague priors: confidence is probably informative, a class that is
# predicted unusually often is probably less precise, and classes differ by 0.11 to 2.7 in logits.
# The level's prior is logistic, so it never outweighs one label. The others are normal.
PRIOR_MEAN = np.array([0, 1, -0.1, 1.2], np.float32)
_PRIOR_PRECISION = np.array([0, 1, 0.2**-2, 1.6**-2], np.float32)
_IS_LEVEL = _PRIOR_PRECISION == 0
_EXPECTED_OUTLIERS = 0.25  # the prior's mean number of outlying classes in one black box
_LARGEST_OUTLIER_SHARE = 0.1
_MOST_VARIANCE = 4.0
_LEAST_SIZE_SPREAD = 0.15  # in logarithms; sizes that differ by less are not stretched

_MOST_STEPS = 60
_TOLERANCE = 2e-3
_PROPOSALS = 1024
_PROPOSAL_FREEDOM = 5
_PROPOSAL_WIDENING = 1.15
# More labels than this in one class say little more about the hyperparameters, and would exhaust
# the precision of float32.
_MOST_EVIDENCE = 2000


class Traits(NamedTuple):
    """What is known of `C` classes before any label.

    Attributes:
        offset, design: They give the prior mean, by `logit m = offset + design @ hyper[:3]`.
        variance: How far each class strays from that mean, relative to a typical class.
        outlier_log_odds: The prior log odds that each class is an outlier.
    """

    offset: AnyArray
    design: AnyArray
    variance: AnyArray
    outlier_log_odds: AnyArray


class Evidence(NamedTuple):
    """What each class's labels are worth, as right and wrong answers on random rows."""

    right: AnyArray
    wrong: AnyArray


class Prior(NamedTuple):
    """Each class's Beta prior, and the log odds that it is an outlier instead."""

    a: AnyArray
    b: AnyArray
    outlier_log_odds: AnyArray


class Mixture(NamedTuple):
    """Beta(outlier_a, outlier_b) with probability `outlier`, and otherwise Beta(a, b)."""

    a: AnyArray
    b: AnyArray
    outlier_a: AnyArray
    outlier_b: AnyArray
    outlier: AnyArray

    def component(self, uniform: AnyArray) -> tuple[AnyArray, AnyArray]:
        """The parameters of the Beta that a uniform variate picks."""
        xp, flat = uniform.__array_namespace__(), uniform < self.outlier
        return xp.where(flat, self.outlier_a, self.a), xp.where(flat, self.outlier_b, self.b)

    def moments(self) -> tuple[AnyArray, AnyArray]:
        """The mean and the variance."""
        mean, variance = _beta_moments(self.a, self.b)
        outlier_mean, outlier_variance = _beta_moments(self.outlier_a, self.outlier_b)
        gap = outlier_mean - mean
        spread = outlier_variance - variance + (1 - self.outlier) * gap**2
        return mean + self.outlier * gap, variance + self.outlier * spread


def class_traits(cells: Cells, confidence: np.ndarray | None) -> Traits:
    """The classes' traits. Before any label, accuracy is expected to be the mean `confidence`."""
    rows = cells.rows.sum(axis=1)
    promise = special.logit(cells.rows @ sigmoid(cells.offset) / rows)
    design = np.column_stack([promise, np.log(rows)])
    design -= np.average(design, axis=0, weights=rows)
    # A class that is seldom predicted holds fewer kinds of row, so its accuracy averages out less.
    variance = np.clip(np.exp(-design[:, 1]), 1 / _MOST_VARIANCE, _MOST_VARIANCE)
    spread = np.sqrt(np.average(design[:, 1] ** 2, weights=rows))
    design[:, 1] = np.clip(design[:, 1] / max(spread, _LEAST_SIZE_SPREAD), -3, 3)
    level = 0.5 if confidence is None else np.clip(confidence.mean(), 0.5, 0.99)
    # A class whose confidence is unlike the others' is likelier to be unlike them in accuracy too.
    oddness = 1 + design[:, 0] ** 2 / (np.mean(design[:, 0] ** 2) + 1e-6)
    log_odds = outlier_log_odds(len(rows)) + np.log(oddness / oddness.mean())
    return Traits(
        special.logit(level), np.column_stack([np.ones_like(rows), design]), variance, log_odds
    )


def class_prior(hyper: AnyArray, traits: Traits, doubt: AnyArray = 0.0) -> Prior:
    """The priors of `[*batch, C]` classes, under `[*batch, 4]` hyperparameters.

    `doubt` is an extra variance of each class's logit.
    """
    xp = hyper.__array_namespace__()
    logit = traits.offset + hyper[..., :3] @ traits.design.T
    logit /= (1 + math.pi / 8 * doubt) ** 0.5  # MacKay's approximation to the mean of a sigmoid
    right, wrong = sigmoid(logit), sigmoid(-logit)
    variance = traits.variance * xp.exp(-hyper[..., 3:]) + doubt
    strength = 1 / (right * wrong * variance + 1 / _MOST_EVIDENCE)
    return Prior(strength * right, strength * wrong, traits.outlier_log_odds)


def predictive_prior(mode: AnyArray, traits: Traits, evidence: Evidence) -> Prior:
    """The priors at the hyperparameters' `mode`, widened by the uncertainty in that mode.

    A search labels few classes. Without the widening, it would trust a line through those few to
    predict all the others.
    """
    covariance = _covariance(mode, traits, evidence)[:3, :3]
    return class_prior(mode, traits, (traits.design @ covariance * traits.design).sum(axis=1))


def outlier_log_odds(num_classes: int) -> float:
    """The prior log odds that one class is unlike all the others."""
    share = min(_EXPECTED_OUTLIERS / num_classes, _LARGEST_OUTLIER_SHARE)
    return math.log(share / (1 - share))


def class_posterior(prior: Prior, evidence: Evidence) -> Mixture:
    """Update each class's prior by its own labels. This is elementwise."""
    typical, outlier = _log_evidence(prior, evidence)
    return _mixture(prior.a, prior.b, evidence, sigmoid(outlier - typical))


def improve_hyperparameters(hyper: AnyArray, traits: Traits, evidence: Evidence) -> AnyArray:
    """Take one step of damped Fisher scoring towards the hyperparameters' posterior mode."""
    xp = hyper.__array_namespace__()
    prior = class_prior(hyper, traits)
    gradients, jacobian = _gradients(prior, evidence), _jacobian(prior, traits)
    gradient = gradients @ jacobian - _prior_precision(hyper) * (hyper - PRIOR_MEAN)
    # Adding the squared gradients shortens the step where the expected information is too small.
    information = _information(prior, evidence) + gradients**2
    move = xp.linalg.solve(_precision(hyper, information, jacobian), gradient)
    return hyper + move / xp.maximum(xp.abs(move).max(), 1)


def fit_hyperparameters(traits: Traits, evidence: Evidence) -> np.ndarray:
    """The hyperparameters' posterior mode."""
    # Start at the labels' overall accuracy. From a level far away, every class would look like an
    # outlier, and so none would pull the level back.
    right, wrong = (counts.sum() + 0.5 for counts in evidence)
    hyper = PRIOR_MEAN + _IS_LEVEL * (np.log(right / wrong) - traits.offset)
    for _ in range(_MOST_STEPS):
        previous, hyper = hyper, improve_hyperparameters(hyper, traits, evidence)
        if np.abs(hyper - previous).max() < _TOLERANCE:
            break
    return hyper


def sample_posteriors(
    generator: np.random.Generator, traits: Traits, evidence: Evidence, num_samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """Beta parameters, `[num_samples, C]`, whose draws follow the classes' joint posterior.

    Hyperparameters are proposed from a Student's t around the mode, and resampled by their
    importance weights. The long tails matter when no error has been seen, because the labels then
    bound the level on one side only.
    """
    mode = fit_hyperparameters(traits, evidence)
    root = _PROPOSAL_WIDENING * np.linalg.cholesky(_covariance(mode, traits, evidence))
    # Antithetic proposals are centred exactly, which keeps noise out of the posterior mean.
    steps = generator.standard_t(_PROPOSAL_FREEDOM, (_PROPOSALS // 2, len(mode)))
    steps = np.concatenate([steps, -steps])
    proposals = (mode + steps @ root.T).clip(-30, 30)
    traits, evidence = jax.tree.map(np.float32, (traits, evidence))
    priors = class_prior(np.float32(proposals), traits)
    typical, outlier = _log_evidence(priors, evidence)
    log_weights = np.maximum(typical, outlier) + np.log1p(np.exp(-np.abs(typical - outlier)))
    log_weights = log_weights.sum(axis=1, dtype=float) + _log_prior(proposals)
    log_weights += (_PROPOSAL_FREEDOM + 1) / 2 * np.log1p(steps**2 / _PROPOSAL_FREEDOM).sum(axis=1)
    chosen = resample(generator, log_weights, num_samples)
    outlier_chance = sigmoid(outlier - typical)[chosen]
    posteriors = _mixture(priors.a[chosen], priors.b[chosen], evidence, outlier_chance)
    return posteriors.component(generator.random(posteriors.a.shape, np.float32))


def _mixture(a: AnyArray, b: AnyArray, evidence: Evidence, outlier_chance: AnyArray) -> Mixture:
    right, wrong = evidence
    return Mixture(a + right, b + wrong, 1 + right, 1 + wrong, outlier_chance)


def _log_prior(hyper: np.ndarray) -> np.ndarray:
    normal = -0.5 * _PRIOR_PRECISION * (hyper - PRIOR_MEAN) ** 2
    # Above the mean confidence, the level has the longer tail of Jeffreys' prior, which is worth
    # half an error. With a whole one, a single error in 300 labels would rule out an accuracy of
    # 99.9%. The search for the mode ignores this, since it hardly moves the mode.
    level = hyper[:, 0]
    return normal.sum(axis=1) - np.where(level > 0, 1, 2) * np.log(np.cosh(level / 2))


def _prior_precision(hyper: AnyArray) -> AnyArray:
    """The precision of a normal prior that has the same gradient here as the true prior."""
    xp = hyper.__array_namespace__()
    distance = xp.abs(hyper[0]) + 1e-3
    return xp.where(_IS_LEVEL, xp.tanh(distance / 2) / distance, _PRIOR_PRECISION)


def _jacobian(prior: Prior, traits: Traits) -> AnyArray:
    """`[2C, 4]` derivatives by the hyperparameters: of all logit means, then all log strengths."""
    xp, (a, b, _) = prior.a.__array_namespace__(), prior
    free = (1 - (a + b) / _MOST_EVIDENCE)[:, None]
    tilt = ((a - b) / (a + b))[:, None]
    means = xp.concat([traits.design, 0 * free], axis=1)
    return xp.concat([means, xp.concat([free * tilt * traits.design, free], axis=1)])


def _precision(hyper: AnyArray, information: AnyArray, jacobian: AnyArray) -> AnyArray:
    diagonal = hyper.__array_namespace__().diag(_prior_precision(hyper))
    return jacobian.T @ (information[:, None] * jacobian) + diagonal


def _covariance(mode: AnyArray, traits: Traits, evidence: Evidence) -> AnyArray:
    """The hyperparameters' posterior covariance, by Laplace's approximation."""
    prior = class_prior(mode, traits)
    precision = _precision(mode, _information(prior, evidence), _jacobian(prior, traits))
    return mode.__array_namespace__().linalg.inv(precision)


def _capped(evidence: Evidence) -> Evidence:
    kept = _MOST_EVIDENCE / (evidence.right + evidence.wrong).clip(min=_MOST_EVIDENCE)
    return Evidence(kept * evidence.right, kept * evidence.wrong)


def _log_evidence(prior: Prior, evidence: Evidence) -> tuple[AnyArray, AnyArray]:
    """The labels' log probability for a typical class, and for an outlier plus its log odds."""
    right, wrong = _capped(evidence)
    typical = log_beta(prior.a + right, prior.b + wrong) - log_beta(prior.a, prior.b)
    return typical, log_beta(1 + right, 1 + wrong) + prior.outlier_log_odds


def _gradients(prior: Prior, evidence: Evidence) -> AnyArray:
    """The log likelihood's `[2C]` gradient: in all logit means, then in all log strengths."""
    a, b, _ = prior
    right, wrong = _capped(evidence)
    by_a, by_b = digamma(a + right) - digamma(a), digamma(b + wrong) - digamma(b)
    by_sum = digamma(a + b + right + wrong) - digamma(a + b)
    typical = 1 - class_posterior(prior, evidence).outlier
    by_mean = a * b / (a + b) * (by_a - by_b)
    by_strength = a * (by_a - by_sum) + b * (by_b - by_sum)
    return a.__array_namespace__().concat([typical * by_mean, typical * by_strength])


def _information(prior: Prior, evidence: Evidence) -> AnyArray:
    """Roughly the Fisher information, in the order of `_gradients`."""
    right, wrong = _capped(evidence)
    strength, labelled = prior.a + prior.b, right + wrong
    effective = labelled * (strength + 1) / (strength + labelled)
    about_mean = prior.a * prior.b / strength**2 * effective
    about_strength = 0.5 * labelled * (labelled - 1).clip(min=0) / (strength + labelled + 1) ** 2
    return strength.__array_namespace__().concat([about_mean, about_strength])


def _beta_moments(a: AnyArray, b: AnyArray) -> tuple[AnyArray, AnyArray]:
    mean = a / (a + b)
    return mean, mean * (1 - mean) / (a + b + 1)
