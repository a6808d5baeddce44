"""Figures for the whole pool, which stay right with few labels and with actively chosen ones."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.assessment.distributions import Beta, Draws
from dirwrap.assessment.hierarchy import sample_posteriors
from dirwrap.assessment.pool import Tally, read_pool


class ExpectedCost(NamedTuple):
    """The cost of a prediction: over the pool, and for each of the `classes` ever predicted."""

    overall: Draws
    by_class: Draws
    classes: np.ndarray


def overall_accuracy(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    *,
    num_classes: int | None = None,
    num_samples: int = 2000,
) -> Draws:
    """The posterior of `Σ_c (rows predicted as c / N) · accuracy_c`.

    The classes share a learned prior: summing Beta(1, 1) posteriors would pull the result towards
    one half. Labels may have been sought in any predicted classes, as `next_to_label` does, but
    must be random within each. The arguments are those of `assess_classes`.

    Example:
        >>> predicted = np.arange(1000) % 100
        >>> labels = np.where(np.arange(1000) < 200, predicted, -1)
        >>> low, high = overall_accuracy(jax.random.key(0), predicted, None, labels).interval(0.95)
        >>> print(0.95 < low < high < 1)
        True
    """
    _, tally = read_pool(predicted, confidence, labels, num_classes).tally()
    accuracy = _class_accuracy(key, tally, num_samples)
    return Draws(np.average(accuracy, axis=1, weights=tally.rows.astype(float)))


def expected_cost(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    cost: Values,
    *,
    num_samples: int = 2000,
) -> ExpectedCost:
    """The posterior of `Σ_t P(true class t | predicted class c) · cost[c, t]`, and of its average.

    Whether a prediction is wrong follows the model of `overall_accuracy`, whose other arguments
    these are. Which class it then is follows `confusion_posterior`.

    Args:
        cost: `[C, C]`, as `[predicted, true]`.

    Example:
        >>> labels = [0] * 900 + [1] * 100
        >>> result = expected_cost(jax.random.key(0), [0] * 1000, None, labels, [[0, 5], [1, 0]])
        >>> print(result.overall.mean.round(1))
        0.5
    """
    cost = _checks.numbers("cost", cost, ndim=2).astype(float)
    if not 2 <= len(cost) == cost.shape[1]:
        raise InputError(f"cost has shape {cost.shape}; give one row and one column a class.")
    pool = read_pool(predicted, confidence, labels, len(cost))
    classes, tally = pool.tally()
    accuracy_key, mistake_key = jax.random.split(key)
    accuracy = _class_accuracy(accuracy_key, tally, num_samples)
    mistake = _mistake_cost(mistake_key, pool.mistakes()[classes], cost[classes], num_samples)
    by_class = accuracy * cost[classes, classes] + (1 - accuracy) * mistake
    return ExpectedCost(
        Draws(np.average(by_class, axis=1, weights=tally.rows)), Draws(by_class), classes
    )


def _class_accuracy(key: Array, tally: Tally, num_samples: int) -> np.ndarray:
    population_key, accuracy_key = jax.random.split(key)
    return Beta(*sample_posteriors(population_key, tally, num_samples)).sample(accuracy_key, 1)[0]


def _mistake_cost(key: Array, alpha: np.ndarray, cost: np.ndarray, num_samples: int) -> np.ndarray:
    """Draws of `cost · Dirichlet(alpha)` for each row, at `C` Betas a draw instead of `C²` gammas.

    They come from the Beta with the same range, mean and variance: exact for two distinct costs.
    """
    low = cost.min(axis=1, where=alpha > 0, initial=np.inf)
    span = cost.max(axis=1, where=alpha > 0, initial=-np.inf) - low
    unit_cost = (cost - low[:, None]) / np.where(span > 0, span, 1)[:, None]
    mean, square = (np.average(x, axis=1, weights=alpha) for x in (unit_cost, unit_cost**2))
    variance = (square - mean**2) / (alpha.sum(axis=1) + 1)
    strength = mean * (1 - mean) / np.where(span > 0, variance, 1) - 1
    a, b = (np.where(span > 0, strength * share, 1) for share in (mean, 1 - mean))
    return low + span * Beta(a, b).sample(key, num_samples)
