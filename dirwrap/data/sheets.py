"""Read a table in pieces, with its cells as they were saved."""

import csv
import functools
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow.parquet

from dirwrap._checks import InputError
from dirwrap.data import cells

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".xlsx")
_CELLS_AT_ONCE = 2**21
_ROWS_SEARCHED = 30


class Sheet(NamedTuple):
    """A table's rows in pieces, each indexed by the row numbers that its owner would see.

    `complete` is false if the file holds more than these, such as a title or other sheets.
    """

    pieces: Iterator[pd.DataFrame]
    complete: bool = True


def rows_at_once(width: int) -> int:
    """The length of a piece of a table with this many columns."""
    return _CELLS_AT_ONCE // max(width, 128) + 1


def read_sheet(path: Path, is_header: Callable[[str], bool], *, encoding: str = "utf-8") -> Sheet:
    """Open a table. Its header is the early row in which `is_header` accepts the most cells."""
    suffix = path.suffix.lower()
    if suffix not in (*TABLE_SUFFIXES, ".txt", ".ndjson"):
        raise InputError(f"Its type is unknown; give an .npz, {', '.join(TABLE_SUFFIXES)} file.")
    if suffix == ".parquet":
        return Sheet(_parquet(path))
    if suffix in (".jsonl", ".ndjson"):
        return Sheet(_json_lines(path, encoding))
    if suffix == ".xlsx":
        return _excel(path, is_header)
    return _delimited(path, is_header, encoding)


def _excel(path: Path, is_header: Callable[[str], bool]) -> Sheet:
    with pd.ExcelFile(path, engine="openpyxl") as book:
        read = functools.partial(pd.read_excel, book, header=None, dtype=object, na_filter=False)
        headers = {
            name: _find_header(early.to_numpy().tolist(), is_header)
            for name, early in read(None, nrows=_ROWS_SEARCHED).items()
        }
        name = max(headers, key=lambda name: headers[name].known_names)
        return Sheet(_under_header([read(name)[headers[name].position :]], 0), complete=False)


def _delimited(path: Path, is_header: Callable[[str], bool], encoding: str) -> Sheet:
    with path.open(encoding=encoding, newline="") as file:
        lines = [line.removeprefix("\ufeff") for line in itertools.islice(file, _ROWS_SEARCHED)]
    csv.field_size_limit(2**31 - 1)
    early = {mark: list(csv.reader(lines, delimiter=mark)) for mark in ",;\t"}
    headers = {mark: _find_header(rows, is_header) for mark, rows in early.items()}
    separator = max(headers, key=lambda mark: headers[mark][:2])
    _, width, start = headers[separator]
    if not width:
        raise InputError("It is empty; give a table with a header and at least one row.")
    pieces = pd.read_csv(
        path,
        sep=separator,
        encoding=encoding,
        header=None,
        skiprows=start,
        dtype=str,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=all(name.startswith(" ") for name in early[separator][start][1:]),
        chunksize=rows_at_once(width),
        # Tab-separated text often has stray quotes, at which only this parser stops.
        engine="python" if separator == "\t" else "c",
    )
    return Sheet(_under_header(pieces, start), complete=not start)


class _Header(NamedTuple):
    known_names: int = 0
    width: int = 0
    position: int = 0


def _find_header(rows: Sequence[Sequence], is_header: Callable[[str], bool]) -> _Header:
    candidates = (
        _Header(sum(is_header(cells.key(cell)) for cell in row), len(row), position)
        for position, row in enumerate(rows)
    )
    return max(candidates, key=lambda header: (header[0], header.width > 1), default=_Header())


def _under_header(pieces: Iterable[pd.DataFrame], rows_above: int) -> Iterator[pd.DataFrame]:
    header = None
    for piece in pieces:
        if header is None and len(piece):
            header, piece = [cells.text(cell) for cell in piece.iloc[0]], piece[1:]
        if header is not None:
            piece = piece.set_axis(header, axis=1).set_axis(piece.index + rows_above + 1)
            yield _without_empty_rows(piece)


def _without_empty_rows(frame: pd.DataFrame) -> pd.DataFrame:
    empty = frame
    for position in range(frame.shape[1]):
        empty = empty[empty.iloc[:, position].astype("str").fillna("").str.strip() == ""]
        if empty.empty:
            return frame
    return frame.drop(index=empty.index)


def _parquet(path: Path) -> Iterator[pd.DataFrame]:
    with pyarrow.parquet.ParquetFile(path, buffer_size=2**16, pre_buffer=False) as file:
        first = 1
        for batch in file.iter_batches(min(rows_at_once(len(file.schema)), 4096)):
            piece = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            yield piece.set_axis(piece.index + first)
            first += len(piece)


def _json_lines(path: Path, encoding: str) -> Iterator[pd.DataFrame]:
    def records() -> Iterator[tuple[int, dict]]:
        with path.open(encoding=encoding) as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield number, _record(number, line.removeprefix("\ufeff"))

    # A key such as the label may first appear far down.
    names = list({name: None for _, record in records() for name in record})
    remaining = records()
    while piece := dict(itertools.islice(remaining, min(rows_at_once(len(names)), 4096))):
        # As objects, long ids stay whole numbers where some rows lack them.
        yield pd.DataFrame(list(piece.values()), list(piece), names, dtype=object)


def _record(number: int, line: str) -> dict:
    try:
        record = json.loads(line)
    except json.JSONDecodeError:
        record = None
    if not isinstance(record, dict):
        raise InputError(f"Line {number} is not a JSON object; put one whole object on each line.")
    return record
