"""`assess_table`: how good the black box is, from the labels of a table."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from jax import Array

from dirwrap._checks import InputError
from dirwrap.assessment.calibration import Reliability, ece_posterior, reliability_diagram
from dirwrap.assessment.comparison import Comparison, compare_classifiers, compare_groups
from dirwrap.assessment.distributions import Beta, Draws
from dirwrap.assessment.groups import (
    ClassAssessment,
    accuracy_posterior,
    assess_classes,
    confusion_posterior,
)
from dirwrap.assessment.overall import expected_cost, overall_accuracy
from dirwrap.assessment.pool import Pool
from dirwrap.assessment.ranks import rank_groups
from dirwrap.data import extras
from dirwrap.data.header import listing
from dirwrap.data.table import Origin, TableLike, as_table, check_count, open_table
from dirwrap.rows.provenance import Provenance, trace_labels
from dirwrap.workflows.plain import Result
from dirwrap.workflows.pools import NO_ANSWER, answered, as_pool, unanswered_notes

_MOST_CLASSES = 10_000  # ranks and confusions take memory for every pair


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A posterior's mean, and its 95% credible interval."""

    mean: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class ClassEstimate:
    """The `rows` predicted as one class. The last three fields need confidences."""

    name: str
    rows: int
    labelled: int
    accuracy: Estimate
    recall: Estimate
    least_accurate: float
    most_accurate: float
    rank: dict[str, int]
    confused_with: str | None
    bias: Estimate | None = None
    least_biased: float | None = None
    most_biased: float | None = None


@dataclasses.dataclass(frozen=True)
class BinEstimate:
    """The `rows` in one bin of confidence."""

    rows: int
    labelled: int
    confidence: float
    accuracy: Estimate


@dataclasses.dataclass(frozen=True)
class ValueEstimate:
    """The `rows` with one `value` in a column."""

    value: str
    rows: int
    labelled: int
    accuracy: Estimate


@dataclasses.dataclass(frozen=True)
class Gap:
    """The accuracy of `first` minus that of `second`, and its chances of lying beyond ±`margin`."""

    first: str
    second: str
    margin: float
    difference: Estimate
    below: float
    within: float
    above: float


@dataclasses.dataclass(frozen=True)
class Breakdown:
    """Accuracy for each value of a column. If it has two, they are compared."""

    values: list[ValueEstimate]
    comparison: Gap | None = None


@dataclasses.dataclass(frozen=True)
class Assessment(Result):
    """The result of `assess_table`. docs/commands.md explains each field of its JSON.

    Attributes:
        posteriors, diagram: What `plots.class_accuracy` and `plots.reliability` take.
    """

    posteriors: ClassAssessment = dataclasses.field(repr=False)
    diagram: Reliability | None = dataclasses.field(repr=False)
    rows: int
    labelled: int
    unanswered: int
    accuracy: Estimate
    classes: list[ClassEstimate]
    ece: Estimate | None = None
    reliability: list[BinEstimate] | None = None
    groups: Breakdown | None = None
    comparison: Gap | None = None
    cost: Estimate | None = None


def assess_table(
    key: Array,
    table: TableLike,
    *,
    by: str | None = None,
    compare: str | None = None,
    margin: float = 0.05,
    cost: Origin | None = None,
) -> Assessment:
    """Do what `dirwrap assess` does: assess the black box from a table's labels, however few.

    Args:
        key: A JAX random key.
        table: A `Table`, a DataFrame or a path.
        by: Also give the accuracy for each value of this column.
        compare: A column with another black box's classes.
        margin: A gap in accuracy too small to matter.
        cost: A table with the columns `prediction`, `label` and `cost`. A pair that is not listed
            costs 1 if wrong, and 0 if right.

    Raises:
        InputError: If there are labels, but none is on a row that was chosen at random, even
            within its predicted class.

    Example:
        >>> import jax, pandas as pd
        >>> frame = pd.DataFrame({"prediction": ["a", "b"] * 50, "label": ["a", "a"] * 50})
        >>> [round(one.accuracy.mean, 2) for one in assess_table(jax.random.key(0), frame).classes]
        [0.98, 0.02]
    """
    table = as_table(table)
    reader = open_table(table)
    check_count(reader, len(reader.schema.classes), "classes", _MOST_CLASSES)
    outline = reader.outline()
    provenance = trace_labels(outline)
    if provenance.doubts and not provenance.random_in_class.any():
        raise InputError(f"{reader.source.name}: {'. '.join(provenance.doubts)}.")
    # A label that was sought in one predicted class speaks for that class alone.
    names = list(reader.schema.classes)
    everything = as_pool(outline, provenance.random_in_class, len(names))
    pool, random = answered(everything), as_pool(outline, provenance.random, len(names))
    costs = None if cost is None else extras.costs(table.source(cost), [*names, NO_ANSWER])
    names = extras.class_titles(reader) or names
    answered_share = len(pool.labels) / outline.size
    accuracy = overall_accuracy(key, *pool[:3], num_classes=pool.num_classes)

    posteriors = assess_classes(*pool[:3], num_classes=pool.num_classes)
    diagram = ece = reliability = rival = None
    if pool.confidence is not None and (answered(random).labels >= 0).any():
        diagram = reliability_diagram(*answered(random)[:3])
        ece = _estimate(ece_posterior(key, diagram))
        counts = (one.tolist() for one in (diagram.rows, diagram.labelled, diagram.confidence))
        reliability = list(map(BinEstimate, *counts, _estimates(diagram.accuracy)))
    if compare:
        other = extras.other_predictions(reader, compare)
        found = compare_classifiers(key, other, random.predicted, random.labels, margin=margin)
        rival = _gap(found, compare, "the black box", margin)
    return Assessment(
        source=reader.source.title,
        notes=(
            *reader.notes,
            *unanswered_notes(outline.output, outline.row_numbers),
            *_notes(provenance, everything, names),
        ),
        posteriors=posteriors,
        diagram=diagram,
        rows=outline.size,
        labelled=int(np.count_nonzero(everything.labels >= 0)),
        unanswered=outline.size - len(pool.labels),
        accuracy=_estimate(Draws(answered_share * accuracy.values)),
        classes=_classes(key, posteriors, pool, random, names),
        ece=ece,
        reliability=reliability,
        groups=_breakdown(key, random, *extras.values(reader, by), margin) if by else None,
        comparison=rival,
        cost=None if costs is None else _cost(key, everything, costs),
    )


def _notes(provenance: Provenance, pool: Pool, names: Sequence[str]) -> Iterator[str]:
    yield from (f"{doubt}." for doubt in provenance.doubts)
    if not (pool.labels >= 0).any():
        yield "no row has a label, so these are priors; start with dirwrap next."
    elif active := np.count_nonzero(provenance.random_in_class & ~provenance.random):
        yield (
            f"{active:,} labels are random only within their predicted class. They count towards "
            "overall accuracy, cost, and each class's accuracy and bias, but not towards the other "
            "figures."
        )
    if len(unpredicted := np.setdiff1d(pool.labels[pool.labels >= 0], pool.predicted)):
        absent = listing(names[number] for number in unpredicted)
        yield f"no row is predicted as {absent}; check the spelling."


def _classes(
    key: Array, found: ClassAssessment, pool: Pool, random: Pool, names: Sequence[str]
) -> list[ClassEstimate]:
    count = pool.num_classes
    ranks = rank_groups(key, found.accuracy, among=found.rows > 0)
    mistakes = confusion_posterior(pool.predicted, pool.labels, num_classes=count).alpha
    np.fill_diagonal(mistakes, 0)
    seen = mistakes.max(axis=1) > 1  # the prior adds at most 1
    columns = [
        names,
        found.rows.tolist(),
        found.labelled.tolist(),
        _estimates(found.accuracy),
        _estimates(assess_classes(*random[:3], num_classes=count + 1).recall)[:count],
        ranks.lowest.tolist(),
        ranks.highest.tolist(),
        [{"low": low, "high": high} for low, high in np.transpose(ranks.interval()).tolist()],
        np.where(seen, np.array(names, object)[mistakes.argmax(axis=1)], None),
    ]
    if found.bias is not None:
        ranks = rank_groups(key, found.bias, among=found.rows > 0)
        columns += [_estimates(found.bias), ranks.lowest.tolist(), ranks.highest.tolist()]
    return list(map(ClassEstimate, *columns))


def _cost(key: Array, everything: Pool, costs: np.ndarray) -> Estimate:
    """A row without an answer is known to be wrong, so only its true class is estimated."""
    pool = answered(everything)
    labels = everything.labels[everything.predicted == pool.num_classes]
    own = costs[-1, labels[labels >= 0]] if (labels >= 0).any() else costs[-1, :-1]
    draws = expected_cost(key, *pool[:3], costs[:-1, :-1]).overall.values
    share = len(labels) / len(everything.labels)
    return _estimate(Draws((1 - share) * draws + share * own.mean()))


def _breakdown(
    key: Array, pool: Pool, codes: np.ndarray, names: Sequence[str], margin: float
) -> Breakdown:
    known = pool.labels >= 0
    posterior = accuracy_posterior(codes[known], (pool.labels == pool.predicted)[known], len(names))
    counts = (np.bincount(one, minlength=len(names)).tolist() for one in (codes, codes[known]))
    values = list(map(ValueEstimate, names, *counts, _estimates(posterior)))
    if len(names) != 2:
        return Breakdown(values)
    found = compare_groups(key, posterior.select(0), posterior.select(1), margin=margin)
    return Breakdown(values, _gap(found, names[0], names[1], margin))


def _gap(found: Comparison, first: str, second: str, margin: float) -> Gap:
    chances = map(float, (found.below, found.within, found.above))
    return Gap(first, second, margin, _estimate(found.difference), *chances)


def _estimate(posterior: Draws) -> Estimate:
    return Estimate(float(posterior.mean), *map(float, posterior.interval(0.95)))


def _estimates(posterior: Beta) -> list[Estimate]:
    columns = np.transpose([posterior.mean, *posterior.interval(0.95)])
    return [Estimate(*row) for row in columns.tolist()]
