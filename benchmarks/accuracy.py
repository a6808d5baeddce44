"""How far the CDF of `dirwrap.random.gamma` lies from the true one, for each dtype.

Sampling would need 10¹² draws to show an error of 1e-6. Instead, each draw is compared with the
uniform that it was made from: the true CDF, taken at the draw, should give that uniform back.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

import dirwrap
from benchmarks.timing import Record
from dirwrap._compat import enable_x64
from dirwrap.sampling import bits, gamma

DTYPES = ("bfloat16", "float16", "float32", "float64")
_PLACES = 50  # the number of equal parts of the CDF over which shifts are averaged


def cdf_errors(alpha: np.ndarray, dtype: str, draws: int) -> np.ndarray:
    """The largest error for each float32 α, with the rounding to `dtype` counted in."""
    key, shape = jax.random.key(0), (draws, len(alpha))

    def sample(function: Callable, dtype: str) -> np.ndarray:
        with enable_x64(dtype == "float64"):
            return np.float64(function(key, np.float32(alpha), shape, dtype))

    counter = jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape)
    first, second = bits.philox(tuple(jax.random.bits(key, (2,), jnp.uint32)), counter, 0 * counter)
    uniform, alpha = (np.float64(bits.signed_uniform(first)) + 1) / 2, np.float64(alpha)
    direct = np.abs(special.gammainc(alpha, sample(dirwrap.random.gamma, dtype)) - uniform)

    # A small α underflows in any dtype, so its draws are judged by their logarithms. Each is made
    # from two uniforms, and the CDF's error is the mean shift from the exact variates of those two.
    log_second = np.log1p(-np.minimum(np.float64(bits.fine_uniform(second)), 1 - 2.0**-25))
    exact, ours, rounded = (
        _log_gamma_cdf(alpha, logarithms)
        for logarithms in (
            np.log(special.gammaincinv(alpha + 1, uniform)) + log_second / alpha,
            *(sample(dirwrap.random.loggamma, one) for one in ("float64", dtype)),
        )
    )
    shifts = np.take_along_axis(ours - exact, exact.argsort(axis=0), axis=0)
    means = np.array([part.mean(axis=0) for part in np.array_split(shifts, _PLACES)])
    boosted = np.abs(means).max(axis=0) + np.abs(rounded - ours).max(axis=0)
    return np.where(alpha < gamma.SMALLEST_SHAPE, boosted, direct.max(axis=0))


def _log_gamma_cdf(alpha: np.ndarray, logarithm: np.ndarray) -> np.ndarray:
    leading_term = np.exp(alpha * np.minimum(logarithm, -30) - special.gammaln(alpha + 1))
    return np.where(logarithm < -30, leading_term, special.gammainc(alpha, np.exp(logarithm)))


def quantile_errors(shape: float) -> list[Record]:
    """The polynomial against SciPy's quantile of Gamma(shape), from one tail to the other."""
    words = np.uint32(np.minimum(special.ndtr(np.linspace(-5.3, 5.3, 400)) * 2**31, 2**31 - 1))
    centred = bits.signed_uniform(words)
    uniform, noise = (np.float64(centred) + 1) / 2, gamma.Noise(gamma.deviate(centred), 0.0)
    alpha = jnp.float32(shape)
    logarithm = np.float64(gamma.evaluate(gamma.coefficients(alpha, alpha), noise))
    error = special.gammainc(shape, shape * np.exp2(logarithm)) - uniform
    slope = np.float64(gamma.evaluate(gamma.slope_coefficients(alpha), noise))
    low, high = (np.log2(special.gammaincinv(shape * x, uniform)) for x in (1 - 1e-5, 1 + 1e-5))
    columns = {
        "deviate": np.float64(noise.deviate),
        "scaled_quantile": math.sqrt(shape) * logarithm,
        "cdf_error": error,
        "tail_error": error / np.minimum(uniform, 1 - uniform),
        "slope_error": slope * 2e-5 * shape / (high - low) - 1,
    }
    return pd.DataFrame(columns).assign(shape=shape, part="quantile").to_dict("records")


def run(*, quick: bool, scale: float) -> list[Record]:
    alpha = np.geomspace(1e-4, 1e6, 11 if quick else 81, dtype=np.float32)
    draws = max(int(20_000 * scale), 100)
    by_dtype = [
        {"part": "dtypes", "dtype": dtype, "alpha": float(one), "cdf_error": float(error)}
        for dtype in DTYPES
        for one, error in zip(alpha, cdf_errors(alpha, dtype, draws), strict=True)
    ]
    return by_dtype + [record for shape in (0.45, 2.0, 100.0) for record in quantile_errors(shape)]
