"""`fit_table`: a wrapper, and its threshold, from the labels of a table."""

import dataclasses
from collections.abc import Iterator
from typing import Literal

import jax
import numpy as np
from jax import Array

from dirwrap._checks import InputError, Progress
from dirwrap.data import feature_choice
from dirwrap.data.header import listing
from dirwrap.data.reader import Reader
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
from dirwrap.decisions.samples import may_train, set_aside
from dirwrap.decisions.thresholds import check_risk, fraction_threshold
from dirwrap.metrics.rejection import rejection_metrics
from dirwrap.rows.batch import Batch, take
from dirwrap.rows.copies import is_first
from dirwrap.rows.labelled import Labelled
from dirwrap.workflows.pools import unanswered_notes
from dirwrap.wrapper.fitting import MAX_FITTED_CLASSES, fit_rows, read_options
from dirwrap.wrapper.model import Answer, Wrapper
from dirwrap.wrapper.networks import MethodName
from dirwrap.wrapper.scoring import inputs_for, score_inputs

_SHARE_ROWS = 2000  # they measure a rejected share to about a point


@dataclasses.dataclass(frozen=True)
class HeldOutSummary:
    """How a wrapper did on `rows` held-out rows.

    Attributes:
        accuracy, suggestion_accuracy: Of the black box's class, and of the wrapper's own.
        suggestion_is_better: Whether the gap between them is more than chance explains.
        with_wrapper, with_confidence: The accuracy of the rest once a tenth of the rows are
            rejected, by the wrapper or by the black box's own confidence.
        keeps_confidence: Whether the labels showed no way to improve on that confidence.
    """

    rows: int
    accuracy: float
    suggestion_accuracy: float
    suggestion_is_better: bool
    with_wrapper: float
    with_confidence: float
    keeps_confidence: bool


@dataclasses.dataclass(frozen=True)
class Fit:
    """The result of `fit_table`.

    Attributes:
        wrapper: It remembers how the table was read.
        rows: How many rows it was fitted to. Copies that agree count once.
        held_out: An estimate of its quality.
        rejected_share: With `reject`, the share that the threshold does reject.
        ties: Whether equal scores keep that share from the one asked for.
        certification: With `max_risk`, what was certified.
        notes: Remarks on the data.
    """

    wrapper: Wrapper = dataclasses.field(repr=False)
    rows: int
    held_out: HeldOutSummary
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
    method: MethodName = "auto",
    answer: Answer = "prediction",
    ood: Origin | None = None,
    num_samples: int | Literal["default"] | None = "default",
    progress: Progress = iter,
) -> Fit:
    """Do what `dirwrap fit` does: learn a wrapper from a table's labelled rows.

    Args:
        key: A JAX random key. The command's is `jax.random.key(seed)`.
        table: A `Table`, a DataFrame or a path.
        reject: Set the threshold that rejects this share of rows. It promises no error rate.
        max_risk: Instead, keep half of the labelled rows, at most 10,000, out of training, and
            certify on them that the error among accepted rows is at most this.
        delta: The chance that the certificate is wrong.
        method: `"auto"`, or `"paper"` for that of Mena et al.
        answer: Judge the black box's `"prediction"`, or the wrapper's own `"suggestion"`.
        ood: Out-of-distribution rows to reject, laid out like the table. They need no labels.
        num_samples: Train through this many draws, or through the closed form if `None`. The
            default is 1000 for `"paper"` and the closed form for `"auto"`.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Raises:
        CertificationError: If there is a `max_risk`, and no labelled row was chosen at random.

    Example:
        >>> import pandas as pd
        >>> labels = ["spam"] * 45 + ["ham"] * 5 + ["ham"] * 25 + ["spam"] * 25
        >>> frame = pd.DataFrame({"prediction": ["spam"] * 50 + ["ham"] * 50, "label": labels})
        >>> fit_table(jax.random.key(0), frame, reject=0.5).rejected_share
        0.5
    """
    options = read_options(method, answer, num_samples, progress=progress)
    if max_risk is not None:
        check_risk(max_risk, delta)
    if reject is not None and (max_risk is not None or not 0 <= reject <= 1):
        raise InputError(f"reject is {reject}; give a share such as 0.1, or a max_risk, not both.")
    table = as_table(table)
    reader = open_table(table)
    num_classes = len(reader.schema.classes)
    check_count(reader, num_classes, "classes", MAX_FITTED_CLASSES)
    reader = with_features(reader, table)
    whole, rows = reader.labelled(progress)
    outliers = None
    if ood is not None:
        other = reader._replace(source=table.source(ood))
        other = other._replace(source=feature_choice.beside(other))
        outliers = other.gather(lambda piece: other.unlabelled(piece, progress))

    # For `jax.random.key(seed)`, this is the generator of `seed` itself.
    rng = np.random.default_rng(int.from_bytes(np.asarray(jax.random.key_data(key), ">u4").data))
    trains, witnesses = (may_train(rows), None) if max_risk is None else set_aside(rng, rows)
    train = rows.among(trains)
    wrapper = fit_rows(key, train, outliers, reader.class_map, num_classes, method, options)
    wrapper = with_schema(wrapper, reader)
    notes = (
        *reader.notes,
        *unanswered_notes(whole.output, whole.row_numbers),
        *_row_notes(reader, rows),
        *_class_notes(wrapper, reader, train),
    )
    if not wrapper.held_out.typical().random.all():
        notes += ("most labels were not chosen at random, so these figures are not the pool's.",)
    result = Fit(wrapper, int(wrapper.label_counts.sum()), _summarise(wrapper), notes)
    if max_risk is not None and witnesses is not None:
        found = certify_rows(wrapper, rows, witnesses, max_risk, delta, like_training=True)
        return dataclasses.replace(result, wrapper=found.wrapper, certification=found)
    if reject is None:
        return result
    uncertainty = _typical_uncertainty(rng, wrapper, reader, whole, train, progress)
    wrapper = wrapper.with_threshold(fraction_threshold(uncertainty, reject))
    share = float(np.mean(uncertainty >= wrapper.threshold))
    ties = abs(share - reject) * len(uncertainty) > 1
    return dataclasses.replace(result, wrapper=wrapper, rejected_share=share, ties=ties)


def _typical_uncertainty(
    rng: np.random.Generator,
    wrapper: Wrapper,
    reader: Reader,
    whole: Batch,
    train: Labelled,
    progress: Progress,
) -> np.ndarray:
    """The uncertainties that a random sample of new rows would have."""
    held_out = wrapper.held_out.typical()
    positions, uncertainty = held_out.rows, held_out.uncertainty.copy()
    if held_out.random.all() or whole.size == train.batch.size:
        own = np.searchsorted(train.positions, positions)
        batch, unknown = take(train.batch, own), held_out.tied
    else:
        # The labels stand for only part of the table, and a share needs no labels.
        chosen = rng.permutation(whole.size) < _SHARE_ROWS
        batch, held_out = reader.chosen(chosen, progress), wrapper.held_out
        left_out = np.full(whole.size, np.nan, np.float32)
        left_out[held_out.rows] = np.where(held_out.tied, np.nan, held_out.uncertainty)
        unknown = np.isnan(uncertainty := left_out[chosen])
    # New rows will fall into the same ties, whose real scores therefore count.
    if unknown.any():
        inputs = inputs_for(wrapper, take(batch, unknown))
        uncertainty[unknown] = score_inputs(wrapper.model, inputs).uncertainty
    return uncertainty


def _summarise(wrapper: Wrapper) -> HeldOutSummary:
    held_out = wrapper.held_out.typical()
    theirs, suggested = held_out.prediction_correct, held_out.suggestion_correct
    ours = held_out.correct(wrapper.model.answer)
    gains, losses = (suggested & ~theirs).sum(), (theirs & ~suggested).sum()
    return HeldOutSummary(
        rows=len(theirs),
        accuracy=float(theirs.mean()),
        suggestion_accuracy=float(suggested.mean()),
        suggestion_is_better=bool(gains - losses > 2 * np.sqrt(gains + losses)),
        with_wrapper=float(rejection_metrics(held_out.uncertainty, ours, 0.1).nra),
        with_confidence=float(rejection_metrics(held_out.black_box_uncertainty, theirs, 0.1).nra),
        keeps_confidence=bool(np.all(wrapper.model.defers)),
    )


def _row_notes(reader: Reader, rows: Labelled) -> Iterator[str]:
    if not reader.schema.features and not reader.schema.encoder:
        yield "there are no features or text, so the wrapper learns from predictions alone."
    yield from (f"{doubt}." for doubt in rows.doubts)
    if copies := np.count_nonzero(~is_first(rows.copies.originals)):
        yield f"{copies:,} labelled rows are copies or near copies of others, and count with them."
    if kept := np.count_nonzero(~may_train(rows)):
        yield f"{kept:,} labelled rows stay out of training, since a uniform sample may need them."


def _class_notes(wrapper: Wrapper, reader: Reader, train: Labelled) -> Iterator[str]:
    names = np.array(reader.schema.classes, object)
    if len(missing := names[wrapper.label_counts == 0]):
        kept = np.asarray(wrapper.model.defers)[wrapper.label_counts == 0].all()
        effect = "; rows predicted as them keep the black box's confidence" if kept else ""
        yield f"these classes have no label: {listing(missing, 100)}{effect}."
    predicted = np.isin(np.arange(len(names)), train.output.predicted)
    if len(unknown := names[~predicted & (wrapper.label_counts > 0)]):
        yield f"no labelled row is predicted as {listing(unknown)}; check the spelling."
