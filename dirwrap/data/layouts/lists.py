"""Cells that name several classes: the top few with their numbers, or repeated answers."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dirwrap.data import cells
from dirwrap.data.fields import Fields
from dirwrap.data.schema import Columns
from dirwrap.data.values import as_python


class Entries(NamedTuple):
    """The classes that `N` cells name, one after another.

    Attributes:
        rows: The position of each entry's row.
        names: Each entry's class, as it was written.
        numbers: Its number, or `None` if the entries are votes.
        stated: `[N]` answers, if a column gives them apart from the entries.
    """

    rows: np.ndarray
    names: pd.Series
    numbers: pd.Series | None
    stated: pd.Series | None


def kind_of(column: pd.Series) -> str:
    """What most cells hold: a "value", or a list of "numbers", "names" or "pairs" of the two."""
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
    """Read a table whose `Schema.output` is "ranked", or "stated and ranked"."""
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
    elif stated is None and columns.confidence in fields:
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
    if isinstance(cell, dict):
        by_class = all(part is None or _is_number(part) for part in cell.values())
        return [list(pair) for pair in cell.items() if pair[1] is not None] if by_class else [cell]
    if not isinstance(cell, list):
        return [] if cell is None or cell == "" else [cell]
    # A call on a batch of one wraps its result in another list.
    wrapped = len(cell) == 1 and isinstance(cell[0], list) and _as_pair(cell[0]) is None
    return _as_list(cell[0]) if wrapped else cell


def _as_pair(entry: Any) -> tuple[str, float] | None:
    """The one text and the one number in an entry such as `{"label": "cat", "score": 0.9}`."""
    if not isinstance(entry, dict | list | tuple):
        return None
    parts = list(entry.values()) if isinstance(entry, dict) else entry
    texts, numbers = [x for x in parts if isinstance(x, str)], list(filter(_is_number, parts))
    return (texts[0], numbers[0]) if len(texts) == len(numbers) == 1 else None


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
