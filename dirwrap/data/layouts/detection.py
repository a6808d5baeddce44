"""Find how a table lays out the black box's output, from its header and its first rows."""

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from dirwrap import _checks
from dirwrap._checks import InputError
from dirwrap.data import cells, numeric
from dirwrap.data.classes import count_names, distinct
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.layouts import lists
from dirwrap.data.schema import Columns
from dirwrap.data.values import as_python

# Usual names for a column of answers and for one of numbers, and usual prefixes before a class.
ANSWER_NAME = re.compile(r"(^|_)(pred|preds|predict|predicted|predictions?|y_?pred|y_?hat)(_|$)")
NUMBER_NAME = re.compile(r"prob|score|conf|^p$|^p_?1$")
_PREFIX = re.compile(r"(p|proba?s?|probability|probabilities|pred|prediction|score|conf)?[_.(]?")
# Pairs of class names in which the second is, by convention, the positive class.
_POSITIVE = {
    "0": "1",
    "-1": "1",
    "false": "true",
    "no": "yes",
    "neg": "pos",
    "negative": "positive",
}
_MOST_VOTES = 50  # Whole numbers with a larger sum may be percentages.


class NoAnswers(InputError):
    """The options name no column that holds the black box's output."""


class Layout(NamedTuple):
    """Those fields of a `Schema` that the first rows settle.

    `box_classes` is empty unless the layout itself names the classes, as a column for each does.
    """

    output: str
    columns: Columns
    class_columns: Sequence[str] = ()
    box_classes: Sequence[str] = ()


def find_layout(fields: Fields, columns: Columns, names: Sequence[str]) -> Layout:
    """The layout that the named columns have. `names` are classes to look for in the header."""
    has_answers, has_numbers = columns.prediction in fields, columns.confidence in fields
    if columns.probability:
        if lists.kind_of(fields.column(columns.probability, "correct it")) == "value":
            return Layout("probability", columns)
        columns = dataclasses.replace(columns, confidence=columns.probability, probability="")
        has_numbers = True
    elif suffixes := columns.prefixed_classes(fields):
        return _prefixed(fields, columns, suffixes, names)
    answers = lists.kind_of(fields.column(columns.prediction)) if has_answers else None
    if answers == "numbers":
        moved = dataclasses.replace(columns, confidence=columns.prediction, prediction="")
        return Layout("list", moved)
    if answers in ("names", "pairs"):
        return Layout("ranked", columns)
    if has_numbers:
        column = fields.column(columns.confidence)
        kind = lists.kind_of(column)
        if kind == "numbers" or (
            kind == "names" and not cells.matches(cells.strings(column), "(?s).*['\"].*").any()
        ):
            return Layout("list", columns)
        if has_answers:
            return Layout("confidence" if kind == "value" else "stated and ranked", columns)
        if kind != "value":
            moved = dataclasses.replace(columns, prediction=columns.confidence, confidence="")
            return Layout("ranked", moved)
    elif found := _find_unnamed(fields, columns, names):
        return found
    if not has_answers:
        found_names = listing(map(str, fields.frame.columns))
        raise NoAnswers(f"No column is named {columns.prediction!r}, among {found_names}")
    return Layout("class", columns)


def sample_numbers(fields: Fields, layout: Layout) -> np.ndarray:
    """The black box's numbers in the first rows, with NaN where one is absent or unreadable."""
    columns, frame = layout.columns, pd.DataFrame()
    if layout.output == "probabilities":
        prefixed = (columns.prob_prefix + name for name in layout.box_classes)
        frame = fields.columns(layout.class_columns or prefixed)
    elif layout.output in ("probability", "confidence"):
        frame = fields.columns([columns.probability or columns.confidence])
    elif layout.output == "list":
        values = map(as_python, fields.column(columns.confidence).tolist())
        frame = _padded([one if isinstance(one, list) else [] for one in values])
    elif layout.output != "class":
        rows, _, numbers, _ = lists.read_entries(fields, columns, layout.output)
        if numbers is not None:
            frame = _padded(numbers.groupby(rows).agg(list).tolist())
    return _sample(frame)


def check_scale(values: np.ndarray, layout: Layout, scale: str) -> str:
    """Check a `Schema.scale` against a sample of the numbers, and return the scale to use.

    Small whole numbers are taken for counts. Any other mismatch in most rows is an error, which
    names the option that fits them.
    """
    single = layout.output in ("probability", "confidence")
    if scale == "counts" and single:
        raise InputError("One count says nothing without the others; give a number for each class.")
    if scale == "logits" and layout.output == "confidence":
        raise InputError("A logit needs a column for each class, or --probability for one of two.")
    values = values[~np.isnan(values).all(axis=1)]
    if scale != "plain" or not values.size:
        return scale
    known = np.nan_to_num(values, posinf=1e30, neginf=-1e30)
    totals, negative = known.sum(axis=1), (known < -1e-6).any(axis=1)
    if negative.mean() > 0.2:
        if (known <= 1e-3).all() and (np.nansum(np.exp(values), axis=1) < 1.1).all():
            raise InputError("The black box's numbers are log-probabilities; add --log-probs.")
        if layout.output != "confidence":
            raise InputError("The black box's numbers are not probabilities; add --logits.")
    percentages = _checks.sums_to_one(known / 100).mean() > 0.5
    if single or percentages or np.mean((totals > 1) & ~_checks.sums_to_one(known)) <= 0.5:
        return scale
    if (known % 1 == 0).all() and (totals.max() <= _MOST_VOTES or not np.ptp(totals)):
        return "counts"
    logits = (
        "" if known.max() <= 1 or (known % 1 == 0).all() else ", or --logits if they are logits"
    )
    raise InputError(
        "The black box's numbers sum to more than 1; add --votes to divide each row by its sum"
        f"{logits}."
    )


def positive_class(classes: Sequence[str], above_cutoff: str | None) -> str | None:
    """Which of two classes is positive: the one `above_cutoff` if known, or else by its name."""
    if above_cutoff:
        return next((name for name in classes if cells.key(name) == cells.key(above_cutoff)), None)
    for first, second in (classes, classes[::-1]):
        if _POSITIVE.get(cells.key(first)) == cells.key(second):
            return second
    return None


def class_above_cutoff(chances: np.ndarray, answers: pd.Series) -> str | None:
    """If some cut-off on `chances` explains all the answers, the answer that is given above it."""
    names = cells.spelt(answers)[: len(chances)]
    ranges = sorted(
        (own.min(), own.max(), name)
        for name in set(names) - {""}
        if len(own := chances[(names == name) & ~np.isnan(chances)])
    )
    cuts = len(ranges) == 2 and ranges[0][1] <= ranges[1][0] and ranges[0][0] < ranges[1][1]
    return ranges[1][2] if cuts else None


def list_classes(values: np.ndarray, names: Sequence[str], answers: pd.Series | None) -> list[str]:
    """The class at each place in lists of probabilities.

    If the classes are numbers, each is its own place. Otherwise a place belongs to the class that
    is most often the answer when that place holds the largest probability.
    """
    numbers = list(map(str, range(values.shape[1])))
    if set(names) <= set(numbers):
        return numbers
    if answers is not None:
        spelt, top = (
            cells.spelt(answers)[: len(values)],
            np.nan_to_num(values, nan=-1e300).argmax(1),
        )
        votes = [Counter(spelt[top == place]).most_common(1) for place in range(len(numbers))]
        found = [one[0][0] for one in votes if one]
        if len(set(found)) == len(numbers):
            return found
    raise InputError(
        f"Its lists have {len(numbers)} numbers, and nothing says which is for which of "
        f"{listing(names)}; name the classes in the lists' order with --classes."
    )


def some_names(fields: Fields, columns: Columns) -> list[str]:
    """The class names among the first rows' labels and answers, unless those are lists."""
    found = (fields.column(name) for name in (columns.label, columns.prediction) if name in fields)
    counts = sum(
        (count_names(one) for one in found if lists.kind_of(one) == "value"), Counter[str]()
    )
    counts.pop(columns.unlabelled, None)
    return distinct(Counter(dict(counts.most_common(_checks.MAX_CLASSES))))


def _prefixed(
    fields: Fields, columns: Columns, suffixes: list[str], names: Sequence[str]
) -> Layout:
    """The layout of columns that begin with `prob_prefix`.

    A short prefix such as "p" also matches "predict" and "price". Those are left out if the columns
    that do name classes sum to 1 without them.
    """
    keys = set(map(cells.key, names))
    kept = [name for name in suffixes if cells.key(name) in keys or name.isdigit()]
    if columns.prob_prefix[-1].isalnum() and 2 <= len(kept) < len(suffixes):
        found = [columns.prob_prefix + name for name in kept]
        if _are_probabilities(fields, found):
            return Layout("probabilities", columns, found, kept)
    caught_others = len(suffixes) < len(fields.suffixes(columns.prob_prefix))
    found = [columns.prob_prefix + name for name in suffixes if caught_others]
    return Layout("probabilities", columns, found, suffixes)


def _find_unnamed(fields: Fields, columns: Columns, names: Sequence[str]) -> Layout | None:
    """Look for probabilities that no option names, in a column for each class or in lists."""
    headers = [
        name for name in map(cells.spelling, fields.frame.columns) if not columns.has_role(name)
    ]
    keys = {name: cells.key(name).removesuffix(")") for name in headers}
    prefixes = {
        key.removesuffix(cells.key(name))
        for name in names[:20]
        for key in keys.values()
        if key.endswith(cells.key(name))
    }
    by_key = {cells.key(name): name for name in names}
    for prefix in sorted(filter(_PREFIX.fullmatch, prefixes)):
        if prefix and not columns.prob_prefix:
            continue
        own = {name: key[len(prefix) :] for name, key in keys.items() if key.startswith(prefix)}
        seen = {name: by_key[key] for name, key in own.items() if key in by_key}
        # A rare class may be absent from the first rows' labels and answers, but it has a column.
        every = {
            name: by_key.get(key, name[len(prefix) :].rstrip(")"))
            for name, key in own.items()
            if key in by_key or _is_fraction(fields, name)
        }
        for found in seen, every:
            if len(found) >= 2 and _are_probabilities(fields, list(found)):
                order = sorted(found, key=lambda name: cells.natural_order(found[name]))
                return Layout("probabilities", columns, order, [found[name] for name in order])
    for name in headers if columns.confidence else ():
        if "prob" in keys[name] and lists.kind_of(fields.column(name)) == "numbers":
            return Layout("list", dataclasses.replace(columns, confidence=name))
    return None


def _padded(rows: list[list]) -> pd.DataFrame:
    return pd.DataFrame(itertools.zip_longest(*rows)).T


def _is_fraction(fields: Fields, name: str) -> bool:
    values = np.nan_to_num(numeric.parse(fields.columns([name]).head(100)), nan=-1)
    return bool(np.mean((values >= 0) & (values <= 1)) > 0.5 and (values % 1 > 0).any())


def _are_probabilities(fields: Fields, names: Sequence[str]) -> bool:
    """Whether most rows sum to 1 or 100. Columns of only 0 and 1 may be one-hot labels instead."""
    values = _sample(fields.columns(names))
    values = np.nan_to_num(values[~np.isnan(values).all(axis=1)], posinf=0, neginf=0)
    whole = _checks.sums_to_one(values) | _checks.sums_to_one(values / 100)
    return bool(len(values) and whole.mean() > 0.5 and not np.isin(values, (0, 1)).all())


def _sample(frame: pd.DataFrame) -> np.ndarray:
    """The first rows' numbers. A faulty cell is NaN here, and is reported when it is read."""
    return numeric.parse(frame.head(1000))
