"""The right and wrong answers that each threshold accepts. Every rejection metric reads these.

Rows with equal uncertainty form one group, so their order never matters.
"""

from typing import NamedTuple

import jax
import numpy as np

from dirwrap import _checks
from dirwrap._checks import Values
from dirwrap.metrics.inputs import Rows, checked, read_rows


class RiskCoverage(NamedTuple):
    """The rows and the errors with at most each distinct `uncertainty`, in rising order."""

    uncertainty: np.ndarray
    accepted: np.ndarray
    errors: np.ndarray


class Counts(NamedTuple):
    """The accepted weight, `[*batch, points]`, from no row up to all. A point may be repeated."""

    right: Values
    wrong: Values


def read_ranking(uncertainty: Values, correct: Values, weights: Values | None) -> Rows:
    """Check a ranking. An uncertainty may be infinite."""

    def check(name: str, values: Values, *, ndim: None) -> np.ndarray:
        return _checks.numbers(name, values, ndim=ndim, infinite=True)

    return read_rows("uncertainty", checked(check, "uncertainty", uncertainty), correct, weights)


def risk_coverage(uncertainty: Values, correct: Values) -> RiskCoverage:
    """Check concrete `[N]` rows, and count them."""
    uncertainty = _checks.numbers("uncertainty", uncertainty, ndim=1, infinite=True)
    rows = read_rows("uncertainty", uncertainty, _checks.flags("correct", correct), None)
    return _count_distinct(rows)


def _count_distinct(rows: Rows) -> RiskCoverage:
    # Sorting values is far cheaper than sorting indices and gathering by them.
    levels, counts = np.unique(rows.values, return_counts=True)
    errors = np.searchsorted(np.sort(rows.values[~rows.correct]), levels, side="right")
    return RiskCoverage(levels, np.cumsum(counts), errors)


def count(rows: Rows) -> Counts:
    """One point for each threshold of a lone NumPy ranking, and otherwise one for each row."""
    xp, uncertainty, correct, weights = rows
    is_lone = xp is np and uncertainty.ndim == 1
    if is_lone and weights is None:
        _, accepted, errors = _count_distinct(rows)
        return Counts(np.r_[0.0, accepted - errors], np.r_[0.0, errors])

    order = xp.argsort(uncertainty, axis=-1)
    ends = _ends_of_ties(rows._replace(values=xp.take_along_axis(uncertainty, order, axis=-1)))
    correct = xp.take_along_axis(correct, order, axis=-1).astype(float)
    weights = 1.0 if weights is None else xp.take_along_axis(weights, order, axis=-1)

    def accumulate(shares: Values) -> Values:
        sums = xp.take_along_axis(xp.cumsum(shares, axis=-1), ends, axis=-1)
        return xp.concatenate([xp.zeros_like(sums[..., :1]), sums], axis=-1)

    right, wrong = accumulate(weights * correct), accumulate(weights * (1 - correct))
    if is_lone and wrong[-1] + right[-1]:
        is_new = np.diff(right + wrong, prepend=-1) > 0
        return Counts(right[is_new], wrong[is_new])
    return Counts(right, wrong)


def _ends_of_ties(ordered: Rows) -> Values:
    """For each of the sorted rows, the position of the last row that ties with it."""
    xp, values = ordered.xp, ordered.values
    last = values.shape[-1] - 1
    tied_with_next = values == xp.roll(values, -1, axis=-1)
    ends = xp.where(tied_with_next, last, positions(ordered, last + 1))
    if xp is np:
        return np.minimum.accumulate(ends[..., ::-1], axis=-1)[..., ::-1]
    return jax.lax.cummin(ends, axis=ends.ndim - 1, reverse=True)


def positions(rows: Rows, length: int) -> Values:
    """`arange(length)`, with the rank of the rows' arrays."""
    return rows.xp.arange(length)[(None,) * (rows.values.ndim - 1)]
