"""Whether one rejector is really better than another on the same rows."""

import functools
import warnings
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim
from scipy import special

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._jit import outside_trace
from dirwrap.metrics.counting import read_ranking
from dirwrap.metrics.inputs import library
from dirwrap.metrics.rejection import aurc

_WEIGHTS_AT_ONCE = 2**18  # the arrays that a metric makes from so many stay in the cache


class RejectorComparison(NamedTuple):
    """The first rejector's metric minus the second's, and an equal-tailed interval for that."""

    difference: Values
    low: Values
    high: Values


def compare_rejectors(
    key: jax.Array,
    first: Values,
    second: Values,
    correct: Values,
    *,
    metric: Callable[..., Values] = aurc,
    second_correct: Values | None = None,
    weights: Values | None = None,
    groups: Values | None = None,
    mass: float = 0.95,
    num_samples: int = 1000,
) -> RejectorComparison:
    """A paired bootstrap interval for the difference between two rejectors.

    Each resample takes each row a Poisson(1) number of times. Both rejectors get the same rows,
    which removes the noise of rows that are hard for both. A resample on which the metric is
    undefined, such as one with no errors, is left out.

    Args:
        key: A JAX random key.
        first, second: `[*batch, N]` uncertainties of the same rows.
        correct: `[*batch, N]`; whether the prediction is right.
        metric: `aurc`, or any function of `(uncertainty, correct, *, weights)` that takes batch
            axes and gives one number for each entry. Static under `jit`.
        second_correct: Replaces `correct` for the second rejector, if it judges other answers.
        weights: `[*batch, N]`; how much each row counts.
        groups: `[N]` names or numbers. Rows of one group, such as one customer's or the copies of
            a row, are resampled together.
        mass: The share of the resamples that the interval holds. Static under `jit`.
        num_samples: The number of resamples. Static under `jit`.

    Returns:
        The first rejector's metric minus the second's, and the two ends of the interval. Each is
        `[*batch]`, or a float if there are no batch axes and no input is traced.

    Example:
        >>> rng = np.random.default_rng(0)
        >>> risk, noise = rng.random((2, 500))
        >>> result = compare_rejectors(jax.random.key(0), risk, noise, rng.random(500) > risk)
        >>> result.low < result.difference < result.high < 0
        True
    """
    if not 0 < mass < 1:
        raise InputError(f"mass is {mass}; use a number between 0 and 1, such as 0.95.")
    if num_samples < 2:
        raise InputError(f"num_samples is {num_samples}; use 2 or more, such as 1000.")
    xp = np if outside_trace() else jnp
    one = read_ranking(first, correct, weights)
    other = read_ranking(second, correct if second_correct is None else second_correct, weights)
    if (length := one.values.shape[-1]) != other.values.shape[-1]:
        raise InputError("first and second have different numbers of rows; score the same rows.")

    def difference(factors: Values) -> Values:
        """The difference for each resample, whose row of `factors` multiplies the weights."""
        factors = factors[:, *(None,) * (max(one.values.ndim, other.values.ndim) - 1)]

        def measure(uncertainty: Values, correct: Values, weights: Values | None) -> Values:
            own = 1.0 if weights is None else weights[(None,) * (factors.ndim - weights.ndim)]
            return metric(uncertainty, correct, weights=factors * xp.asarray(own, float))

        return measure(*one[1:]) - measure(*other[1:])

    unit = None if groups is None else _number_groups(groups, length)
    step = _resamples_at_once(one.values.size, num_samples)
    keys = jax.random.split(key, -(-num_samples // step))

    def resample(key: jax.Array) -> Values:
        counts = xp.asarray(_poisson(key, (step, length)))
        return difference(counts if unit is None else xp.take(counts, unit, axis=1))

    parts = [resample(key) for key in keys] if xp is np else jax.lax.map(resample, keys)
    resamples = xp.asarray(parts).reshape(-1, *parts[0].shape[1:])[:num_samples]
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # if all are NaN
        ends = xp.nanquantile(resamples, xp.asarray([(1 - mass) / 2, (1 + mass) / 2]), axis=0)
    fields = difference(xp.ones((1, length)))[0], ends[0], ends[1]
    return RejectorComparison(*(x.item() if xp is np and not x.ndim else x for x in fields))


def _resamples_at_once(size: int, num_samples: int) -> int:
    if is_symbolic_dim(size):
        return 1
    return max(min(_WEIGHTS_AT_ONCE // size, num_samples), 1)


@functools.partial(jax.jit, static_argnums=1)
def _poisson(key: jax.Array, shape: tuple[int, int]) -> jax.Array:
    """Poisson(1) counts, as floats. Inverting the CDF is far faster than `jax.random.poisson`."""
    uniform = jax.random.uniform(key, shape, jnp.float32)
    edges = np.float32(special.pdtr(range(10), 1))
    return jnp.digitize(uniform, edges, method="compare_all").astype(float)


def _number_groups(groups: Values, length: int) -> Values:
    """Each row's group, as a number below the number of rows."""
    if np.shape(groups) != (length,):
        raise InputError(f"groups has shape {np.shape(groups)}; give one a row, ({length},).")
    if library(groups) is jnp:
        return jnp.unique(groups, return_inverse=True, size=length)[1]
    import pandas as pd  # slow to import, and needed for nothing else here

    numbers, names = pd.factorize(_checks.as_array(groups))
    # A row without a group is on its own.
    return np.where(numbers < 0, len(names) + np.cumsum(numbers < 0) - 1, numbers)
