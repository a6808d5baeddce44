"""Read a table's cells as names, however they were typed, and report a cell that is wrong.

A name has three forms. Its *text* is what the cell holds. Its *spelling* is the text without stray
spaces, and is what dirwrap shows. Its *key* also ignores case, and is what dirwrap compares.
"""

import functools
import re
import unicodedata

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dirwrap._checks import InputError
from dirwrap.data import values

# A spreadsheet runs text that begins like this as a formula, unless an apostrophe comes first.
FORMULA_START = r"[=+\-@\t\r]"
# The keys of what R, pandas, databases and people write for a missing value.
MISSING = frozenset(("na", "n/a", "#n/a", "nan", "<na>", "null", "none", "\\n", "?", "-"))
ERROR_REMEDY = "correct its formula, or type a value in its place"
_ESCAPE = re.compile(f"^'(?={FORMULA_START})")
# Padding from fixed-width exports, zero-width spaces from web pages, and a terminal's colour codes.
_INVISIBLE = re.compile("[\0\u200b\ufeff]|\x1b\\[[0-9;]*m")
_SPREADSHEET_ERROR = r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|FIELD|ERROR)!|NAME\?)|Err:5\d\d"


class Unreadable(str):
    """The text of a workbook's cell that holds no value, such as a merged cell or `#REF!`.

    It behaves as ordinary text, so it does no harm in a column that dirwrap does not use.
    `require` and `require_readable` report it with its `fault`, which says what is wrong and what
    to do, and completes a sentence such as "In row 3, label is ...".
    """

    fault: str

    @classmethod
    def of(cls, text: str, fault: str) -> "Unreadable":
        cell = cls(text)
        cell.fault = fault
        return cell


def text(cell: object) -> str:
    """A cell as text, without the apostrophe that stops a spreadsheet from running it."""
    return _ESCAPE.sub("", values.as_text(cell))


def spelling(cell: object) -> str:
    """A cell's text without stray spaces or invisible characters, or the `.0` of a whole number."""
    return _spelling(values.as_text(cell))


def key(cell: object) -> str:
    """A cell's spelling in lower case, with plain forms of letters and underscores for spaces."""
    return _key(values.as_text(cell))


# These two are cached because every piece of a table has the same headers and classes.
@functools.lru_cache(maxsize=2**16)
def _spelling(name: str) -> str:
    words = unicodedata.normalize("NFC", _INVISIBLE.sub("", text(name))).split()
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(words))


@functools.lru_cache(maxsize=2**16)
def _key(name: str) -> str:
    return _spelling(unicodedata.normalize("NFKC", name)).casefold().replace(" ", "_")


def natural_order(name: str) -> list:
    """A sort key under which "class 2" comes before "class 10"."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", key(name)))]


def strings(column: pd.Series) -> pa.Array:
    """A column as valid Unicode text, with "" for each missing value."""
    try:
        return values.texts(column)
    except UnicodeEncodeError:
        # JSON can hold half of an emoji, where a language model's answer was cut short.
        whole = (values.as_text(cell).encode(errors="replace").decode() for cell in column)
        return pa.array(whole, values.TEXT)


def distinct_strings(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's position in a list of the column's distinct `strings`, and that list."""
    encoded = strings(column).dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary.to_pylist()


def spellings(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's position in a list of spellings, and that list, in which some may repeat."""
    codes, distinct = distinct_strings(column)
    return codes, list(map(_spelling, distinct))


def spelt(column: pd.Series) -> np.ndarray:
    """The `spelling` of each cell."""
    codes, names = spellings(column)
    return np.array(names, object)[codes]


def keys(column: pd.Series) -> np.ndarray:
    """The `key` of each cell."""
    codes, distinct = distinct_strings(column)
    return np.array(list(map(_key, distinct)), object)[codes]


def matches(texts: pa.Array, pattern: str) -> np.ndarray:
    """Whether the whole of each text matches a regular expression, in Arrow's RE2 syntax."""
    return np.asarray(pc.match_substring_regex(texts, f"^(?:{pattern})$"))


def find_gaps(column: pd.Series) -> np.ndarray:
    """Whether each cell is empty, or holds a word such as `NA` that means "no value"."""
    if column.dtype.kind in "biuf":
        return np.isnan(column.to_numpy(float, na_value=np.nan))
    words = pc.utf8_lower(pc.utf8_trim_whitespace(strings(column)))
    # A merged cell, or a formula that was never calculated, only looks empty.
    require_readable(column[np.asarray(pc.equal(words, ""))])
    return np.asarray(pc.is_in(words, pa.array(["", *MISSING], values.TEXT)))


def require_readable(column: pd.Series) -> None:
    """Refuse a spreadsheet's error such as `#REF!`, a merged cell, or a formula with no value."""
    faulty = matches(pc.utf8_trim_whitespace(strings(column)), _SPREADSHEET_ERROR)
    if column.dtype == object:
        faulty = faulty | np.array([isinstance(cell, Unreadable) for cell in column.tolist()], bool)
    require(column, ~faulty, ERROR_REMEDY)


def require(cells: pd.DataFrame | pd.Series, valid: np.ndarray, remedy: str) -> None:
    """Raise an error that names the first cell that is not `valid`, and the `remedy` for it.

    The index of `cells` must hold the row numbers that the user sees.
    """
    if not valid.all():
        frame = pd.DataFrame(cells)
        row, column = np.argwhere(~valid.reshape(frame.shape))[0]
        found = text(cell := frame.iloc[row, column])
        fault = f"{repr(found[:60]) if found.strip() else 'empty'}; {remedy}"
        fault = cell.fault if isinstance(cell, Unreadable) else fault
        raise InputError(f"In row {frame.index[row]}, {frame.columns[column]} is {fault}.")
