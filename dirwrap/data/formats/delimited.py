"""Read and write CSV and TSV files. Every cell is read as text."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dirwrap._checks import InputError
from dirwrap.data import cells, values
from dirwrap.data.formats import Frames, opened, text_lines

SEPARATORS = ",;\t"
# Arrow and pandas spend time on each column of text. A piece of a wider table has so few rows that
# one grid of Python's strings is quicker.
_MOST_ARROW_COLUMNS = 2048
_NUMBER = r"[+-]?[\d.,]+([eE][+-]?\d+)? ?%?"
_QUOTE_REMEDY = 'put quotation marks around the whole cell, and write each one inside it as ""'


class Dialect(NamedTuple):
    """How a file is divided into cells.

    Attributes:
        separator: The character between two cells.
        skipped: How many rows, such as a title, stand above the header.
        width: How many cells the header has.
        quoted: Whether quotation marks enclose cells. If not, they are ordinary text.
        spaced: Whether a space follows each separator.
    """

    separator: str
    skipped: int
    width: int
    quoted: bool
    spaced: bool


def early_rows(path: Path, encoding: str, count: int) -> dict[str, list[list[str]]]:
    """The first `count` lines, as each of the `SEPARATORS` would divide them."""
    with text_lines(path, encoding) as lines:
        early = list(itertools.islice(lines, count))
    csv.field_size_limit(2**31 - 1)
    return {mark: list(csv.reader(early, delimiter=mark)) for mark in SEPARATORS}


def find_dialect(path: Path, encoding: str, separator: str, skipped: int) -> Dialect:
    """The dialect of a file whose separator and header row are known."""
    with text_lines(path, encoding) as lines:
        _skip_rows(lines, separator, skipped)
        header = next(csv.reader(lines, delimiter=separator))
    quoted = separator != "\t" or _tsv_is_quoted(path, encoding, skipped, len(header))
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    return Dialect(separator, skipped, len(header), quoted, spaced)


def read(path: Path, encoding: str, dialect: Dialect, length: int) -> Frames:
    """The rows that are not empty, about `length` at a time, numbered as in a spreadsheet."""
    with text_lines(path, encoding) as lines:
        _skip_rows(lines, dialect.separator, dialect.skipped)
        (header,) = _parse_with_python([next(lines)], lines, dialect, dialect.skipped + 1)
        names, first = pd.Index(map(cells.text, header)), dialect.skipped + 2
        is_wide = dialect.width > _MOST_ARROW_COLUMNS
        while block := list(itertools.islice(lines, length)):
            table = None if is_wide else _parse_with_arrow("".join(block), dialect)
            if table is None:
                rows = _parse_with_python(block, lines, dialect, first)
                frame = pd.DataFrame(np.array(rows, object), dtype=object if is_wide else None)
                is_empty = np.array([not any(map(str.strip, row)) for row in rows])
            else:
                frame, is_empty = table.to_pandas(use_threads=False), _empty_rows(table)
            frame.index, frame.columns = first + np.arange(len(frame)), names
            first += len(frame)
            yield frame[~is_empty] if is_empty.any() else frame


def _parse_with_arrow(text: str, dialect: Dialect) -> pa.Table | None:
    """Parse regular lines, or return `None` if they need `_parse_with_python`.

    Arrow is many times faster than Python's `csv`. But it cannot pad a short row or skip spaces,
    and it reads on past a stray quotation mark, which silently joins rows.
    """
    ends = f"{dialect.separator}\r\n"
    cell = f'("([^"]|"")*"|[^"{ends}][^{ends}]*)?'
    has_quotes = dialect.quoted and '"' in text
    if dialect.spaced or (
        has_quotes and not cells.matches(pa.array([text], values.TEXT), f"({cell}[{ends}])*{cell}")
    ):
        return None
    data, names = text.encode(), list(map(str, range(dialect.width)))  # Real names may repeat.
    try:
        return pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=names, block_size=min(len(data) + 1, 2**30), use_threads=False
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.separator,
                quote_char=has_quotes and '"',
                newlines_in_values=has_quotes,
                ignore_empty_lines=False,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, values.TEXT), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:
        return None


def _parse_with_python(
    block: list[str], later_lines: Iterator[str], dialect: Dialect, first: int
) -> list[list[str]]:
    """Parse a block of lines whose first row has the number `first`, or name the faulty row.

    If the block ends inside a quoted cell, the rest of that row is taken from `later_lines`.
    """
    reader = csv.reader(
        itertools.chain(block, later_lines),
        delimiter=dialect.separator,
        quoting=csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE,
        skipinitialspace=dialect.spaced,
        strict=True,
    )
    rows: list[list[str]] = []
    width = dialect.width
    while reader.line_num < len(block):
        try:
            row = next(reader)
        except csv.Error:
            raise InputError(
                f"In row {first + len(rows)}, a cell begins with a quotation mark but does not end "
                f"with one; {_QUOTE_REMEDY}."
            ) from None
        # A short row with an unclosed quotation mark is the first half of a cell with a line break.
        is_cut = not dialect.quoted and len(row) < width and "".join(row).count('"') % 2
        if is_cut or (len(row) > width and "".join(row).strip()):
            raise InputError(
                f"Row {first + len(rows)} has {len(row)} cells, but the header has {width}; name "
                f"every column, or if a cell holds {dialect.separator!r} or a line break, "
                f"{_QUOTE_REMEDY}."
            )
        rows.append(row if len(row) == width else (row + [""] * width)[:width])
    return rows


def _empty_rows(table: pa.Table) -> np.ndarray:
    is_empty = np.ones(len(table), bool)
    for column in table.itercolumns():
        is_empty &= np.asarray(pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not is_empty.any():
            break
    return is_empty


def _skip_rows(lines: Iterable[str], separator: str, count: int) -> None:
    """Pass over the rows above the header, without checking their quotation marks."""
    list(itertools.islice(csv.reader(lines, delimiter=separator), count))


def _tsv_is_quoted(path: Path, encoding: str, skipped: int, width: int) -> bool:
    """Whether a TSV quotes its cells as a CSV does. In many, a quotation mark is only text."""
    with text_lines(path, encoding) as lines:
        if not any('"' in line for line in lines):
            return True
    with text_lines(path, encoding) as lines:
        _skip_rows(lines, "\t", skipped)
        parsed, unparsed = itertools.tee(lines)
        reader, lines_read, unclear_row = csv.reader(parsed, delimiter="\t", strict=True), 0, 0
        try:
            for number, _ in enumerate(reader, skipped + 1):
                row_lines = list(itertools.islice(unparsed, reader.line_num - lines_read))
                lines_read = reader.line_num
                if number == skipped + 1 and row_lines[0].startswith('"'):
                    return True
                if not unclear_row and len(row_lines) > 1 and _could_be_rows(row_lines, width):
                    unclear_row = number
        except csv.Error:
            return False
    if unclear_row:
        raise InputError(
            f"In row {unclear_row}, quotation marks enclose lines that may be one cell or several "
            "rows; save the table as a .csv, which leaves no doubt."
        )
    return True


def _could_be_rows(lines: list[str], width: int) -> bool:
    """Whether the lines of one quoted row of a TSV could equally be a whole row each."""
    # Excel and dirwrap end a row with CRLF, so a different line break must lie inside a cell.
    endings = {line[len(line.rstrip("\r\n")) :] for line in lines} - {""}
    return len(endings) == 1 and all(line.count("\t") == width - 1 > 0 for line in lines)


def write(path: Path, pieces: Iterable[pd.DataFrame], *, encoding: str, separator: str) -> None:
    """Write a header and the rows, each ending in CRLF."""
    with opened(path, "w", encoding=encoding) as file:
        for number, piece in enumerate(pieces):
            lines = _lines(piece, separator)
            if number == 0:
                header = _lines(pd.DataFrame([list(piece.columns)], dtype=object), separator)
                # If a cell holds a tab, quote the first name too. That tells `_tsv_is_quoted` that
                # the file's quotation marks enclose cells.
                has_tabs = separator == "\t" and lines.count("\t") > piece.size - len(piece)
                if has_tabs and not header.startswith('"'):
                    header = re.sub(r"^[^\t\r]*", r'"\g<0>"', header, count=1)
                file.write(header)
            file.write(lines)


def _lines(piece: pd.DataFrame, separator: str) -> str:
    """The text of some rows. Python's `csv` is slow, and Arrow's writer would quote every text."""
    columns = [None] * piece.shape[1]
    for positions, stacked, order in values.stacks(piece):
        fields = values.texts(stacked)
        if stacked.dtype.kind not in "iufb":
            fields = _escaped(fields, separator)
        if order == "C":
            fields = fields.take(
                np.arange(len(fields)).reshape(len(piece), len(positions)).T.ravel()
            )
        for place, position in enumerate(positions):
            columns[position] = fields.slice(place * len(piece), len(piece))
    rows = pc.binary_join_element_wise(*columns, pa.scalar(separator, values.TEXT))
    return "\r\n".join([*rows.to_pylist(), ""])


def _escaped(texts: pa.Array, separator: str) -> pa.Array:
    """Quote the texts that need it, and put an apostrophe before any that looks like a formula."""
    # Most cells are plain numbers. Trimming finds them several times faster than a pattern would.
    rest = pc.ascii_rtrim(texts, "0123456789.")
    is_negative = pc.and_(pc.equal(rest, "-"), pc.not_equal(texts, "-"))
    is_word = pc.and_not(pc.not_equal(rest, ""), is_negative)
    words = texts.filter(is_word).dictionary_encode()
    distinct = words.dictionary
    is_formula = np.asarray(pc.match_substring_regex(distinct, f"^{cells.FORMULA_START}"))
    if is_formula.any():
        is_formula = is_formula & ~cells.matches(distinct, _NUMBER)
        distinct = pc.if_else(is_formula, _between("'", distinct, ""), distinct)
    needs_quotes = np.asarray(pc.match_substring_regex(distinct, f'[{separator}"\r\n]'))
    if needs_quotes.any():
        quoted = _between('"', pc.replace_substring(distinct, '"', '""'), '"')
        distinct = pc.if_else(needs_quotes, quoted, distinct)
    if not (is_formula | needs_quotes).any():
        return texts
    return pc.replace_with_mask(texts, is_word, distinct.take(words.indices))


def _between(before: str, texts: pa.Array, after: str) -> pa.Array:
    first, last, nothing = pa.array([before, after, ""], values.TEXT)
    return pc.binary_join_element_wise(first, texts, last, nothing)
