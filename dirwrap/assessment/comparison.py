"""Compare two accuracies, where a difference within a margin counts as none (Ji et al. 2021)."""

from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._keys import host_generator
from dirwrap.assessment.distributions import Beta, Draws
from dirwrap.assessment.pool import read_pool, read_weights, require_count

# The prior counts of three outcomes: only the first is right, only the second is, or they tie.
_PAIRED_PRIOR = np.array([0.5, 0.5, 1.0])


class Comparison(NamedTuple):
    """The chances that the `difference`, first minus second, is below, within or above ±margin."""

    below: np.ndarray
    within: np.ndarray
    above: np.ndarray
    difference: Draws


def compare_groups(
    key: Array, first: Beta, second: Beta, *, margin: float = 0.05, num_samples: int = 100_000
) -> Comparison:
    """Compare the accuracies of two groups that share no rows.

    Args:
        key: A JAX random key.
        first, second: The groups' posteriors, such as `accuracy_posterior(...).select(g)`. They may
            hold several groups each, which are compared in pairs.
        margin: The largest difference in accuracy that does not matter.
        num_samples: The number of posterior draws.

    Returns:
        A `Comparison`: the chances that first minus second is below, within or above ±`margin`.

    Example:
        >>> result = compare_groups(jax.random.key(0), Beta(280, 203), Beta(351, 162))
        >>> print(f"{result.below:.2f} {result.within:.2f} {result.above:.2f}")
        0.96 0.04 0.00
    """
    if np.shape(first.mean) != np.shape(second.mean):
        shapes = f"{np.shape(first.mean)} and {np.shape(second.mean)}"
        raise InputError(f"first and second have shapes {shapes}; select as many groups in each.")
    first_key, second_key = jax.random.split(key)
    difference = first.sample(first_key, num_samples) - second.sample(second_key, num_samples)
    return _compare(difference, margin)


def compare_classifiers(
    key: Array,
    first: Values,
    second: Values,
    labels: Values,
    *,
    weights: Values | None = None,
    margin: float = 0.05,
    num_samples: int = 100_000,
) -> Comparison:
    """Compare the accuracies of two black boxes on the same rows.

    The difference is `P(only the first is right) - P(only the second is right)`, under a Dirichlet
    posterior with Jeffreys' prior. Pairing removes the noise of rows that are hard for both.

    Args:
        key: A JAX random key.
        first, second: The two black boxes' `[N]` predicted classes.
        labels: `[N]` true classes of rows drawn uniformly, -1 where unknown.
        weights: `[N]`; how much of an independent label each row's is worth. The default is 1.
        margin: The largest difference in accuracy that does not matter.
        num_samples: The number of posterior draws.

    Returns:
        A `Comparison`: the chances that first minus second is below, within or above ±`margin`.

    Example:
        >>> old, new = [0] * 70 + [1] * 30, [0] * 95 + [1] * 5
        >>> print(compare_classifiers(jax.random.key(0), new, old, [0] * 100).above.round(2))
        1.0
    """
    first, _, labels, _ = read_pool(first, None, labels, None)
    second = _checks.classes("second", second, None)
    _checks.same_length(first=first, second=second)
    lead = (first == labels).astype(int) - (second == labels)
    weights = read_weights(weights, labels)
    alpha = _PAIRED_PRIOR + [weights[lead == outcome].sum() for outcome in (1, -1, 0)]
    draws = host_generator(key).dirichlet(alpha, require_count("num_samples", num_samples))
    return _compare(draws[:, 0] - draws[:, 1], margin)


def _compare(difference: np.ndarray, margin: float) -> Comparison:
    if not 0 <= margin <= 1:
        raise InputError(f"margin is {margin}; use a number from 0 to 1, such as 0.05.")
    regions = difference < -margin, np.abs(difference) <= margin, difference > margin
    below, within, above = (region.mean(axis=0) for region in regions)
    return Comparison(below, within, above, Draws(difference))
