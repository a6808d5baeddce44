"""Read what some workflows need beside the rows: other columns, class titles and costs."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, numeric, parsing
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.reader import Reader
from dirwrap.data.schema import Columns
from dirwrap.data.sources import Piece, Source
from dirwrap.decisions.strata import BY_CLASS, Strata, column_strata

_REVIEW = "review"


def values(reader: Reader, column: str) -> tuple[np.ndarray, list[str]]:
    """Each row's position in a list of a column's distinct values, and that list."""
    spelt = reader.gather(lambda piece: cells.spelt(Fields(piece.frame).column(column)))
    spellings, codes = np.unique(spelt, return_inverse=True)
    _, first, merged = np.unique(
        [cells.key(name) for name in spellings], return_index=True, return_inverse=True
    )
    return merged[codes], [name or "(empty)" for name in spellings[first]]


def other_predictions(reader: Reader, column: str) -> np.ndarray:
    """A second black box's answers as class numbers, with one further number for no answer."""
    classes = reader.schema.classes
    found = reader.gather(
        lambda piece: parsing.class_numbers(
            Fields(piece.frame).column(column), classes, answers=True
        )
    )
    if (found < 0).all():
        raise InputError(f"{column} holds none of the classes {listing(classes)}; name another.")
    return np.where(found < 0, len(classes), found)


def class_titles(reader: Reader) -> list[str]:
    """Names to show for the numbered classes of an .npz, if it has `class_names`."""
    if not reader.source.is_archive or reader.class_map is not None:
        return []
    with reader.source.naming_errors(), np.load(reader.source.name) as archive:
        titles = np.ravel(archive.get("class_names", ())).astype(str).tolist()
    by_number = {str(number): title for number, title in enumerate(titles)}
    return [by_number.get(name, name) for name in reader.schema.classes]


def strata(reader: Reader, per: str | None) -> str | Strata | None:
    """What `--per` divides the rows by: "answer", "label", or the values in another column."""
    if not per or per in BY_CLASS:
        return per or None
    if cells.key(per) == cells.key(reader.schema.columns.label):
        return "label"
    spelt = reader.gather(lambda piece: cells.spelt(_per_column(piece, per)))
    return column_strata(per, *pd.factorize(spelt, sort=True))


def piece_strata(piece: Piece, per: str) -> Strata:
    """The division of one piece's rows by their values in the column `per`."""
    return column_strata(per, *cells.spellings(_per_column(piece, per)))


def costs(source: Source, classes: Sequence[str]) -> np.ndarray:
    """`[predicted, true]` costs. A pair that is not listed costs 1 if wrong, and 0 if right."""
    return costs_and_review(source, classes)[0]


def costs_and_review(
    source: Source, classes: Sequence[str]
) -> tuple[np.ndarray, np.ndarray | None]:
    """The `costs`, and the cost of a review for each true class if the table gives any.

    A row whose prediction is `review` prices a review, unless a class has that name. If its label
    is empty, the price holds for every class that has no such row of its own.
    """
    count = len(classes)
    reviews = [] if _REVIEW in map(cells.key, classes) else [_REVIEW]
    # The extra row is for a review, and the extra column is for an empty label.
    listed = np.full((count + 1, count + 1), np.nan)
    with source.naming_errors():
        for piece in source.pieces(Columns().is_header):
            header = Fields(piece.frame)
            answers = parsing.read_classes(header, "prediction", [*classes, *reviews])
            labels = parsing.class_numbers(column := header.column("label"), [*classes, ""])
            known = (labels >= 0) & ((labels < count) | (answers == count))
            cells.require(column, known, f"the classes are {listing(classes)}, so correct it")
            cost, before = numeric.read(header.columns(["cost"]))[:, 0], listed[answers, labels]
            listed[answers, labels] = cost
            agrees = (listed[answers, labels] == cost) & (np.isnan(before) | (before == cost))
            cells.require(header.column("cost"), agrees, "its pair has another; keep one")
    matrix, review = listed[:-1, :-1], np.nan_to_num(listed[-1, :-1], nan=listed[-1, -1])
    matrix = np.where(np.isnan(matrix), 1 - np.eye(count), matrix)
    return matrix, None if np.isnan(review).all() else review


def _per_column(piece: Piece, per: str) -> pd.Series:
    column = Fields(piece.frame).column(per, "add it, since --per names it")
    cells.require_readable(column)
    return column
