"""Posteriors of how well confidence matches accuracy."""

from typing import NamedTuple

import numpy as np
from jax import Array
from scipy import special

from dirwrap._checks import InputError, Values
from dirwrap._keys import host_generator
from dirwrap.assessment.distributions import Beta, Draws
from dirwrap.assessment.groups import update
from dirwrap.assessment.pool import group_means, read_pool, read_weights, require_count
from dirwrap.metrics.calibration import confidence_bins

# The prior strengths that `ece_posterior` averages over. They range from bins whose accuracy is
# unrelated to their confidence, to bins that match it within about 0.005.
_STRENGTHS = np.geomspace(2, 10_000, 25)
_NORMAL_GRID = np.linspace(-4, 4, 33)


class Reliability(NamedTuple):
    """A reliability diagram. Every field has one entry for each bin of confidence.

    Attributes:
        rows: The number of rows in the bin.
        labelled, right: The weighted numbers of its labelled rows, and of those that are right.
        confidence: The mean over its rows, or the bin's midpoint if it is empty.
        accuracy: The posterior of its accuracy.
    """

    rows: np.ndarray
    labelled: np.ndarray
    right: np.ndarray
    confidence: np.ndarray
    accuracy: Beta


def reliability_diagram(
    predicted: Values,
    confidence: Values,
    labels: Values,
    *,
    num_bins: int = 10,
    weights: Values | None = None,
) -> Reliability:
    """Estimate the accuracy in each of `num_bins` equally wide bins of confidence.

    A bin's Beta prior is worth two labels, and is centred on the bin's midpoint. So with no labels,
    the diagram is the diagonal.

    Args:
        predicted: `[N]` predicted classes.
        confidence: `[N]` probabilities of those classes.
        labels: `[N]` true classes of rows drawn uniformly, -1 where unknown.
        num_bins: The number of bins.
        weights: `[N]`; how much of an independent label each row's is worth. The default is 1.

    Returns:
        A `Reliability`, with each bin's counts, mean confidence and posterior accuracy.

    References:
        Ji, Logan, Smyth and Steyvers, "Bayesian Evaluation of Black-Box Classifiers" (2019).

    Example:
        >>> diagram = reliability_diagram([0, 0], [0.8, 0.9], [0, 1], num_bins=2)
        >>> print(diagram.confidence.round(2), diagram.accuracy.mean)
        [0.25 0.85] [0.25  0.625]
    """
    pool = read_pool(predicted, confidence, labels, None)
    if pool.confidence is None:
        raise InputError("A reliability diagram needs confidences; give one for each row.")
    bins = confidence_bins(pool.confidence, num_bins=num_bins)
    midpoints = (np.arange(num_bins) + 0.5) / num_bins
    correct, weights = pool.labels == pool.predicted, read_weights(weights, pool.labels)
    rows, labelled, right = (
        np.bincount(bins, x, num_bins) for x in (None, weights, weights * correct)
    )
    means = group_means(bins, pool.confidence, midpoints)
    return Reliability(rows, labelled, right, means, update(midpoints, bins, correct, weights))


def ece_posterior(key: Array, diagram: Reliability, *, num_samples: int = 4000) -> Draws:
    """Estimate the expected calibration error, `Σ_bins (rows in bin / N)·|accuracy - confidence|`.

    Treating the bins as independent would count their sampling noise as miscalibration, and so
    would never allow a small error. Here a bin's accuracy has a Beta prior of strength `s`, with
    mean `sigmoid(logit(confidence) + shift)`, and all bins share `s` and the shift. The typical gap
    between accuracy and confidence, `τ = 1 / √s`, has a uniform prior. The shift is normal, with
    standard deviation `4τ`.

    Args:
        key: A JAX random key.
        diagram: The result of `reliability_diagram`.
        num_samples: The number of posterior draws.

    Returns:
        `Draws` of the error, with `.mean` and `.interval(mass)`.

    Example:
        >>> import jax
        >>> diagram = reliability_diagram([0] * 1000, [0.95] * 1000, [0, 1] * 500)
        >>> print(ece_posterior(jax.random.key(0), diagram).mean.round(2))
        0.45
    """
    generator = host_generator(key)
    strength, normal = (x.reshape(-1, 1) for x in np.meshgrid(_STRENGTHS, _NORMAL_GRID))
    logit = special.logit(diagram.confidence.clip(1e-3, 1 - 1e-3)) + 4 * normal / np.sqrt(strength)
    prior = strength * special.expit(logit), strength * special.expit(-logit)
    a, b = prior[0] + diagram.right, prior[1] + diagram.labelled - diagram.right
    evidence = (special.betaln(a, b) - special.betaln(*prior)).sum(axis=1)
    weights = special.softmax(evidence - 0.5 * (normal**2 + np.log(strength))[:, 0])
    chosen = generator.choice(len(weights), require_count("num_samples", num_samples), p=weights)
    gaps = np.abs(generator.beta(a[chosen], b[chosen]) - diagram.confidence)
    return Draws(np.average(gaps, axis=1, weights=diagram.rows))
