"""Forecast which rows are right, and let the labels correct the forecast.

    logit P(right | class c, bin b) = offset_b + basis_b · coefficients + effect_c

A class's accuracy is its mean forecast, which needs no labels, plus the mean amount by which the
labels differ from their forecasts. Those differences vary less than the labels do, so each label
is worth more than one (prediction-powered inference, Angelopoulos et al. 2023). A bad forecast
costs that gain, and biases nothing.

Like `hierarchy`, this runs in NumPy or under `jit`.
"""

from typing import NamedTuple

import numpy as np

from dirwrap.assessment.cells import Cells
from dirwrap.assessment.hierarchy import Evidence
from dirwrap.assessment.numerics import sigmoid
from dirwrap.assessment.pool import AnyArray

_EFFECT_PRECISION = 4.0
_FEW_LABELS = 10
_TINY = 1e-12
_MOST_STEPS = 40
_TOLERANCE = 1e-2
_LONGEST_STEP = 2.0  # in logits


class Curve(NamedTuple):
    """The `[K]` coefficients that all classes share, and the `[C]` effects of each."""

    coefficients: AnyArray
    effects: AnyArray

    @classmethod
    def prior(cls, cells: Cells) -> "Curve":
        return cls(0 * cells.basis[0], 0 * cells.rows[:, 0])

    def forecast(self, cells: Cells) -> AnyArray:
        """`[C, B]`; the chance that a row of each cell is right."""
        return sigmoid(cells.offset + cells.basis @ self.coefficients + self.effects[:, None])


class Tally(NamedTuple):
    """All that is known of each class. Every array is `[*batch, C]`.

    Attributes:
        rows, labelled, right: Plain counts.
        gain: How many times the forecast divides the variance of one of its rows.
        evidence: What its labels are worth.
        rest_odds: The odds that an unlabelled row is right, over those of any of its rows.
        rest_worth: How many rows without a forecast would vary as much as the unlabelled ones.
    """

    rows: AnyArray
    labelled: AnyArray
    right: AnyArray
    gain: AnyArray
    evidence: Evidence
    rest_odds: AnyArray
    rest_worth: AnyArray


def improve_curve(curve: Curve, cells: Cells) -> Curve:
    """Take one step of Newton's method towards the posterior mode."""
    xp, basis, p = curve.effects.__array_namespace__(), cells.basis, curve.forecast(cells)
    residual, information = cells.right - cells.labelled * p, cells.labelled * p * (1 - p)
    # An effect touches one class only, so the effects are eliminated before the solve.
    own_precision = information.sum(axis=1) + _EFFECT_PRECISION
    own_move = (residual.sum(axis=1) - curve.effects * _EFFECT_PRECISION) / own_precision
    coupling = information @ basis
    scaled = coupling / own_precision[:, None]
    precision = basis.T @ (information.sum(axis=0)[:, None] * basis) - coupling.T @ scaled
    gradient = residual.sum(axis=0) @ basis - curve.coefficients - own_move @ coupling
    move = xp.linalg.solve(precision + xp.eye(len(gradient), dtype=p.dtype), gradient)
    own_move -= scaled @ move
    longest = xp.maximum(xp.abs(basis @ move).max(), xp.abs(own_move).max())
    step = 1 / xp.maximum(longest / _LONGEST_STEP, 1)
    return Curve(curve.coefficients + step * move, curve.effects + step * own_move)


def fit_curve(cells: Cells) -> Curve:
    """The posterior mode."""
    curve = Curve.prior(cells)
    for _ in range(_MOST_STEPS):
        previous, curve = curve, improve_curve(curve, cells)
        if np.abs(np.concatenate(curve) - np.concatenate(previous)).max() < _TOLERANCE:
            break
    return curve


def fit_forecast(cells: Cells) -> np.ndarray:
    """The `[C, B]` forecast at the posterior mode."""
    return fit_curve(cells).forecast(cells)


def label_weights(cells: Cells) -> np.ndarray:
    """`[C, B]`; how many rows a label stands for, from a fit of which rows are labelled.

    Estimating the chances, where recording them would need every round's, lets rounds of any kind
    be mixed, as long as they chose rows by class and confidence.
    """
    share = (cells.labelled.sum() + 0.5) / (cells.rows.sum() + 1)
    offset = np.full_like(cells.offset, np.log(share / (1 - share)))
    return 1 / fit_forecast(Cells(cells.rows, cells.rows, cells.labelled, offset, cells.basis))


def overdispersion(cells: Cells, p: np.ndarray, weights: np.ndarray) -> float:
    """How many times the weighted labels stray further from `p` than it expects, from 1 up.

    A smooth forecast can miss a pocket of confident errors, which are labels of great weight.
    """
    found = cells.right * (1 - p) ** 2 + (cells.labelled - cells.right) * p**2
    expected = cells.labelled * p * (1 - p)
    return max(float(np.sum(weights**2 * found) / (np.sum(weights**2 * expected) + _TINY)), 1.0)


def fair_tally(cells: Cells, weights: np.ndarray) -> tuple[np.ndarray, Tally]:
    """A forecast and a tally under which the classes' accuracies add up without bias.

    A class with few labels takes the curve and the gain of all classes. With its own, what a label
    is worth would depend on its outcome and its class, and a sum over many classes would show that.
    """
    curve, labelled = fit_curve(cells), cells.labelled.sum(axis=1)
    own = labelled / (labelled + _FEW_LABELS)
    p = curve._replace(effects=own * curve.effects).forecast(cells)
    plain, noise = tally(cells, p), (cells.rows * p * (1 - p)).sum(axis=1)
    gain = own * plain.gain + (1 - own) * np.average(plain.gain, weights=noise)
    return p, tally(cells, p, weights, gain)


def tally(cells: Cells, p: AnyArray, weights: AnyArray = 1.0, gain: AnyArray = None) -> Tally:
    """Sum each class's `[*batch, B]` cells, under the forecast `p` and the `label_weights`."""
    xp, variance = p.__array_namespace__(), p * (1 - p)
    rows, labelled, right = (counts.sum(axis=-1) for counts in cells[:3])
    mean, noise = ((cells.rows * one).sum(axis=-1) / rows for one in (p, variance))
    gain = mean * (1 - mean) / noise if gain is None else gain
    # At this scale, a weighted sum of residuals has the variance that a plain sum would have.
    weights = weights * (rows * noise / (cells.rows * variance * weights).sum(axis=-1))[..., None]
    # The counts are those whose likelihood has the labels' slope and curvature at `mean`.
    surplus = gain * (weights * (cells.right - cells.labelled * p)).sum(axis=-1)
    worth = gain / noise * (weights * cells.labelled * variance).sum(axis=-1)
    worth = xp.maximum(worth, xp.maximum(-surplus / mean, surplus / (1 - mean)))
    worth_right = (worth * mean + surplus).clip(0, worth)
    evidence = Evidence(worth_right, worth - worth_right)
    rest = cells.rows - cells.labelled
    hits, misses, spread = ((rest * one).sum(axis=-1) + _TINY for one in (p, 1 - p, variance))
    rest_odds = hits / misses * (1 - mean) / mean
    return Tally(rows, labelled, right, gain, evidence, rest_odds, hits * misses / spread)


def unlabelled_accuracy(a: AnyArray, b: AnyArray, tally: Tally) -> tuple[AnyArray, AnyArray]:
    """From Beta(a, b) for an accuracy, to the share of the pool's unlabelled rows that are right.

    That share is beta-binomial. The result is the Beta with the same mean and variance.
    """
    shrink = (tally.rest_worth - 1).clip(min=1e-3) / (a + b + tally.rest_worth)
    shrink *= (a + b) / (a * tally.rest_odds + b)
    return a * tally.rest_odds * shrink, b * shrink
