"""Forecast which rows are right, and let the labels correct the forecast.

    logit P(right | class c, bin b) = offset_b + basis_b · coefficients + effect_c

A class's accuracy is the mean forecast over all its rows, plus the mean amount by which its labels
differ from their forecasts. Those differences vary less than the labels do, so each label is worth
more than one. This is prediction-powered inference (Angelopoulos et al. 2023). A bad forecast loses
that gain, but adds no bias.

Like `hierarchy`, this module runs in NumPy or under `jit`.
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
    """What the labels and the forecast say about each class. Every array is `[*batch, C]`.

    Attributes:
        rows, labelled, right: Plain counts.
        gain: The factor by which the forecast reduces the variance of one row's outcome.
        evidence: The numbers of right and wrong random labels that would say as much.
        rest_odds: The odds that an unlabelled row is right, divided by the odds for any row.
        rest_worth: How many rows without a forecast would have a share of right answers that varies
            as much as that of the unlabelled rows.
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
    # Each effect belongs to one class, so the effects are eliminated first (a Schur complement).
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
    """The curve at the posterior mode, by Newton's method."""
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
    """`[C, B]`; how many rows a label stands for: 1 over a row's fitted chance of having a label.

    Because the chances are estimated, no round of labelling has to record its own. Rounds of any
    kind can be mixed, as long as they chose rows by class and confidence alone.
    """
    share = (cells.labelled.sum() + 0.5) / (cells.rows.sum() + 1)
    offset = np.full_like(cells.offset, np.log(share / (1 - share)))
    return 1 / fit_forecast(Cells(cells.rows, cells.rows, cells.labelled, offset, cells.basis))


def overdispersion(cells: Cells, p: np.ndarray, weights: np.ndarray) -> float:
    """The weighted labels' squared error around `p`, over what `p` expects, but at least 1.

    A smooth forecast can miss a pocket of confident errors. Such rows are seldom picked, so their
    labels have large weights, and the intervals must widen.
    """
    found = cells.right * (1 - p) ** 2 + (cells.labelled - cells.right) * p**2
    expected = cells.labelled * p * (1 - p)
    return max(float(np.sum(weights**2 * found) / (np.sum(weights**2 * expected) + _TINY)), 1.0)


def fair_tally(cells: Cells, weights: np.ndarray) -> tuple[np.ndarray, Tally]:
    """A forecast and a tally under which the classes' accuracies add up without bias.

    A class with few labels uses the curve and the gain that all classes share. With its own, a
    label's weight would depend on the label's outcome, and the small biases from that would add up
    over many classes.
    """
    curve, labelled = fit_curve(cells), cells.labelled.sum(axis=1)
    own = labelled / (labelled + _FEW_LABELS)
    p = curve._replace(effects=own * curve.effects).forecast(cells)
    plain, noise = tally(cells, p), (cells.rows * p * (1 - p)).sum(axis=1)
    gain = own * plain.gain + (1 - own) * np.average(plain.gain, weights=noise)
    return p, tally(cells, p, weights, gain)


def tally(cells: Cells, p: AnyArray, weights: AnyArray = 1.0, gain: AnyArray = None) -> Tally:
    """Sum each class's `[*batch, B]` cells, under the forecast `p` and the labels' `weights`."""
    xp, variance = p.__array_namespace__(), p * (1 - p)
    rows, labelled, right = (counts.sum(axis=-1) for counts in cells[:3])
    mean, noise = ((cells.rows * one).sum(axis=-1) / rows for one in (p, variance))
    gain = mean * (1 - mean) / noise if gain is None else gain
    # Scale the weights so that the weighted sum of residuals has the variance of an unweighted one.
    weights = weights * (rows * noise / (cells.rows * variance * weights).sum(axis=-1))[..., None]
    # Find the right and wrong counts whose binomial likelihood has the same slope and curvature at
    # `mean` as that of the real labels.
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
    """The posterior of the share of a class's unlabelled rows that are right.

    If the class's accuracy is Beta(a, b), that share is beta-binomial. This returns the parameters
    of the Beta with the same mean and variance.
    """
    shrink = (tally.rest_worth - 1).clip(min=1e-3) / (a + b + tally.rest_worth)
    shrink *= (a + b) / (a * tally.rest_odds + b)
    return a * tally.rest_odds * shrink, b * shrink
