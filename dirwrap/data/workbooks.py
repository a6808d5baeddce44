"""Read and write the cells of an Excel workbook.

This is the one module that uses openpyxl's internals. Its public reader fills in every empty cell,
and shows a merged cell or a formula without a value as an empty one. Its public writer keeps the
rows in the temporary folder.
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
from dirwrap.data import cells, limits, values

_ROWS, _COLUMNS, _CHARACTERS = 2**20, 2**14, 2**15 - 1


class Worksheet:
    """One sheet of an open workbook."""

    def __init__(self, sheet: ReadOnlyWorksheet, path: Path, uncalculated: bool) -> None:
        self._sheet, self._path, self._uncalculated = sheet, path, uncalculated

    def early_rows(self, count: int) -> list[list]:
        """The values in each of the first rows."""
        rows: list[list] = [[] for _ in range(count)]
        with self._parser() as parser:
            for number, row in parser.filled_rows():
                if number > count:
                    break
                rows[number - 1] = list(row.values())
        return rows

    def frame(self, start: int) -> pd.DataFrame:
        """The rows below the first `start`, by number, without the empty rows and columns."""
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
            # Cells that were merged while empty hide nothing, and nor does a merged header.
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
    uncalculated = False

    def filled_rows(self) -> Iterator[tuple[int, dict[int, object]]]:
        """Each row's number, and its values by the number of their column."""
        for number, row in self.parse():
            yield number, {one["column"]: one["value"] for one in row if one["value"] is not None}

    def parse_cell(self, element: Element) -> dict[str, Any]:
        cell = super().parse_cell(element)
        value, kind = cell["value"], element.get("t")
        # A formula whose result is "" has the type "str". XlsxWriter stores 0 for every formula.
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
    """How many sheets a workbook has, with the hidden ones."""
    with contextlib.closing(openpyxl.load_workbook(path, read_only=True)) as book:
        return len(book.sheetnames)


class _SheetWriter(WorksheetWriter):
    def cleanup(self) -> None:
        """Leave the file to be removed with the folder that it is in."""


def write(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    """Write one sheet. Its rows wait in the folder of `path`, which the caller removes."""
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
        exact = isinstance(value, int) and abs(value) < 10**15
        dated = isinstance(value, datetime.date) and not getattr(value, "tzinfo", None)
        if value is None or exact or dated:
            return value
        return typed(_cell_text(value), "s")  # not a formula, whatever it begins with

    written = 0
    with contextlib.closing(sheet):
        for piece in pieces:
            columns = (_plain(column) for _, column in piece.items())
            rows = [tuple(piece.columns)] * (not written) + list(zip(*columns, strict=True))
            written += len(rows)
            if written > _ROWS or piece.shape[1] > _COLUMNS:
                raise InputError("The table is too large for Excel; write a .csv or a .parquet.")
            for row in rows:
                sheet.append([cell(value) for value in row])
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        ExcelWriter(book, archive).save()


def _plain(column: pd.Series) -> list:
    if not values.is_number_lists(column.dtype):
        return values.to_list(column)
    # Arrow gives a float32 its shortest text. A list that is still too long is left to be rounded.
    texts = values.texts(column).to_pylist()
    return [
        column.iloc[row] if text and len(text) > _CHARACTERS else text
        for row, text in enumerate(texts)
    ]


def _cell_text(value: Any) -> str:
    text = values.as_text(value)
    is_long_list = len(text) > _CHARACTERS and isinstance(value, list | tuple | np.ndarray)
    if is_long_list and all(isinstance(item, float | np.floating) for item in value):
        # With the 15 digits that Excel keeps of a number, 1,536 of them fit in a cell.
        text = values.as_text([float(f"{item:.15g}") for item in value])
    if len(text) > _CHARACTERS or ILLEGAL_CHARACTERS_RE.search(text):
        raise InputError(f"Excel cannot hold the cell {text[:40]!r}; write a .csv.")
    return text
