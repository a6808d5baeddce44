"""A table's labelled rows, with which of them are copies and which are a random sample."""

from typing import NamedTuple

import numpy as np

from dirwrap.rows.batch import Batch, Output, take
from dirwrap.rows.class_map import map_output
from dirwrap.rows.copies import Copies, find_copies, first_equal
from dirwrap.rows.provenance import trace_labels


class Labelled(NamedTuple):
    """`N` labelled rows.

    Attributes:
        batch: The rows.
        positions: Each row's position in the whole table.
        output: The black box's class and confidence, in the user's classes.
        copies: Which rows are copies of each other.
        random: Whether each row belongs to a random sample of the table.
        doubts: Messages that say why some labels could not be taken for a random sample.
    """

    batch: Batch
    positions: np.ndarray
    output: Output
    copies: Copies
    random: np.ndarray
    doubts: tuple[str, ...]

    def among(self, rows: np.ndarray) -> "Labelled":
        """The rows that a mask or an array of positions selects."""
        batch, positions, output, random = take((*self[:3], self.random), rows)
        return Labelled(batch, positions, output, self.copies.among(rows), random, self.doubts)

    def group_firsts(self) -> np.ndarray:
        """For each row, the position of the first row in its group, or its own if it has none."""
        return first_equal(self.batch.groups, missing=0)


def outline(batch: Batch, class_map: np.ndarray | None) -> Batch:
    """A batch cut down to a few numbers a row, so that a whole large table fits in memory.

    It has no features and no probabilities. Its answers and confidences are in the user's classes.
    """
    output = map_output(batch.output, class_map)._replace(probabilities=None)
    return batch._replace(features=np.zeros((batch.size, 0), np.float32), output=output)


def labelled_rows(batch: Batch, class_map: np.ndarray | None) -> Labelled:
    """The labelled rows of a table that is wholly in memory."""
    return gather_labelled(outline(batch, class_map), take(batch, batch.labels >= 0))


def gather_labelled(table: Batch, batch: Batch) -> Labelled:
    """Combine the `outline` of a whole `table` with `batch`, its labelled rows in full."""
    positions = np.flatnonzero(table.labels >= 0)
    output, provenance = take(table.output, positions), trace_labels(table)
    copies = find_copies(batch, output)
    random = provenance.random[positions]
    return Labelled(batch, positions, output, copies, random, provenance.doubts)
