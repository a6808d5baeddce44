"""Turn the columns named in `--features` into numbers, even if they hold categories or gaps."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, numeric
from dirwrap.data.fields import Fields
from dirwrap.data.layouts import lists

_MOST_CATEGORIES = 256
_ROWS_FOR_A_MEDIAN = 100_000

Encodings = Mapping[str, Mapping[str, Any]]
"""For each column, its `categories`, or else its `median` and whether it `has_gaps`."""


def learn_encodings(pieces: Iterable[Fields], names: Sequence[str]) -> Encodings:
    """Learn how to encode each named column. A single column of lists needs no encoding."""
    kinds: dict[str, str] = {}
    counts, gaps = {name: Counter[str]() for name in names}, set[str]()
    values: dict[str, list[float]] = {name: [] for name in names}
    for fields in pieces:
        for name in names:
            column = fields.column(name, "correct --features")
            present = column[~cells.find_gaps(column)]
            if len(present) < len(column):
                gaps.add(name)
            if len(present) and name not in kinds:
                kinds[name] = _kind(present)
            if kinds.get(name) == "categories":
                counts[name].update(cells.keys(present))
        of_numbers = [name for name in names if kinds.get(name) == "number"]
        if of_numbers and min(len(values[name]) for name in of_numbers) < _ROWS_FOR_A_MEDIAN:
            block = numeric.read(fields.columns(of_numbers), gaps=True)
            for name, numbers in zip(of_numbers, block.T, strict=True):
                values[name] += numbers[~np.isnan(numbers)].tolist()
    if "list" in kinds.values() and len(names) == 1:
        return {}
    encodings: dict[str, dict[str, Any]] = {}
    for name in names:
        common = [key for key, count in counts[name].most_common(_MOST_CATEGORIES) if count > 1]
        if kinds.get(name) == "number":
            encodings[name] = {"median": float(np.median(values[name])), "has_gaps": name in gaps}
        elif common:
            encodings[name] = {"categories": sorted(common) + [""] * (name in gaps)}
        else:
            raise InputError(
                f"The feature {name!r} is not a number, and none of its values repeats; remove it "
                "from --features."
            )
    return encodings


def encode(fields: Fields, names: Sequence[str], encodings: Encodings) -> np.ndarray:
    """The named columns as `[N, D]` numbers.

    The numeric columns come first, with each gap filled by the column's median. Then comes a flag
    for "missing" for each of them that had gaps in training, and then a flag for each category. A
    category that training did not see sets no flag.
    """
    of_numbers = [name for name in names if "median" in encodings[name]]
    parts = []
    if of_numbers:
        numbers = numeric.read(frame := fields.columns(of_numbers), gaps=True)
        numeric.require_clear_points(frame, fields.frame)
        medians, has_gaps = (
            [encodings[name][key] for name in of_numbers] for key in ("median", "has_gaps")
        )
        parts += [np.where(np.isnan(numbers), medians, numbers), np.isnan(numbers[:, has_gaps])]
    for name in names:
        if categories := encodings[name].get("categories"):
            column = fields.column(name)
            keys = np.where(cells.find_gaps(column), "", cells.keys(column))
            parts.append(
                pd.Index(list(categories)).get_indexer(keys)[:, None] == np.arange(len(categories))
            )
    return np.hstack(parts, dtype=np.float64)


def column_names(names: Sequence[str], encodings: Encodings) -> list[str]:
    """For each column that `encode` returns, the name of the table's column that it came from."""
    own = [(name, encodings.get(name, {})) for name in names]
    return [
        *(name for name, one in own if "categories" not in one),
        *(name for name, one in own if one.get("has_gaps")),
        *(name for name, one in own for _ in one.get("categories", ())),
    ]


def _kind(present: pd.Series) -> str:
    if lists.kind_of(present) != "value":
        return "list"
    # A few typing mistakes must not turn numbers into categories. They are reported when read.
    return "number" if numeric.looks_numeric(present.head(1000)).mean() > 0.5 else "categories"
