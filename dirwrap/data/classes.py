"""Work out which of the names in a table are its classes, and read a class map."""

import shlex
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dirwrap._checks import MAX_CLASSES, InputError
from dirwrap._names import counted
from dirwrap.data import cells
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.parsing import unpunctuated
from dirwrap.data.schema import Columns
from dirwrap.data.sources import Source
from dirwrap.rows.class_map import class_weights

Pairs = Sequence[tuple[str, str]]
"""A class map by name: a class of the black box's, and the user's class for it or "" for none."""

# The labels are taken to show every class once a further label has only this chance to be new.
_UNSEEN_CHANCE = 0.05


def count_names(column: pd.Series) -> Counter[str]:
    """How often each spelling occurs in a column. Empty cells are left out."""
    counts = Counter[str]()
    codes, names = cells.spellings(column)
    for name, count in zip(names, np.bincount(codes, minlength=len(names)).tolist(), strict=True):
        counts[name] += count * bool(name)
    return +counts


def distinct(counts: Counter[str]) -> list[str]:
    """The commonest spelling of each class, sorted in natural order."""
    names = {cells.key(name): name for name in sorted(counts, key=lambda n: (counts[n], n))}
    if len(names) > MAX_CLASSES:
        raise InputError(f"It has {len(names)} classes; at most {MAX_CLASSES} are allowed.")
    return sorted(names.values(), key=cells.natural_order)


def without_stray_text(
    answers: Counter[str], labels: Counter[str], known: Sequence[str] = ()
) -> Counter[str]:
    """The answers that are classes, without the other text that a language model also writes.

    While the labels are too few to have shown every class, any answer could be a class. After that,
    an answer that is neither a label nor `known` is stray text if it occurs only once, has more
    words than any label, or is a label with punctuation. If there are far more such answers than
    classes, all of them are stray.
    """
    keys = set(map(cells.key, [*labels, *known]))
    others = {name for name in answers if cells.key(name) not in keys}
    stray = {name for name in others if cells.key(name) in cells.MISSING} if labels else set()
    # By Good and Turing's estimate, the chance that the next label is a new class is the share of
    # labels whose class occurs once. One is added to that count, so that few labels prove nothing.
    singletons = sum(count == 1 for count in labels.values())
    if singletons + 1 <= _UNSEEN_CHANCE * labels.total():
        most_spaces = max(key.count("_") for key in keys)
        if any(map(str.isdigit, keys)):  # Among numbered classes, any other number is a class too.
            others = {name for name in others if not name.isdigit()}
        stray |= {
            name
            for name in others
            if answers[name] == 1
            or cells.key(name).count("_") > most_spaces
            or unpunctuated(name) in keys
        }
        # Answers that passed those tests count twice here, because only this test can catch them.
        if len(others) + len(others - stray) > 2 * len(keys):
            stray |= others
    return Counter({name: count for name, count in answers.items() if name not in stray})


def check_missing_labels(labels: Counter[str], classes: Sequence[str]) -> None:
    """Refuse a label such as `NA`, which may mean "unknown", unless it is one of `classes`."""
    known = set(map(cells.key, classes))
    for name, count in labels.items():
        if cells.key(name) in cells.MISSING | {"-1"} and cells.key(name) not in known:
            subject = counted(count, "label is", "labels are")
            raise InputError(
                f"{subject} {name!r}, which is never predicted; leave unknown labels "
                f"empty, list all classes with --classes if it is one, or else add --unlabelled "
                f"{shlex.quote(name)}"
            )


def infer_classes(answers: Counter[str], labels: Counter[str], *, numbered: bool) -> list[str]:
    """The classes of a table that does not list them, from its answers and labels.

    With `numbered`, as in an .npz, the classes are all numbers from 0 to the largest that occurs.
    """
    if numbered:
        count = max(2, 1 + max(map(int, answers + labels), default=0))
        return distinct(Counter(map(str, range(min(count, MAX_CLASSES + 1)))))
    check_missing_labels(labels, list(answers))
    if labels and answers and set(map(unpunctuated, labels)).isdisjoint(map(unpunctuated, answers)):
        raise InputError(
            f"No label, such as {listing(labels, 3)}, is ever predicted, as are "
            f"{listing(answers, 3)}; pair them with --class-map, or list all with --classes."
        )
    classes = distinct(without_stray_text(answers, labels) + labels)
    # "yes" and "yes." may be one class as a language model spells it, or two classes.
    twins: dict[str, str] = {}
    for name in classes:
        if (twin := twins.setdefault(unpunctuated(name), name)) != name:
            raise InputError(
                f"Both {twin!r} and {name!r} occur; spell the class one way, pair them with "
                "--class-map, or list both with --classes."
            )
    return classes


def read_class_map(source: Source) -> list[tuple[str, str]]:
    """The `Pairs` in a table with the columns `prediction` and `label`."""
    with source.naming_errors():
        remedy = "head the black box's classes 'prediction', and yours 'label'"
        return [
            (cells.spelling(theirs), cells.spelling(ours))
            for piece in source.pieces(Columns().is_header)
            for theirs, ours in Fields(piece.frame).columns(("prediction", "label"), remedy).values
        ]


def map_weights(
    pairs: Pairs, box_classes: Sequence[str], classes: Sequence[str], *, average: bool
) -> np.ndarray:
    """The class map as a `[box_classes, classes]` matrix. See `class_weights` for `average`."""
    theirs, ours = ({cells.key(n): i for i, n in enumerate(x)} for x in (box_classes, classes))
    listed = {cells.key(name) for name, _ in pairs}
    # A class that has the same name on both sides needs no entry.
    pairs = [*pairs, *((name, name) for name in theirs.keys() & ours.keys() - listed)]
    if missing := [name for name in box_classes if cells.key(name) not in listed | ours.keys()]:
        raise InputError(
            f"The class map lacks {listing(missing)}; add it, with an empty label for none."
        )
    matrix = np.zeros((len(theirs), len(ours)))
    for source, target in pairs:
        if cells.key(source) not in theirs or (target and cells.key(target) not in ours):
            raise InputError(
                f"The class map's {source!r} or {target!r} is not a class; correct it."
            )
        if target:
            matrix[theirs[cells.key(source)], ours[cells.key(target)]] = 1
    return class_weights(matrix, average=average)
