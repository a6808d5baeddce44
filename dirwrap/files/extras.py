"""Further inputs to an assessment: a column of groups, a rival's classes, costs and titles."""

from collections.abc import Sequence

import numpy as np

from dirwrap.files import cells, rows
from dirwrap.files.dataset import Dataset
from dirwrap.files.schema import Columns, Header
from dirwrap.files.sources import Source


def groups(dataset: Dataset, column: str) -> tuple[np.ndarray, list[str]]:
    """Each row's group, and the groups' names. Empty cells form a group too."""
    spelt = dataset.gather(lambda piece: cells.spelt(Header(piece.frame).column(column)))
    spellings, codes = np.unique(spelt, return_inverse=True)
    _, first, merged = np.unique(
        [cells.key(name) for name in spellings], return_index=True, return_inverse=True
    )
    return merged[codes], [name or "(empty)" for name in spellings[first]]


def other_predictions(dataset: Dataset, column: str) -> np.ndarray:
    """A second black box's classes, which must be named as the user's are."""
    classes = dataset.schema.classes
    return dataset.gather(lambda piece: rows.read_predicted(Header(piece.frame), column, classes))


def class_titles(dataset: Dataset) -> list[str]:
    """Names to show for the numbered classes of an .npz, if it has `class_names`."""
    if not dataset.source.is_archive or dataset.class_map is not None:
        return []
    with dataset.source.naming_errors(), np.load(dataset.source.path) as archive:
        titles = np.ravel(archive.get("class_names", ())).astype(str).tolist()
    by_number = {str(number): title for number, title in enumerate(titles)}
    return [by_number.get(name, name) for name in dataset.schema.classes]


def costs(source: Source, classes: Sequence[str]) -> np.ndarray:
    """`[predicted, true]` costs. A pair that is not listed costs 1 if wrong, and 0 if right."""
    matrix = 1 - np.eye(len(classes))
    with source.naming_errors():
        for piece in source.pieces(Columns().is_header):
            header = Header(piece.frame)
            pair = [rows.read_predicted(header, name, classes) for name in ("prediction", "label")]
            matrix[*pair] = cost = cells.numbers(header.columns(["cost"]))[:, 0]
            cells.require(
                header.column("cost"), matrix[*pair] == cost, "its pair has another; keep one"
            )
    return matrix
