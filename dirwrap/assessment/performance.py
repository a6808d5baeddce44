"""Accuracy, precision, recall, F1, class shares and cost, all from one posterior."""

from typing import NamedTuple

import numpy as np
from jax import Array
from scipy import sparse

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._keys import host_generator
from dirwrap.assessment.confusions import (
    Answers,
    Hints,
    Posterior,
    sample_answers,
    sample_mistakes,
    whole_rows,
)
from dirwrap.assessment.distributions import Draws, Measure
from dirwrap.assessment.mistakes import Mistakes, RunnersUp
from dirwrap.assessment.pool import Pool, read_pool, require_count
from dirwrap.rows.batch import hash_names
from dirwrap.rows.copies import first_equal


class Performance(NamedTuple):
    """Joint posteriors of a black box's figures. Each has `.mean` and `.interval(mass)`.

    Attributes:
        accuracy: The share of rows that are right.
        precision, recall, f1: One entry for each class. The precision of a class that is never
            predicted is uniform between 0 and 1.
        share: The share of rows that truly belong to each class.
        macro_f1: The mean of `f1`, over the classes that occur as an answer or as a label.
        cost: The mean cost of a prediction, or `None` without a matrix of costs.
        design_effect: How many of the labels are worth one independent label, given their groups.
    """

    accuracy: Measure
    precision: Measure
    recall: Measure
    f1: Measure
    share: Measure
    macro_f1: Measure
    cost: Measure | None
    design_effect: float


class ExpectedCost(NamedTuple):
    """The cost of a prediction: over the pool, and for each of the `classes` ever predicted."""

    overall: Measure
    by_class: Measure
    classes: np.ndarray


def assess(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    *,
    probabilities: Values | None = None,
    groups: Values | None = None,
    cost: Values | None = None,
    num_classes: int | None = None,
    num_samples: int = 2000,
) -> Performance:
    """Estimate a black box's accuracy, precision, recall, F1 and cost from a few labels.

    Each row, labelled or not, gets a forecast of being right, and the labels correct the forecasts.
    The labelled rows may be drawn uniformly, picked by `next_to_label`, or a mixture of both. Any
    other way to choose them must depend on the predicted class and the confidence alone.

    Args:
        key: A JAX random key.
        predicted: `[N]` predicted classes.
        confidence: `[N]` probabilities of those classes, or `None`.
        labels: `[N]` true classes, -1 where unknown.
        probabilities: `[N, C]` class probabilities, from the black box or from another model. They
            need not be calibrated, but a row's probabilities must not depend on its own label.
        groups: `[N]` names. Rows with the same name, such as copies, are not treated as
            independent.
        cost: `[C, C]` costs, indexed by predicted class and then by true class.
        num_classes: By default, the width of `probabilities` or `cost`, or else one more than the
            largest class seen.
        num_samples: The number of posterior draws.

    Returns:
        A `Performance`, in which every figure has `.mean` and `.interval(mass)`.

    References:
        Angelopoulos et al., "Prediction-Powered Inference" (2023).

    Example:
        >>> import jax
        >>> predicted, labels = [0] * 70 + [1] * 30, [0] * 60 + [1] * 40
        >>> found = assess(jax.random.key(0), predicted, None, labels)
        >>> print(found.recall.mean.round(2), found.macro_f1.mean.round(2))
        [1.   0.75] 0.89
    """
    if cost is not None:
        cost = _read_cost(cost, num_classes)
        num_classes = len(cost)
    if probabilities is not None:
        probabilities = _checks.numbers("probabilities", probabilities, ndim=2)
        probabilities = _checks.predictions(probabilities, num_classes, name="probabilities")
        num_classes = probabilities.shape[1]
    pool, hints = read_pool(predicted, confidence, labels, num_classes), Hints()
    if probabilities is not None:
        _checks.same_length(predicted=pool.predicted, probabilities=probabilities)
        hints = hints_from(probabilities, pool.predicted)
        # The black box's own probabilities are no second opinion.
        own = probabilities[np.arange(len(probabilities)), pool.predicted]
        if pool.confidence is not None and np.allclose(own, pool.confidence, atol=0.01):
            hints = hints._replace(opinion=None)
    if groups is not None:
        clusters = _read_groups(groups)
        _checks.same_length(predicted=pool.predicted, groups=clusters)
        hints = hints._replace(clusters=(clusters,))
    return assess_pool(key, pool, hints, cost, require_count("num_samples", num_samples))


def overall_accuracy(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    *,
    num_classes: int | None = None,
    num_samples: int = 2000,
) -> Measure:
    """Estimate only a black box's accuracy, by the same model as `assess`, but faster.

    Args:
        key: A JAX random key.
        predicted: `[N]` predicted classes.
        confidence: `[N]` probabilities of those classes, or `None`.
        labels: `[N]` true classes, -1 where unknown, on rows drawn uniformly or by `next_to_label`.
        num_classes: If given, classes are checked against it.
        num_samples: The number of posterior draws.

    Returns:
        A `Measure`, with `.mean` and `.interval(mass)`.

    Example:
        >>> import jax
        >>> predicted = np.arange(1000) % 100
        >>> labels = np.where(np.arange(1000) < 200, predicted, -1)
        >>> low, high = overall_accuracy(jax.random.key(0), predicted, None, labels).interval(0.95)
        >>> print(0.95 < low < high <= 1)
        True
    """
    pool = read_pool(predicted, confidence, labels, num_classes)
    found = sample_answers(
        host_generator(key), pool, Hints(), require_count("num_samples", num_samples)
    )
    return _measure(*(_per_row(one.right, one) for one in (found.table, found.population)))


def expected_cost(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    cost: Values,
    *,
    num_samples: int = 2000,
) -> ExpectedCost:
    """Estimate the mean cost of a prediction, overall and for each predicted class.

    For class `c` it is `Σ_t P(true class t | predicted c) · cost[c, t]`, under the model of
    `assess`.

    Args:
        key: A JAX random key.
        predicted: `[N]` predicted classes.
        confidence: `[N]` probabilities of those classes, or `None`.
        labels: `[N]` true classes, -1 where unknown, on rows drawn uniformly or by `next_to_label`.
        cost: `[C, C]` costs, indexed by predicted class and then by true class.
        num_samples: The number of posterior draws.

    Returns:
        An `ExpectedCost`, with posteriors `.overall` and `.by_class`.

    Example:
        >>> import jax
        >>> labels = [0] * 900 + [1] * 100
        >>> result = expected_cost(jax.random.key(0), [0] * 1000, None, labels, [[0, 5], [1, 0]])
        >>> print(result.overall.mean.round(1))
        0.5
    """
    cost, generator = _read_cost(cost, None), host_generator(key)
    pool = read_pool(predicted, confidence, labels, len(cost))
    found = sample_answers(generator, pool, Hints(), require_count("num_samples", num_samples))
    totals = _costs(generator, found, *sample_mistakes(generator, pool, Hints(), found), cost)
    scopes = found.table, found.population
    by_class = (total / answers.rows for total, answers in zip(totals, scopes, strict=True))
    return ExpectedCost(
        _measure(*map(_per_row, totals, scopes)), _measure(*by_class), found.classes
    )


def hints_from(probabilities: np.ndarray, predicted: np.ndarray) -> Hints:
    """Hints from a model's `[N, C]` probabilities. In `predicted`, -1 means no answer."""
    opinion = probabilities[np.arange(len(predicted)), predicted]
    return Hints(opinion, RunnersUp.of(probabilities, predicted))


def assess_pool(
    key: Array, pool: Pool, hints: Hints, cost: np.ndarray | None, num_samples: int
) -> Performance:
    """Do the work of `assess`, on rows that are already checked.

    A row predicted as `pool.num_classes` has no answer. If there is such a row, `cost` needs an
    extra row for it.
    """
    generator, count = host_generator(key), pool.num_classes
    found = sample_answers(generator, pool, hints, num_samples)
    mistakes, known = sample_mistakes(generator, pool, hints, found)
    scopes = found.table, found.population
    unseen = mistakes.sample_missed(generator, _unseen_errors(found, known), counted=True)
    missed = (
        known.sum(axis=0) + whole_rows(generator, unseen, found.design_effect),
        mistakes.sample_missed(generator, scopes[1].rows - scopes[1].right, counted=False),
    )
    is_answer = np.isin(np.arange(count), found.classes)
    occurs = is_answer | np.isin(np.arange(count), pool.labels)

    def figures(answers: Answers, missed: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, right = np.zeros((2, num_samples, count))
        rows[:, is_answer], right[:, is_answer] = (one[:, : is_answer.sum()] for one in answers)
        true = right + missed
        precision = np.divide(right, rows, out=generator.random(rows.shape), where=is_answer)
        f1 = _ratio(2 * right, rows + true)
        share = true / true.sum(axis=1, keepdims=True)
        accuracy = _per_row(answers.right, answers)
        return accuracy, precision, _ratio(right, true), f1, share, f1[:, occurs].mean(axis=1)

    measures = list(map(_measure, *map(figures, scopes, missed)))
    total = None
    if cost is not None:
        total = _measure(*map(_per_row, _costs(generator, found, mistakes, known, cost), scopes))
    return Performance(*measures, total, found.design_effect)  # type: ignore[call-arg,arg-type]


def _costs(
    generator: np.random.Generator,
    found: Posterior,
    mistakes: Mistakes,
    known: sparse.csr_array,
    cost: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The `[S, R]` total cost of each answer, in the table and in the population."""
    cost, errors = cost[found.classes], _unseen_errors(found, known)
    own = np.sum(cost * (np.arange(cost.shape[1]) == found.classes[:, None]), axis=1)
    table = (known * cost).sum(axis=1) + errors * mistakes.sample_cost(generator, cost, errors)
    rows, right = found.population
    population = (rows - right) * mistakes.sample_cost(generator, cost, None)
    return table + own * found.table.right, population + own * right


def _unseen_errors(found: Posterior, known: sparse.csr_array) -> np.ndarray:
    return np.maximum(found.table.rows - found.table.right - known.sum(axis=1), 0)


def _per_row(totals: np.ndarray, answers: Answers) -> np.ndarray:
    return totals.sum(axis=1) / answers.rows.sum(axis=1)


def _ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    return part / np.maximum(whole, np.finfo(float).tiny)


def _measure(table: np.ndarray, population: np.ndarray) -> Measure:
    return Measure(Draws(table), Draws(population))


def _read_groups(groups: Values) -> np.ndarray:
    """For each row, the position of the first with its name. A row without a name stands alone."""
    names = np.ravel(_checks.as_array(groups))
    if names.dtype.kind in "iu":
        return first_equal(names)
    return first_equal(hash_names(names.tolist()), missing=0)


def _read_cost(cost: Values, num_classes: int | None) -> np.ndarray:
    cost = _checks.numbers("cost", cost, ndim=2).astype(float)
    if not 2 <= len(cost) == cost.shape[1] == (num_classes or len(cost)):
        raise InputError(f"cost has shape {cost.shape}; give one row and one column a class.")
    return cost
