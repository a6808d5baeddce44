"""The part of an assessment that describes each class."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jax import Array

from dirwrap.assessment.distributions import Beta, Draws, Measure
from dirwrap.assessment.groups import ClassAssessment, assess_classes
from dirwrap.assessment.performance import Performance
from dirwrap.assessment.pool import Pool
from dirwrap.assessment.ranks import Ranks, rank_groups
from dirwrap.rows.batch import Batch
from dirwrap.rows.provenance import Provenance
from dirwrap.workflows.estimates import Estimate, estimates
from dirwrap.workflows.pools import answered, as_pool


@dataclasses.dataclass(frozen=True)
class ClassEstimate:
    """The figures of one class.

    Attributes:
        name: The class.
        rows, labelled: How many rows the black box gives this class, and how many have a label.
        precision, accuracy: Two names for the share of those rows that truly are of this class.
        recall: The share of the rows truly in this class that the black box gives this class.
        least_accurate, most_accurate: The chances that its precision is the lowest of all classes,
            and the highest.
        rank: The `low` and `high` ends of its rank by precision, where 1 is the least precise.
        confused_with: The commonest true class among its labelled mistakes, if there are any.
        f1, share: The harmonic mean of precision and recall, and the share of all rows that truly
            are of this class. The poster's method gives neither.
        bias: The mean confidence of its rows minus its precision, if there are confidences.
        least_biased, most_biased: The chances that its bias is the lowest, and the highest.
    """

    name: str
    rows: int
    labelled: int
    precision: Estimate
    accuracy: Estimate
    recall: Estimate
    least_accurate: float
    most_accurate: float
    rank: dict[str, int]
    confused_with: str | None
    f1: Estimate | None = None
    share: Estimate | None = None
    bias: Estimate | None = None
    least_biased: float | None = None
    most_biased: float | None = None


def joint_posteriors(pool: Pool, found: Performance) -> ClassAssessment:
    """Each class's counts, with its precision, recall and bias from the joint posterior."""
    plain, bias = assess_classes(*pool[:3], num_classes=pool.num_classes), None
    if plain.confidence is not None:
        bias = Measure(*(Draws(plain.confidence - one.values) for one in found.precision))
    return plain._replace(accuracy=found.precision, recall=found.recall, bias=bias)


def poster_posteriors(outline: Batch, provenance: Provenance, count: int) -> ClassAssessment:
    """The Beta(1, 1) posteriors of Ji et al., each from the labels that are valid for it.

    Precision needs labels that are random within their predicted class. Recall needs labels that
    are random over the whole table, including the rows without an answer.
    """
    by_class = answered(as_pool(outline, provenance.random_in_class, count))
    random = as_pool(outline, provenance.random, count)
    recall = assess_classes(*random[:3], num_classes=count + 1).recall.select(np.arange(count))
    return assess_classes(*by_class[:3], num_classes=count)._replace(recall=recall)


def class_estimates(
    key: Array, found: ClassAssessment, joint: Performance | None, pool: Pool, names: Sequence[str]
) -> list[ClassEstimate]:
    """Summarise each class's posteriors. `joint` is `None` for the poster's method."""
    precision, ranks = estimates(found.accuracy), _ranks(key, found.accuracy, found)
    mistakes = pool.mistakes()
    has_mistakes = mistakes.max(axis=1) > 1  # the prior alone adds at most 1 to a count
    absent = [None] * len(names)
    columns = [  # in the order of the fields of `ClassEstimate`
        names,
        found.rows.tolist(),
        found.labelled.tolist(),
        precision,
        precision,
        estimates(found.recall),
        ranks.lowest.tolist(),
        ranks.highest.tolist(),
        [{"low": low, "high": high} for low, high in np.transpose(ranks.interval()).tolist()],
        np.where(has_mistakes, np.array(names, object)[mistakes.argmax(axis=1)], None),
        estimates(joint.f1) if joint else absent,
        estimates(joint.share) if joint else absent,
    ]
    if found.bias is not None:
        ranks = _ranks(key, found.bias, found)
        columns += [estimates(found.bias), ranks.lowest.tolist(), ranks.highest.tolist()]
    return list(map(ClassEstimate, *columns))


def _ranks(key: Array, figure: Beta | Measure, classes: ClassAssessment) -> Ranks:
    """Rank the predicted classes by one figure.

    A `Measure` has one posterior for this very table, and one for more rows like it. The first
    becomes certain once every row has a label, which would overstate what is known. So the share
    of the draws that come from the second equals the share of the rows that have a label.
    """
    if isinstance(figure, Beta):
        return rank_groups(key, figure, among=classes.rows > 0)
    table, population = figure.table.values, figure.population.values
    split = round(len(table) * classes.labelled.sum() / classes.rows.sum())
    # A trace of the population's draws breaks the ties between fully labelled classes.
    draws = np.concatenate([population[:split], table[split:] + 1e-5 * population[split:]])
    return rank_groups(key, Draws(draws), among=classes.rows > 0)
