"""A prior for each class's accuracy, learned from the labels of all classes.

    accuracy_c ~ (1 - ε)·Beta(s·m_c, s·(1 - m_c)) + ε·Beta(1, 1)
    logit m_c  = level + slope·(logit confidence_c - its mean over the pool)

A population is the vector `(level, slope, log s)`. The flat component is for a class that the
others say nothing about, such as one that is confidently wrong. Inference is by likelihood, so it
stays valid whichever classes the labels were sought in, as long as rows within a class are random.

The functions follow their arguments' array namespace. A simulation compiles them, while a single
assessment runs them in NumPy, in far less time than compiling would take.
"""

import math
from typing import NamedTuple

import numpy as np
from jax import Array

from dirwrap.assessment.pool import AnyArray, Tally, host_generator, require_count

# A vague normal prior: any accuracy, confidence probably informative, a strength from 2 to 200.
PRIOR_MEAN = np.array([0, 1, math.log(20)], np.float32)
_PRIOR_PRECISION = np.array([2, 1, 1.2], np.float32) ** -2
_EXPECTED_OUTLIERS = 1.0
_LARGEST_OUTLIER_SHARE = 0.1

_MOST_STEPS = 60
_TOLERANCE = 2e-3
_PROPOSALS = 1024
_PROPOSAL_WIDENING = 1.5
# More labels in one class add little about the population, and cost float32 its digits.
_MOST_EVIDENCE = 2000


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


def class_prior(population: AnyArray, tally: Tally) -> Prior:
    """The priors of `[*batch, C]` classes, under `[*batch, 3]` populations."""
    xp = population.__array_namespace__()
    level, slope, log_strength = (population[..., i, None] for i in range(3))
    logit, strength = level + slope * _signal(tally), xp.exp(log_strength)
    share = min(_EXPECTED_OUTLIERS / logit.shape[-1], _LARGEST_OUTLIER_SHARE)
    log_odds = xp.full_like(logit, math.log(share / (1 - share)))
    return Prior(strength * _sigmoid(logit), strength * _sigmoid(-logit), log_odds)


def class_posterior(prior: Prior, tally: Tally) -> Mixture:
    """Update each class's prior by its own labels. This is elementwise."""
    right, wrong = tally.right, tally.labelled - tally.right
    typical, outlier = _log_evidence(prior, tally)
    share = _sigmoid(outlier - typical)
    return Mixture(prior.a + right, prior.b + wrong, 1 + right, 1 + wrong, share)


def improve(population: AnyArray, tally: Tally) -> AnyArray:
    """Take one step of damped Fisher scoring towards the posterior mode of one population."""
    xp = population.__array_namespace__()
    prior, design = class_prior(population, tally), _design(tally)
    scores = _scores(prior, tally)
    gradient = scores @ design - _PRIOR_PRECISION * (population - PRIOR_MEAN)
    # The squared scores shorten the step where the expected information is too hopeful.
    move = xp.linalg.solve(_precision(_information(prior, tally) + scores**2, design), gradient)
    return population + move / xp.maximum(xp.abs(move).max(), 1)


def fit_population(tally: Tally) -> np.ndarray:
    """The population's posterior mode."""
    population = PRIOR_MEAN
    for _ in range(_MOST_STEPS):
        previous, population = population, improve(population, tally)
        if np.abs(population - previous).max() < _TOLERANCE:
            break
    return population


def sample_posteriors(key: Array, tally: Tally, num_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Beta parameters, `[num_samples, C]`, whose draws follow the classes' joint posterior.

    Populations come from a normal around the mode, resampled by their importance weights.
    """
    generator, num_samples = host_generator(key), require_count("num_samples", num_samples)
    mode = fit_population(tally)
    precision = _precision(_information(class_prior(mode, tally), tally), _design(tally))
    root = _PROPOSAL_WIDENING * np.linalg.cholesky(np.linalg.inv(precision))
    normals = generator.standard_normal((_PROPOSALS, 3), np.float32)
    proposals = mode + normals @ root.T
    priors = class_prior(proposals, tally)
    log_weights = np.logaddexp(*_log_evidence(priors, tally)).sum(axis=1, dtype=float)
    log_weights += 0.5 * (normals**2 - _PRIOR_PRECISION * (proposals - PRIOR_MEAN) ** 2).sum(axis=1)
    weights = np.exp(log_weights - log_weights.max())
    chosen = generator.choice(_PROPOSALS, num_samples, p=weights / weights.sum())
    fields = class_posterior(priors, tally)
    posteriors = Mixture(*(field[chosen] if field.ndim == 2 else field for field in fields))
    return posteriors.component(generator.random(posteriors.a.shape, np.float32))


def pool_accuracy(a: AnyArray, b: AnyArray, tally: Tally) -> tuple[AnyArray, AnyArray]:
    """From Beta(a, b) for an accuracy, to the share of the pool's unlabelled rows that are right.

    That share is beta-binomial. The result is the Beta with the same mean and variance.
    """
    unlabelled = tally.rows - tally.labelled
    shrink = (unlabelled - 1).clip(min=1e-3) / (a + b + unlabelled)
    return a * shrink, b * shrink


def _signal(tally: Tally) -> AnyArray:
    confidence = tally.confidence.clip(1e-3, 1 - 1e-3)
    logit = confidence.__array_namespace__().log(confidence / (1 - confidence))
    return logit - (logit * tally.rows).sum() / tally.rows.sum()


def _design(tally: Tally) -> AnyArray:
    """`[2C, 3]`: the linear map from a population to all logit means, then all log strengths."""
    signal = _signal(tally)
    xp = signal.__array_namespace__()
    zero, one = xp.zeros_like(signal), xp.ones_like(signal)
    return xp.concat([xp.stack([one, signal, zero], 1), xp.stack([zero, zero, one], 1)])


def _precision(information: AnyArray, design: AnyArray) -> AnyArray:
    return design.T @ (information[:, None] * design) + np.diag(_PRIOR_PRECISION)


def _evidence(tally: Tally) -> tuple[AnyArray, AnyArray]:
    kept = _MOST_EVIDENCE / tally.labelled.clip(min=_MOST_EVIDENCE)
    return kept * tally.right, kept * (tally.labelled - tally.right)


def _log_evidence(prior: Prior, tally: Tally) -> tuple[AnyArray, AnyArray]:
    """The labels' log probability under each component, plus its log odds."""
    right, wrong = _evidence(tally)
    typical = _log_beta(prior.a + right, prior.b + wrong) - _log_beta(prior.a, prior.b)
    return typical, _log_beta(1 + right, 1 + wrong) + prior.outlier_log_odds


def _scores(prior: Prior, tally: Tally) -> AnyArray:
    """The log likelihood's gradient in all logit means, then all log strengths."""
    a, b, _ = prior
    right, wrong = _evidence(tally)
    by_a, by_b = _digamma(a + right) - _digamma(a), _digamma(b + wrong) - _digamma(b)
    by_sum = _digamma(a + b + right + wrong) - _digamma(a + b)
    typical = 1 - class_posterior(prior, tally).outlier
    by_mean = a * b / (a + b) * (by_a - by_b)
    by_strength = a * (by_a - by_sum) + b * (by_b - by_sum)
    return a.__array_namespace__().concat([typical * by_mean, typical * by_strength])


def _information(prior: Prior, tally: Tally) -> AnyArray:
    """Roughly the Fisher information, in the order of `_scores`."""
    strength, labelled = prior.a + prior.b, tally.labelled
    effective = labelled * (strength + 1) / (strength + labelled)
    about_mean = prior.a * prior.b / strength**2 * effective
    about_strength = 0.5 * labelled * (labelled - 1) / (strength + labelled + 1) ** 2
    return strength.__array_namespace__().concat([about_mean, about_strength])


def _log_beta(a: AnyArray, b: AnyArray) -> AnyArray:
    """To within 0.005, by Stirling's series, which vectorises where `lgamma` does not."""
    log = a.__array_namespace__().log

    def series(x: AnyArray) -> AnyArray:
        return (x + 0.5) * log(x + 1) + 1 / (12 * (x + 1))

    constant = 0.5 * math.log(2 * math.pi) - 1
    return series(a) + series(b) - series(a + b) + log(1 / a + 1 / b) + constant


def _digamma(x: AnyArray) -> AnyArray:
    """The derivative of the log-gamma function that `_log_beta` uses."""
    return x.__array_namespace__().log(x + 1) - (0.5 + 1 / (12 * (x + 1))) / (x + 1) - 1 / x


def _sigmoid(x: AnyArray) -> AnyArray:
    return 1 / (1 + x.__array_namespace__().exp(-x.clip(-15, 15)))


def _beta_moments(a: AnyArray, b: AnyArray) -> tuple[AnyArray, AnyArray]:
    mean = a / (a + b)
    return mean, mean * (1 - mean) / (a + b + 1)
