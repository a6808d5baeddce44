"""Test inputs, and assertions on independent values. Tolerances are five standard errors."""

import numpy as np
from scipy import stats


def uniform(shape, low=0.0, high=1.0):
    """Seeded float32 inputs. `jax.random` would compile a program for each shape."""
    return np.float32(np.random.default_rng(0).uniform(low, high, shape))


def assert_mean(values, expected):
    values = np.asarray(values, np.float64)
    error = np.abs(values.mean(axis=0) - expected)
    np.testing.assert_array_less(error, 5 * values.std(axis=0) / np.sqrt(len(values)) + 1e-7)


def assert_beta(values, a, b):
    """Kolmogorov-Smirnov, over the range in which float32 can tell draws from 0 and 1."""
    values = np.sort(np.asarray(values, np.float64))
    inside = (values > 1e-30) & (values < 1 - 1e-5)
    gap = np.abs(stats.beta.cdf(values, a, b) - (np.arange(len(values)) + 0.5) / len(values))
    assert stats.kstwo.sf(gap[inside].max(), len(values)) > 1e-4


def assert_uncorrelated(first, second):
    assert abs(stats.pearsonr(np.float64(first), np.float64(second))[0]) < 5 / np.sqrt(len(first))
