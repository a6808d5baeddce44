"""Guess from a table's first rows which options would read it.

A guess is only ever shown in a message. It never decides how a table is read.
"""

import contextlib
import json
import re
import shlex
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, numeric
from dirwrap.data.classes import count_names
from dirwrap.data.fields import Fields
from dirwrap.data.layouts import lists
from dirwrap.data.layouts.detection import (
    ANSWER_NAME,
    NUMBER_NAME,
    class_above_cutoff,
    find_layout,
    sample_numbers,
)
from dirwrap.data.schema import Columns
from dirwrap.data.values import as_python

_LABEL_NAME = re.compile(r"(^|_)(labels?|truth|true|target|actual|gold|observed|y|class)$")
_ROWS, _MOST_COLUMNS, _DEEPEST = 200, 200, 10


def suggest(frame: pd.DataFrame, columns: Columns) -> dict[str, str]:
    """The options to add, such as `{"prediction": "guess"}`. A flag has the value ""."""
    fields = Fields(frame.head(_ROWS))
    paths = {path: fields.column(path) for path in _paths(fields)}
    options: dict[str, str] = {}
    label = columns.label if columns.label in fields else _guess_label(paths)
    if label and label != columns.label:
        options["label"] = label
    classes = set(map(cells.key, count_names(fields.column(label)))) if label else set()
    answer = columns.prediction if columns.prediction in fields else None
    if answer is None and (answer := _guess_answer(paths, label, classes)):
        options["prediction"] = answer
    if answer is None or (kind := lists.kind_of(fields.column(answer))) == "value":
        options |= _guess_numbers(fields, paths, answer, classes)
    elif kind == "pairs":
        values = sample_numbers(fields, find_layout(fields, Columns(prediction=answer), ()))
        options |= {"log-probs": ""} if (values < 0).any() else {}
    return options


def spell(options: dict[str, str]) -> str:
    """Options as they would be typed in a shell."""
    parts = ([f"--{name}", value] if value else [f"--{name}"] for name, value in options.items())
    return shlex.join(word for part in parts for word in part)


def _paths(fields: Fields) -> Iterator[str]:
    """The name of each column, or for a nested one, a JMESPath expression for each value in it."""

    def inside(path: str, value: Any, depth: int) -> Iterator[str]:
        if depth < _DEEPEST and isinstance(value, list) and len(value) == 1:
            yield from inside(f"{path}[0]", value[0], depth + 1)
        elif depth < _DEEPEST and isinstance(value, dict) and not _all_fractions(value):
            for key, part in value.items():
                yield from inside(f"{path}.{_quoted(key)}", part, depth + 1)
        elif value is not None:
            yield path

    for name in map(str, fields.frame.columns[:_MOST_COLUMNS]):
        with contextlib.suppress(InputError):  # The name may be empty, or may repeat.
            values = list(map(as_python, fields.column(name).head(20).tolist()))
            paths = {path: None for value in values for path in inside(_quoted(name), value, 0)}
            yield from (name if path == _quoted(name) else path for path in list(paths)[:50])


def _guess_label(paths: dict[str, pd.Series]) -> str | None:
    names = (path for path in paths if not ANSWER_NAME.search(cells.key(path)) and "." not in path)
    return next((path for path in names if _LABEL_NAME.search(cells.key(path))), None)


def _guess_answer(paths: dict[str, pd.Series], label: str | None, classes: set[str]) -> str | None:
    """The path whose values most often name a class. A name such as "y_pred" breaks a tie."""

    def merit(path: str) -> tuple[float, bool]:
        column, named = paths[path], bool(ANSWER_NAME.search(cells.key(path)))
        names, rows = column, np.arange(len(column))
        if lists.kind_of(column) in ("names", "pairs"):
            try:
                alone = Fields(column.to_frame("prediction"))
                rows, names, *_ = lists.read_entries(alone, Columns(), "ranked")
            except InputError:
                return 0, False
        hits = np.isin(cells.keys(names), list(classes))
        share = len(set(rows[hits])) / len(column)
        # Any column of 0 and 1 would match numbered classes, so its name must fit as well.
        if not classes or all(name.isdigit() for name in classes):
            share = float(named and (share > 0.5 or not classes))
        return round(share, 1), named

    merits = {path: merit(path) for path in paths if path != label}
    best = max(merits, key=merits.__getitem__, default=None)
    return best if best and merits[best][0] >= 0.25 else None


def _guess_numbers(
    fields: Fields, paths: dict[str, pd.Series], answer: str | None, classes: set[str]
) -> dict[str, str]:
    """The options that name the black box's number. One nested beside the answer is preferred."""
    named = [path for path in paths if NUMBER_NAME.search(cells.key(path.rpartition(".")[2]))]
    for path in sorted(named, key=lambda one: -_shared_steps(one, answer or "")):
        if lists.kind_of(paths[path]) != "value":
            continue
        try:
            values = numeric.read(paths[path].to_frame(), gaps=True)[:, 0]
        except InputError:
            continue
        given = values[~np.isnan(values)]
        if not (given % 1).any():
            continue
        if answer and "log" in path.lower() and given.max() <= 1e-3:
            return {"confidence": path, "log-probs": ""}
        if given.min() < 0 or given.max() > 1.005:
            continue
        if (
            answer
            and given.min() < 0.5
            and (above := class_above_cutoff(values, fields.column(answer)))
        ):
            return {"probability": path, "positive": above}
        if answer:
            return {"confidence": path}
        if len(classes) in (0, 2):
            return {"probability": path}
    return {}


def _shared_steps(path: str, other: str) -> int:
    return sum(a == b for a, b in zip(path.split("."), other.split("."), strict=False))


def _all_fractions(value: dict) -> bool:
    return len(value) > 1 and all(isinstance(part, float) for part in value.values())


def _quoted(name: str) -> str:
    return name if name.isidentifier() and name.isascii() else json.dumps(name)
