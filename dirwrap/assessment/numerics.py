"""Special functions that take NumPy or JAX arrays, and a way to resample weighted draws."""

import math

import numpy as np
from scipy import special

from dirwrap.assessment.pool import AnyArray


def sigmoid(x: AnyArray) -> AnyArray:
    """The logistic function, kept away from 0 and 1."""
    return 1 / (1 + x.__array_namespace__().exp(-x.clip(-15, 15)))


def log_beta(a: AnyArray, b: AnyArray) -> AnyArray:
    """`log B(a, b)` to within 0.005, by Stirling's series. Unlike `lgamma`, it vectorises."""
    log = a.__array_namespace__().log

    def series(x: AnyArray) -> AnyArray:
        return (x + 0.5) * log(x + 1) + 1 / (12 * (x + 1))

    constant = 0.5 * math.log(2 * math.pi) - 1
    return series(a) + series(b) - series(a + b) + log(1 / a + 1 / b) + constant


def digamma(x: AnyArray) -> AnyArray:
    """The exact derivative of the approximate log-gamma function that `log_beta` uses."""
    return x.__array_namespace__().log(x + 1) - (0.5 + 1 / (12 * (x + 1))) / (x + 1) - 1 / x


def resample(generator: np.random.Generator, log_weights: np.ndarray, count: int) -> np.ndarray:
    """`count` shuffled positions, in proportion to the weights, by systematic resampling."""
    ends = np.cumsum(special.softmax(log_weights))[:-1]
    return generator.permutation(
        np.searchsorted(ends * count, np.arange(count) + generator.random())
    )
