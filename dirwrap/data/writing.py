"""Write a table from its pieces, atomically, and so that text stays text."""

import contextlib
import datetime
import functools
import itertools
import json
from collections.abc import Callable, Iterable
from pathlib import Path

import openpyxl
import pandas as pd
import pyarrow.parquet
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

from dirwrap._checks import InputError
from dirwrap.data import cells
from dirwrap.data.atomic import check_destination, replacing
from dirwrap.data.sheets import TABLE_SUFFIXES

_NUMBER = r"[+-]?[\d.,]+([eE][+-]?\d+)? ?%?"
_EXCEL_ROWS, _EXCEL_COLUMNS, _EXCEL_CHARACTERS = 2**20, 2**14, 2**15 - 1


def check_table_destination(path: Path) -> None:
    """Fail now, before any work, if `write_table` would."""
    check_destination(path)
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise InputError(f"Cannot write {path}; end its name with {', '.join(TABLE_SUFFIXES)}.")


def write_table(path: Path, pieces: Iterable[pd.DataFrame], *, encoding: str = "utf-8") -> None:
    """Write in the format that the suffix names."""
    check_table_destination(path)
    delimited, json_lines = (
        functools.partial(f, encoding=encoding) for f in (_delimited, _json_lines)
    )
    writers: dict[str, Callable] = {".parquet": _parquet, ".jsonl": json_lines, ".xlsx": _excel}
    try:
        with replacing(path) as scratch:
            writers.get(path.suffix.lower(), delimited)(scratch, pieces)
    except UnicodeEncodeError as error:
        found = error.object[error.start : error.end]
        raise InputError(
            f"Cannot write {found!r} to {path} as {encoding}; write an .xlsx."
        ) from None


def _delimited(path: Path, pieces: Iterable[pd.DataFrame], encoding: str) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    with path.open("w", encoding=encoding, newline="") as file:
        for number, piece in enumerate(pieces):
            header = list(_as_field(pd.Series(piece.columns))) if number == 0 else False
            # With "\r\n" as the line end, a lone "\r" in a cell is quoted too.
            piece.apply(_as_field).to_csv(
                file, sep=separator, index=False, header=header, lineterminator="\r\n"
            )


def _as_field(column: pd.Series) -> pd.Series:
    if pd.api.types.is_float_dtype(column):
        # Arrow prints floats far faster than pandas, and gives a float32 no false digits.
        text = pyarrow.array(column).cast(pyarrow.string())
        return pd.Series(text, column.index, "str")
    if pd.api.types.is_numeric_dtype(column):
        return column
    column = column.astype("str")
    formula = column.str.match(cells.FORMULA_START) & ~column.str.fullmatch(_NUMBER)
    return column.mask(formula, "'" + column) if formula.any() else column


def _json_lines(path: Path, pieces: Iterable[pd.DataFrame], encoding: str) -> None:
    with path.open("w", encoding=encoding) as file:
        for piece in pieces:
            for record in _plain(_uniquely_named(piece)).to_dict("records"):
                file.write(json.dumps(record, ensure_ascii=False, default=_as_json) + "\n")


def _as_json(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _parquet(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    def as_table(piece: pd.DataFrame) -> pyarrow.Table:
        # An untyped column may change its type in a later piece, so only text can hold all of it.
        untyped = piece.columns[piece.dtypes.map(pd.api.types.is_object_dtype).to_numpy(bool)]
        piece = piece.astype(dict.fromkeys(untyped, "str")) if len(untyped) else piece
        return pyarrow.Table.from_pandas(piece, preserve_index=False)

    tables = map(as_table, map(_uniquely_named, pieces))
    first = next(tables)
    with pyarrow.parquet.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)


def _excel(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: object) -> object:
        if value is None or isinstance(value, float | bool):
            return value
        exact = isinstance(value, int) and abs(value) < 10**15
        if exact or (isinstance(value, datetime.date) and not getattr(value, "tzinfo", None)):
            return value
        if len(str(value)) > _EXCEL_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(str(value)):
            raise InputError(f"Excel cannot hold the cell {str(value)[:40]!r}; write a .csv.")
        text = WriteOnlyCell(sheet, str(value))
        text.data_type = "s"  # not a formula, whatever it begins with
        return text

    written = 0
    with contextlib.closing(sheet):
        for piece in pieces:
            rows = [list(piece.columns)] * (not written) + _plain(piece).to_numpy().tolist()
            written += len(rows)
            if written > _EXCEL_ROWS or piece.shape[1] > _EXCEL_COLUMNS:
                raise InputError("The table is too large for Excel; write a .csv or a .parquet.")
            for row in rows:
                sheet.append([cell(value) for value in row])
    book.save(path)


def _plain(piece: pd.DataFrame) -> pd.DataFrame:
    """Python's own values, with `None` for a missing one."""
    return piece.astype(object).where(piece.notna(), None)


def _uniquely_named(piece: pd.DataFrame) -> pd.DataFrame:
    if piece.columns.has_duplicates:
        name = piece.columns[piece.columns.duplicated()][0]
        raise InputError(f"Two columns are named {name!r}; rename one, or write a .csv.")
    return piece
