"""Read a table as batches of rows, in as many passes as a workflow needs."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from dirwrap._checks import InputError, Progress
from dirwrap.data import parsing
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.layouts.evidence import read_output
from dirwrap.data.schema import Schema
from dirwrap.data.sources import Piece, Source
from dirwrap.rows.batch import Batch, join, take
from dirwrap.rows.labelled import Labelled, gather_labelled, outline

T = TypeVar("T")

# A small language model can answer with something other than a class in over half of its rows. So a
# table is taken to be misread only if far more than half have no answer.
_MOST_UNANSWERED = 0.75
_FEWEST_ROWS = 20


class Reader(NamedTuple):
    """A table together with the way to read it.

    Attributes:
        source: The file or DataFrame.
        schema: Its columns and classes.
        class_map: `[black box's classes, user's classes]` weights, if the classes differ. Batches
            hold the black box's own classes, and `map_output` applies this.
        notes: Remarks for the user, from working out the schema.
    """

    source: Source
    schema: Schema
    class_map: np.ndarray | None = None
    notes: tuple[str, ...] = ()

    def check_answers(self, unanswered: int, rows: int) -> None:
        """Refuse a table in which the black box hardly ever gives one of the classes."""
        if rows >= _FEWEST_ROWS and unanswered > _MOST_UNANSWERED * rows:
            raise InputError(
                f"{self.source.name}: {unanswered:,} of its {rows:,} rows have no answer among the "
                f"classes {listing(self.schema.box_classes)}; check that --prediction names the "
                "black box's answers, or fit with a --class-map that pairs them with the classes."
            )

    def each(self, read: Callable[[Piece], T]) -> Iterator[T]:
        """Apply `read` to each piece in turn. An error in it gains the file's name."""
        for piece in self.source.pieces(self.schema.columns.is_header):
            with self.source.naming_errors():
                result = read(piece)
            yield result

    def gather(self, read: Callable[[Piece], T]) -> T:
        """Apply `read` to every piece, and join the resulting arrays along their rows."""
        return join(list(self.each(read)))

    def unlabelled(self, piece: Piece, progress: Progress = iter) -> Batch:
        """A piece's features and output. Its labels and other columns are not read or checked."""
        output = read_output(Fields(piece.frame), self.schema)
        return Batch.of(parsing.read_features(piece, self.schema, progress), output)

    def outline(self) -> Batch:
        """All rows, without their features or probabilities, and in the user's classes."""
        return self._join_outlines(self.each(lambda piece: self._outline(self._featureless(piece))))

    def labelled(
        self, progress: Progress = iter, *, required: bool = True
    ) -> tuple[Batch, Labelled]:
        """The `outline` of all rows, and the labelled rows in full.

        Only the labelled rows' features are read or embedded. With `required`, a table that has no
        labels is refused.
        """

        def read(piece: Piece) -> tuple[tuple[Batch, int], Batch | None]:
            if required:
                remedy = "add labels, or name them with --label"
                Fields(piece.frame).require(self.schema.columns.label, remedy)
            batch, full = self._featureless(piece), None
            if (known := batch.labels >= 0).any():
                features = parsing.read_features(piece.among(known), self.schema, progress)
                full = take(batch, known)._replace(features=features)
            return self._outline(batch), full

        outlines, parts = zip(*self.each(read), strict=True)
        if required and not any(parts):
            raise InputError(f"{self.source.name}: No row has a label; label some rows first.")
        table, found = self._join_outlines(outlines), [part for part in parts if part]
        # With no labels, the batch is empty, and takes its shapes from the table's first row.
        found = found or [take(self.chosen(np.arange(table.size) == 0), slice(0))]
        return table, gather_labelled(table, join(found))

    def chosen(self, mask: np.ndarray, progress: Progress = iter) -> Batch:
        """The features and output of the rows for which `mask`, over the whole table, is true."""
        start = 0

        def read(piece: Piece) -> Batch | None:
            nonlocal start
            own = mask[start : (start := start + len(piece.frame))]
            return self.unlabelled(piece.among(own), progress) if own.any() else None

        return join([part for part in self.each(read) if part])

    def _outline(self, batch: Batch) -> tuple[Batch, int]:
        """A piece's outline, and how many of its rows have no answer."""
        # They are counted before the class map, because a class that maps to none is no fault.
        return outline(batch, self.class_map), int(np.sum(batch.output.predicted < 0))

    def _join_outlines(self, parts: Iterable[tuple[Batch, int]]) -> Batch:
        outlines, unanswered = zip(*parts, strict=True)
        table = join(outlines)
        self.check_answers(sum(unanswered), table.size)
        return table

    def _featureless(self, piece: Piece) -> Batch:
        fields, columns, index = Fields(piece.frame), self.schema.columns, piece.frame.index
        return Batch(
            features=np.zeros((len(index), 0), np.float32),
            output=read_output(fields, self.schema),
            labels=parsing.read_labels(fields, self.schema),
            ids=parsing.read_names(fields, columns.id, "--id"),
            groups=parsing.read_names(fields, columns.group, "--group"),
            marks=parsing.read_marks(fields),
            order=parsing.read_order(fields),
            row_numbers=index.to_numpy(),
        )
