"""A table's labelled rows, with all that is known of where they come from."""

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
        positions: Where they stand in their table.
        output: The black box's class and confidence, in the user's classes.
        copies: Which are copies of each other.
        random, doubts: As in `Provenance`.
    """

    batch: Batch
    positions: np.ndarray
    output: Output
    copies: Copies
    random: np.ndarray
    doubts: tuple[str, ...]

    def among(self, rows: np.ndarray) -> "Labelled":
        """Some of the rows."""
        batch, positions, output, random = take((*self[:3], self.random), rows)
        return Labelled(batch, positions, output, self.copies.among(rows), random, self.doubts)

    def group_firsts(self) -> np.ndarray:
        """For each row, the position of the first in its group."""
        return first_equal(self.batch.groups, missing=0)


def outline(batch: Batch, class_map: np.ndarray | None) -> Batch:
    """A few numbers a row: no features, and only a class and confidence, in the user's classes."""
    output = map_output(batch.output, class_map)._replace(probabilities=None)
    return batch._replace(features=np.zeros((batch.size, 0), np.float32), output=output)


def labelled_rows(batch: Batch, class_map: np.ndarray | None) -> Labelled:
    """The labelled rows of a table that is wholly in memory."""
    return gather_labelled(outline(batch, class_map), take(batch, batch.labels >= 0))


def gather_labelled(table: Batch, batch: Batch) -> Labelled:
    """From the `outline` of a whole table, and its labelled rows in full."""
    positions = np.flatnonzero(table.labels >= 0)
    output, provenance = take(table.output, positions), trace_labels(table)
    copies = find_copies(batch, output)
    random = provenance.random[positions]
    return Labelled(batch, positions, output, copies, random, provenance.doubts)
