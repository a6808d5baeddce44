"""A source of data together with the way to read it. It yields batches."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from dirwrap._checks import InputError, Progress
from dirwrap.data import parsing
from dirwrap.data.header import Header
from dirwrap.data.schema import Schema
from dirwrap.data.sources import Piece, Source
from dirwrap.rows.batch import Batch, join, take
from dirwrap.rows.labelled import Labelled, gather_labelled, outline

T = TypeVar("T")


class Reader(NamedTuple):
    """Its batches hold the black box's own classes, which `class_map` takes to the user's."""

    source: Source
    schema: Schema
    class_map: np.ndarray | None = None

    def each(self, read: Callable[[Piece], T]) -> Iterator[T]:
        """Apply `read` to piece after piece."""
        for piece in self.source.pieces(self.schema.columns.is_header):
            with self.source.naming_errors():
                result = read(piece)
            yield result

    def gather(self, read: Callable[[Piece], T]) -> T:
        """Join the arrays that `read` makes of all pieces."""
        return join(list(self.each(read)))

    def unlabelled(self, piece: Piece, progress: Progress = iter) -> Batch:
        """A piece's features and output, whatever its other columns hold."""
        output = parsing.read_output(Header(piece.frame), self.schema)
        return Batch.of(parsing.read_features(piece, self.schema, progress), output)

    def outline(self) -> Batch:
        """The `outline` of all rows."""
        return self.gather(lambda piece: outline(self._featureless(piece), self.class_map))

    def labelled(self, progress: Progress = iter) -> tuple[Batch, Labelled]:
        """The `outline` of all rows, and the labelled rows in full. No other row is embedded."""

        def read(piece: Piece) -> tuple[Batch, Batch | None]:
            remedy = "add labels, or name them with --label"
            Header(piece.frame).position(self.schema.columns.label, remedy)
            batch, full = self._featureless(piece), None
            if (known := batch.labels >= 0).any():
                features = parsing.read_features(piece.among(known), self.schema, progress)
                full = take(batch, known)._replace(features=features)
            return outline(batch, self.class_map), full

        outlines, parts = zip(*self.each(read), strict=True)
        if not any(parts):
            raise InputError(f"{self.source.name}: No row has a label; label some rows first.")
        table = join(outlines)
        return table, gather_labelled(table, join([part for part in parts if part]))

    def chosen(self, mask: np.ndarray, progress: Progress = iter) -> Batch:
        """The features and output of the rows in a mask over the whole table."""
        start = 0

        def read(piece: Piece) -> Batch | None:
            nonlocal start
            own = mask[start : (start := start + len(piece.frame))]
            return self.unlabelled(piece.among(own), progress) if own.any() else None

        return join([part for part in self.each(read) if part])

    def _featureless(self, piece: Piece) -> Batch:
        header, columns, index = Header(piece.frame), self.schema.columns, piece.frame.index
        return Batch(
            features=np.zeros((len(index), 0), np.float32),
            output=parsing.read_output(header, self.schema),
            labels=parsing.read_labels(header, self.schema),
            ids=parsing.read_names(header, columns.id, "--id"),
            groups=parsing.read_names(header, columns.group, "--group"),
            marks=parsing.read_marks(header),
            order=parsing.read_order(header),
            row_numbers=index.to_numpy(),
        )
