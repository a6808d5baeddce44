"""From a table's rows to the `Pool` that an assessment takes, allowing for missing answers."""

from collections.abc import Iterator

import numpy as np

from dirwrap._checks import InputError
from dirwrap._names import counted
from dirwrap.assessment.pool import Pool
from dirwrap.rows.batch import Batch, Output, take
from dirwrap.rows.copies import first_equal, is_first

NO_ANSWER = "(no answer)"


def as_pool(outline: Batch, usable: np.ndarray, num_classes: int) -> Pool:
    """All rows, with only the labels in the mask `usable`, and only the first label of each id.

    The pool has one more class than the table. Rows without an answer are predicted as that class,
    which is never a label, so they count as wrong.
    """
    labels, rows = np.full_like(outline.labels, -1), np.flatnonzero(usable)
    rows = rows[is_first(first_equal(outline.ids[rows], missing=0))]
    labels[rows] = outline.labels[rows]
    predicted = outline.output.predicted % (num_classes + 1)
    return Pool(predicted, outline.output.confidence, labels, num_classes + 1)


def answered(pool: Pool) -> Pool:
    """The result of `as_pool`, without the rows that have no answer and their class."""
    if not (kept := pool.predicted < pool.num_classes - 1).any():
        raise InputError("No row has an answer among the classes; check --prediction.")
    return Pool(*take(pool[:3], kept), pool.num_classes - 1)


def unanswered_notes(output: Output, row_numbers: np.ndarray) -> Iterator[str]:
    """A note on the rows in which the black box gave none of the classes, if there are any."""
    if len(rows := row_numbers[output.predicted < 0]):
        subject = counted(len(rows), "row has", "rows have")
        yield (
            f"{subject} no answer among the classes, which counts as wrong; the first "
            f"is row {rows[0]}. If a class is missing, list them all with --classes."
        )
