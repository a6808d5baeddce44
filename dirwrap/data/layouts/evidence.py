"""Read the black box's output from a table in any layout.

A row's answer may be missing, or may differ from its most probable class. Its evidence may cover
only some of the classes, and is then completed to probabilities that sum to 1.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from dirwrap import _checks
from dirwrap._checks import InputError
from dirwrap.data import cells, numeric
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.layouts import lists
from dirwrap.data.parsing import class_numbers
from dirwrap.data.schema import Schema
from dirwrap.data.values import as_python
from dirwrap.rows.batch import Output

NO_DATA = "remove that row, which holds no data"
_FOOTERS = ("total", "totals", "grand_total", "sum", "average", "```")
_OVERSHOOT = 0.005  # Rounding to two decimals can add this much to a probability.


def read_output(fields: Fields, schema: Schema) -> Output:
    """The black box's output for one piece of a table, in the black box's own classes."""
    output = _READERS[schema.output](fields, schema)
    if len(output.predicted) and output.predicted[-1] < 0:
        # A last row of totals has no answer either, but must not count as a failed call.
        last = fields.frame.iloc[-1:, 0]
        is_footer = cells.key(last.iloc[0]).rstrip(":") in _FOOTERS
        cells.require(last, np.array([not is_footer]), NO_DATA)
    return output


def _class_alone(fields: Fields, schema: Schema) -> Output:
    column = fields.column(schema.columns.prediction, "add it, or name it with --prediction")
    return Output(class_numbers(column, schema.box_classes, answers=True))


def _class_and_confidence(fields: Fields, schema: Schema) -> Output:
    predicted = _class_alone(fields, schema).predicted
    answered = predicted >= 0
    frame = fields.columns([schema.columns.confidence], "name it with --confidence")[answered]
    stated = _one_probability(frame, schema.scale)
    cells.require(frame, ~np.isnan(stated), numeric.NUMBER_REMEDY)
    # Log-probabilities are exempt, since a language model spends some on words that are no class.
    if len(schema.box_classes) == 2 and schema.scale == "plain":
        remedy = (
            "of two classes the predicted one has 0.5 or more, so give its own probability, or "
            "list further classes with --classes"
        )
        cells.require(frame, stated >= 0.5 - _OVERSHOOT, remedy)
    confidence = np.zeros(len(predicted))
    confidence[answered] = stated
    return Output(predicted, confidence)


def _one_of_two(fields: Fields, schema: Schema) -> Output:
    frame = fields.columns([schema.columns.probability], "name it with --probability")
    positive = schema.box_classes.index(schema.positive)

    def read(rows: np.ndarray) -> np.ndarray:
        chance = _one_probability(frame[rows], schema.scale)
        return np.column_stack([1 - chance, chance] if positive else [chance, 1 - chance])

    def cut(p: np.ndarray) -> np.ndarray:
        cutoff = 0.5 if schema.cutoff is None else schema.cutoff
        return np.where(p[:, positive] >= cutoff, positive, 1 - positive)

    return _combine(fields, schema, frame, read, cut)


def _column_for_each_class(fields: Fields, schema: Schema) -> Output:
    frame = _class_columns(fields, schema)
    return _combine(
        fields, schema, frame, lambda rows: _as_probabilities(frame[rows], schema.scale)
    )


def _list_of_all_classes(fields: Fields, schema: Schema) -> Output:
    name, size = schema.columns.confidence, len(schema.box_classes)
    column = fields.column(name, "name it with --confidence")
    values = [as_python(cell) or [None] * size for cell in column.tolist()]
    whole = np.array([isinstance(one, list) and len(one) == size for one in values])
    cells.require(column, whole, f"put a list of {size} numbers there, one for each class")
    frame = pd.DataFrame(values, column.index).add_prefix(f"{name} ")
    return _combine(
        fields, schema, frame, lambda rows: _as_probabilities(frame[rows], schema.scale)
    )


def _ranked(fields: Fields, schema: Schema) -> Output:
    """Read the top few classes, or votes. Entries that are no class still use up probability."""
    rows, names, numbers, stated = lists.read_entries(fields, schema.columns, schema.output)
    size, count = len(fields.frame), len(schema.box_classes)
    place = np.arange(len(rows)) - np.searchsorted(rows, rows)  # of each entry in its own list
    values = np.full((size, place.max(initial=0) + 1), np.nan)
    values[rows, place] = 1 if numbers is None else _numbers(numbers.to_frame(), schema.scale)[:, 0]
    if numbers is not None:
        cells.require(numbers, ~np.isnan(values[rows, place]), numeric.NUMBER_REMEDY)
    table = pd.DataFrame(values, fields.frame.index).add_prefix(f"{names.name} ")
    chances = _as_probabilities(table, "counts" if numbers is None else schema.scale)

    classes = class_numbers(names, schema.box_classes, answers=True)
    known = classes >= 0
    where, own = (rows[known], classes[known]), chances[rows, place][known]
    # Entries for the same class add up. Among tied classes, the first to be listed is the answer.
    listed, first = np.zeros((size, count)), np.full((size, count), np.inf)
    np.add.at(listed, where, own)
    np.minimum.at(first, where, place[known])
    best = np.where(listed == listed.max(axis=1, keepdims=True), first, np.inf)
    predicted = np.where(best.min(axis=1) < np.inf, best.argmin(axis=1), -1)
    if stated is not None:
        predicted = class_numbers(stated, schema.box_classes, answers=True)
    smallest = np.where(np.isnan(chances), 1, chances).min(axis=1)
    unspent = 1 - np.nansum(chances, axis=1)
    return _complete(np.where(first < np.inf, listed, np.nan), predicted, unspent, smallest)


_READERS: dict[str, Callable[[Fields, Schema], Output]] = {
    "class": _class_alone,
    "confidence": _class_and_confidence,
    "probability": _one_of_two,
    "probabilities": _column_for_each_class,
    "list": _list_of_all_classes,
    "ranked": _ranked,
    "stated and ranked": _ranked,
}


def _combine(
    fields: Fields,
    schema: Schema,
    frame: pd.DataFrame,
    read: Callable[[np.ndarray], np.ndarray],
    decide: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Output:
    """Combine the numbers in `frame` with the table's column of answers, if it has one.

    `read` gives the `[rows, C]` probabilities of the rows in a mask. Where the table states no
    answers, `decide` gives them from the probabilities, and the default is the most probable class.
    """
    name, stated, is_mapped = schema.columns.prediction, None, schema.predicts_user_classes
    if name and (name in fields or schema.needs_prediction):
        column = fields.column(name, "add it, or decide by the numbers with --prediction ''")
        classes = schema.classes if is_mapped else schema.box_classes
        stated = class_numbers(column, classes, answers=True)
    answered = np.ones(len(frame), bool) if stated is None else stated >= 0
    listed = np.full((len(frame), len(schema.box_classes)), np.nan)
    listed[answered] = read(answered)
    # A table of the top few classes gives the others as zeros, or leaves them empty.
    known = np.fmax(listed, 0)
    partial = ~_checks.sums_to_one(known)
    listed[partial] = np.where(known[partial] > 0, known[partial], np.nan)
    no_numbers = ~known.any(axis=1)
    if stated is not None:
        cells.require(frame.iloc[:, :1], ~(no_numbers & answered), numeric.NUMBER_REMEDY)
    if stated is not None and not is_mapped:
        predicted = stated
    else:
        predicted = Output.of(known).predicted if decide is None else decide(known)
        predicted = np.where(no_numbers, -1, predicted)
    smallest = np.ones(len(known))
    smallest[partial] = known[partial].min(axis=1, where=known[partial] > 0, initial=1)
    output = _complete(listed, predicted, 1 - known.sum(axis=1), smallest)
    return output._replace(stated=stated if is_mapped else None)


def _complete(
    listed: np.ndarray, predicted: np.ndarray, unspent: np.ndarray, smallest: np.ndarray
) -> Output:
    """Complete `[N, C]` probabilities in which the unlisted classes are NaN.

    The unlisted classes share each row's `unspent` probability, but none gets more than the
    `smallest` listed one. Whatever is still left, such as the probability of words that are no
    class, is spread over all classes. That does not raise the answer's confidence.
    """
    count, rows = listed.shape[1], np.arange(len(listed))
    p = np.where(predicted[:, None] < 0, 1 / count, listed)
    if (unlisted := np.isnan(p)).any():
        share = np.clip(unspent / np.maximum(unlisted.sum(axis=1), 1), 0, smallest)
        p = np.where(unlisted, share[:, None], p)
    totals = p.sum(axis=1)
    rest = np.where(unlisted.any(axis=1) | ~_checks.sums_to_one(p), np.maximum(1 - totals, 0), 0)
    confidence = np.where(predicted < 0, 0, p[rows, predicted] / (totals + rest))
    p = (p + rest[:, None] / count) / (totals + rest)[:, None]
    return Output(predicted, confidence.astype(np.float32), p.astype(np.float32))


def _class_columns(fields: Fields, schema: Schema) -> pd.DataFrame:
    if schema.class_columns:
        return fields.columns(schema.class_columns)
    known = set(map(cells.key, schema.box_classes))
    if new := [
        name for name in schema.columns.prefixed_classes(fields) if cells.key(name) not in known
    ]:
        raise InputError(f"The wrapper has not seen the class {listing(new)}; fit it again.")
    return fields.columns(schema.columns.prob_prefix + name for name in schema.box_classes)


def _as_probabilities(frame: pd.DataFrame, scale: str) -> np.ndarray:
    """Numbers on any scale as probabilities that sum to at most 1, with NaN for a gap."""
    values = _numbers(frame, scale)
    if scale == "logits":
        values = np.exp(values - np.nan_to_num(values, nan=-1e300).max(axis=1, keepdims=True))
    elif scale == "log":
        values = _from_logs(frame, values)
    cells.require(frame, ~(values < -1e-6), "it cannot be negative; correct it")
    values, known = np.maximum(values, 0), np.fmax(values, 0)
    totals = known.sum(axis=1)
    if scale in ("logits", "counts"):
        return values / np.where(totals > 0, totals, 1)[:, None]
    if totals.max(initial=0) > 50 and _checks.sums_to_one(known[totals > 0] / 100).all():
        return values / 100
    sums = pd.Series(totals.round(4), frame.index, name="the sum of the probabilities")
    cells.require(sums, (totals < 1) | _checks.sums_to_one(known), "it is at most 1; correct them")
    return values


def _one_probability(frame: pd.DataFrame, scale: str) -> np.ndarray:
    """One column on any scale, or of percentages, as probabilities, with NaN for a gap."""
    values = _numbers(frame, scale)[:, 0]
    given = values[~np.isnan(values)]
    if scale == "logits":
        values = 1 / (1 + np.exp(-np.maximum(values, -700)))  # A larger exponent would overflow.
    elif scale == "log":
        values = _from_logs(frame, values)
    elif len(given) and np.median(given) > 1 + _OVERSHOOT and 50 < given.max() < 100.5:
        values = values / 100
    invalid = (values < 0) | (values > 1 + _OVERSHOOT)
    cells.require(frame, ~invalid, "use a number from 0 to 1, or a percentage such as 85%")
    return np.minimum(values, 1)


def _from_logs(frame: pd.DataFrame, values: np.ndarray) -> np.ndarray:
    cells.require(frame, ~(values > _OVERSHOOT), "a log-probability is at most 0; correct it")
    return np.exp(values)


def _numbers(frame: pd.DataFrame, scale: str) -> np.ndarray:
    """The cells as numbers. The logarithm of zero becomes finite, so that it can be subtracted."""
    numbers = numeric.read(frame, gaps=True, logarithms=scale in ("log", "logits"))
    return np.maximum(numbers, -1e30)
