"""An independent Beta posterior for the accuracy of each group of rows (Ji et al. 2019)."""

from typing import NamedTuple

import numpy as np

from dirwrap import _checks
from dirwrap._checks import Values
from dirwrap.assessment.distributions import Beta, Dirichlet, Measure
from dirwrap.assessment.pool import group_means, read_pool, read_weights, require_count


class ClassAssessment(NamedTuple):
    """Figures with one entry for each class. Without confidences, the last two are `None`.

    Attributes:
        rows: The number of rows predicted as the class.
        labelled: How many of them have a label.
        accuracy: The accuracy among rows predicted as the class; that is, its precision.
        recall: The accuracy among rows whose label is the class.
        confidence: The mean confidence of the rows predicted as the class, or 0.5 if there are
            none.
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
    """Estimate the accuracy of each group of rows, as `Beta(1 + right, 1 + wrong)`.

    Args:
        groups: `[N]` numbers below `num_groups`, or -1 to leave a row out.
        correct: `[N]`; whether each row's prediction is right.
        num_groups: The number of groups. An empty group keeps the uniform prior.
        weights: `[N]`; how much of an independent label each row is worth. The default is 1.

    Returns:
        A `Beta` with one entry for each group.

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
    """Estimate each class's precision, recall and calibration bias, from Beta(1, 1) priors.

    For precision and bias, the labelled rows need only be random within each predicted class. For
    recall they must be drawn uniformly from all rows.

    Args:
        predicted: `[N]` predicted classes.
        confidence: `[N]` probabilities of those classes, or `None`.
        labels: `[N]` true classes, -1 where unknown.
        num_classes: By default, one more than the largest class seen.

    Returns:
        A `ClassAssessment`, in which precision is the field `accuracy`.

    References:
        Ji, Logan, Smyth and Steyvers, "Bayesian Evaluation of Black-Box Classifiers" (2019).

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
    """Estimate the distribution of the true class, for each predicted class.

    The Dirichlet prior gives weight 1 to the predicted class, and shares 1 among all the others. So
    the diagonal has the same posterior as the precision from `assess_classes`.

    Args:
        predicted: `[N]` predicted classes.
        labels: `[N]` true classes, -1 where unknown, on rows that are random within each predicted
            class.
        num_classes: By default, one more than the largest class seen.

    Returns:
        A `Dirichlet` of shape `[C, C]`, indexed by predicted class and then by true class.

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
    """Each group's posterior, from a prior worth two labels. Rows in group -1 are left out."""
    counts = np.bincount(2 * (groups + 1) + correct, weights, 2 * len(prior_mean) + 2)
    wrong, right = counts[2:].reshape(-1, 2).T
    return Beta(2 * prior_mean + right, 2 * (1 - prior_mean) + wrong)
