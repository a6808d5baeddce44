"""`monitor_table` and `monitor`: has anything changed, and does the promise still hold?"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from dirwrap._checks import InputError, Progress, Values
from dirwrap._names import counted
from dirwrap.data import features
from dirwrap.data.fields import Fields
from dirwrap.data.table import Origin, TableLike, as_table, open_for
from dirwrap.decisions.causes import Cause, correct_probabilities
from dirwrap.decisions.deciding import as_column, batch_for, rule
from dirwrap.decisions.drift import TOLERANCE, Shift, find_shifts
from dirwrap.decisions.pairing import PairingCheck
from dirwrap.decisions.strata import Strata
from dirwrap.decisions.verdicts import any_looks
from dirwrap.rows.batch import Batch, take
from dirwrap.rows.copies import is_first
from dirwrap.rows.labelled import Labelled, labelled_rows
from dirwrap.rows.sizes import effective_size
from dirwrap.workflows.plain import Result
from dirwrap.workflows.pools import unanswered_notes
from dirwrap.workflows.promises import PromiseCheck, SetCheck, check_promises, is_broken
from dirwrap.workflows.rules import read_column, read_sample
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.reference import Reference, chance_of, trusting
from dirwrap.wrapper.scoring import inputs_for, score_inputs
from dirwrap.wrapper.summarising import (
    FEWEST_ROWS,
    REFERENCE_ROWS,
    draw_rows,
    find_units,
    with_reference,
)

# The reference summarises half as many rows, so a larger sample would add little precision.
_SAMPLE_ROWS = 8192
# The chance of a false alarm from the labels. Each of the three aspects adds 1%, for 5% in all.
_LEVEL_OF_LABELS = 0.02
_FEW_ROWS = 200
_FEATURES_NAMED = 3

_ASPECTS = {
    "inputs": "The inputs",
    "outputs": "The black box's outputs",
    "link": "The link between inputs and outputs",
}
_CAUSES = {
    "none": "",
    "class_shares": "It looks as if some true classes have become more common.",
    "black_box": "The inputs are as before, so it looks as if the black box has changed.",
    "mixed_up": "The features do not belong to their rows. Was the table sorted without its "
    "embeddings?",
    "other_features": "The features no longer go with the outputs. Has their encoder changed?",
    "other_rows": "It looks as if the rows are of a different kind from the earlier ones.",
    "unknown": "Without features, it is unknown whether the black box or its inputs changed.",
}


@dataclasses.dataclass(frozen=True)
class AccuracyNow:
    """The black box's accuracy, then and now.

    Attributes:
        before: On the earlier rows that the wrapper keeps a summary of.
        estimated: On the new rows, estimated without their labels.
        measured, labelled: On the new rows that have a label and were chosen at random, and the
            number of those rows. Both are `None` if there are none.
    """

    before: float
    estimated: float
    measured: float | None = None
    labelled: int | None = None


@dataclasses.dataclass(frozen=True)
class ClassShare:
    """The share of the rows that truly are of one class, as estimated `before` and now."""

    name: str
    before: float
    estimated: float


@dataclasses.dataclass(frozen=True)
class Monitoring(Result):
    """The result of `monitor_table` or `monitor`.

    Attributes:
        alarm: Whether anything has changed, or the labels show that a promise is broken.
        rows, reference_rows: The number of new rows, and of earlier rows to compare them with.
        tolerance: The smallest shift that counts as a change, in standard deviations.
        shifts: How far the `"inputs"`, the black box's `"outputs"` and the `"link"` between them
            have moved. Without features there are only outputs.
        cause: The likeliest cause of the change, or `"none"`. docs/monitoring.md lists the causes.
        moved_features: Up to three named features that moved most, if the inputs changed.
        accuracy: The black box's accuracy, then and now.
        classes: Each true class's share of the rows, then and now.
        coverage: The share of the new rows that the wrapper accepts, if it rejects any.
        estimated_risk: The error among the accepted rows, estimated without their labels.
        certificate, sets: Whether each promise holds on the labels, if the wrapper makes it.
    """

    alarm: bool
    rows: int
    reference_rows: int
    tolerance: float
    shifts: dict[str, Shift]
    cause: Cause
    moved_features: list[str]
    accuracy: AccuracyNow
    classes: list[ClassShare]
    coverage: float | None = None
    estimated_risk: float | None = None
    certificate: PromiseCheck | None = None
    sets: SetCheck | None = None

    def describe(self) -> tuple[str, str]:
        """What was found, and what to do about it."""
        if not self.alarm:
            return "No alarm: nothing has changed enough to matter.", ""
        broken = is_broken(self.certificate, self.sets)
        findings = ["the labels show that a promise is broken"] if broken else []
        if changed := [title.lower() for title, one in self.aspects() if one.changed]:
            words = " and ".join(filter(None, (", ".join(changed[:-1]), changed[-1])))
            findings.append(f"{words} changed")
        remedy = "Label random rows from dirwrap next --strategy uniform, and certify or fit again."
        if self.accuracy.labelled:
            remedy = "Certify or fit again on these rows."
        if self.cause == "mixed_up":
            remedy = "Put the table and its embeddings in the same order."
        return f"Alarm: {'. Also, '.join(findings)}.", f"{_CAUSES[self.cause]} {remedy}".strip()

    def aspects(self) -> list[tuple[str, Shift]]:
        """The shifts, each with its title."""
        return [(_ASPECTS[name], shift) for name, shift in self.shifts.items()]


def monitor_table(
    wrapper: Wrapper,
    table: TableLike,
    *,
    reference: TableLike | None = None,
    tolerance: float = TOLERANCE,
    progress: Progress = iter,
) -> Monitoring:
    """Compare new rows with those that a wrapper was set up on, as `dirwrap monitor` does.

    It needs no labels. Any labels on random rows also test the wrapper's promises, in a way that
    stays valid when it is run again as more arrive. If nothing has changed, the chance of an alarm
    is at most 5%. docs/monitoring.md describes the method.

    Args:
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path.
        reference: Compare with this table, in place of the one that the wrapper was fitted or
            certified on. A path or DataFrame is read with the options of `table`.
        tolerance: The smallest shift that matters, in standard deviations.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        Whether there is an alarm, what has moved, and the black box's estimated accuracy now.

    Example:
        >>> import dirwrap, jax, pandas as pd
        >>> labels = ["spam"] * 45 + ["ham"] * 30 + ["spam"] * 25
        >>> frame = pd.DataFrame({"prediction": ["spam"] * 50 + ["ham"] * 50, "label": labels})
        >>> wrapper = dirwrap.fit_table(jax.random.key(0), frame).wrapper
        >>> monitor_table(wrapper, pd.DataFrame({"prediction": ["spam"] * 500})).alarm
        True
    """
    table = as_table(table)
    if reference is not None:
        if isinstance(reference, Origin):
            reference = dataclasses.replace(table, data=reference, embeddings=None)
        earlier = open_for(wrapper, reference)
        outline, rows = earlier.labelled(progress, required=False)
        wrapper = with_reference(
            wrapper, read_sample(earlier, outline, rows, REFERENCE_ROWS, progress), rows
        )
    _reference_of(wrapper)  # fail before any row is read or embedded
    reader = open_for(wrapper, table)
    if label := table.label:  # a misspelt name must not pass for a table without labels
        next(reader.each(lambda piece: Fields(piece.frame).require(label, "correct --label")))
    outline, rows = reader.labelled(progress, required=False)
    sample = read_sample(reader, outline, rows, _SAMPLE_ROWS, progress)
    schema, column = reader.schema, read_column(wrapper, reader)
    names = features.column_names(schema.features, schema.encodings) if schema.encodings else []
    result = _monitor(wrapper, outline.size, sample, rows, column, schema.classes, names, tolerance)
    notes = *unanswered_notes(outline.output, outline.row_numbers), *result.notes
    return dataclasses.replace(result, source=reader.source.title, notes=notes)


def monitor(
    wrapper: Wrapper,
    embeddings: Values | None,
    predictions: Values,
    labels: Values | None = None,
    *,
    per: Values | None = None,
    groups: Values | None = None,
    ids: Values | None = None,
    tolerance: float = TOLERANCE,
) -> Monitoring:
    """Compare new rows, given as arrays, with those that a wrapper was set up on.

    It needs no labels. Any labels on random rows also test the wrapper's promises, in a way that
    stays valid when it is run again as more arrive. If nothing has changed, the chance of an alarm
    is at most 5%. docs/monitoring.md describes the method.

    Args:
        wrapper: From `fit`, `certify` or `load`.
        embeddings: `[N, D]` features, or `None` if the wrapper was fitted without.
        predictions: The black box's `[N, C]` probabilities, or its `[N]` classes.
        labels: `[N]` true classes, with -1 where there is none.
        per: `[N]` values, if the wrapper was certified for each value of a column.
        groups: `[N]` names. Rows with one name, such as one customer's, count as one draw. They
            are required if the wrapper was fitted with groups.
        ids: `[N]` names. Rows with one name are the same row, here and in the wrapper's training.
        tolerance: The smallest shift that matters, in standard deviations.

    Returns:
        Whether there is an alarm, what has moved, and the black box's estimated accuracy now.

    Example:
        >>> import dirwrap, jax
        >>> train, (x, p, _) = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> monitor(wrapper, x, p).alarm, monitor(wrapper, x, p[::-1]).cause
        (False, 'mixed_up')
    """
    if groups is None and wrapper.record.memory.groups.any():
        raise InputError("The wrapper was fitted with groups; give these rows' groups too.")
    batch = batch_for(wrapper, embeddings, predictions, labels, ids=ids, groups=groups)
    if not batch.size:
        raise InputError("predictions is empty; give at least one row.")
    sample = take(batch, draw_rows(batch.size, _SAMPLE_ROWS, wrapper.num_box_classes))
    rows = labelled_rows(batch, wrapper.class_map)
    classes, column = list(map(str, range(wrapper.num_classes))), as_column(per, batch.size)
    return _monitor(wrapper, batch.size, sample, rows, column, classes, [], tolerance)


def _reference_of(wrapper: Wrapper) -> Reference:
    if wrapper.record.reference is None:
        raise InputError(
            f"There is nothing to compare these rows with. That takes {FEWEST_ROWS} earlier rows, "
            "which a wrapper from an older release has not kept; name a table of them with "
            "--reference, or certify or fit again."
        )
    return wrapper.record.reference


def _monitor(
    wrapper: Wrapper,
    size: int,
    sample: Batch,
    rows: Labelled,
    column: Strata | None,
    classes: Sequence[str],
    feature_names: Sequence[str],
    tolerance: float,
) -> Monitoring:
    """Compare a table of `size` rows with the wrapper's reference.

    `sample` holds the random rows that `draw_rows` chose, `rows` the labelled ones, and `column`
    every row's value in the column that the wrapper decides by.
    """
    if not 0 <= tolerance < np.inf:
        raise InputError(f"tolerance is {tolerance}; use a number from 0 up, such as {TOLERANCE}.")
    reference, inputs = _reference_of(wrapper), inputs_for(wrapper, sample)
    readings = reference.gauges.read(inputs.features, inputs.p, inputs.predicted)
    units = find_units(sample, wrapper.class_map)
    shifts = find_shifts(reference, readings, units, tolerance=tolerance)
    # The pairing check asks only whether the link has weakened, so it needs fewer rows to see it.
    pairing = PairingCheck(reference).add(take(inputs, is_first(units)))
    if pairing.is_lost:
        shifts["link"] = dataclasses.replace(shifts["link"], changed=True)

    scores = score_inputs(wrapper.model, inputs)
    q = trusting(np.asarray(scores.mean), inputs.predicted, reference.trust)
    q, cause = correct_probabilities(reference, q, readings, units, shifts)
    estimated, shares = float(chance_of(q, inputs.predicted).mean()), q.mean(axis=0)
    # Wrong features mislead the wrapper but not the black box, so estimate from its outputs alone.
    if misled := pairing.is_lost and not shifts["outputs"].changed:
        estimated, shares = reference.accuracy_by_outputs(readings), reference.class_shares
        cause = "mixed_up" if pairing.mixed_up else "other_features"
    accuracy = AccuracyNow(float(reference.accuracy), estimated)
    if rows.random.any():
        right = (rows.output.predicted == rows.batch.labels)[rows.random]
        accuracy = dataclasses.replace(accuracy, measured=float(right.mean()), labelled=len(right))

    sample_column = column and column.among(draw_rows(size, sample.size, 1))
    rulings, coverage, risk = rule(wrapper, inputs, scores, sample_column), None, None
    if rulings.rejected is not None:
        coverage = float(1 - rulings.rejected.mean())
        if coverage and not misled:
            risk = float(1 - chance_of(q, rulings.answer)[~rulings.rejected].mean())
    known = wrapper.record.memory.recognise(rows) if rows.batch.size else None
    checks = check_promises(
        wrapper, rows, known, column, classes, any_looks, level=_LEVEL_OF_LABELS
    )
    moved = []
    if feature_names and shifts["inputs"].changed:
        moved = _moved(reference.gauges.standardise(inputs.features).mean(axis=0), feature_names)
    return Monitoring(
        source="arrays",
        notes=tuple(_notes(wrapper, rows, effective_size(units), cause)),
        alarm=any(shift.changed for shift in shifts.values()) or is_broken(*checks),
        rows=size,
        reference_rows=int(reference.rows),
        tolerance=tolerance,
        shifts=shifts,
        cause=cause,
        moved_features=moved,
        accuracy=accuracy,
        classes=list(map(ClassShare, classes, reference.class_shares.tolist(), shares.tolist())),
        coverage=coverage,
        estimated_risk=risk,
        certificate=checks[0],
        sets=checks[1],
    )


def _moved(means: np.ndarray, names: Sequence[str]) -> list[str]:
    """The few columns whose standardised means have moved at least half as far as the furthest."""
    order = np.argsort(-np.abs(means))
    far = order[np.abs(means[order]) >= np.abs(means).max() / 2]
    return list(dict.fromkeys(names[i] for i in far))[:_FEATURES_NAMED]


def _notes(wrapper: Wrapper, rows: Labelled, independent: float, cause: Cause) -> Iterator[str]:
    if independent < _FEW_ROWS:
        yield f"{independent:,.0f} independent rows can show only large changes; give 500 or more."
    if cause not in ("none", "mixed_up") and not rows.random.any():
        yield "after a change, the estimates are rough. Labels on random rows would settle them."
    if not (wrapper.label_counts.any() or wrapper.promise or wrapper.sets):
        yield "the wrapper was fitted without labels, so nothing has checked its estimates."
    yield from (f"{doubt}." for doubt in rows.doubts)
    if not rows.doubts and (chosen := (~rows.random).sum()):
        labels = counted(chosen, "label was", "labels were")
        yield f"{labels} not chosen at random, and so cannot test a promise."
