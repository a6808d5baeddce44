"""From a table's outline to the pool that the assessment's models take."""

from collections.abc import Sequence

import numpy as np

from dirwrap.assessment.pool import Pool
from dirwrap.rows.batch import Batch
from dirwrap.rows.copies import first_equal, is_first


def as_pool(table: Batch, usable: np.ndarray, classes: Sequence[str]) -> tuple[Pool, list[str]]:
    """The pool with only its `usable` labels, and its classes' names.

    If some rows map to no class, the names end with one for them. An id has one label at most.
    """
    predicted, confidence, _ = table.output
    names = [*classes, *["(unmapped)"] * bool(predicted.min() < 0)]
    labels, rows = np.full_like(table.labels, -1), np.flatnonzero(usable)
    rows = rows[is_first(first_equal(table.ids[rows], missing=0))]
    labels[rows] = table.labels[rows]
    return Pool(predicted % len(names), confidence, labels, len(names)), names
