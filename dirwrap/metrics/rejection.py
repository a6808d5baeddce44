"""How well an uncertainty ranks a classifier's errors."""

from typing import Any, NamedTuple

import numpy as np

from dirwrap import _checks
from dirwrap._checks import Values
from dirwrap.metrics.counting import Counts, count, positions, read_ranking
from dirwrap.metrics.inputs import Rows, checked, each_entry, library, metric


class RejectionMetrics(NamedTuple):
    """Condessa et al.'s measures, one value for each rejected `fraction`. NaN means undefined."""

    nra: Values
    cq: Values
    rq: Values
    fraction: Values


@metric
def rejection_metrics(
    uncertainty: Values,
    correct: Values,
    fractions: Values | None = None,
    *,
    weights: Values | None = None,
) -> RejectionMetrics:
    """Measure what rejecting the most uncertain rows achieves.

    - NRA, non-rejected accuracy: `right and kept / kept`.
    - CQ, classification quality: `(right and kept + wrong and rejected) / all`.
    - RQ, rejection quality: the odds of being wrong among rejected rows over those among all.

    Args:
        uncertainty: `[*batch, N]`; higher is rejected first.
        correct: `[*batch, N]`; whether the prediction is right.
        fractions: Shares of the rows to reject. One that falls inside a tie takes the tie's
            average. `None` gives every point at which a threshold can cut. With batch axes or
            traced inputs there are then `N` points, since tied rows repeat theirs.
        weights: `[*batch, N]`; how much each row counts. A weight of 0 leaves a row out.

    Returns:
        The three measures and the `fraction` rejected, each `[*batch, *fractions.shape]`.

    Example:
        >>> metrics = rejection_metrics([1, 2, 3, 4], [1, 0, 1, 0], [0.25, 0.5])
        >>> print(metrics.cq, metrics.rq)
        [0.75 0.5 ] [inf  1.]
    """
    rows = read_ranking(uncertainty, correct, weights)
    xp, counts = library(*rows, fractions), count(rows)
    if fractions is None:
        shape, kept = (counts.right.shape[-1] - 1,), Counts(*(x[..., :0:-1] for x in counts))
    else:
        fractions = checked(_checks.fractions, "fractions", fractions)
        shape, kept = fractions.shape, _cut(xp, counts, xp.ravel(fractions).astype(float))
    right, wrong = (x[..., -1:] for x in counts)
    rejected_right, rejected_wrong = xp.maximum(right - kept.right, 0), wrong - kept.wrong
    accepted, total = kept.right + kept.wrong, right + wrong
    fields = RejectionMetrics(
        nra=kept.right / accepted,
        cq=(kept.right + rejected_wrong) / total,
        rq=rejected_wrong / rejected_right * right / wrong,
        fraction=1 - accepted / total,
    )
    return RejectionMetrics(*(x.reshape((*total.shape[:-1], *shape))[()] for x in fields))


def _cut(xp: Any, counts: Counts, fractions: Values) -> Counts:
    """The counts that remain accepted when each of these shares of the weight is rejected."""
    accepted = xp.asarray(counts.right + counts.wrong)
    total = accepted[..., -1:]
    fractions = xp.where(_checks.is_fraction(fractions), fractions, np.nan)
    kept = total * (1 - fractions[(None,) * (total.ndim - 1)])
    # A tenth of 30 rows is 3 rows, not 3.0000000000000004.
    rounding = max(1e-7, 2 * float(np.finfo(kept.dtype).eps))
    kept = xp.where(abs(kept - kept.round()) < rounding * total, kept.round(), kept)
    return Counts(*(each_entry(xp, xp.interp, kept, accepted, x) for x in counts))


@metric
def aurc(uncertainty: Values, correct: Values, *, weights: Values | None = None) -> Values:
    """The area under the risk-coverage curve. Lower is better.

    As the threshold on the uncertainty rises, the coverage is the share of rows that it accepts,
    and the risk is the error rate among them. Straight lines join one point for each distinct
    uncertainty. At coverage 0, the risk is that of the least uncertain rows.

    Args:
        uncertainty: `[*batch, N]`; higher is rejected first.
        correct: `[*batch, N]`; whether the prediction is right.
        weights: `[*batch, N]`; how much each row counts. A weight of 0 leaves a row out.

    Returns:
        The area, `[*batch]`, or a float if there are no batch axes and no input is traced.

    Example:
        >>> round(aurc([1, 2, 3, 4], [1, 0, 1, 0]), 4)
        0.2708
    """
    return _selective_area(count(read_ranking(uncertainty, correct, weights)))


@metric
def excess_aurc(uncertainty: Values, correct: Values, *, weights: Values | None = None) -> Values:
    """The area under the risk-coverage curve, minus the lowest area possible. Lower is better.

    The lowest area is that of a ranking with every error last, so a perfect ranking scores 0
    whatever the classifier's accuracy.

    Args:
        uncertainty: `[*batch, N]`; higher is rejected first.
        correct: `[*batch, N]`; whether the prediction is right.
        weights: `[*batch, N]`; how much each row counts. A weight of 0 leaves a row out.

    Returns:
        The excess area, `[*batch]`, or a float if there are no batch axes and no input is traced.

    Example:
        >>> excess_aurc([1, 2, 3, 4], [1, 1, 0, 0])
        0.0
    """
    rows = read_ranking(uncertainty, correct, weights)
    counts = count(rows)
    return _selective_area(counts) - _selective_area(_errors_last(rows, counts))


def _errors_last(rows: Rows, counts: Counts) -> Counts:
    """The counts of the best possible ranking, which puts every error last.

    The errors share their total weight equally, so their order does not matter.
    """
    xp, length = rows.xp, rows.values.shape[-1]
    is_error = ~rows.correct if rows.weights is None else ~rows.correct & (rows.weights > 0)
    errors = is_error.sum(axis=-1, keepdims=True)
    rank, others = positions(rows, length + 1), length - errors

    def spread(weight: Values, among: Values, reached: Values) -> Values:
        return weight[..., -1:] / xp.maximum(among, 1).astype(float) * reached.astype(float)

    return Counts(
        spread(counts.right, others, xp.minimum(rank, others)),
        spread(counts.wrong, errors, xp.maximum(rank - others, 0)),
    )


@metric
def augrc(uncertainty: Values, correct: Values, *, weights: Values | None = None) -> Values:
    """The area under the generalised risk-coverage curve (Traub et al. 2024). Lower is better.

    The curve shows `errors accepted / all rows` against the share of rows that are accepted.

    Args:
        uncertainty: `[*batch, N]`; higher is rejected first.
        correct: `[*batch, N]`; whether the prediction is right.
        weights: `[*batch, N]`; how much each row counts. A weight of 0 leaves a row out.

    Returns:
        The area, `[*batch]`, or a float if there are no batch axes and no input is traced.

    Example:
        >>> augrc([1, 2, 3, 4], [1, 0, 1, 0])
        0.1875
    """
    right, wrong = count(read_ranking(uncertainty, correct, weights))
    accepted = right + wrong
    return _mean_height(accepted, wrong) / accepted[..., -1]


@metric
def error_auroc(uncertainty: Values, correct: Values, *, weights: Values | None = None) -> Values:
    """The chance that an error is more uncertain than a right answer; a tie counts half.

    It is NaN if all rows are right or all are wrong.

    Args:
        uncertainty: `[*batch, N]`; higher is rejected first.
        correct: `[*batch, N]`; whether the prediction is right.
        weights: `[*batch, N]`; how much each row counts. A weight of 0 leaves a row out.

    Returns:
        The probability, `[*batch]`, or a float if there are no batch axes and no input is traced.

    Example:
        >>> error_auroc([1, 2, 3, 4], [1, 0, 1, 0])
        0.75
    """
    right, wrong = count(read_ranking(uncertainty, correct, weights))
    return _mean_height(wrong, right) / right[..., -1]


def _selective_area(counts: Counts) -> Values:
    """The area under the curve of the error rate among accepted rows against coverage."""
    xp, accepted = library(*counts), counts.right + counts.wrong
    accepts_any = accepted > 0
    risk = counts.wrong / xp.where(accepts_any, accepted, 1)
    first = xp.take_along_axis(risk, accepts_any.argmax(axis=-1, keepdims=True), axis=-1)
    return _mean_height(accepted, xp.where(accepts_any, risk, first))


def _mean_height(along: Values, height: Values) -> Values:
    """The mean height of the straight lines that join these points. `along` rises from 0."""
    return library(along, height).trapezoid(height, along) / along[..., -1]
