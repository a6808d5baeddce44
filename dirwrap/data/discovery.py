"""Work out how to read a table that no wrapper has seen: its layout, and its classes."""

import contextlib
import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, numeric, values
from dirwrap.data.classes import (
    Pairs,
    check_missing_labels,
    count_names,
    distinct,
    infer_classes,
    map_weights,
    read_class_map,
    without_stray_text,
)
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.layouts import advice, detection, evidence, lists
from dirwrap.data.layouts.detection import Layout
from dirwrap.data.parsing import class_numbers, label_column
from dirwrap.data.reader import Reader
from dirwrap.data.schema import Columns, Schema
from dirwrap.data.sources import Source


def discover(
    source: Source,
    columns: Columns,
    *,
    scale: str = "plain",
    classes: Sequence[str] = (),
    class_map: Source | None = None,
    average: bool = False,
    positive: str | None = None,
    cutoff: float | None = None,
) -> Reader:
    """Find the black box's output and the classes, and return a reader that has no features yet.

    The layout comes from the first piece of the table. The whole table is read only if the layout
    does not name the classes. `scale` is as in `Schema`, and the other options as in `Table`.
    """
    pairs = [] if class_map is None else read_class_map(class_map)
    with source.naming_errors(), contextlib.closing(source.pieces(columns.is_header)) as pieces:
        first = Fields(next(pieces).frame)
        layout, notes = _layout_or_advice(first, columns, scale, classes, pairs)
        if (positive is not None or cutoff is not None) and layout.output != "probability":
            raise InputError(
                "--positive and --cutoff are about one column; name it with --probability."
            )
        columns = layout.columns
        if cutoff is not None:
            columns = dataclasses.replace(columns, prediction="")
        stated = first.column(columns.prediction) if columns.prediction in first else None
        numbers = detection.sample_numbers(first, layout)
        scale = detection.check_scale(numbers, layout, scale)
        if layout.output == "list":  # Nothing in a list says which class each place is for.
            seen = [key for key, _ in pairs] or detection.some_names(first, columns)
            own = () if pairs else classes
            layout = layout._replace(
                box_classes=own or detection.list_classes(numbers, seen, stated)
            )
        rest = () if layout.box_classes and not pairs else (Fields(one.frame) for one in pieces)
        answers, labels = _tally_names(
            itertools.chain([first], rest), layout._replace(columns=columns)
        )
        if positive is not None and not pairs:  # It is a class even if no row names it.
            answers[positive] += 1
        classes, box_classes = _choose_classes(layout, answers, labels, classes, pairs, source)
        class_columns = layout.class_columns
        if class_columns:
            by_key = dict(zip(map(cells.key, layout.box_classes), class_columns, strict=True))
            class_columns = [by_key.get(cells.key(name), name) for name in box_classes]
        schema = Schema(columns, classes, box_classes, layout.output, scale, class_columns)
        if layout.output == "probability":
            positive = _choose_positive(box_classes, positive, numbers, stated)
            schema = dataclasses.replace(schema, positive=positive, cutoff=cutoff)
        elif layout.output == "confidence" and stated is not None and scale == "plain":
            _refuse_one_class_probability(columns, numbers, stated)
        if layout.output in ("probability", "probabilities", "list") and cutoff is None:
            schema = _with_stated_answers(first, schema, stated)
        _refuse_units(first, schema)
        weights = map_weights(pairs, box_classes, classes, average=average) if pairs else None
    return Reader(source, schema, weights, notes)


def _layout_or_advice(
    first: Fields, columns: Columns, scale: str, classes: Sequence[str], pairs: Pairs
) -> tuple[Layout, tuple[str, ...]]:
    """The layout, or an error that suggests options.

    A note comes with the layout if a column that it ignores seems to hold the black box's numbers.
    """
    seen = [key for key, _ in pairs] or classes or detection.some_names(first, columns)
    try:
        layout = detection.find_layout(first, columns, seen)
    except detection.NoAnswers as error:
        options = advice.suggest(first.frame, columns)
        if options.keys() & {"prediction", "probability"}:
            raise InputError(
                f"{error}; it seems to need {_needed_options(first, columns, options)}"
            ) from None
        raise InputError(
            f"{error}; name the black box's with --prediction, --probability or --prob-prefix."
        ) from None
    if layout.output != "class":
        return layout, ()
    options = advice.suggest(first.frame, columns) if columns.confidence else {}
    options.pop("label", None)
    if scale != "plain":
        remedy = advice.spell(options) or "--confidence, --probability or --prob-prefix"
        raise InputError(f"No option names the black box's numbers; use {remedy}")
    note = f"only the black box's class is read; for its numbers, try {advice.spell(options)}"
    return layout, (note,) if options else ()


def _needed_options(first: Fields, columns: Columns, options: dict[str, str]) -> str:
    """The suggested options, without a confidence if the rest would find every probability."""
    named: dict[str, str] = {
        name: options[name] for name in ("label", "prediction") if name in options
    }
    columns = dataclasses.replace(columns, **named)
    with contextlib.suppress(InputError):
        layout = detection.find_layout(first, columns, detection.some_names(first, columns))
        if layout.output in ("probabilities", "list"):
            return advice.spell(named)
    return advice.spell(options)


def _tally_names(pieces: Iterable[Fields], layout: Layout) -> tuple[Counter[str], Counter[str]]:
    """How often each name occurs as an answer, and how often as a label."""
    answers, labels, columns = Counter[str](), Counter[str](), layout.columns
    for fields in pieces:
        if layout.output == "ranked":
            answers += count_names(lists.read_entries(fields, columns, "ranked").names)
        elif columns.prediction in fields:
            answers += count_names(fields.column(columns.prediction))
        if columns.label in fields:
            labels += count_names(label_column(fields, columns))
    for counts in answers, labels:
        for name in [name for name in counts if cells.key(name) == cells.key(columns.unlabelled)]:
            del counts[name]
    return answers, labels


def _choose_classes(
    layout: Layout,
    answers: Counter[str],
    labels: Counter[str],
    listed: Sequence[str],
    pairs: Pairs,
    source: Source,
) -> tuple[list[str], list[str]]:
    """The user's classes and the black box's. `listed` are those that the user gave, if any."""
    box_classes = list(layout.box_classes)
    if pairs:
        theirs, ours = (Counter(filter(None, side)) for side in zip(*pairs, strict=True))
        if not listed:
            check_missing_labels(labels, [*ours, *answers])
        classes = list(listed) or distinct(labels + ours)
        if not box_classes:
            known = set(map(cells.key, [*theirs, *listed]))
            kept = Counter({name: n for name, n in answers.items() if cells.key(name) in known})
            kept = kept if listed else without_stray_text(answers, labels, [*theirs, *ours])
            box_classes = distinct(kept + theirs)
    elif box_classes:
        # A header has "cat_food" for the class "Cat food", so the cells' spelling is preferred.
        spelt = {cells.key(name): name for name, _ in (answers + labels).most_common()[::-1]}
        classes = box_classes = list(listed) or [spelt.get(cells.key(n), n) for n in box_classes]
    else:
        classes = list(listed) or infer_classes(answers, labels, numbered=source.is_archive)
        box_classes = classes
    if not 2 <= len(set(map(cells.key, classes))) == len(classes):
        raise InputError(
            f"Its classes are {listing(classes) or 'unknown'}; give two or more, each once, as one "
            "probability column a class or with --classes."
        )
    return classes, box_classes


def _choose_positive(
    classes: Sequence[str], given: str | None, numbers: np.ndarray, stated: pd.Series | None
) -> str:
    """Which of two classes a single probability belongs to. `stated` are the table's answers."""
    if len(classes) != 2:
        raise InputError(
            f"--probability is for two classes, but there are {listing(classes)}; correct them or "
            "--positive, or use --confidence if it is the predicted class's."
        )
    chances = numbers[:, 0] if numbers.size else np.zeros(0)
    cut = None if stated is None else detection.class_above_cutoff(chances, stated)
    if given is None:
        if found := detection.positive_class(classes, cut):
            return found
        raise InputError(
            f"The probability may be of either of {listing(classes)}; say which with --positive."
        )
    if cut and cells.key(cut) != cells.key(given):
        remedy = advice.spell({"positive": cut})
        raise InputError(f"The answer is {cut!r} where the probability is high; use {remedy}")
    for name in classes:
        if cells.key(name) == cells.key(given):
            return name
    raise InputError(f"--positive is {given!r}; use one of {listing(classes)}.")


def _refuse_one_class_probability(columns: Columns, numbers: np.ndarray, stated: pd.Series) -> None:
    """Refuse a confidence that is really the probability of one class, whatever the answer."""
    if (numbers < 0.495).any() and (above := detection.class_above_cutoff(numbers[:, 0], stated)):
        remedy = advice.spell({"probability": columns.confidence, "positive": above})
        raise InputError(
            f"{columns.confidence} is always the probability of {above!r}; use {remedy}"
        )


def _refuse_units(first: Fields, schema: Schema) -> None:
    """Refuse a row of units, such as "%", under the header. It would pass for a failed call."""
    head = first.frame.head(20)
    output = evidence.read_output(Fields(head), schema)
    if len(head) > 2 and output.predicted[0] < 0:
        head = head.iloc[:, :200]
        is_number = values.map_cells(numeric.looks_numeric, head, bool)
        words = [cells.key(cell) not in {"", *cells.MISSING} - {"-"} for cell in head.iloc[0]]
        units = is_number[1:].all(axis=0) & ~is_number[0] & words
        # A failed call would have words elsewhere too, such as its id, its text or its label.
        if (units == words).all():
            cells.require(head.head(1), ~units, evidence.NO_DATA)


def _with_stated_answers(first: Fields, schema: Schema, stated: pd.Series | None) -> Schema:
    """Record how the `stated` answers relate to the probabilities.

    If there are none, but a column under another name holds answers that differ from the most
    probable class, ask the user to name it. Ignoring it would judge the wrong answers.
    """
    columns = schema.columns
    by_numbers = dataclasses.replace(schema, columns=dataclasses.replace(columns, prediction=""))
    if stated is not None:
        theirs, ours = (
            class_numbers(stated, one, answers=True) for one in (schema.box_classes, schema.classes)
        )
        if np.sum(ours >= 0) > np.sum(theirs >= 0):
            return dataclasses.replace(schema, needs_prediction=True, predicts_user_classes=True)
        if (theirs < 0).all() and (found := list(count_names(stated))):
            raise InputError(
                f"Its answers, such as {listing(found, 3)}, are not the classes of its numbers, "
                f"{listing(schema.box_classes, 3)}; pair those with yours in a --class-map."
            )
        return dataclasses.replace(
            schema, needs_prediction=_overrules_numbers(first, by_numbers, theirs)
        )
    for name in map(str, first.frame.columns if columns.prediction else ()):
        if detection.ANSWER_NAME.search(cells.key(name)) and not columns.has_role(name):
            theirs = class_numbers(first.column(name), schema.box_classes, answers=True)
            if (
                np.mean(theirs >= 0) > 0.9
                and name not in schema.class_columns
                and _overrules_numbers(first, by_numbers, theirs)
            ):
                remedy = advice.spell({"prediction": name})
                raise InputError(f"{name} is not always the most probable class; add {remedy}")
    return schema


def _overrules_numbers(first: Fields, by_numbers: Schema, stated: np.ndarray) -> bool:
    """Whether the stated answer of some row is not that row's most probable class."""
    answered = stated >= 0
    p = evidence.read_output(Fields(first.frame[answered]), by_numbers).probabilities
    assert p is not None
    return bool((p[np.arange(len(p)), stated[answered]] < p.max(axis=1)).any())
