"""Read and write the rows of a CSV or TSV file."""

import csv
import itertools
from collections.abc import Generator, Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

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
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    with text_lines(path, encoding) as lines:
        _skip_rows(lines, separator, start)
        rows = csv.reader(
            lines, delimiter=separator, quoting=quoting, skipinitialspace=spaced, strict=True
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
                if len(own) > 1 and all(line.count("\t") == width - 1 > 0 for line in own):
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
        # With "\r\n" as the line end, a lone "\r" in a cell is quoted too.
        writer = csv.writer(file, delimiter=separator, lineterminator="\r\n")
        for number, piece in enumerate(pieces):
            if number == 0:
                writer.writerow(_fields([pd.Series(list(piece.columns), dtype=object)]))
            writer.writerows(_grid(piece).tolist())


def _grid(piece: pd.DataFrame) -> np.ndarray:
    # A wide table is slow a column at a time, so columns of one type are taken together.
    alike: dict[object, list[int]] = {}
    for position, dtype in enumerate(piece.dtypes):
        alike.setdefault(dtype, []).append(position)
    grid = np.empty(piece.shape, object)
    for dtype, positions in alike.items():
        block = piece.iloc[:, positions]
        if isinstance(dtype, np.dtype) and dtype.kind not in "mM":
            columns = [pd.Series(block.to_numpy().ravel("F"), dtype=dtype)]
        else:
            columns = [column for _, column in block.items()]
        grid[:, positions] = _fields(columns).reshape(block.shape, order="F")
    return grid


def _fields(columns: list[pd.Series]) -> np.ndarray:
    """The cells of columns of one type, end to end, as text that no spreadsheet would run."""
    text = pd.Series(pa.chunked_array(map(values.texts, columns)).fill_null(""), dtype="str")
    if columns[0].dtype.kind not in "iufb":
        risky = text[text.str.match(cells.FORMULA_START)]
        formulas = risky[~risky.str.fullmatch(_NUMBER)]
        if len(formulas):
            text[formulas.index] = "'" + formulas
    return text.to_numpy(object)
