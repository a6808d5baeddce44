"""Read a table in pieces, with its cells as they were saved."""

import contextlib
import itertools
import re
from collections.abc import Callable, Generator, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, delimited, formats, limits, parquet, records, workbooks
from dirwrap.data.formats import TABLE_SUFFIXES as TABLE_SUFFIXES

_CELLS_AT_ONCE = 2**21
_NARROW = 128
_ROWS_SEARCHED = 30
_FRACTION = re.compile(r"\s*-?\d*[.,]\d{3}")

Pieces = Generator[pd.DataFrame, None, None]


class Sheet(NamedTuple):
    """A table's rows in pieces, each indexed by the row numbers that its owner would see.

    The file is open only from the first piece until the last, or until `pieces` is closed.
    `complete` is false if the file holds more than these, such as a title or other sheets.
    """

    pieces: Pieces
    complete: bool = True


def rows_at_once(width: int) -> int:
    """The length of a piece of a table with this many columns."""
    return _CELLS_AT_ONCE // max(width, _NARROW) + 1


def _nested_rows_at_once(width: int) -> int:
    """The same where one cell may hold a whole embedding."""
    return min(rows_at_once(width), 4096)


def slices(frame: pd.DataFrame) -> Pieces:
    """The pieces of a table that is already in memory."""
    step = rows_at_once(frame.shape[1])
    return (frame.iloc[start : start + step] for start in range(0, len(frame), step))


def read_sheet(path: Path, is_header: Callable[[str], bool], *, encoding: str = "utf-8") -> Sheet:
    """Open a table. Its header is the early row in which `is_header` accepts the most cells."""
    suffix = formats.table_suffix(path)
    if suffix is None and formats.unpacked_name(path).suffix.lower() != ".txt":
        raise InputError(f"Its type is unknown; give an .npz, {formats.known_names()} file.")
    if formats.is_compressed(path):
        limits.check_compressed(path)
    if suffix == ".parquet":
        return Sheet(parquet.read(path, _nested_rows_at_once))
    if suffix == ".xlsx":
        return Sheet(_excel(path, is_header), complete=False)
    if suffix == ".jsonl" or (suffix == ".json" and records.holds_lines(path, encoding)):
        pieces = _of_records(path, lambda: records.read_lines(path, encoding))
        return Sheet(pieces, complete=suffix == ".jsonl")
    if suffix == ".json":
        found, complete = records.read_document(path, encoding, is_header)
        return Sheet(_of_records(path, lambda: enumerate(found, 1)), complete)
    return _delimited(path, is_header, encoding)


def _excel(path: Path, is_header: Callable[[str], bool]) -> Pieces:
    with workbooks.visible_sheets(path) as sheets:
        headers = {one: _find_header(one.early_rows(_ROWS_SEARCHED), is_header) for one in sheets}
        sheet = max(headers, key=lambda one: (headers[one].known_names, headers[one].width > 0))
        frame = sheet.frame(headers[sheet].position)
    if len(frame):
        yield frame.iloc[1:].set_axis(list(map(cells.text, frame.iloc[0])), axis=1)


def _delimited(path: Path, is_header: Callable[[str], bool], encoding: str) -> Sheet:
    early = delimited.early_rows(path, encoding, _ROWS_SEARCHED)
    headers = {mark: _find_header(rows, is_header) for mark, rows in early.items()}
    separator = max(headers, key=lambda mark: headers[mark][:2])
    _, width, start = headers[separator]
    if not width:
        raise InputError("It is empty; give a table with a header and at least one row.")
    limits.check_columns(width)
    # A cell that holds a list or a long text counts as several.
    characters = np.mean([sum(map(len, row)) for row in early[separator]])
    length = rows_at_once(max(width, int(characters) // 32))

    def pieces() -> Pieces:
        with contextlib.closing(delimited.read_rows(path, encoding, separator, start)) as rows:
            header = [cells.text(name) for _, row in itertools.islice(rows, 1) for name in row]
            while piece := dict(itertools.islice(rows, length)):
                # pandas keeps each column of text apart, which is slow for thousands of them.
                grid = np.array(list(piece.values()), object)
                yield pd.DataFrame(grid, list(piece), header, "str" if width <= _NARROW else object)

    return Sheet(pieces(), complete=not start)


class _Header(NamedTuple):
    known_names: int = 0
    width: int = 0
    position: int = 0


def _find_header(rows: Sequence[Sequence], is_header: Callable[[str], bool]) -> _Header:
    def known_names(row: Sequence) -> int:
        # Most cells of a wide table are numbers, which are far quicker to pass over than to tidy.
        names = itertools.filterfalse(_FRACTION.match, map(str, row[: limits.MAX_COLUMNS]))
        return sum(is_header(cells.key(name[:1000])) for name in names)

    candidates = (_Header(known_names(row), len(row), place) for place, row in enumerate(rows))
    return max(candidates, key=lambda header: (header[0], min(header.width, 2)), default=_Header())


def _of_records(path: Path, numbered: Callable[[], Iterator[tuple[int, dict]]]) -> Pieces:
    # A key such as the label may first appear far down.
    names: dict[str, None] = {}
    for count, (_, record) in enumerate(numbered(), 1):
        names |= dict.fromkeys(record)
        if count % 1000 == 0:
            limits.CELLS.check(path, count * len(names))
    limits.check_columns(len(names))
    remaining = numbered()
    while piece := dict(itertools.islice(remaining, _nested_rows_at_once(len(names)))):
        # As objects, long ids stay whole numbers where some rows lack them.
        yield pd.DataFrame(list(piece.values()), list(piece), list(names), dtype=object)
