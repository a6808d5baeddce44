"""Fit the sampler's polynomials: `python -m dirwrap.sampling.refit` prints `coefficients.py`."""

import numpy as np
from numpy.polynomial import polynomial
from scipy import special

from dirwrap.sampling.gamma import SMALLEST_SHAPE

QUANTILE_DEGREES = (10, 5)
LOG_TERMS = 7
EXP_TERMS = 5

# Beyond this tail mass the fit minimises relative instead of absolute error in probability.
TAIL = 1e-3


def minimax(basis: np.ndarray, target: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Minimise the largest weighted error by Lawson's reweighted least squares."""
    emphasis = np.ones(len(target))
    for _ in range(60):
        scale = weight * np.sqrt(emphasis)
        scaled = basis * scale[:, None]
        norms = np.linalg.norm(scaled, axis=0)
        solution = np.linalg.lstsq(scaled / norms, target * scale)[0] / norms
        emphasis *= weight * np.abs(basis @ solution - target)
        emphasis /= emphasis.mean()
    return solution


def fit_quantile() -> np.ndarray:
    """`log2(Q_k(u) / k) / s` as a polynomial in the deviate of `u` and in `s = 1 / sqrt(k)`."""
    scales = (0.5005 - 0.4995 * np.cos(np.linspace(0, np.pi, 40))) / np.sqrt(SMALLEST_SHAPE)
    z, s = (grid.ravel() for grid in np.meshgrid(np.linspace(-5.45, 5.45, 400), scales))
    shape, tail = s**-2, special.ndtr(-np.abs(z))
    quantile = np.where(z < 0, special.gammaincinv(shape, tail), special.gammainccinv(shape, tail))
    deviate = np.sign(z) * np.sqrt(-np.log2(4 * tail * (1 - tail)))
    # An error in the polynomial moves the CDF by the density times as much.
    density = s * np.exp(shape * np.log(quantile) - quantile - special.gammaln(shape))
    solution = minimax(
        polynomial.polyvander2d(deviate, s, QUANTILE_DEGREES),
        np.log2(quantile / shape) / s,
        density * np.maximum(1, TAIL / tail),
    )
    return solution.reshape(np.add(QUANTILE_DEGREES, 1))


def fit_log2() -> np.ndarray:
    """`log2(1 + x) / x` for `1 + x` within a factor `sqrt(2)` of one."""
    x = np.linspace(0.5**0.5 - 1, 2**0.5 - 1, 2000)
    target = np.log2(1 + x) / x
    return minimax(polynomial.polyvander(x, LOG_TERMS - 1), target, 1 / target)


def fit_exp2() -> np.ndarray:
    """`(2**x - 1) / x` for `|x| <= 1/2`."""
    x = np.linspace(-0.5, 0.5, 2000)
    return minimax(polynomial.polyvander(x, EXP_TERMS - 1), (2**x - 1) / x, np.abs(x) / 2**x)


def main() -> None:
    def literal(values: np.ndarray) -> str:
        return "(" + ", ".join(str(value) for value in values.astype(np.float32)) + ")"

    print('"""Polynomials, lowest power first. Written by `python -m dirwrap.sampling.refit`."""\n')
    print(f"LOG2 = {literal(fit_log2())}")
    print(f"EXP2 = {literal(fit_exp2())}\n")
    print("# One row for each power of the deviate, one column for each power of 1 / sqrt(shape).")
    print("QUANTILE = (", *(f"    {literal(row)}," for row in fit_quantile()), ")", sep="\n")


if __name__ == "__main__":
    main()
