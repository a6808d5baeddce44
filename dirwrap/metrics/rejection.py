"""How well an uncertainty ranks a classifier's errors.

These run on the host in NumPy, whose sort is many times faster than XLA's on a CPU and whose
64-bit counts are exact. Rows with equal uncertainty form one group, so their order never matters.
"""

from typing import NamedTuple

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values


class RejectionMetrics(NamedTuple):
    """Condessa et al.'s measures, one value for each rejected `fraction`. NaN means undefined."""

    nra: np.ndarray
    cq: np.ndarray
    rq: np.ndarray
    fraction: np.ndarray


class RiskCoverage(NamedTuple):
    """The rows and the errors with at most each distinct `uncertainty`, in rising order."""

    uncertainty: np.ndarray
    accepted: np.ndarray
    errors: np.ndarray


def risk_coverage(uncertainty: Values, correct: Values) -> RiskCoverage:
    """Check the inputs, and count. Every other measure follows from these counts."""
    uncertainty = _checks.numbers("uncertainty", uncertainty, ndim=1, infinite=True)
    correct = _checks.flags("correct", correct)
    _checks.same_length(uncertainty=uncertainty, correct=correct)
    if not len(correct):
        raise InputError("uncertainty and correct are empty; give at least one labelled row.")
    # Sorting values is far cheaper than sorting indices and gathering by them.
    levels, counts = np.unique(uncertainty, return_counts=True)
    errors = np.searchsorted(np.sort(uncertainty[~correct]), levels, side="right")
    return RiskCoverage(levels, np.cumsum(counts), errors)


def rejection_metrics(
    uncertainty: Values, correct: Values, fractions: Values | None = None
) -> RejectionMetrics:
    """Measure what rejecting the most uncertain rows achieves.

    - NRA, non-rejected accuracy: `right and kept / kept`.
    - CQ, classification quality: `(right and kept + wrong and rejected) / all`.
    - RQ, rejection quality: the odds of being wrong among rejected rows over those among all.

    Args:
        uncertainty: `[N]`; higher is rejected first.
        correct: `[N]`; whether the prediction is right.
        fractions: Shares of the rows to reject. One that falls inside a tie takes the tie's
            average. `None` gives every point at which a threshold can cut.

    Example:
        >>> metrics = rejection_metrics([1, 2, 3, 4], [1, 0, 1, 0], [0.25, 0.5])
        >>> print(metrics.cq, metrics.rq)
        [0.75 0.5 ] [inf  1.]
    """
    _, accepted, errors = risk_coverage(uncertainty, correct)
    total, wrong = accepted[-1], errors[-1]
    if fractions is None:
        kept, kept_wrong = accepted[::-1], errors[::-1]
    else:
        kept = total * (1 - _checks.fractions("fractions", np.ravel(fractions)).astype(float))
        # A tenth of 30 rows is 3 rows, not 3.0000000000000004.
        kept = np.where(np.abs(kept - kept.round()) < 1e-7 * total, kept.round(), kept)
        kept = kept.reshape(np.shape(fractions))
        kept_wrong = np.interp(kept, np.r_[0, accepted], np.r_[0, errors])
    kept_right = kept - kept_wrong
    rejected_wrong = wrong - kept_wrong
    rejected_right = np.maximum(total - wrong - kept_right, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return RejectionMetrics(
            nra=kept_right / kept,
            cq=(kept_right + rejected_wrong) / total,
            rq=rejected_wrong / rejected_right * (total - wrong) / wrong,
            fraction=1 - kept / total,
        )


def aurc(uncertainty: Values, correct: Values) -> float:
    """Area under the curve of `errors accepted / accepted` against coverage. Lower is better.

    Trapezoids join one point for each distinct uncertainty. At coverage 0 the risk is that of
    the first group.

    Example:
        >>> round(aurc([1, 2, 3, 4], [1, 0, 1, 0]), 4)
        0.2708
    """
    _, accepted, errors = risk_coverage(uncertainty, correct)
    return _selective_area(accepted, errors)


def excess_aurc(uncertainty: Values, correct: Values) -> float:
    """`aurc` minus that of a ranking with every error last.

    Example:
        >>> excess_aurc([1, 2, 3, 4], [1, 1, 0, 0])
        0.0
    """
    _, accepted, errors = risk_coverage(uncertainty, correct)
    ranks = np.arange(1, accepted[-1] + 1)
    best = _selective_area(ranks, np.maximum(ranks - (accepted[-1] - errors[-1]), 0))
    return _selective_area(accepted, errors) - best


def augrc(uncertainty: Values, correct: Values) -> float:
    """Area under the curve of `errors accepted / all rows` against coverage (Traub et al. 2024).

    Example:
        >>> augrc([1, 2, 3, 4], [1, 0, 1, 0])
        0.1875
    """
    _, accepted, errors = risk_coverage(uncertainty, correct)
    return _area(accepted, errors / accepted[-1], start=0)


def error_auroc(uncertainty: Values, correct: Values) -> float:
    """The chance that an error is more uncertain than a right answer; a tie counts half.

    It is NaN if all rows are right or all are wrong.

    Example:
        >>> error_auroc([1, 2, 3, 4], [1, 0, 1, 0])
        0.75
    """
    _, accepted, errors = risk_coverage(uncertainty, correct)
    right = accepted - errors
    return _area(errors, right / right[-1], start=0) if errors[-1] and right[-1] else np.nan


def _selective_area(accepted: np.ndarray, errors: np.ndarray) -> float:
    risk = errors / accepted
    return _area(accepted, risk, start=risk[0])


def _area(counts: np.ndarray, height: np.ndarray, *, start: float) -> float:
    """The mean height of a curve over rising `counts`, which begins at `(0, start)`."""
    return float(np.trapezoid(np.r_[start, height], np.r_[0, counts]) / counts[-1])
