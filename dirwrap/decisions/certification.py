"""Certify a wrapper: give it thresholds with a promised error rate, or prediction sets."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from flax.core import FrozenDict

from dirwrap._checks import InputError, Values
from dirwrap.decisions.by_label import thresholds_by_label
from dirwrap.decisions.deciding import batch_for, column_of, open_ended, rejected_apart
from dirwrap.decisions.drift import find_shifts
from dirwrap.decisions.pairing import PairingCheck
from dirwrap.decisions.samples import Witnesses, find_witnesses
from dirwrap.decisions.sets import conformity, find_cutoffs, prediction_sets
from dirwrap.decisions.starts import start_from_labels, start_from_probabilities
from dirwrap.decisions.strata import (
    BY_CLASS,
    Acceptance,
    Strata,
    count_acceptance,
    read_per,
    share_delta,
)
from dirwrap.decisions.thresholds import (
    Certificate,
    certify_samples,
    check_risk,
    lowest_risk,
)
from dirwrap.decisions.trial import Trial
from dirwrap.decisions.verdicts import far_worse
from dirwrap.rows.batch import Batch, take
from dirwrap.rows.labelled import Labelled, labelled_rows
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.policy import Promise, SetPromise
from dirwrap.wrapper.reference import chance_of
from dirwrap.wrapper.scoring import inputs_for
from dirwrap.wrapper.summarising import (
    REFERENCE_ROWS,
    draw_rows,
    find_units,
    measure_trust,
    with_reference,
)


@dataclass(frozen=True)
class Certification:
    """The result of trying to certify a threshold, prediction sets, or both.

    Attributes:
        wrapper: The wrapper with its `promise` and `sets`. If no threshold passed, it rejects every
            row.
        certificate: With `max_risk`, the threshold and its coverage, or else what the rows would
            support. With `per` there are several thresholds, and the one here is NaN.
        rows: How many rows were used in the test.
        distinct_rows: How many of them have no copy or group mate in training, counting each set of
            copies and each group once.
        certified: Whether everything that was asked for is promised.
        per: `"answer"`, `"label"` or a column's name, if the promises are for each of its values.
        parts: With `max_risk` and `per`, how many rows of each class or value are accepted, and how
            many of those are wrong.
        worse: With `max_risk`, the classes whose error rate is clearly at least twice the promised
            one, under the keys `"answer"` and `"label"`.
        set_size: The mean size of the prediction sets on these rows, if sets were certified.
        notes: Remarks for the user.
    """

    wrapper: Wrapper = field(repr=False)
    certificate: Certificate | None
    rows: int
    distinct_rows: int
    certified: bool
    per: str | None = None
    parts: Sequence[Acceptance] = ()
    worse: Mapping[str, Sequence[Acceptance]] = FrozenDict()
    set_size: float | None = None
    notes: tuple[str, ...] = ()


def certify(
    wrapper: Wrapper,
    embeddings: Values | None,
    predictions: Values,
    labels: Values,
    *,
    max_risk: float | None = None,
    delta: float = 0.05,
    sets: float | None = None,
    per: Values | None = None,
    groups: Values | None = None,
    ids: Values | None = None,
    like_training: bool = False,
) -> tuple[Wrapper, Certificate | None]:
    """Give a wrapper a threshold under which its error rate is at most `max_risk`.

    The rows must be a fresh random sample. Rows without a label are skipped, and so are rows that
    the wrapper recognises from its training. The threshold must pass the test of
    `certify_threshold` on the remaining rows, and again when each set of copies and each group
    counts once. The same rows can also certify prediction sets. `decide` applies the result to new
    rows.

    Args:
        wrapper: From `fit` or `load`.
        embeddings: `[N, D]` features, or `None` if the wrapper was fitted without any.
        predictions: The black box's `[N, C]` probabilities, or its `[N]` classes.
        labels: `[N]` true classes, -1 where unknown.
        max_risk: The highest acceptable error rate among accepted rows.
        delta: The chance, over the draw of these rows, that a promise is broken.
        sets: Certify prediction sets that hold the label of this share of rows. If the rows are too
            few for that, `wrapper.sets` is `None`.
        per: Keep the promises within each `"answer"`, each `"label"`, or each of `[N]` values, all
            at once. The wrapper then has `promise.thresholds` in place of one `threshold`.
        groups: `[N]` names of groups, such as customers. The promise is then about new groups.
        ids: `[N]` names. Rows with the same name, here or in `fit`, are the same row.
        like_training: Whether the rows were split off the training data. If so, the tests start at
            a threshold that the wrapper's held-out rows suggest, which usually accepts more rows.
            The promise holds either way.

    Returns:
        The new wrapper, whose `promise` says what was certified, and a `Certificate`, which is
            `None` without `max_risk`. If no threshold passes, the wrapper rejects every row.

    Raises:
        CertificationError: If no row is new to the wrapper, or if the labelled rows differ plainly
            from the unlabelled ones, and so are not a random sample.

    Example:
        >>> import dirwrap, jax
        >>> train, fresh = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> wrapper = dirwrap.fit(jax.random.key(1), *train)
        >>> wrapper, certificate = certify(wrapper, *fresh, max_risk=0.15)
        >>> certificate.coverage > 0.7, wrapper.promise.rows
        (True, 250)
    """
    check_risk(max_risk, delta, sets)
    if groups is None and wrapper.record.memory.groups.any():
        raise InputError("The wrapper was fitted with groups; give these rows' groups too.")
    batch = batch_for(wrapper, embeddings, predictions, labels, ids=ids, groups=groups)
    rows = labelled_rows(batch, wrapper.class_map)
    witnesses = find_witnesses(rows, wrapper.record.memory.recognise(rows))
    found = certify_rows(
        wrapper,
        rows,
        witnesses,
        max_risk,
        delta,
        like_training=like_training,
        sets=sets,
        per=read_per(per, batch.size),
        sample=take(batch, draw_rows(batch.size, REFERENCE_ROWS, wrapper.num_classes)),
    )
    return found.wrapper, found.certificate


def certify_rows(
    wrapper: Wrapper,
    rows: Labelled,
    witnesses: Witnesses,
    max_risk: float | None,
    delta: float,
    *,
    like_training: bool,
    sets: float | None = None,
    per: str | Strata | None = None,
    classes: Sequence[str] | None = None,
    sample: Batch | None = None,
) -> Certification:
    """Do the work of `certify`, once the `witnesses` that may test a threshold are known.

    Args:
        per: `"answer"`, `"label"`, or a column's `Strata` for the whole table.
        classes: Names for the classes in the result.
        sample: Random rows of the table, labelled or not. They may become the reference that
            `monitor` compares new rows with.
    """
    column, name = (per, per.per) if isinstance(per, Strata) else (None, per)
    trial, size = Trial.of(wrapper, rows, witnesses, column), len(witnesses.distinct)
    # An older promise that this call does not replace stays, on the strength of its own rows.
    older = wrapper.replace(
        last_promise=None if max_risk else wrapper.promise, sets=None if sets else wrapper.sets
    )
    if column and column_of(older) not in (None, name):
        raise InputError(
            f"The wrapper already has a promise for each {column_of(older)!r}, and reads only one "
            "such column; give both --max-risk and --sets."
        )
    notes: tuple[str, ...] = ()
    if sample is not None:
        notes = PairingCheck(wrapper.record.reference).add(inputs_for(wrapper, sample)).conclude()
        if _needs_reference(wrapper, sample, keeps_promise=bool(older.promise or older.sets)):
            predicted = trial.inputs.predicted
            trust = measure_trust(
                chance_of(np.asarray(trial.scores.mean), predicted), predicted == trial.labels
            )
            wrapper = with_reference(wrapper, sample, rows, trust=trust)
    if max_risk and wrapper.costs:
        notes += ("the wrapper now decides by its certificate, and no longer by costs.",)

    result = Certification(wrapper, None, len(witnesses.rows), size, True, name, notes=notes)
    if max_risk:
        promise = Promise(None, float(max_risk), float(delta), size, name)
        classes = classes or list(map(str, range(wrapper.num_classes)))
        if name is None:
            result = _certify_together(result, trial, promise, classes, like_training)
        else:
            result = _certify_apart(result, trial, promise, classes)
    if sets:
        result = _certify_sets(
            result, trial, SetPromise(float(sets), float(delta), size, name, FrozenDict())
        )
    return result


def _certify_together(
    result: Certification,
    trial: Trial,
    promise: Promise,
    classes: Sequence[str],
    like_training: bool,
) -> Certification:
    """Certify one threshold for all rows."""
    wrapper, max_risk = result.wrapper, promise.max_risk
    uncertainty = open_ended(wrapper, trial.scores)
    samples = trial.witnesses.samples(uncertainty, trial.correct)
    size = max(min(sample.size for sample in samples), 1)
    start = _held_out_start(wrapper, max_risk, size) if like_training else None
    certificate = certify_samples(samples, max_risk, promise.delta, start)
    wrapper = wrapper.with_threshold(certificate.threshold)
    if not certificate.coverage:
        return replace(result, wrapper=wrapper, certificate=certificate, certified=False)
    wrapper = wrapper.replace(last_promise=promise._replace(threshold=wrapper.threshold))
    worse = _find_worse(trial, uncertainty < certificate.threshold, promise, classes)
    return replace(result, wrapper=wrapper, certificate=certificate, worse=worse)


def _held_out_start(wrapper: Wrapper, max_risk: float, rows: int) -> float | None:
    """A threshold that the wrapper's held-out rows expect to pass on `rows` more rows."""
    if not len(wrapper.held_out.uncertainty):
        return None
    held_out = wrapper.held_out.typical()
    right = held_out.correct(wrapper.model.answer)
    start = start_from_labels(held_out.uncertainty, right, max_risk=max_risk, rows=rows)
    # Only "auto" has an uncertainty that is an error probability.
    if start is None and wrapper.method == "auto":
        return start_from_probabilities(held_out.uncertainty, max_risk=max_risk, rows=rows)
    return start


def _certify_apart(
    result: Certification, trial: Trial, promise: Promise, classes: Sequence[str]
) -> Certification:
    """Certify a threshold for each answer or value, or thresholds that protect each label."""
    wrapper, strata = result.wrapper, trial.strata(promise.per)
    uncertainty = open_ended(wrapper, trial.scores)
    samples = trial.samples(promise.per, uncertainty, trial.correct)

    def thresholds(risk: float) -> dict[int, float]:
        if promise.per == "label":
            return thresholds_by_label(
                samples, uncertainty, trial.answers, len(classes), risk, promise.delta
            )
        codes, delta = share_delta(samples, risk, promise.delta)
        each = {
            code: certify_samples(samples[code], risk, delta, None, explain=False) for code in codes
        }
        return {code: one.threshold for code, one in each.items() if one.coverage}

    if passed := thresholds(promise.max_risk):
        largest = float(wrapper.model.largest_uncertainty)
        named = _by_name(strata, {code: min(value, largest) for code, value in passed.items()})
        promise = promise._replace(thresholds=named)
        wrapper = wrapper.replace(threshold=None, last_promise=promise, costs=None)
        accepted = ~rejected_apart(promise, uncertainty, trial.answers, len(classes), trial.column)
        certificate = Certificate(math.nan, float(accepted.mean()))
    else:
        wrapper, accepted = wrapper.with_threshold(-math.inf), np.zeros(len(uncertainty), bool)
        certificate = Certificate(-math.inf, 0.0, lowest_risk(thresholds, promise.max_risk))
    outcomes = take((accepted, trial.correct, strata.codes), strata.codes >= 0)
    parts = count_acceptance(*outcomes, strata.titles(classes))
    return replace(
        result,
        wrapper=wrapper,
        certificate=certificate,
        certified=bool(passed),
        parts=parts,
        worse=_find_worse(trial, accepted, promise, classes),
    )


def _certify_sets(result: Certification, trial: Trial, promise: SetPromise) -> Certification:
    q = np.asarray(trial.scores.mean)
    samples = trial.samples(promise.per, conformity(q, trial.labels), trial.correct)
    if not (cutoffs := find_cutoffs(samples, promise.coverage, promise.delta)):
        return replace(result, wrapper=result.wrapper.replace(sets=None), certified=False)
    promise = promise._replace(cutoffs=_by_name(trial.strata(promise.per), cutoffs))
    sizes = prediction_sets(promise, q, trial.answers, trial.column).sum(axis=1)
    return replace(
        result, wrapper=result.wrapper.replace(sets=promise), set_size=float(sizes.mean())
    )


def _find_worse(
    trial: Trial, accepted: np.ndarray, promise: Promise, classes: Sequence[str]
) -> dict[str, list[Acceptance]]:
    worse = {}
    for per in BY_CLASS:
        outcomes = take((accepted, trial.correct, trial.strata(per).codes), trial.is_distinct)
        if found := far_worse(count_acceptance(*outcomes, classes), promise.max_risk):
            worse[per] = found
    return worse


def _by_name(strata: Strata, values: Mapping[int, float]) -> FrozenDict:
    return FrozenDict({strata.names[code]: value for code, value in values.items()})


def _needs_reference(wrapper: Wrapper, sample: Batch, *, keeps_promise: bool) -> bool:
    """Whether `sample` should become the wrapper's reference for monitoring.

    A promise is about rows like those that it was made from, so the reference stays with an older
    promise. Otherwise it is replaced if the sample is larger, or differs from it.
    """
    reference = wrapper.record.reference
    if reference is None or keeps_promise:
        return reference is None
    inputs = inputs_for(wrapper, sample)
    readings = reference.gauges.read(inputs.features, inputs.p, inputs.predicted)
    shifts = find_shifts(reference, readings, find_units(sample, wrapper.class_map))
    return sample.size > reference.rows or any(shift.changed for shift in shifts.values())
