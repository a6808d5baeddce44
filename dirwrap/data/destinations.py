"""Check where a workflow writes, so that it destroys no input and no label that a user typed."""

import contextlib
import itertools
import os
from collections.abc import Generator, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, formats, values
from dirwrap.data.atomic import check_destination, replacing
from dirwrap.data.formats.writing import check_table_destination, write_table
from dirwrap.data.header import Header
from dirwrap.data.parsing import CHOSEN_BY
from dirwrap.data.reader import Reader
from dirwrap.data.sources import Piece, Source


def check_output(path: str | os.PathLike, inputs: Iterable[Path]) -> None:
    """Fail before any work if `path` cannot be written, or would destroy one of the `inputs`."""
    target = check_destination(path)
    if target.exists() and any(one.exists() and target.samefile(one) for one in inputs):
        raise InputError(f"Writing {path} would destroy an input; choose another name.")


def check_model_output(path: Path, inputs: Iterable[Path]) -> None:
    """Check the path for a wrapper, which must not replace any table or array of embeddings."""
    check_output(path, inputs)
    if path.exists() and (formats.table_suffix(path) or path.suffix.lower() == ".npy"):
        raise InputError(f"Writing {path} would destroy data; end the name with .dirwrap.")


def check_page_output(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Check the path for an HTML report."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {path}; end its name with .html.")
    check_output(path, inputs)


def check_rows_output(path: Path, reader: Reader, inputs: Iterable[Path]) -> None:
    """Check the path for a table. It may be the reader's own file, if that holds only its rows."""
    check_table_destination(path)
    source = reader.source
    with source.naming_errors():
        complete = source.open(reader.schema.columns.is_header).complete
    check_output(path, (one for one in inputs if not (complete and one == source.path)))


def holds_marks(path: Path, reader: Reader, unless: str) -> bool:
    """Whether `path` is a table with the column `chosen_by`, and without the column `unless`."""
    try:
        with _pieces(path, reader) as pieces:
            header = Header(next(pieces).frame)
    except (InputError, OSError):
        return False
    return CHOSEN_BY in header and unless not in header


def write_rows(path: Path, reader: Reader, pieces: Iterable[pd.DataFrame], *, guard: bool) -> None:
    """Write a table. With `guard`, an existing file is replaced only if no value in it is lost."""
    # The input's encoding is kept, so that the same command can read its own output.
    encoding, own = reader.source.encoding, reader.source.path
    if not (guard and path.exists() and path.stat().st_size) or (own and path.samefile(own)):
        write_table(path, pieces, encoding=encoding)
        return
    with replacing(path) as scratch:
        write_table(scratch, pieces, encoding=encoding)
        with _pieces(path, reader) as old, _pieces(scratch, reader) as new:
            loss = _first_loss(path, old, new)
        if loss:
            raise InputError(
                f"Writing {path} would lose {loss}; carry on with that file as the input, or "
                "choose another name."
            )


def _first_loss(path: Path, old: Iterator[Piece], new: Iterator[Piece]) -> str | None:
    """A phrase for the first value of `old`, the table at `path`, that `new` lacks, if any."""
    try:
        old_names, old_rows = _rows(old)
    except InputError:
        return "what it holds, which is not such a table"
    if formats.table_suffix(path) == ".xlsx":
        from dirwrap.data.formats import workbooks  # openpyxl is slow to import.

        if workbooks.count_sheets(path) > 1:
            return "its other sheets"
    # Pieces of two tables need not be of one length, so the rows are paired one by one.
    new_names, new_rows = _rows(new)
    places = {cells.key(name): place for place, name in enumerate(new_names)}
    if missing := [name for name in old_names if name and cells.key(name) not in places]:
        return f"its column {missing[0]!r}"
    order = np.array([places.get(cells.key(name), 0) for name in old_names])
    is_mark = np.array([cells.key(name) == CHOSEN_BY for name in old_names])
    for number, before in old_rows:
        new_number, after = next(new_rows, (None, before))
        if number != new_number:
            return f"its row {number}"
        # `chosen_by` may change from one value to another, when a row joins the uniform sample.
        kept = (before == after[order]) | (before == "") | (is_mark & (after[order] != ""))
        if not kept.all():
            column = int(kept.argmin())
            return f"{before[column][:60]!r} in row {number}, under {old_names[column]}"
    return None


def _rows(pieces: Iterator[Piece]) -> tuple[list[str], Iterator[tuple[int, np.ndarray]]]:
    """A table's header, and each row's number and text."""
    first = next(pieces)
    rows = (
        row
        for frame, _ in itertools.chain([first], pieces)
        for row in zip(frame.index, _texts(frame), strict=True)
    )
    return list(first.frame.columns), rows


def _texts(frame: pd.DataFrame) -> np.ndarray:
    columns = (values.texts(column) for _, column in frame.items())
    return np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])


def _pieces(path: Path, reader: Reader) -> contextlib.closing[Generator[Piece, None, None]]:
    """A table's pieces, closed on leaving the block, since Windows cannot replace an open file."""
    source = Source(path, reader.source.encoding)
    return contextlib.closing(source.pieces(reader.schema.columns.is_header))
