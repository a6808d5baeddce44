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
    columns = [None] * piece.shape[1]
    for positions, stacked in values.stacked(piece):
        fields = values.texts(stacked)
        if stacked.dtype.kind not in "iufb":
            fields = _escaped(fields, separator)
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
    is_formula = cells.matches(distinct, f"(?s){cells.FORMULA_START}.*")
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
