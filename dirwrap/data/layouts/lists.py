"""Read cells that name several classes: the top few with their numbers, or repeated answers."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dirwrap.data import cells
from dirwrap.data.fields import Fields
from dirwrap.data.schema import Columns
from dirwrap.data.values import as_python

_DECIMAL = re.compile(r"-?\d*\.\d+([eE][-+]?\d+)?")


class Entries(NamedTuple):
    """All the entries in a column's lists, one after another. Each entry names one class.

    Attributes:
        rows: The position of each entry's row.
        names: Each entry's class, as it was written.
        numbers: Each entry's number, or `None` if the entries are votes.
        stated: Each row's answer, if another column gives that.
    """

    rows: np.ndarray
    names: pd.Series
    numbers: pd.Series | None
    stated: pd.Series | None


def kind_of(column: pd.Series) -> str:
    """What most cells hold: a "value", or a list of "numbers", "names" or "pairs" of the two."""
    if column.dtype.kind in "biuf":
        return "value"
    values = [
        cell for cell in map(as_python, column.head(1000).tolist()) if cell not in (None, "", [])
    ]
    lists = [_as_list(cell) for cell in values if isinstance(cell, list | dict)]
    if 2 * len(lists) <= len(values):
        return "value"
    parts = [part for one in lists for part in one]
    if any(isinstance(part, list | dict) for part in parts):
        return "pairs"
    # Whole numbers are classes, as in the votes [2, 0, 2].
    return "numbers" if any(isinstance(part, float) for part in parts) else "names"


def read_entries(fields: Fields, columns: Columns, layout: str) -> Entries:
    """The entries of a table whose `layout` is "ranked" or "stated and ranked"."""
    column, stated = fields.column(columns.prediction, "name it with --prediction"), None
    if layout == "stated and ranked":
        column, stated = fields.column(columns.confidence, "name it with --confidence"), column
    lists = [_as_list(as_python(cell)) for cell in column.tolist()]
    rows = np.repeat(np.arange(len(lists)), [len(one) for one in lists])
    names: list[Any] = [part for one in lists for part in one]
    numbers: list[Any] | None = None
    if any(isinstance(part, list | dict) for part in names):
        pairs = list(map(_as_pair, names))
        remedy = "give one class and one number in each entry, or pick them with JMESPath"
        cells.require(column.iloc[rows], np.array([pair is not None for pair in pairs]), remedy)
        names, numbers = map(list, zip(*filter(None, pairs), strict=True))
    elif stated is None and columns.confidence in fields:  # The numbers are in a second list.
        column = fields.column(columns.confidence)
        own = [_as_list(as_python(cell)) for cell in column.tolist()]
        own = [two if one else [] for one, two in zip(lists, own, strict=True)]
        same = np.array([len(one) == len(two) for one, two in zip(lists, own, strict=True)])
        cells.require(column, same, f"give one number for each class in {columns.prediction}")
        numbers = [part for one in own for part in one]

    def series(values: list[Any]) -> pd.Series:
        return pd.Series(values, column.index[rows], object, column.name)

    return Entries(rows, series(names), None if numbers is None else series(numbers), stated)


def _as_list(cell: Any) -> list[Any]:
    """A cell's entries. A dict such as `{"cat": 0.9, "dog": 0.1}` has one for each class."""
    if isinstance(cell, dict):
        by_class = all(part is None or _is_number(part) for part in cell.values())
        return [list(pair) for pair in cell.items() if pair[1] is not None] if by_class else [cell]
    if not isinstance(cell, list):
        return [] if cell is None or cell == "" else [cell]
    # A Hugging Face pipeline that is called on a batch of one wraps its result in another list.
    wrapped = len(cell) == 1 and isinstance(cell[0], list) and _as_pair(cell[0]) is None
    return _as_list(cell[0]) if wrapped else cell


def _as_pair(entry: Any) -> tuple[object, object] | None:
    """The class and the number in an entry such as `{"label": "cat", "score": 0.9}`."""
    if not isinstance(entry, dict | list | tuple):
        return None
    parts = list(entry.values()) if isinstance(entry, dict) else entry
    texts, numbers = [x for x in parts if isinstance(x, str)], list(filter(_is_number, parts))
    if len(texts) == len(numbers) == 1:
        return texts[0], numbers[0]
    # If both are text, or both are numbers, the one with a decimal point is the number.
    if isinstance(entry, dict) and len(parts) == 2:
        for name, number in parts, parts[::-1]:
            if isinstance(name, str | int) and _has_point(number) and not _has_point(name):
                return name, number
    return None


def _has_point(value: object) -> bool:
    return isinstance(value, float) or (isinstance(value, str) and bool(_DECIMAL.fullmatch(value)))


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
