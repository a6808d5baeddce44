"""Further inputs to an assessment: a column's values, a rival's classes, costs and titles."""

from collections.abc import Sequence

import numpy as np

from dirwrap._checks import InputError
from dirwrap.data import cells, parsing
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.reader import Reader
from dirwrap.data.schema import Columns
from dirwrap.data.sources import Source


def values(reader: Reader, column: str) -> tuple[np.ndarray, list[str]]:
    """Each row's position among a column's values, and those values. Empty cells share one."""
    spelt = reader.gather(lambda piece: cells.spelt(Fields(piece.frame).column(column)))
    spellings, codes = np.unique(spelt, return_inverse=True)
    _, first, merged = np.unique(
        [cells.key(name) for name in spellings], return_index=True, return_inverse=True
    )
    return merged[codes], [name or "(empty)" for name in spellings[first]]


def other_predictions(reader: Reader, column: str) -> np.ndarray:
    """A second black box's classes, named as the user's are. No answer is a class after those."""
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


def costs(source: Source, classes: Sequence[str]) -> np.ndarray:
    """`[predicted, true]` costs. A pair that is not listed costs 1 if wrong, and 0 if right."""
    matrix = 1 - np.eye(len(classes))
    with source.naming_errors():
        for piece in source.pieces(Columns().is_header):
            header = Fields(piece.frame)
            pair = [parsing.read_classes(header, name, classes) for name in ("prediction", "label")]
            matrix[*pair] = cost = cells.numbers(header.columns(["cost"]))[:, 0]
            cells.require(
                header.column("cost"), matrix[*pair] == cost, "its pair has another; keep one"
            )
    return matrix
