"""Open a table in any format, find its header, and read its cells as they were saved."""

import contextlib
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, formats, values
from dirwrap.data.formats import Frames, delimited, limits, records

IsHeader: TypeAlias = Callable[[str], bool]
"""Says whether a cell's `cells.key` is the name of a column that is being looked for."""

_CELLS_AT_ONCE = 2**21
_NARROWEST = 128  # Scoring needs memory for each row too, so narrower tables count as this wide.
_BYTES_IN_A_CELL = 32  # A list or a long text counts as one cell for each this many bytes.
_MOST_BYTES_KEPT = 2**26
_ROWS_SEARCHED = 30
_DECIMAL = re.compile(r"\s*-?\d*[.,]\d{3}")


class OpenTable:
    """A table whose rows can be read any number of times.

    A command makes several passes over its table, and some passes need only the first piece. So
    the first piece is kept in memory, and a small table is kept whole.

    Attributes:
        complete: Whether the rows are all that the file holds. It is false if the file also has a
            title or other sheets, which writing the rows back to it would lose.
    """

    def __init__(self, read: Callable[[], Frames], *, size: float, complete: bool = True) -> None:
        """`read` starts a pass over the file, and `size` is about how many bytes it unpacks to."""
        self.complete, self._read, self._is_small = complete, read, size <= _MOST_BYTES_KEPT
        self._kept: list[pd.DataFrame] | None = None

    def frames(self) -> Frames:
        """The rows in pieces, which must not be modified. Closing the generator closes the file."""
        with contextlib.closing(self._read()) as frames:
            if self._kept is None:
                self._kept = list(itertools.islice(frames, None if self._is_small else 1))
                yield from itertools.chain(self._kept, frames)
            else:
                yield from self._kept
                if not self._is_small:
                    yield from itertools.islice(frames, 1, None)


def open_frame(frame: pd.DataFrame, *, complete: bool = True) -> OpenTable:
    """Open a table that is already in memory."""
    step = _rows_at_once(frame.shape[1])

    def read() -> Frames:
        for start in range(0, len(frame), step):
            yield values.with_ordinary_dtypes(frame.iloc[start : start + step])

    return OpenTable(read, size=np.inf, complete=complete)


def open_file(path: Path, is_header: IsHeader, *, encoding: str = "utf-8") -> OpenTable:
    """Open a file. Its header is the early row in which `is_header` accepts the most cells."""
    suffix = formats.table_suffix(path)
    if suffix is None and formats.unpacked_name(path).suffix.lower() != ".txt":
        raise InputError(f"Its type is unknown; give an .npz, {formats.KNOWN_SUFFIXES} file.")
    if suffix == ".parquet":
        return _open_parquet(path)
    if suffix == ".xlsx":
        return _open_workbook(path, is_header)
    size = limits.measure_compressed(path) if formats.is_compressed(path) else path.stat().st_size
    if suffix == ".jsonl" or (suffix == ".json" and records.holds_lines(path, encoding)):
        is_complete = suffix == ".jsonl"
        return _open_records(path, lambda: records.read_lines(path, encoding), size, is_complete)
    if suffix == ".json":
        found, is_complete = records.read_document(path, encoding, is_header)
        return _open_records(path, lambda: enumerate(found, 1), size, is_complete)
    return _open_delimited(path, is_header, encoding, size)


def _rows_at_once(cells_in_a_row: float, bytes_in_a_row: float = 0) -> int:
    """How many rows of this size make one piece."""
    width = max(cells_in_a_row, bytes_in_a_row / _BYTES_IN_A_CELL, _NARROWEST)
    return int(_CELLS_AT_ONCE // width) + 1


def _open_parquet(path: Path) -> OpenTable:
    from dirwrap.data.formats import parquet  # Other formats need not wait for this import.

    rows, count, size = parquet.measure(path)
    length = _rows_at_once(count / max(rows, 1), size / max(rows, 1))
    return OpenTable(lambda: parquet.read(path, length), size=max(size, 4 * count))


def _open_workbook(path: Path, is_header: IsHeader) -> OpenTable:
    from dirwrap.data.formats import workbooks  # openpyxl is slow to import.

    with workbooks.visible_sheets(path) as sheets:
        headers = {one: _find_header(one.early_rows(_ROWS_SEARCHED), is_header) for one in sheets}
        sheet = max(headers, key=lambda one: (headers[one].known_names, headers[one].width > 0))
        grid = sheet.frame(headers[sheet].position)
    names = list(map(cells.text, grid.iloc[0])) if len(grid) else []
    return open_frame(grid.iloc[1:].set_axis(names, axis=1), complete=False)


def _open_delimited(path: Path, is_header: IsHeader, encoding: str, size: int) -> OpenTable:
    early = delimited.early_rows(path, encoding, _ROWS_SEARCHED)
    headers = {mark: _find_header(rows, is_header) for mark, rows in early.items()}
    separator = max(headers, key=lambda mark: (headers[mark].known_names, headers[mark].width))
    _, width, position = headers[separator]
    if not width:
        raise InputError("It is empty; give a table with a header and at least one row.")
    limits.check_columns(width)
    dialect = delimited.find_dialect(path, encoding, separator, position)
    characters = [sum(map(len, row)) for row in early[separator]]
    length = _rows_at_once(width, sum(characters) / len(characters))
    return OpenTable(
        lambda: delimited.read(path, encoding, dialect, length), size=size, complete=not position
    )


def _open_records(
    path: Path, numbered: Callable[[], Iterator[tuple[int, dict]]], size: int, complete: bool
) -> OpenTable:
    """`numbered` starts a pass over the records of a JSON file, each with its row number."""
    if size <= _MOST_BYTES_KEPT:
        numbered = list(numbered()).__iter__
    # A key such as the label may first appear far down, so all records are searched for names.
    names: dict[str, None] = {}
    count = 1
    for count, (_, record) in enumerate(numbered(), 1):
        names |= dict.fromkeys(record)
        if count % 1000 == 0:
            limits.CELLS.check(path, count * len(names))
    limits.check_columns(len(names))
    length = _rows_at_once(len(names), size / count)

    def read() -> Frames:
        remaining = numbered()
        while piece := dict(itertools.islice(remaining, length)):
            # In any other dtype, a gap would turn a column of long ids into rounded floats.
            yield pd.DataFrame(list(piece.values()), list(piece), list(names), dtype=object)

    return OpenTable(read, size=size, complete=complete)


class _HeaderRow(NamedTuple):
    known_names: int = 0
    width: int = 0
    position: int = 0


def _find_header(rows: Sequence[Sequence], is_header: IsHeader) -> _HeaderRow:
    """The first row with the most known names. A title, which is one cell wide, loses a tie."""

    def count_known(row: Sequence) -> int:
        # Most cells of a wide table are numbers, and skipping them is quicker than making keys.
        names = itertools.filterfalse(_DECIMAL.match, map(str, row[: limits.MAX_COLUMNS]))
        return sum(is_header(cells.key(name[:1000])) for name in names)

    candidates = (
        _HeaderRow(count_known(row), len(row), position)
        for position, row in enumerate(rows)
        if any(str(cell).strip() for cell in row)
    )
    return max(candidates, key=lambda one: (one.known_names, one.width > 1), default=_HeaderRow())
