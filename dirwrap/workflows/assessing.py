"""`assess_table`: how good the black box is, from the labels of a table."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, get_args

import numpy as np
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Progress, Values
from dirwrap.assessment.calibration import Reliability, ece_posterior, reliability_diagram
from dirwrap.assessment.cells import count_cells
from dirwrap.assessment.comparison import Comparison, compare_classifiers, compare_groups
from dirwrap.assessment.distributions import Beta, Draws, Measure
from dirwrap.assessment.forecast import label_weights
from dirwrap.assessment.groups import ClassAssessment, accuracy_posterior, assess_classes
from dirwrap.assessment.performance import Performance, assess_pool
from dirwrap.assessment.pool import Pool, effective_weights
from dirwrap.assessment.ranks import Ranks, rank_groups
from dirwrap.data import extras
from dirwrap.data.header import listing
from dirwrap.data.table import Origin, TableLike, as_table, check_count, open_table
from dirwrap.metrics.calibration import confidence_bins
from dirwrap.rows.batch import Batch, Mark, take
from dirwrap.rows.provenance import Provenance, trace_labels
from dirwrap.workflows.hints import read_hints
from dirwrap.workflows.plain import Result
from dirwrap.workflows.pools import NO_ANSWER, answered, as_pool, unanswered_notes

Method = Literal["auto", "poster"]

_MOST_CLASSES = 10_000  # ranks and confusions take memory for every pair
_DRAWS = 4000
_MOST_VALUES = 10**6  # draws times classes, though never fewer than a quarter of the draws
_NOTABLE_DESIGN_EFFECT = 1.1
_NO_SAMPLE = "No labelled row was chosen at random; label rows from dirwrap next --target accuracy"


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A posterior's mean, and its 95% credible interval."""

    mean: float
    low: float
    high: float


@dataclasses.dataclass(frozen=True)
class ClassEstimate:
    """One class, as which `rows` are predicted. `accuracy` is another name for `precision`.

    The poster's method gives no `f1` or `share`, and the last three fields need confidences.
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


@dataclasses.dataclass(frozen=True)
class Baseline:
    """The commonest true class, and the `accuracy` of always answering it."""

    name: str
    accuracy: Estimate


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
    used_features: bool
    accuracy: Estimate
    macro_f1: Estimate
    baseline: Baseline
    most_missed: str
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
    method: Method = "auto",
    progress: Progress = iter,
) -> Assessment:
    """Do what `dirwrap assess` does: assess the black box from a table's labels, however few.

    The figures are those of `assess`. If the table has features or text, and labels on at most
    half of its rows, a wrapper is fitted to forecast the rows that have none.

    Args:
        key: A JAX random key.
        table: A `Table`, a DataFrame or a path.
        by: Also give the accuracy for each value of this column.
        compare: A column with another black box's classes.
        margin: A gap in accuracy too small to matter.
        cost: A table with the columns `prediction`, `label` and `cost`. A pair that is not listed
            costs 1 if wrong, and 0 if right.
        method: `"poster"` takes each class's figures from `assess_classes` instead.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Raises:
        InputError: If there are labels, but none is on a row that was chosen at random, even
            within its predicted class.

    Example:
        >>> import jax, pandas as pd
        >>> frame = pd.DataFrame({"prediction": ["a", "b"] * 50, "label": ["a", "a"] * 50})
        >>> [round(one.recall.mean, 2) for one in assess_table(jax.random.key(0), frame).classes]
        [0.5, 0.0]
    """
    _checks.one_of("method", method, get_args(Method))
    table = as_table(table)
    reader = open_table(table)
    check_count(reader, count := len(reader.schema.classes), "classes", _MOST_CLASSES)
    outline = reader.outline()
    provenance = trace_labels(outline)
    if (outline.labels >= 0).any() and not provenance.random_by_output.any():
        raise InputError(f"{reader.source.name}: {'. '.join(provenance.doubts or [_NO_SAMPLE])}.")
    names = list(reader.schema.classes)
    costs = None if cost is None else extras.costs(table.source(cost), [*names, NO_ANSWER])[:, :-1]
    values = extras.values(reader, by) if by else None
    rival = extras.other_predictions(reader, compare) if compare else None
    names = extras.class_titles(reader) or names

    everything = as_pool(outline, provenance.random_by_output, count)
    pool = answered(everything)
    reading = read_hints(key, reader, table, outline, learn=method == "auto", progress=progress)
    kept = Pool(*take(everything[:3], reading.kept), count)
    draws = int(np.clip(_MOST_VALUES // count, _DRAWS // 4, _DRAWS))
    found = assess_pool(key, kept, reading.hints, costs, draws)
    if method == "auto":
        posteriors = _class_posteriors(pool, found)
    else:
        posteriors = _poster_posteriors(outline, provenance, count)
    sample = _Sample.of(outline, provenance, count, found.design_effect)
    diagram, ece, reliability = _calibration(key, sample)
    commonest = int(found.share.mean.argmax())
    missed = found.share.table.values * (1 - found.recall.table.values)
    return Assessment(
        source=reader.source.title,
        notes=(
            *reader.notes,
            *reading.notes,
            *unanswered_notes(outline.output, outline.row_numbers),
            *_notes(outline, provenance, found.design_effect, names),
        ),
        posteriors=posteriors,
        diagram=diagram,
        rows=outline.size,
        labelled=int(np.count_nonzero(everything.labels >= 0)),
        unanswered=outline.size - len(pool.labels),
        used_features=reading.used_features,
        accuracy=_estimate(found.accuracy),
        macro_f1=_estimate(found.macro_f1),
        baseline=Baseline(names[commonest], _estimate(found.share.select(commonest))),
        most_missed=names[missed.mean(axis=0).argmax()],
        classes=_classes(key, posteriors, found if method == "auto" else None, pool, names),
        ece=ece,
        reliability=reliability,
        groups=_breakdown(key, sample, *values, margin) if values else None,
        comparison=_rivalry(key, sample, rival, compare, margin) if compare else None,
        cost=None if found.cost is None else _estimate(found.cost),
    )


class _Sample(NamedTuple):
    """The labels that reach every part of the table, for figures outside the joint posterior.

    A label that a search asked for speaks for one predicted class alone, so it is not among them.
    """

    pool: Pool
    stands_for: np.ndarray
    design_effect: float

    @classmethod
    def of(cls, outline: Batch, provenance: Provenance, count: int, effect: float) -> "_Sample":
        pool = as_pool(outline, provenance.covering, count)
        stands_for = (pool.labels >= 0).astype(float)
        if (provenance.covering & ~provenance.random).any():
            grid = count_cells(pool)
            stands_for *= grid.by_row(label_weights(grid.cells))
        return cls(pool, stands_for, effect)

    def weights(self, groups: np.ndarray) -> np.ndarray:
        """How much of an independent label each is worth to a figure for its group."""
        return effective_weights(self.stands_for, groups) / self.design_effect


def _notes(
    outline: Batch, provenance: Provenance, design_effect: float, names: Sequence[str]
) -> Iterator[str]:
    yield from (f"{doubt}." for doubt in provenance.doubts)
    usable, labelled = provenance.random_by_output, outline.labels >= 0
    if not labelled.any():
        yield "no row has a label, so these are priors; start with dirwrap next."
    elif sought := np.count_nonzero(usable & ~provenance.covering):
        yield (
            f"{sought:,} labels are random only within their predicted class, so they do not "
            "count towards ECE, --by or --compare."
        )
    if taught := np.count_nonzero(labelled & ~usable & (outline.marks == Mark.WRAPPER)):
        yield f"{taught:,} labels were chosen by their features, so they only teach the wrapper."
    if design_effect >= _NOTABLE_DESIGN_EFFECT:
        yield (
            "the labelled rows hold copies or share groups, so each is worth "
            f"{1 / design_effect:.2g} of an independent label."
        )
    if len(unpredicted := np.setdiff1d(outline.labels[usable], outline.output.predicted)):
        absent = listing(names[number] for number in unpredicted)
        yield f"no row is predicted as {absent}; check the spelling."


def _class_posteriors(pool: Pool, found: Performance) -> ClassAssessment:
    plain, bias = assess_classes(*pool[:3], num_classes=pool.num_classes), None
    if plain.confidence is not None:
        bias = Measure(*(Draws(plain.confidence - one.values) for one in found.precision))
    return plain._replace(accuracy=found.precision, recall=found.recall, bias=bias)


def _poster_posteriors(outline: Batch, provenance: Provenance, count: int) -> ClassAssessment:
    by_class = answered(as_pool(outline, provenance.random_in_class, count))
    random = as_pool(outline, provenance.random, count)
    recall = assess_classes(*random[:3], num_classes=count + 1).recall.select(np.arange(count))
    return assess_classes(*by_class[:3], num_classes=count)._replace(recall=recall)


def _classes(
    key: Array, found: ClassAssessment, joint: Performance | None, pool: Pool, names: Sequence[str]
) -> list[ClassEstimate]:
    precision, ranks = _estimates(found.accuracy), _ranks(key, found.accuracy, found)
    mistakes = pool.mistakes()
    seen = mistakes.max(axis=1) > 1  # the prior adds at most 1
    absent = [None] * len(names)
    columns = [
        names,
        found.rows.tolist(),
        found.labelled.tolist(),
        precision,
        precision,
        _estimates(found.recall),
        ranks.lowest.tolist(),
        ranks.highest.tolist(),
        [{"low": low, "high": high} for low, high in np.transpose(ranks.interval()).tolist()],
        np.where(seen, np.array(names, object)[mistakes.argmax(axis=1)], None),
        _estimates(joint.f1) if joint else absent,
        _estimates(joint.share) if joint else absent,
    ]
    if found.bias is not None:
        ranks = _ranks(key, found.bias, found)
        columns += [_estimates(found.bias), ranks.lowest.tolist(), ranks.highest.tolist()]
    return list(map(ClassEstimate, *columns))


def _ranks(key: Array, figure: Beta | Measure, classes: ClassAssessment) -> Ranks:
    """As labels settle the table's own ranks, the doubt about the population's takes over."""
    if isinstance(figure, Beta):
        return rank_groups(key, figure, among=classes.rows > 0)
    table, population = figure.table.values, figure.population.values
    split = round(len(table) * classes.labelled.sum() / classes.rows.sum())
    # The population's draws also break the ties between classes that have all their labels.
    draws = np.concatenate([population[:split], table[split:] + 1e-5 * population[split:]])
    return rank_groups(key, Draws(draws), among=classes.rows > 0)


def _calibration(
    key: Array, sample: _Sample
) -> tuple[Reliability | None, Estimate | None, list[BinEstimate] | None]:
    predicted, confidence, labels, _ = answered(sample.pool)
    if confidence is None or not (labels >= 0).any():
        return None, None, None
    bins, has_answer = (
        confidence_bins(confidence),
        sample.pool.predicted < sample.pool.num_classes - 1,
    )
    weights = sample._replace(stands_for=sample.stands_for[has_answer]).weights(bins)
    diagram = reliability_diagram(predicted, confidence, labels, weights=weights)
    labelled = np.bincount(bins[labels >= 0], minlength=len(diagram.rows))
    columns = (one.tolist() for one in (diagram.rows, labelled, diagram.confidence))
    reliability = list(map(BinEstimate, *columns, _estimates(diagram.accuracy)))
    return diagram, _estimate(ece_posterior(key, diagram)), reliability


def _breakdown(
    key: Array, sample: _Sample, codes: np.ndarray, names: Sequence[str], margin: float
) -> Breakdown:
    predicted, _, labels, _ = sample.pool
    posterior = accuracy_posterior(
        codes, labels == predicted, len(names), weights=sample.weights(codes)
    )
    counts = (
        np.bincount(one, minlength=len(names)).tolist() for one in (codes, codes[labels >= 0])
    )
    values = list(map(ValueEstimate, names, *counts, _estimates(posterior)))
    if len(names) != 2:
        return Breakdown(values)
    found = compare_groups(key, posterior.select(0), posterior.select(1), margin=margin)
    return Breakdown(values, _gap(found, names[0], names[1], margin))


def _rivalry(key: Array, sample: _Sample, rival: Values, name: str, margin: float) -> Gap:
    predicted, _, labels, _ = sample.pool
    weights = sample.weights(np.zeros_like(labels))
    found = compare_classifiers(key, rival, predicted, labels, weights=weights, margin=margin)
    return _gap(found, name, "the black box", margin)


def _gap(found: Comparison, first: str, second: str, margin: float) -> Gap:
    chances = map(float, (found.below, found.within, found.above))
    return Gap(first, second, margin, _estimate(found.difference), *chances)


def _estimate(posterior: Draws | Measure) -> Estimate:
    return Estimate(float(posterior.mean), *map(float, posterior.interval(0.95)))


def _estimates(posterior: Beta | Measure) -> list[Estimate]:
    columns = np.transpose([posterior.mean, *posterior.interval(0.95)])
    return [Estimate(*row) for row in columns.tolist()]
