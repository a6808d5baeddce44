"""Counts of the right and wrong answers that each threshold accepts.

Every rejection metric is computed from these counts. Rows with equal uncertainty are accepted
together, so their order never matters.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from dirwrap import _checks
from dirwrap._checks import Values
from dirwrap.metrics.inputs import Rows, checked, checked_rows


class RiskCoverage(NamedTuple):
    """For each distinct uncertainty, in rising order, the rows and errors at or below it."""

    uncertainty: np.ndarray
    accepted: np.ndarray
    errors: np.ndarray


class Counts(NamedTuple):
    """The weight of right and of wrong answers accepted at each threshold, `[*batch, points]`.

    The first point accepts no row and the last accepts all. A point may be repeated.
    """

    right: Values
    wrong: Values


def read_ranking(uncertainty: Values, correct: Values, weights: Values | None) -> Rows:
    """Check the arguments of a ranking metric. An uncertainty may be infinite."""

    def check(name: str, values: Values, *, ndim: None) -> np.ndarray:
        return _checks.numbers(name, values, ndim=ndim, infinite=True)

    return checked_rows("uncertainty", checked(check, "uncertainty", uncertainty), correct, weights)


def risk_coverage(uncertainty: Values, correct: Values) -> RiskCoverage:
    """Check `[N]` rows that are not traced, and count them at each distinct uncertainty."""
    uncertainty = _checks.numbers("uncertainty", uncertainty, ndim=1, infinite=True)
    rows = checked_rows("uncertainty", uncertainty, _checks.flags("correct", correct), None)
    return _count_distinct(rows)


def _count_distinct(rows: Rows) -> RiskCoverage:
    # Sorting values is far cheaper than sorting indices and gathering by them.
    levels, counts = np.unique(rows.values, return_counts=True)
    errors = np.searchsorted(np.sort(rows.values[~rows.correct]), levels, side="right")
    return RiskCoverage(levels, np.cumsum(counts), errors)


def count(rows: Rows) -> Counts:
    """Count the right and wrong answers at each threshold.

    A single NumPy ranking gets one point for each distinct uncertainty. Batched or traced rankings
    need a fixed shape, so they get one point for each row.
    """
    xp, uncertainty, correct, weights = rows
    is_lone = xp is np and uncertainty.ndim == 1
    if is_lone and weights is None:
        _, accepted, errors = _count_distinct(rows)
        return Counts(np.r_[0.0, accepted - errors], np.r_[0.0, errors])

    order = xp.argsort(uncertainty, axis=-1)
    ends = _ends_of_ties(rows._replace(values=_take(xp, uncertainty, order)))
    has_ties = xp is not np or (ends != positions(rows, ends.shape[-1])).any()
    correct = _take(xp, correct, order).astype(float)
    weights = 1.0 if weights is None else _take(xp, weights, order)

    def accumulate(shares: Values) -> Values:
        sums = xp.cumsum(shares, axis=-1)
        sums = _take(xp, sums, ends) if has_ties else sums
        return xp.concatenate([xp.zeros_like(sums[..., :1]), sums], axis=-1)

    right, wrong = accumulate(weights * correct), accumulate(weights * (1 - correct))
    if is_lone and wrong[-1] + right[-1]:
        is_new = np.diff(right + wrong, prepend=-1) > 0
        return Counts(right[is_new], wrong[is_new])
    return Counts(right, wrong)


def _take(xp: Any, values: Values, index: Values) -> Values:
    """`take_along_axis` on the last axis. NumPy's `take` is far faster if all share one index."""
    if xp is np and index.size == index.shape[-1]:
        return np.take(values, index.ravel(), axis=-1)
    return xp.take_along_axis(values, index, axis=-1)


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
    """`arange(length)`, with leading axes added to match the rank of the rows' arrays."""
    return rows.xp.arange(length)[(None,) * (rows.values.ndim - 1)]
