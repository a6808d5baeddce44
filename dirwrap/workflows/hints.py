"""What an assessment can learn from a table beyond each row's answer, confidence and label.

These hints are which rows are copies of each other, which classes came second, and the forecast of
a wrapper that is fitted to the features.
"""

import dataclasses
from typing import NamedTuple

import numpy as np
import pandas as pd
from jax import Array

from dirwrap._checks import InputError, Progress
from dirwrap._keys import host_generator
from dirwrap.assessment.confusions import Hints
from dirwrap.assessment.mistakes import RunnersUp
from dirwrap.assessment.performance import hints_from
from dirwrap.data import cells
from dirwrap.data.fields import Fields
from dirwrap.data.reader import Reader
from dirwrap.data.sources import Piece
from dirwrap.data.table import Table, with_features
from dirwrap.rows.batch import Batch, join, take
from dirwrap.rows.class_map import map_output
from dirwrap.rows.copies import find_copies, first_equal, linked
from dirwrap.rows.labelled import Labelled, gather_labelled
from dirwrap.wrapper.fitting import MAX_FITTED_CLASSES, choose_unlabelled, fit_default
from dirwrap.wrapper.scoring import inputs_for, score_inputs

# With fewer labels a wrapper learns too little, and with more the intervals are narrow without it.
_LABELS_FOR_A_WRAPPER = range(20, 10_001)
# The wrapper forecasts a sample of the unlabelled rows, with some from every predicted class.
_MOST_UNLABELLED = 20_000
_FEWEST_OF_A_CLASS = 10


class Reading(NamedTuple):
    """The result of `read_hints`.

    Attributes:
        kept: `[N]`; the rows that the hints describe. That is all, unless a sample stands for the
            unlabelled rows of a long table.
        hints: The hints on those rows.
        used_features: Whether the hints include a wrapper's forecast.
        notes: Why the features were not used, if they could not be read.
    """

    kept: np.ndarray
    hints: Hints
    used_features: bool
    notes: tuple[str, ...]


def read_hints(
    key: Array, reader: Reader, table: Table, outline: Batch, *, learn: bool, progress: Progress
) -> Reading:
    """Read the table again for its hints. With `learn`, its features may train a wrapper."""
    labelled = outline.labels >= 0
    notes: tuple[str, ...] = ()
    count = int(np.count_nonzero(labelled))
    learn &= count in _LABELS_FOR_A_WRAPPER and 2 * count <= outline.size
    learn &= len(reader.schema.classes) <= MAX_FITTED_CLASSES
    try:
        if count and (found := _from_features(key, reader, table, outline, learn, progress)):
            return found
    except InputError as error:
        # The assessment is valid without features, so only those that the user named must work.
        if len(table.features) or table.encoder or table.embeddings is not None:
            raise
        notes = (f"the features are not used. {error}",)
    rows = take(outline, labelled)
    texts = _equal_texts(reader, labelled)
    originals = find_copies(rows, rows.output).originals if texts is None else texts
    return _without_wrapper(reader, outline, originals)._replace(notes=notes)


def _from_features(
    key: Array, reader: Reader, table: Table, outline: Batch, learn: bool, progress: Progress
) -> Reading | None:
    """The hints of a table with features, or `None` if it has none that are worth reading.

    Without `learn`, the features only serve to find copies, which does not justify embedding text.
    """
    featured = with_features(reader, table) if learn else _with_numeric_features(reader, table)
    if not (featured.schema.features or featured.schema.encoder):
        return None
    labelled = outline.labels >= 0
    stands_for = _sample_unlabelled(host_generator(key), outline) if learn else labelled
    kept = stands_for > 0
    read = featured.chosen(kept, progress)
    batch = take(outline, kept)._replace(features=read.features, output=read.output)
    rows = gather_labelled(outline, take(batch, labelled[kept]))
    predicted = outline.output.predicted[kept]
    hints = _forecast(key, featured, rows, batch, predicted, progress) if learn else None
    if hints is None:
        return _without_wrapper(reader, outline, rows.copies.originals)
    clusters = take(_clusters(outline, rows.copies.originals), kept)
    return Reading(kept, hints._replace(clusters=clusters, stands_for=stands_for[kept]), True, ())


def _with_numeric_features(reader: Reader, table: Table) -> Reader:
    """Like `with_features`, but ignoring any text, so that no encoder is loaded."""
    columns = dataclasses.replace(reader.schema.columns, text="")
    reader = reader._replace(schema=dataclasses.replace(reader.schema, columns=columns))
    return with_features(reader, dataclasses.replace(table, encoder=None))


def _forecast(
    key: Array,
    reader: Reader,
    rows: Labelled,
    batch: Batch,
    predicted: np.ndarray,
    progress: Progress,
) -> Hints | None:
    """Fit a wrapper to the labelled `rows`, and forecast the true class of each row in `batch`.

    A labelled row gets its held-out forecast, since one that had seen the row's own label would
    seem better than it is. The result is `None` if the fit had too many labels to hold them all
    out.
    """
    count, known = len(reader.schema.classes), batch.labels >= 0
    others = take(batch, choose_unlabelled(~known, "auto", count))
    wrapper = fit_default(key, rows, others, reader.class_map, count, progress)
    # Find each labelled row among the held-out ones. A copy takes the place of its original.
    places = np.full(rows.positions[-1] + 1, -1)
    places[wrapper.held_out.rows] = np.arange(len(wrapper.held_out.rows))
    if ((places := places[rows.positions[rows.copies.originals]]) < 0).any():
        return None
    probabilities = np.array(score_inputs(wrapper.model, inputs_for(wrapper, batch)).mean)
    held_out = wrapper.held_out.mean[places]
    residual = (rows.batch.labels[:, None] == np.arange(count)) - held_out
    # The leverage is how far the fit moves towards a row's own label, as a share of the distance.
    # The further it moves, the noisier its forecast is, and the wider the intervals must be.
    moved = probabilities[known] - held_out
    leverage = np.vdot(moved, residual) / (np.vdot(residual, residual) + 1)
    probabilities[known] = held_out
    return hints_from(probabilities, predicted)._replace(leverage=float(np.clip(leverage, 0, 0.5)))


def _sample_unlabelled(generator: np.random.Generator, outline: Batch) -> np.ndarray:
    """Sample the unlabelled rows of each predicted class, and give how many rows each stands for.

    A labelled row stands for itself alone, and a row outside the sample for none.
    """
    rows = generator.permutation(np.flatnonzero(outline.labels < 0))
    rows = rows[np.argsort(outline.output.predicted[rows], kind="stable")]
    _, starts, sizes = np.unique(
        outline.output.predicted[rows], return_index=True, return_counts=True
    )
    wanted = np.ceil(sizes * _MOST_UNLABELLED / len(rows)).clip(_FEWEST_OF_A_CLASS).clip(max=sizes)
    taken = np.arange(len(rows)) < np.repeat(starts + wanted, sizes)
    stands_for = np.ones(outline.size)
    stands_for[rows] = taken * np.repeat(sizes / wanted, sizes)
    return stands_for


def _without_wrapper(reader: Reader, outline: Batch, originals: np.ndarray) -> Reading:
    hints = Hints(runners_up=_runners_up(reader, outline), clusters=_clusters(outline, originals))
    return Reading(np.ones(outline.size, bool), hints, False, ())


def _runners_up(reader: Reader, outline: Batch) -> RunnersUp | None:
    """The classes that the black box put next after its answer, if it gives probabilities.

    They suggest where a wrong row belongs, which is already known if there are two classes or if
    every row has a label.
    """

    def read(piece: Piece) -> RunnersUp | None:
        predicted, _, p, _ = map_output(reader.unlabelled(piece).output, reader.class_map)
        return None if p is None else RunnersUp.of(p, predicted)

    if len(reader.schema.classes) == 2 or (outline.labels >= 0).all():
        return None
    pieces = reader.each(read)
    return None if (first := next(pieces)) is None else join([first, *pieces])


def _equal_texts(reader: Reader, labelled: np.ndarray) -> np.ndarray | None:
    """For each labelled row, the first such row with the same text, if the table has texts."""
    name = reader.schema.columns.text

    def read(piece: Piece) -> np.ndarray:
        texts = np.asarray(cells.strings(Fields(piece.frame).column(name)))
        return np.where(texts == "", 0, pd.util.hash_array(texts))

    if not labelled.any() or not next(reader.each(lambda piece: name in Fields(piece.frame))):
        return None
    return first_equal(reader.gather(read)[labelled], missing=0)


def _clusters(outline: Batch, originals: np.ndarray) -> tuple[np.ndarray, ...]:
    """The ways in which rows are related: as copies, and in groups if the table has any.

    Each array gives, for every row, the first row that it is related to in that way. `originals`
    does so for the copies among the labelled rows.
    """
    copies, positions = np.arange(outline.size), np.flatnonzero(outline.labels >= 0)
    copies[positions] = positions[originals]
    if outline.ids.any():
        copies = linked(copies, first_equal(outline.ids, missing=0))
    return (copies, first_equal(outline.groups, missing=0)) if outline.groups.any() else (copies,)
