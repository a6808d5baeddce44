"""`assess_table`: how good the black box is, from the labels of a table."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

import numpy as np
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Progress
from dirwrap.assessment.calibration import Reliability
from dirwrap.assessment.groups import ClassAssessment
from dirwrap.assessment.performance import assess_pool
from dirwrap.assessment.pool import Pool
from dirwrap.data import extras
from dirwrap.data.header import listing
from dirwrap.data.table import Origin, TableLike, as_table, check_count, open_table
from dirwrap.rows.batch import Batch, Mark, take
from dirwrap.rows.provenance import Provenance, trace_labels
from dirwrap.workflows.breakdowns import (
    BinEstimate,
    Breakdown,
    Gap,
    WeightedSample,
    accuracy_by_value,
    calibration,
    compare_with_rival,
)
from dirwrap.workflows.class_estimates import (
    ClassEstimate,
    class_estimates,
    joint_posteriors,
    poster_posteriors,
)
from dirwrap.workflows.estimates import Estimate, estimate
from dirwrap.workflows.hints import read_hints
from dirwrap.workflows.plain import Result
from dirwrap.workflows.pools import NO_ANSWER, answered, as_pool, unanswered_notes

Method = Literal["auto", "poster"]

_MOST_CLASSES = 10_000  # ranks and confusions take memory for every pair of classes
# With many classes there are fewer draws, so that draws times classes stays near `_MOST_VALUES`.
_FEWEST_DRAWS, _MOST_DRAWS, _MOST_VALUES = 1000, 4000, 10**6
_NOTABLE_DESIGN_EFFECT = 1.1
_NO_SAMPLE = "No labelled row was chosen at random; label rows from dirwrap next --target accuracy"


@dataclasses.dataclass(frozen=True)
class Baseline:
    """The commonest true class, and the `accuracy` of always answering it."""

    name: str
    accuracy: Estimate


@dataclasses.dataclass(frozen=True)
class Assessment(Result):
    """The result of `assess_table`. Each uncertain figure is an `Estimate`.

    Attributes:
        posteriors: Each class's posteriors, for `plots.class_accuracy` and `plots.class_bias`.
        diagram: The reliability diagram, for `plots.reliability`, if there are confidences.
        rows: How many rows the table has.
        labelled: How many of their labels could be used.
        unanswered: In how many rows the black box gave none of the classes. They count as wrong.
        used_features: Whether a wrapper was fitted, to forecast the rows without a label.
        accuracy: The share of the black box's answers that are right.
        macro_f1: The mean of the classes' F1 scores.
        baseline: What always answering the commonest class would achieve.
        most_missed: The class with the most rows that get another answer.
        classes: The figures of each class.
        ece, reliability: With confidences, the expected calibration error and its bins.
        groups: With `by`, the accuracy for each value of that column.
        comparison: With `compare`, the other black box's accuracy minus this one's.
        cost: With `cost`, the mean cost of an answer.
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
    """Estimate how good the black box is from a table's labels, as `dirwrap assess` does.

    The labels correct a forecast of whether each row is right, which gives narrower intervals than
    the labels would alone. The forecast comes from the black box's own output. If the table has
    features or text, and labels on at most half of its rows, it comes from a wrapper that is
    fitted for the purpose. docs/assessment.md describes the model.

    Args:
        key: A JAX random key.
        table: A `Table`, a DataFrame or a path. Include the rows that have no label.
        by: Also give the accuracy for each value of this column.
        compare: Compare with another black box, whose answers are in this column.
        margin: A gap in accuracy too small to matter, for those two comparisons.
        cost: A DataFrame or a path with the columns `prediction`, `label` and `cost`. A pair that
            is not listed costs 1 if wrong, and 0 if right.
        method: `"auto"` lets the classes share what their labels show. `"poster"` gives each class
            its own Beta(1, 1) prior, as in Ji et al., "Bayesian Evaluation of Black-Box
            Classifiers" (2019).
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        The figures. `to_dict()` gives them as plain values, and `write_report` as a web page.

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
    # A row without an answer is priced as one more prediction, which is never the label.
    costs = None if cost is None else extras.costs(table.source(cost), [*names, NO_ANSWER])[:, :-1]
    values = extras.values(reader, by) if by else None
    rival = extras.other_predictions(reader, compare) if compare else None
    names = extras.class_titles(reader) or names

    everything = as_pool(outline, provenance.random_by_output, count)
    pool = answered(everything)
    reading = read_hints(key, reader, table, outline, learn=method == "auto", progress=progress)
    kept = Pool(*take(everything[:3], reading.kept), count)
    draws = int(np.clip(_MOST_VALUES // count, _FEWEST_DRAWS, _MOST_DRAWS))
    found = assess_pool(key, kept, reading.hints, costs, draws)
    if method == "auto":
        posteriors = joint_posteriors(pool, found)
    else:
        posteriors = poster_posteriors(outline, provenance, count)
    sample = WeightedSample.of(outline, provenance, count, found.design_effect)
    diagram, ece, reliability = calibration(key, sample)
    commonest = int(found.share.mean.argmax())
    # For each draw and class, the share of all rows that are in the class and get another answer.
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
        accuracy=estimate(found.accuracy),
        macro_f1=estimate(found.macro_f1),
        baseline=Baseline(names[commonest], estimate(found.share.select(commonest))),
        most_missed=names[missed.mean(axis=0).argmax()],
        classes=class_estimates(key, posteriors, found if method == "auto" else None, pool, names),
        ece=ece,
        reliability=reliability,
        groups=accuracy_by_value(key, sample, *values, margin) if values else None,
        comparison=compare_with_rival(key, sample, rival, compare, margin) if compare else None,
        cost=None if found.cost is None else estimate(found.cost),
    )


def _notes(
    outline: Batch, provenance: Provenance, design_effect: float, names: Sequence[str]
) -> Iterator[str]:
    yield from (f"{doubt}." for doubt in provenance.doubts)
    usable, labelled = provenance.random_by_output, outline.labels >= 0
    if not labelled.any():
        yield "no row has a label, so these are priors, not measurements; run dirwrap next."
    elif sought := np.count_nonzero(usable & ~provenance.covering):
        yield (
            f"{sought:,} labels are random only within their predicted class, so they are left "
            "out of the calibration error (ECE), --by and --compare."
        )
    if taught := np.count_nonzero(labelled & ~usable & (outline.marks == Mark.WRAPPER)):
        yield (
            f"{taught:,} labels come from next --target wrapper and are not a random sample, so "
            "they only teach the wrapper that forecasts the other rows."
        )
    if design_effect >= _NOTABLE_DESIGN_EFFECT:
        yield (
            "some labelled rows are copies or belong to one group, so each label counts as "
            f"{1 / design_effect:.2g} of an independent one, and the intervals are wider."
        )
    if len(unpredicted := np.setdiff1d(outline.labels[usable], outline.output.predicted)):
        absent = listing(names[number] for number in unpredicted)
        yield f"no row is predicted as {absent}, though some have that label; check the spelling."
