"""Read and write the rows of a CSV or TSV file."""

import csv
import itertools
import re
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dirwrap._checks import InputError
from dirwrap.data import cells, limits, values
from dirwrap.data.formats import opened, text_lines

SEPARATORS = ",;\t"
_NUMBER = r"[+-]?[\d.,]+([eE][+-]?\d+)? ?%?"
_QUOTE_REMEDY = 'put quotation marks around the whole cell, and write each one inside it as ""'


def early_rows(path: Path, encoding: str, count: int) -> dict[str, list[list[str]]]:
    """The first lines, as each of `SEPARATORS` would divide them."""
    with text_lines(path, encoding) as lines:
        early = list(itertools.islice(lines, count))
    csv.field_size_limit(2**31 - 1)
    return {mark: list(csv.reader(early, delimiter=mark)) for mark in SEPARATORS}


def read_rows(
    path: Path, encoding: str, separator: str, start: int
) -> Generator[tuple[int, list[str]], None, None]:
    """The header, which is `start` rows down, and then each row that is not empty, numbered."""
    with text_lines(path, encoding) as lines:
        header = next(itertools.islice(csv.reader(lines, delimiter=separator), start, None))
    width, spaced = len(header), all(name.startswith(" ") for name in header[1:])
    quoted = separator != "\t" or _quotes_its_cells(path, encoding, start, width)
    with text_lines(path, encoding) as lines:
        _skip_rows(lines, separator, start)
        rows = csv.reader(
            lines,
            delimiter=separator,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=spaced,
            strict=True,
        )
        number = start
        try:
            for number, row in enumerate(rows, start + 1):
                if not any(map(str.strip, row)):
                    continue
                # A short row with an open quotation mark is half of a cell with a line break.
                cut = not quoted and len(row) < width and "".join(row).count('"') % 2
                if len(row) > width or cut:
                    raise InputError(
                        f"Row {number} has {len(row)} cells, but the header has {width}; name "
                        f"every column, or if a cell holds {separator!r} or a line break, "
                        f"{_QUOTE_REMEDY}."
                    )
                yield number, row if len(row) == width else row + [""] * (width - len(row))
        except csv.Error:
            raise InputError(
                f"In row {number + 1}, a cell begins with a quotation mark but does not end with "
                f"one; {_QUOTE_REMEDY}."
            ) from None


def _skip_rows(lines: Iterable[str], separator: str, count: int) -> None:
    """Pass over a title, whose quotation marks need follow no rule."""
    list(itertools.islice(csv.reader(lines, delimiter=separator), count))


@limits.once_per_version
def _quotes_its_cells(path: Path, encoding: str, start: int, width: int) -> bool:
    """Whether a TSV quotes as a CSV does. Many do not, and their quotation marks are only text."""
    with text_lines(path, encoding) as lines:
        _skip_rows(lines, "\t", start)
        parsed, unparsed = itertools.tee(lines)
        rows, read, number, doubtful = csv.reader(parsed, delimiter="\t", strict=True), 0, 0, 0
        try:
            for number, _ in enumerate(rows, start + 1):
                own = list(itertools.islice(unparsed, rows.line_num - read))
                read = rows.line_num
                if number == start + 1 and own[0].startswith('"'):
                    return True
                # Excel and dirwrap end a row with CRLF, so another line break is inside a cell.
                one_ending = len({line[len(line.rstrip("\r\n")) :] for line in own} - {""}) == 1
                if (
                    len(own) > 1
                    and one_ending
                    and all(line.count("\t") == width - 1 > 0 for line in own)
                ):
                    doubtful = doubtful or number
        except csv.Error:
            return False
    if doubtful:
        raise InputError(
            f"In row {doubtful}, quotation marks enclose lines that may be one cell or several "
            "rows; save the table as a .csv, which leaves no doubt."
        )
    return True


def write(path: Path, pieces: Iterable[pd.DataFrame], *, encoding: str, separator: str) -> None:
    with opened(path, "w", encoding=encoding) as file:
        for number, piece in enumerate(pieces):
            lines = _lines(piece, separator)
            if number == 0:
                header = _lines(pd.DataFrame([list(piece.columns)], dtype=object), separator)
                # A cell with a tab could be taken for several, unless the header shows the quoting.
                has_tabs = lines.count("\t") > len(piece) * (piece.shape[1] - 1)
                if separator == "\t" and has_tabs and not header.startswith('"'):
                    header = re.sub(r"^[^\t\r]*", r'"\g<0>"', header, count=1)
                file.write(header)
            file.write(lines)


def _lines(piece: pd.DataFrame, separator: str) -> str:
    """Arrow joins fields faster than `csv` does, but its own writer would quote them all."""
    # A wide table is slow a column at a time, so columns of one type are taken together.
    alike: dict[object, list[int]] = {}
    for position, dtype in enumerate(piece.dtypes):
        alike.setdefault(dtype, []).append(position)
    columns = [None] * piece.shape[1]
    for positions in alike.values():
        fields = _fields(piece.iloc[:, positions], separator)
        for place, position in enumerate(positions):
            columns[position] = fields.slice(place * len(piece), len(piece))
    rows = pc.binary_join_element_wise(*columns, pa.scalar(separator, pa.large_string()))
    return "\r\n".join([*rows.to_pylist(), ""])


def _fields(block: pd.DataFrame, separator: str) -> pa.ChunkedArray:
    """Columns of one type, end to end, as quoted text that no spreadsheet would run."""
    dtype = block.dtypes.iloc[0]
    if isinstance(dtype, np.dtype) and dtype.kind not in "mM":
        columns = [pd.Series(block.to_numpy().ravel("F"), dtype=dtype)]
    else:
        columns = [column for _, column in block.items()]
    fields = pa.chunked_array(map(values.texts, columns)).fill_null("")
    if dtype.kind in "iufb":
        return fields
    text = pd.Series(fields, dtype="str")
    if (formula := text.str.match(cells.FORMULA_START)).any():
        text = text.mask(formula & ~text.str.fullmatch(_NUMBER), "'" + text)
    if (quoted := text.str.contains(f'[{separator}"\r\n]')).any():
        text = text.mask(quoted, '"' + text.str.replace('"', '""') + '"')
    return pa.array(text)
