"""From a table's outline to the pool that the assessment's models take."""

from collections.abc import Iterator

import numpy as np

from dirwrap._checks import InputError
from dirwrap.assessment.pool import Pool
from dirwrap.rows.batch import Batch, Output, take
from dirwrap.rows.copies import first_equal, is_first

NO_ANSWER = "(no answer)"


def as_pool(table: Batch, usable: np.ndarray, num_classes: int) -> Pool:
    """All rows, with only their `usable` labels, of which an id has one at most.

    Rows without an answer are predicted as one more class, which is never right.
    """
    labels, rows = np.full_like(table.labels, -1), np.flatnonzero(usable)
    rows = rows[is_first(first_equal(table.ids[rows], missing=0))]
    labels[rows] = table.labels[rows]
    predicted = table.output.predicted % (num_classes + 1)
    return Pool(predicted, table.output.confidence, labels, num_classes + 1)


def answered(pool: Pool) -> Pool:
    """The result of `as_pool`, without the rows that have no answer and their class."""
    if not (kept := pool.predicted < pool.num_classes - 1).any():
        raise InputError("No row has an answer among the classes; check --prediction.")
    return Pool(*take(pool[:3], kept), pool.num_classes - 1)


def unanswered_notes(output: Output, row_numbers: np.ndarray) -> Iterator[str]:
    if len(rows := row_numbers[output.predicted < 0]):
        yield (
            f"{len(rows):,} rows have no answer among the classes, and count as wrong; the first "
            f"is row {rows[0]}. If a class is missing, list them all with --classes."
        )
