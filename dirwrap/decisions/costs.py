"""Give each row the answer that is expected to cost least, or a review if that is cheaper."""

import numpy as np
from scipy import sparse

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.policy import Costs


def with_costs(wrapper: Wrapper, costs: Values | None, *, review: Values | None = None) -> Wrapper:
    """Make a wrapper decide by expected cost, in place of any threshold and its promise.

    Answering `a` is expected to cost `Σ_y mean[y] · costs[a, y]`, where `mean` holds the wrapper's
    class probabilities. `decide` then gives each row the cheapest answer, or sends it to review if
    that is cheaper still.

    Args:
        wrapper: From `fit` or `load`.
        costs: `[C, C]`, indexed by answer and then by true label. With `None`, a wrong answer costs
            1 and a right one 0.
        review: The cost of having a row reviewed, or `[C]` costs, one for each true label. With
            `None`, every row gets an answer.

    Returns:
        A new wrapper with these costs.

    Example:
        >>> import dirwrap, jax
        >>> train, test = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = with_costs(dirwrap.fit(jax.random.key(1), *train), None, review=0.2)
        >>> rulings = dirwrap.decide(wrapper, test.embeddings, test.predictions)
        >>> print(rulings.expected_cost.max() <= 0.2001, rulings.rejected.any())
        True True
    """
    count, pairs, reviews = wrapper.num_classes, [], []
    if costs is not None:
        matrix = _checks.numbers("costs", costs, ndim=2).astype(float)
        if matrix.shape != (count, count):
            raise InputError(
                f"costs has shape {matrix.shape}; give [{count}, {count}], by answer and label."
            )
        listed = np.nonzero(matrix != ~np.eye(count, dtype=bool))
        pairs = list(zip(*(one.tolist() for one in (*listed, matrix[listed])), strict=True))
    if review is not None:
        given = _checks.numbers("review", np.atleast_1d(review), ndim=1).astype(float)
        if len(given) not in (1, count):
            raise InputError(f"review has {len(given)} costs; give one, or {count} by label.")
        reviews = np.broadcast_to(given, count).tolist()
    terms = Costs(tuple(pairs), tuple(reviews))
    return wrapper.replace(threshold=None, last_promise=None, costs=terms)


def cheapest(
    costs: Costs, q: np.ndarray, unanswered: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray]:
    """Each row's cheapest answer, whether a review replaces it, and the expected cost.

    If reviews have a cost, a row that the black box left `unanswered` is always reviewed.
    """
    expected = 1 - q + q @ _extra(costs, q.shape[1]).T
    answers, least = expected.argmin(axis=1), expected.min(axis=1)
    if not costs.review:
        return answers, None, least
    review = q @ np.array(costs.review)
    reviewed = (review < least) | unanswered
    return answers, reviewed, np.where(reviewed, review, least)


def incurred(costs: Costs, answers: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """What each row really cost, given its label and the `count` of classes.

    Answer -1 costs a review, or the most expensive error for that label if there are no reviews.
    """
    extra = _extra(costs, count)
    paid = (answers != labels) + extra[np.maximum(answers, 0), labels]
    if costs.review:
        return np.where(answers < 0, np.array(costs.review)[labels], paid)
    return np.where(answers < 0, (1 - np.eye(count) + extra).max(axis=0)[labels], paid)


def _extra(costs: Costs, count: int) -> sparse.csr_array:
    """`[answer, label]`; the cost beyond 1 for a wrong answer and 0 for a right one."""
    answers, labels, values = np.array(costs.pairs).reshape(-1, 3).T
    places = answers.astype(int), labels.astype(int)
    return sparse.csr_array((values - (answers != labels), places), (count, count))
