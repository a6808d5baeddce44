"""The poster's model: an independent Beta posterior for the accuracy of each group of rows."""

from typing import NamedTuple

import numpy as np

from dirwrap import _checks
from dirwrap._checks import Values
from dirwrap.assessment.distributions import Beta, Dirichlet, Measure
from dirwrap.assessment.pool import group_means, read_pool, read_weights, require_count


class ClassAssessment(NamedTuple):
    """One entry a class in each field. `confidence` and `bias` are `None` without confidences.

    Attributes:
        rows: The number of rows predicted as the class.
        labelled: How many of them have a label.
        accuracy: Among rows predicted as the class; that is, precision.
        recall: Among rows labelled as the class.
        confidence: The mean over `rows`; 0.5 if there are none.
        bias: Confidence minus accuracy. It is positive where the black box is overconfident.
    """

    rows: np.ndarray
    labelled: np.ndarray
    accuracy: Beta | Measure
    recall: Beta | Measure
    confidence: np.ndarray | None
    bias: Beta | Measure | None


def accuracy_posterior(
    groups: Values, correct: Values, num_groups: int, *, weights: Values | None = None
) -> Beta:
    """`Beta(1 + right, 1 + wrong)` for each group of any partition. An empty one keeps the prior.

    Args:
        groups: `[N]` numbers below `num_groups`, or -1 to leave a row out.
        correct: `[N]`; whether the prediction is right.
        num_groups: The number of groups.
        weights: `[N]`; how much of an independent label each is worth. The default is 1.

    Example:
        >>> posterior = accuracy_posterior([0] * 10, [1] * 8 + [0] * 2, 2)
        >>> print(posterior.mean, np.round(posterior.interval(0.95), 3)[:, 0])
        [0.75 0.5 ] [0.482 0.94 ]
    """
    groups = _checks.classes(
        "groups", groups, require_count("num_groups", num_groups), unknown=True
    )
    correct = _checks.flags("correct", correct)
    _checks.same_length(groups=groups, correct=correct)
    return update(np.full(num_groups, 0.5), groups, correct, read_weights(weights, groups))


def assess_classes(
    predicted: Values, confidence: Values | None, labels: Values, *, num_classes: int | None = None
) -> ClassAssessment:
    """Each class's accuracy, recall and calibration bias, from Beta(1, 1) priors.

    Accuracy and bias allow labels that were sought in particular predicted classes. Recall needs
    labels on rows drawn uniformly.

    Args:
        predicted: `[N]` classes.
        confidence: `[N]` probabilities of those classes, or `None`.
        labels: `[N]` true classes, -1 where unknown.
        num_classes: By default, one more than the largest class seen.

    Example:
        >>> classes = assess_classes([0, 0, 1], [0.9, 0.9, 0.6], [0, 1, -1])
        >>> print(classes.accuracy.mean, classes.bias.mean.round(1), classes.recall.mean.round(2))
        [0.5 0.5] [0.4 0.1] [0.67 0.33]
    """
    pool = read_pool(predicted, confidence, labels, num_classes)
    known, correct = pool.labels >= 0, pool.labels == pool.predicted
    flat = np.full(pool.num_classes, 0.5)
    accuracy = update(flat, np.where(known, pool.predicted, -1), correct)
    recall = update(flat, pool.labels, correct)
    counts = pool.per_class(), pool.per_class(known).astype(int)
    if pool.confidence is None:
        return ClassAssessment(*counts, accuracy, recall, None, None)
    means = group_means(pool.predicted, pool.confidence, flat)
    # confidence - Beta(a, b) is (confidence - 1) + Beta(b, a).
    bias = Beta(accuracy.b, accuracy.a, means - 1)
    return ClassAssessment(*counts, accuracy, recall, means, bias)


def confusion_posterior(
    predicted: Values, labels: Values, *, num_classes: int | None = None
) -> Dirichlet:
    """The distribution of the true class given the predicted one, as `[predicted, true]`.

    The prior puts 1 on the diagonal and shares 1 among the rest of a row, so the diagonal has the
    posterior of `assess_classes`, whose arguments these are.

    Example:
        >>> print(confusion_posterior([0, 0, 2], [0, 1, -1]).mean[0])
        [0.5   0.375 0.125]
    """
    pool = read_pool(predicted, None, labels, num_classes)
    return Dirichlet(np.diag(1 + pool.per_class(pool.labels == pool.predicted)) + pool.mistakes())


def update(
    prior_mean: np.ndarray,
    groups: np.ndarray,
    correct: np.ndarray,
    weights: np.ndarray | None = None,
) -> Beta:
    """Add the rows outside group -1 to priors of strength 2; a mean of 0.5 gives Beta(1, 1)."""
    counts = np.bincount(2 * (groups + 1) + correct, weights, 2 * len(prior_mean) + 2)
    wrong, right = counts[2:].reshape(-1, 2).T
    return Beta(2 * prior_mean + right, 2 * (1 - prior_mean) + wrong)
