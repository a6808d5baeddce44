"""`fit_table`: a wrapper, and its threshold, from a table with any number of labels."""

import dataclasses
from typing import Literal

import numpy as np
from jax import Array

from dirwrap._checks import InputError, Progress
from dirwrap.data import extras, feature_choice
from dirwrap.data.table import (
    Origin,
    TableLike,
    as_table,
    check_count,
    open_table,
    with_features,
    with_schema,
)
from dirwrap.decisions.certification import Certification, certify_rows
from dirwrap.decisions.costs import with_costs
from dirwrap.decisions.samples import may_teach, may_train, set_aside
from dirwrap.decisions.thresholds import check_risk, fraction_threshold
from dirwrap.metrics.rejection import rejection_metrics
from dirwrap.rows.batch import Batch, take
from dirwrap.rows.labelled import Labelled
from dirwrap.workflows.fit_notes import fit_notes
from dirwrap.workflows.rules import read_costs, read_rows
from dirwrap.wrapper.fitting import MAX_FITTED_CLASSES, choose_unlabelled, fit_rows, read_options
from dirwrap.wrapper.model import Answer, MethodName, Wrapper
from dirwrap.wrapper.scoring import inputs_for, score_inputs
from dirwrap.wrapper.summarising import REFERENCE_ROWS, draw_rows, with_reference

_FEWEST_SHARE_ROWS = 500  # they measure a rejected share to within two points
_FEWEST_SUMMARY_ROWS = 10  # the summary rejects a tenth of the rows, which must be at least one


@dataclasses.dataclass(frozen=True)
class HeldOutSummary:
    """How a wrapper did on `rows` held-out rows.

    Attributes:
        accuracy, suggestion_accuracy: Of the black box's class, and of the wrapper's own.
        suggestion_is_better: Whether the gap between them is more than chance explains.
        with_wrapper, with_confidence: The accuracy of the rest once a tenth of the rows are
            rejected, by the wrapper or by the black box's own confidence. The second is `None`
            if it gave none.
    """

    rows: int
    accuracy: float
    suggestion_accuracy: float
    suggestion_is_better: bool
    with_wrapper: float
    with_confidence: float | None


@dataclasses.dataclass(frozen=True)
class Fit:
    """The result of `fit_table`.

    Attributes:
        wrapper: It remembers how the table was read.
        rows: How many labelled rows it was fitted to. Copies that agree count once.
        unlabelled_rows: How many rows without a label it read.
        held_out: An estimate of its quality, if there were labels to make one from.
        rejected_share: With `reject`, the share that the threshold does reject.
        ties: Whether that share differs from the one asked for, because many rows have one score.
        certification: With `max_risk` or `sets`, what was certified.
        notes: Remarks on the data.
    """

    wrapper: Wrapper = dataclasses.field(repr=False)
    rows: int
    unlabelled_rows: int
    held_out: HeldOutSummary | None
    notes: tuple[str, ...]
    rejected_share: float | None = None
    ties: bool = False
    certification: Certification | None = None


def fit_table(
    key: Array,
    table: TableLike,
    *,
    reject: float | None = None,
    max_risk: float | None = None,
    delta: float = 0.05,
    sets: float | None = None,
    per: str | None = None,
    cost: Origin | None = None,
    review_cost: float | None = None,
    method: MethodName = "auto",
    answer: Answer = "prediction",
    ood: Origin | None = None,
    num_samples: int | Literal["default"] | None = "default",
    progress: Progress = iter,
) -> Fit:
    """Do what `dirwrap fit` does: learn a wrapper from a table's rows, labelled or not.

    Args:
        key: A JAX random key. The command's is `jax.random.key(seed)`.
        table: A `Table`, a DataFrame or a path.
        reject: Set the threshold that rejects this share of rows. It promises no error rate.
        max_risk: Instead, keep some of the labelled rows out of training, and certify on them
            that the error among accepted rows is at most this.
        delta: The chance that a certificate is wrong.
        sets: Certify, on those same rows, prediction sets that hold this share of the labels.
        per: Keep the promises within each `"answer"`, each `"label"`, or each value of this column.
        cost: In place of a threshold, decide by this table of `prediction`, `label` and `cost`. A
            pair that is not listed costs 1 if wrong, and 0 if right. A row whose prediction is
            `review` gives the cost of a review, for every label if its `label` is empty.
        review_cost: The cost of a review, in place of any in that table.
        method: `"auto"`, or `"paper"` for that of Mena et al.
        answer: Judge the black box's `"prediction"`, or the wrapper's own `"suggestion"`.
        ood: Out-of-distribution rows to reject, laid out like the table. They need no labels.
        num_samples: `"paper"` trains through this many draws, 1000 by default, or through the
            closed form if `None`.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        A `Fit`, whose `wrapper` can be saved or given to `score_table`.

    Raises:
        CertificationError: If there is a `max_risk` or `sets`, and no label is on a random row.

    Example:
        >>> import jax, pandas as pd
        >>> labels = ["spam"] * 45 + ["ham"] * 5 + ["ham"] * 25 + ["spam"] * 25
        >>> frame = pd.DataFrame({"prediction": ["spam"] * 50 + ["ham"] * 50, "label": labels})
        >>> fit_table(jax.random.key(0), frame, reject=0.5).rejected_share
        0.5
    """
    options = read_options(method, answer, num_samples, progress=progress)
    if certifies := (max_risk, sets, per) != (None, None, None):
        check_risk(max_risk, delta, sets)
    priced = cost is not None or review_cost is not None
    if priced and (reject, max_risk) != (None, None):
        raise InputError("Costs and a threshold would both decide; give only one of them.")
    if reject is not None and (max_risk is not None or not 0 <= reject <= 1):
        raise InputError(f"reject is {reject}; give a share such as 0.1, or a max_risk, not both.")
    table = as_table(table)
    needs_labels = certifies or method == "paper" or bool(table.label)
    reader = open_table(table, may_lack_labels=not needs_labels)
    num_classes = len(reader.schema.classes)
    check_count(reader, num_classes, "classes", MAX_FITTED_CLASSES)
    # Read the costs and strata first, so that a fault in them is reported before the slow steps.
    (costs, review), strata = (
        read_costs(reader, table, cost, review_cost),
        extras.strata(reader, per),
    )
    reader = with_features(reader, table)
    whole, rows = reader.labelled(progress, required=needs_labels)
    outliers = None
    if ood is not None:
        other = reader._replace(source=table.source(ood))
        other = other._replace(source=feature_choice.beside(other))
        outliers = other.gather(lambda piece: other.unlabelled(piece, progress))

    # The split into training and certifying rows ignores the key, because trying seeds until one
    # certifies would void the promise.
    rng = np.random.default_rng(0)
    trains, witnesses = set_aside(rng, rows, num_classes) if certifies else (may_train(rows), None)
    train = rows.among(trains)
    chosen = choose_unlabelled(may_teach(whole, rows, witnesses), method, num_classes)
    drawn = draw_rows(whole.size, REFERENCE_ROWS, len(reader.schema.box_classes))
    both = read_rows(reader, whole, rows, chosen | drawn, progress)
    unlabelled, sample = (take(both, mask[chosen | drawn]) for mask in (chosen, drawn))
    wrapper = fit_rows(
        key, train, outliers, reader.class_map, num_classes, method, options, unlabelled
    )
    wrapper = with_schema(wrapper, reader)
    if priced:
        wrapper = with_costs(wrapper, costs, review=review)
    found = None
    if witnesses is None:
        wrapper = with_reference(wrapper, sample, rows)
    else:
        found = certify_rows(
            wrapper,
            rows,
            witnesses,
            max_risk,
            delta,
            like_training=True,
            sets=sets,
            per=strata,
            classes=reader.schema.classes,
            sample=sample,
        )
        wrapper = found.wrapper
    notes = tuple(fit_notes(wrapper, reader, whole, rows))
    counts = int(wrapper.label_counts.sum()), int(chosen.sum())
    result = Fit(wrapper, *counts, _summarise(wrapper), notes, certification=found)
    if reject is None:
        return result
    uncertainty = _typical_uncertainty(wrapper, whole, train, drawn, sample)
    wrapper = wrapper.with_threshold(fraction_threshold(uncertainty, reject))
    share = float(np.mean(uncertainty >= wrapper.threshold))
    ties = abs(share - reject) * len(uncertainty) > 1
    found = found and dataclasses.replace(found, wrapper=wrapper)
    return dataclasses.replace(
        result, wrapper=wrapper, rejected_share=share, ties=ties, certification=found
    )


def _typical_uncertainty(
    wrapper: Wrapper, whole: Batch, train: Labelled, drawn: np.ndarray, sample: Batch
) -> np.ndarray:
    """The uncertainties that a random sample of new rows would have.

    A labelled training row contributes its held-out score. `sample` holds the random rows that the
    mask `drawn` picks from the `whole` table.
    """
    held_out = wrapper.held_out.typical()
    positions, uncertainty = held_out.rows, held_out.uncertainty.copy()
    if (held_out.random.all() and len(positions) >= _FEWEST_SHARE_ROWS) or (
        whole.labels >= 0
    ).all():
        own = np.searchsorted(train.positions, positions)
        batch, unknown = take(train.batch, own), held_out.tied
    else:
        # The labels are few or stand for only part of the table, and a share needs no labels.
        held_out, usable = wrapper.held_out, np.ones(whole.size, bool)
        usable[np.setdiff1d(train.positions, held_out.rows)] = False
        chosen, batch = usable & drawn, take(sample, usable[drawn])
        left_out = np.full(whole.size, np.nan, np.float32)
        left_out[held_out.rows] = np.where(held_out.tied, np.nan, held_out.uncertainty)
        unknown = np.isnan(uncertainty := left_out[chosen])
    # Rows with no held-out score are scored as usual. So are rows whose inputs repeat, because new
    # rows with those inputs will get exactly that score.
    if unknown.any():
        inputs = inputs_for(wrapper, take(batch, unknown))
        uncertainty[unknown] = score_inputs(wrapper.model, inputs).uncertainty
    return uncertainty


def _summarise(wrapper: Wrapper) -> HeldOutSummary | None:
    held_out = wrapper.held_out.typical()
    if len(held_out.uncertainty) < _FEWEST_SUMMARY_ROWS:
        return None
    theirs, suggested = held_out.prediction_correct, held_out.suggestion_correct
    ours = held_out.correct(wrapper.model.answer)
    gains, losses = (suggested & ~theirs).sum(), (theirs & ~suggested).sum()
    doubt = held_out.black_box_uncertainty
    graded = np.any((doubt > 0) & (doubt < 1))
    return HeldOutSummary(
        rows=len(theirs),
        accuracy=float(theirs.mean()),
        suggestion_accuracy=float(suggested.mean()),
        suggestion_is_better=bool(gains - losses > 2 * np.sqrt(gains + losses)),
        with_wrapper=float(rejection_metrics(held_out.uncertainty, ours, 0.1).nra),
        with_confidence=float(rejection_metrics(doubt, theirs, 0.1).nra) if graded else None,
    )
