"""Turn a wrapper's scores into what it does with each row."""

from typing import NamedTuple

import numpy as np

from dirwrap._checks import Values
from dirwrap._mesh import to_host
from dirwrap.decisions.costs import cheapest
from dirwrap.decisions.sets import prediction_sets
from dirwrap.decisions.strata import BY_CLASS, Strata, read_per, strata_for
from dirwrap.rows.batch import Batch, from_arrays
from dirwrap.wrapper.inputs import Inputs
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.policy import Promise
from dirwrap.wrapper.scoring import Scores, inputs_for, judged_answers, score_inputs


class Rulings(NamedTuple):
    """What a wrapper does with `N` rows. A field is `None` if the wrapper has no rule for it.

    Attributes:
        answer: `[N]`; the class to act on, or -1 if there is none. With costs it is the cheapest
            class, and otherwise the one that the wrapper judges.
        rejected: `[N]`; whether the row goes to review instead.
        expected_cost: `[N]`; the expected cost of that answer, or of the review.
        sets: `[N, C]`; whether each class is in the row's prediction set.
    """

    answer: np.ndarray
    rejected: np.ndarray | None = None
    expected_cost: np.ndarray | None = None
    sets: np.ndarray | None = None


def decide(
    wrapper: Wrapper, embeddings: Values | None, predictions: Values, *, per: Values | None = None
) -> Rulings:
    """Apply whichever rules a wrapper has: one threshold or several, costs, and prediction sets.

    Args:
        wrapper: From `certify`, `with_costs`, `fit_table` or `load`.
        embeddings: `[N, D]` features, or `None` if the wrapper was fitted without any.
        predictions: The black box's `[N, C]` probabilities, or its `[N]` classes.
        per: The rows' `[N]` values in a column, if the wrapper was certified for each of its
            values.

    Returns:
        `Rulings`, with each row's answer, whether it is rejected, its expected cost and its set.

    Example:
        >>> import dirwrap, jax
        >>> train, fresh = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper, _ = dirwrap.certify(dirwrap.fit(jax.random.key(1), *train), *fresh, sets=0.9)
        >>> sets = decide(wrapper, fresh.embeddings, fresh.predictions).sets
        >>> print(sets.shape, sets[np.arange(250), fresh.labels].mean() >= 0.9)
        (250, 3) True
    """
    batch = batch_for(wrapper, embeddings, predictions)
    inputs = inputs_for(wrapper, batch)
    return rule(wrapper, inputs, score_inputs(wrapper.model, inputs), as_column(per, batch.size))


def rule(wrapper: Wrapper, inputs: Inputs, scores: Scores, column: Strata | None) -> Rulings:
    """Like `decide`, for rows that are already scored. `column_of` names the `column` to give."""
    answers, q = judged_answers(wrapper.model, inputs, scores), np.asarray(scores.mean)
    sets = wrapper.sets and prediction_sets(wrapper.sets, q, answers, column)
    rejected = None
    if wrapper.threshold is not None:
        rejected = np.asarray(scores.uncertainty) >= float(wrapper.threshold)
    elif wrapper.promise:
        uncertainty = open_ended(wrapper, scores)
        rejected = rejected_apart(wrapper.promise, uncertainty, answers, q.shape[1], column)
    elif wrapper.costs:
        return Rulings(*cheapest(wrapper.costs, q, inputs.predicted < 0), sets)
    return Rulings(answers, rejected, None, sets)


def rejected_apart(
    promise: Promise,
    uncertainty: np.ndarray,
    answers: np.ndarray,
    count: int,
    column: Strata | None,
) -> np.ndarray:
    """Whether each row reaches its own threshold, under a promise with `per`."""
    # A new row's label is unknown, so under a promise for each label its answer picks the
    # threshold.
    strata = strata_for(promise.per, answers, answers, count, column)
    return uncertainty >= strata.look_up(promise.thresholds, -np.inf)


def open_ended(wrapper: Wrapper, scores: Scores) -> np.ndarray:
    """The uncertainty, made infinite where there is no answer, so that no threshold accepts it."""
    answered = scores.uncertainty < wrapper.model.largest_uncertainty
    return np.where(answered, scores.uncertainty, np.inf)


def column_of(wrapper: Wrapper) -> str | None:
    """The column that the wrapper needs in order to decide, if there is one."""
    names = (promise.per for promise in (wrapper.promise, wrapper.sets) if promise)
    return next((name for name in names if name and name not in BY_CLASS), None)


def as_column(per: Values | None, size: int) -> Strata | None:
    """The argument `per` as `Strata` if it holds a column's values, and otherwise `None`."""
    return found if isinstance(found := read_per(per, size), Strata) else None


def batch_for(
    wrapper: Wrapper, *arrays: Values, ids: Values | None = None, groups: Values | None = None
) -> Batch:
    """A `Batch` from a caller's embeddings, predictions and any labels, checked for a wrapper."""
    batch = from_arrays(
        *to_host(arrays),
        num_classes=wrapper.num_classes,
        class_map=wrapper.class_map,
        ids=ids,
        groups=groups,
    )
    wrapper.check_width(batch.features)
    return batch
