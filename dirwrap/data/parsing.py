"""From a piece of a table to the arrays that the library takes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import special

from dirwrap import _checks
from dirwrap._checks import InputError, Progress
from dirwrap.data import cells
from dirwrap.data.header import Header, listing
from dirwrap.data.schema import Schema
from dirwrap.data.sources import Piece
from dirwrap.data.text import embed_pinned
from dirwrap.rows.batch import Mark, Output, as_features, hash_names
from dirwrap.rows.provenance import ORDER_END

CHOSEN_BY = "chosen_by"
ORDER = "dirwrap_order"
_MARKS = {"": Mark.NONE, "uniform": Mark.UNIFORM} | dict.fromkeys(
    ("auto", "thompson", "random"), Mark.SEARCH
)


def read_output(header: Header, schema: Schema) -> Output:
    """The black box's output, in its own classes."""
    if schema.output in ("probabilities", "logits"):
        return Output.of(_probabilities(header, schema))
    predicted = read_predicted(header, schema.columns.prediction, schema.box_classes)
    return Output(predicted, _confidence(header, schema) if schema.output == "confidence" else None)


def read_predicted(header: Header, name: str, classes: Sequence[str]) -> np.ndarray:
    """A column of classes with none missing."""
    column = header.column(name, "add it, or correct the option that names it")
    predicted = _class_numbers(column, classes)
    cells.require(column, predicted >= 0, "fill in the class, or remove the row")
    return predicted


def read_labels(header: Header, schema: Schema) -> np.ndarray:
    """Class numbers, and -1 where the label is empty or there is no such column."""
    if schema.columns.label not in header:
        return np.full(len(header.frame), -1, np.int32)
    cells.require_readable(column := header.column(schema.columns.label))
    return _class_numbers(column, schema.classes)


def read_marks(header: Header) -> np.ndarray:
    """The `Mark` of each row."""
    if CHOSEN_BY not in header:
        return np.zeros(len(header.frame), np.int8)
    codes, names = cells.spellings(header.column(CHOSEN_BY))
    return np.array([_MARKS.get(cells.key(name), Mark.FOREIGN) for name in names], np.int8)[codes]


def read_order(header: Header) -> np.ndarray:
    """Each row's place in the random order that `next` wrote, or 0."""
    order = np.zeros(len(header.frame), np.uint64)
    if ORDER in header:
        column = header.column(ORDER)
        filled = (column.astype("str").fillna("").str.strip() != "").to_numpy()
        places = cells.numbers(column[filled].to_frame())[:, 0]
        valid = (places >= 1) & (places < ORDER_END) & (places % 1 == 0)
        cells.require(column[filled], valid, "restore the number that dirwrap next wrote")
        order[filled] = places
    return order


def read_names(header: Header, name: str, option: str) -> np.ndarray:
    """Hashes of the ids or groups in the column `name`, or zeros if no column is named."""
    if not name:
        return np.zeros(len(header.frame), np.uint64)
    column = header.column(name, f"add it, or name another with {option}")
    codes, distinct = pd.factorize(column.astype("str").fillna(""))
    return hash_names(map(cells.unescaped, distinct.tolist()))[codes]


def read_features(piece: Piece, schema: Schema, progress: Progress = iter) -> np.ndarray:
    """Float32 `[N, D]`, where `D` is 0 if the wrapper uses no features."""
    header = Header(piece.frame)
    if schema.encoder_pin:
        texts = header.column(schema.columns.text, "name the text's with --text")
        return embed_pinned(map(cells.text, texts), schema.encoder_pin, progress)
    if not schema.features:
        return np.zeros((len(piece.frame), 0), np.float32)
    if piece.embeddings is not None:
        return as_features("embeddings", piece.embeddings)
    columns = header.columns(schema.features, "add it, or give --embeddings FILE.npy")
    return as_features("the features", cells.numbers(columns))


def _class_numbers(column: pd.Series, classes: Sequence[str]) -> np.ndarray:
    known = {"": -1} | {cells.key(name): number for number, name in enumerate(classes)}
    codes, names = cells.spellings(column)
    numbers = np.array([known.get(cells.key(name), -2) for name in names], np.int32)[codes]
    remedy = (
        f"the classes are {listing(classes)}, so correct it, or fit with --classes or --class-map"
    )
    cells.require(column, numbers > -2, remedy)
    return numbers


def _confidence(header: Header, schema: Schema) -> np.ndarray:
    frame = header.columns([schema.columns.confidence], "name it with --confidence")
    confidence = cells.numbers(frame)[:, 0]
    if confidence.min() > 1 and 50 < confidence.max() <= 100:
        confidence = confidence / 100
    valid = (confidence >= 0) & (confidence <= 1 + 1e-6)
    cells.require(frame, valid, "use a number from 0 to 1, or a percentage such as 85%")
    if len(schema.box_classes) == 2:
        remedy = (
            "of two classes the predicted one has 0.5 or more, so give its own probability, or "
            "list further classes with --classes"
        )
        cells.require(frame, confidence >= 0.495, remedy)
    return np.minimum(confidence, 1)


def _probabilities(header: Header, schema: Schema) -> np.ndarray:
    columns, classes = schema.columns, schema.box_classes
    known = set(map(cells.key, classes))
    if new := [
        name for name in header.suffixes(columns.prob_prefix) if cells.key(name) not in known
    ]:
        raise InputError(f"The wrapper has not seen the class {listing(new)}; fit it again.")
    frame = header.columns(columns.prob_prefix + name for name in classes)
    p = cells.numbers(frame)
    if schema.output == "logits":
        p = special.softmax(p, axis=1)
    else:
        p = p / 100 if _checks.sums_to_one(p / 100).all() else p
        remedy = "probabilities are not negative and sum to 1, so if these are logits, add --logits"
        cells.require(frame, p >= -1e-6, remedy)
        totals = pd.Series(p.sum(axis=1).round(4), frame.index, name="the sum of the probabilities")
        cells.require(totals, _checks.sums_to_one(p), remedy)
    if columns.prediction in header:
        # The stated class settles a tie that rounding made.
        predicted = read_predicted(header, columns.prediction, classes)
        p = p * (1 + 1e-6 * (predicted[:, None] == np.arange(len(classes))))
        remedy = (
            "another class is more probable, so ignore one: --prediction '' or --prob-prefix ''"
        )
        cells.require(header.column(columns.prediction), p.argmax(axis=1) == predicted, remedy)
    return _checks.predictions(p, len(classes))
