"""Read the labels, ids, features and other columns of one piece of a table as arrays."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dirwrap._checks import Progress
from dirwrap.data import cells, features, numeric
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.schema import Columns, Schema
from dirwrap.data.sources import Piece
from dirwrap.data.text import embed_pinned
from dirwrap.rows.batch import Mark, as_features, hash_names
from dirwrap.rows.provenance import ORDER_END

# The two columns that `dirwrap next` writes: how each row was chosen for labelling, and its place
# in the table's random order.
CHOSEN_BY = "chosen_by"
ORDER = "dirwrap_order"
_MARKS = {"": Mark.NONE, "uniform": Mark.UNIFORM, "wrapper": Mark.WRAPPER} | dict.fromkeys(
    ("auto", "thompson", "random"), Mark.SEARCH
)
_ACCURACY_MARK = re.compile(r"accuracy_([1-9][0-9]{0,5})")


def class_numbers(
    column: pd.Series, classes: Sequence[str], *, answers: bool = False
) -> np.ndarray:
    """Each cell's position in `classes`, or -1 for any other text.

    With `answers`, the cells are a black box's, and a class may have punctuation round it.
    """
    known = {cells.key(name): number for number, name in enumerate(classes)}
    codes, names = cells.spellings(column)
    numbers = [
        known.get(cells.key(name), known.get(unpunctuated(name), -1) if answers else -1)
        for name in names
    ]
    return np.array(numbers, np.int32)[codes]


def unpunctuated(name: str) -> str:
    """A name's key without the quotes, asterisks or full stop that a language model may add."""
    return cells.key(name).strip(".\"'*`")


def read_classes(fields: Fields, name: str, classes: Sequence[str]) -> np.ndarray:
    """The class numbers in a column where every cell must hold a class."""
    numbers = class_numbers(column := fields.column(name), classes)
    cells.require(column, numbers >= 0, f"the classes are {listing(classes)}, so correct it")
    return numbers


def label_column(fields: Fields, columns: Columns) -> pd.Series:
    """The label column. A spreadsheet's error, or the header of an appended table, is refused."""
    column = fields.column(columns.label)
    is_header = class_numbers(column, [columns.label]) == 0
    cells.require(column, ~is_header, "remove that repeated header")
    unknown = class_numbers(column, [columns.unlabelled]) == 0
    cells.require_readable(column[~unknown] if columns.unlabelled else column)
    return column


def read_labels(fields: Fields, schema: Schema) -> np.ndarray:
    """Class numbers, and -1 where the label is unknown or there is no such column."""
    columns, classes = schema.columns, schema.classes
    if columns.label not in fields:
        return np.full(len(fields.frame), -1, np.int32)
    column = label_column(fields, columns)
    # The two ways to say "unknown" come last, so that they override a class of the same name.
    numbers = class_numbers(column, [*classes, "", columns.unlabelled])
    remedy = (
        f"the classes are {listing(classes)}, so correct it, fit with --classes or --class-map, or "
        "name it in --unlabelled if it means unknown"
    )
    cells.require(column, numbers >= 0, remedy)
    return np.where(numbers < len(classes), numbers, -1).astype(np.int32)


def read_marks(fields: Fields) -> np.ndarray:
    """How each row was chosen for labelling, as a `Mark`, from the column `chosen_by`."""
    if CHOSEN_BY not in fields:
        return np.zeros(len(fields.frame), np.int32)
    codes, names = cells.spellings(fields.column(CHOSEN_BY))
    return np.array([_mark(cells.key(name)) for name in names], np.int32)[codes]


def next_accuracy_mark(marks: np.ndarray) -> str:
    """The text for `chosen_by` that starts a new round of `dirwrap next --target accuracy`."""
    return f"accuracy_{max(marks.max() - Mark.ACCURACY + 1, 0) + 1}"


def _mark(name: str) -> int:
    if found := _ACCURACY_MARK.fullmatch(name):
        return Mark.ACCURACY + int(found[1]) - 1
    return _MARKS.get(name, Mark.FOREIGN)


def read_order(fields: Fields) -> np.ndarray:
    """Each row's place in the random order that `dirwrap next` wrote, or 0 if it has none."""
    order = np.zeros(len(fields.frame), np.uint64)
    if ORDER in fields:
        column = fields.column(ORDER)
        filled = ~cells.matches(cells.strings(column), r"\s*")
        places = numeric.read(column[filled].to_frame())[:, 0]
        valid = (places >= 1) & (places < ORDER_END) & (places % 1 == 0)
        cells.require(column[filled], valid, "restore the number that dirwrap next wrote")
        order[filled] = places
    return order


def read_names(fields: Fields, name: str, option: str) -> np.ndarray:
    """Hashes of the ids or groups in the column that `option` names, or zeros if `name` is ""."""
    if not name:
        return np.zeros(len(fields.frame), np.uint64)
    column = fields.column(name, f"add it, or name another with {option}")
    cells.require_readable(column)
    codes, distinct = cells.distinct_strings(column)
    return hash_names(map(cells.text, distinct))[codes]


def read_features(piece: Piece, schema: Schema, progress: Progress = iter) -> np.ndarray:
    """A piece's features as float32 `[N, D]`, where `D` is 0 if the schema has none."""
    fields = Fields(piece.frame)
    if schema.encoder_pin:
        texts = fields.column(schema.columns.text, "name the text's with --text")
        return embed_pinned(map(cells.text, texts), schema.encoder_pin, progress)
    if not schema.features:
        return np.zeros((len(piece.frame), 0), np.float32)
    if schema.encodings:
        return as_features(
            "the features", features.encode(fields, schema.features, schema.encodings)
        )
    if piece.embeddings is not None:
        return as_features("embeddings", piece.embeddings)
    columns = fields.columns(schema.features, "add it, or give --embeddings FILE.npy")
    return as_features("the features", numeric.read(columns))
