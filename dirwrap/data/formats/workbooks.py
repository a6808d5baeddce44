"""Read and write the cells of an Excel workbook.

This is the only module that uses openpyxl's internals, and it has two reasons. The public reader
creates every empty cell up to the last filled one, and shows a merged cell or a formula without a
value as empty. The public writer leaves the rows in the system's temporary folder if it fails.
"""

import contextlib
import datetime
import math
import re
import zipfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
import openpyxl
import pandas as pd
from openpyxl.cell import WriteOnlyCell
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.reader.excel import ExcelReader
from openpyxl.worksheet._read_only import ReadOnlyWorksheet
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser
from openpyxl.worksheet._writer import WorksheetWriter
from openpyxl.writer.excel import ExcelWriter

from dirwrap._checks import InputError
from dirwrap.data import cells, values
from dirwrap.data.formats import limits

# Excel's own limits for a sheet and for a cell.
_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 2**20, 2**14, 2**15 - 1


class Worksheet:
    """One sheet of an open workbook. `uncalculated` says that its formulas were never computed."""

    def __init__(self, sheet: ReadOnlyWorksheet, path: Path, uncalculated: bool) -> None:
        self._sheet, self._path, self._uncalculated = sheet, path, uncalculated

    def early_rows(self, count: int) -> list[list]:
        """The filled cells' values in each of the first `count` rows."""
        rows: list[list] = [[] for _ in range(count)]
        with self._parser() as parser:
            for number, row in parser.filled_rows():
                if number > count:
                    break
                rows[number - 1] = list(row.values())
        return rows

    def frame(self, start: int) -> pd.DataFrame:
        """The rows below the first `start`, indexed by number, without empty rows and columns."""
        with self._parser() as parser:
            rows = {
                number: row
                for number, row in parser.filled_rows()
                if number > start and any(str(value).strip() for value in row.values())
            }
            merged = parser.merged_cells.mergeCell if parser.merged_cells else ()
        numbers, columns = sorted(rows), sorted(set().union(*rows.values()))
        limits.CELLS.check(self._path, len(numbers) * len(columns))
        places = {column: place for place, column in enumerate(columns)}
        grid = np.full((len(numbers), len(columns)), None, object)
        for line, number in zip(grid, numbers, strict=True):
            for column, value in rows[number].items():
                line[places[column]] = value
        index = np.array(numbers)
        for area in merged:
            # A merged range stores its value only in its first cell, so the others would pass for
            # empty. An empty range, or one in the header, hides no value.
            shown = rows.get(area.min_row, {}).get(area.min_col)
            if shown is not None and area.min_row > numbers[0]:
                top, bottom = np.searchsorted(index, (area.min_row, area.max_row + 1))
                left, right = np.searchsorted(columns, (area.min_col, area.max_col + 1))
                covered = grid[top:bottom, left:right]
                fault = f"one of the merged cells {area.coord}; unmerge them, and fill in each"
                covered[covered != shown] = np.array([cells.Unreadable.of("", fault)], object)
        return pd.DataFrame(grid, numbers, dtype=object)

    @contextlib.contextmanager
    def _parser(self) -> Iterator["_Parser"]:
        sheet, book = self._sheet, self._sheet.parent
        with sheet._get_source() as source:
            parser = _Parser(
                source,
                sheet._shared_strings,
                data_only=True,
                epoch=book.epoch,
                date_formats=book._date_formats,
                timedelta_formats=book._timedelta_formats,
            )
            parser.uncalculated = self._uncalculated
            yield parser


class _Parser(WorkSheetParser):
    """Yields only the filled cells, and marks those that hold no usable value as `Unreadable`."""

    uncalculated = False

    def filled_rows(self) -> Iterator[tuple[int, dict[int, object]]]:
        """Each row's number, and its values by the number of their column."""
        for number, row in self.parse():
            yield number, {one["column"]: one["value"] for one in row if one["value"] is not None}

    def parse_cell(self, element: Element) -> dict[str, Any]:
        cell = super().parse_cell(element)
        value, kind = cell["value"], element.get("t")
        # A formula whose result is "" has no value but has the type "str". XlsxWriter computes no
        # formula, and stores 0 for each.
        unknown = (value is None and kind != "str") or (value == 0 and self.uncalculated)
        if unknown and element.find(FORMULA_TAG) is not None:
            fault = (
                f"a formula with no stored value, in cell {_address(cell)}; open the workbook in "
                "Excel and save it, or type the value"
            )
            cell["value"] = cells.Unreadable.of("", fault)
        elif cell["data_type"] == "e" and value:
            fault = f"{value!r}, in cell {_address(cell)}; {cells.ERROR_REMEDY}"
            cell["value"] = cells.Unreadable.of(value, fault)
        elif isinstance(value, float) and value.is_integer() and abs(value) < 10**15:
            cell["value"] = int(value)
        return cell


def _address(cell: dict[str, Any]) -> str:
    return f"{openpyxl.utils.get_column_letter(cell['column'])}{cell['row']}"


@contextlib.contextmanager
def visible_sheets(path: Path) -> Iterator[list[Worksheet]]:
    """The sheets that someone who opens the workbook can see. There is at least one."""
    limits.check_zip(path)
    with path.open("rb") as file:
        reader = ExcelReader(file, read_only=True, data_only=True, keep_links=False)
        reader.read()
        settings = reader.archive.read(reader.parser.workbook_part_name)
        uncalculated = bool(re.search(rb'fullCalcOnLoad="(1|true)"', settings))
        sheets = [sheet for sheet in reader.wb.worksheets if sheet.sheet_state == "visible"]
        if not sheets:
            raise InputError("It has no visible sheet of cells; unhide the one with the table.")
        yield [Worksheet(sheet, path, uncalculated) for sheet in sheets]


def count_sheets(path: Path) -> int:
    """How many sheets a workbook has, including hidden ones."""
    with contextlib.closing(openpyxl.load_workbook(path, read_only=True)) as book:
        return len(book.sheetnames)


class _SheetWriter(WorksheetWriter):
    def cleanup(self) -> None:
        """Leave the file of rows alone, since the caller of `write` removes its whole folder."""


def write(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    """Write one sheet. This leaves a scratch file beside `path`, which the caller must remove."""
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet._writer = _SheetWriter(sheet, str(path.with_name("rows.xml")))
    sheet._writer.write_top()

    def typed(text: str, kind: str) -> WriteOnlyCell:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = kind
        return cell

    def cell(value: object) -> object:
        value = value.item() if isinstance(value, np.number | np.bool_) else value
        if isinstance(value, float) and math.isfinite(value):
            # openpyxl prints 16 digits, and some numbers need 17.
            return value if float(f"{value:.16g}") == value else typed(repr(value), "n")
        # Excel keeps 15 digits and no time zone, so other integers and times are written as text.
        exact = isinstance(value, int) and abs(value) < 10**15
        dated = isinstance(value, datetime.date) and not getattr(value, "tzinfo", None)
        if value is None or exact or dated:
            return value
        return typed(_cell_text(value), "s")  # The type "s" keeps "=1+1" from being a formula.

    written = 0
    with contextlib.closing(sheet):
        for piece in pieces:
            columns = (_column_values(column) for _, column in piece.items())
            rows = [tuple(piece.columns)] * (not written) + list(zip(*columns, strict=True))
            written += len(rows)
            if written > _MOST_ROWS or piece.shape[1] > _MOST_COLUMNS:
                raise InputError("The table is too large for Excel; write a .csv or a .parquet.")
            for row in rows:
                sheet.append([cell(value) for value in row])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        ExcelWriter(book, archive).save()


def _column_values(column: pd.Series) -> list:
    if not values.is_number_lists(column.dtype):
        return values.to_list(column)
    # Arrow writes a float32 without false digits. `_cell_text` rounds a list that is too long.
    texts = values.texts(column).to_pylist()
    return [
        column.iloc[row] if len(text) > _MOST_CHARACTERS else text or None
        for row, text in enumerate(texts)
    ]


def _cell_text(value: Any) -> str:
    text = values.as_text(value)
    is_long_list = len(text) > _MOST_CHARACTERS and isinstance(value, list | tuple | np.ndarray)
    if is_long_list and all(isinstance(item, float | np.floating) for item in value):
        # Rounded to the 15 digits that Excel itself keeps, 1,536 numbers fit in one cell.
        text = values.as_text([float(f"{item:.15g}") for item in value])
    if len(text) > _MOST_CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
        raise InputError(f"Excel cannot hold the cell {text[:40]!r}; write a .csv.")
    return text
