"""What the cells of a table mean, however they were typed."""

import ast
import contextlib
import functools
import json
import re
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dirwrap._checks import InputError
from dirwrap.data import values

# A spreadsheet runs text that begins like this, unless an apostrophe stands before it.
FORMULA_START = r"[=+\-@\t\r]"
_ESCAPE = re.compile(f"^'(?={FORMULA_START})")
_THOUSANDS = r"[+-]?[1-9]\d{0,2}%s\d{3}"
_ERROR = r"#(N/A|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|FIELD|ERROR)!|NAME\?)|Err:5\d\d"
_UNCLEAR_MARK = "that mark may be a decimal or group thousands, so save numbers as 1234.5"
ERROR_REMEDY = "correct its formula, or empty the cell"


class Unreadable(str):
    """The text of a workbook's cell that holds no value, such as a merged one.

    It passes for that text, so it stops a file only where `require_readable` or `require` meets it.
    `fault` says what the cell is and what to do, to follow "label is".
    """

    fault: str

    @classmethod
    def of(cls, text: str, fault: str) -> "Unreadable":
        cell = cls(text)
        cell.fault = fault
        return cell


def text(cell: object) -> str:
    """A cell as text, without the apostrophe that `write_table` may have put first."""
    return unescaped(values.as_text(cell))


def unescaped(cell: str) -> str:
    """`text`, for a cell that is known to be a string."""
    return _ESCAPE.sub("", cell)


def spelling(cell: object) -> str:
    """A name without stray spaces, and a whole number without its `.0`."""
    return _tidy(values.as_text(cell))


@functools.lru_cache(maxsize=2**16)  # every piece of a table has the same headers and classes
def _tidy(name: str) -> str:
    words = unicodedata.normalize("NFKC", unescaped(name)).split()
    return re.sub(r"^(-?\d+)[.,]0{1,2}$", r"\1", " ".join(words))


def key(cell: object) -> str:
    """The form in which two names are compared."""
    return spelling(cell).casefold().replace(" ", "_")


def natural_order(name: str) -> list:
    """A sort key under which 2 comes before 10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", key(name)))]


def spellings(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each cell's position in a list of the column's distinct names."""
    codes, distinct = pd.factorize(column.astype("str"), use_na_sentinel=False)
    return codes, [spelling(cell) for cell in distinct]


def spelt(column: pd.Series) -> np.ndarray:
    """The `spelling` of each cell."""
    codes, names = spellings(column)
    return np.array(names, object)[codes]


def keys(column: pd.Series) -> np.ndarray:
    """The `key` of each cell."""
    codes, names = spellings(column)
    return np.array([key(name) for name in names], object)[codes]


def numbers(frame: pd.DataFrame) -> np.ndarray:
    """The cells as finite float64 numbers.

    A column of lists, or of their JSON text, counts as that many columns.
    """
    if frame.shape[1] == 1 and holds_lists(frame.iloc[:, 0]):
        frame = _spread(frame.iloc[:, 0])
    dtypes = set(frame.dtypes)
    try:
        if all(map(pd.api.types.is_numeric_dtype, dtypes)):
            parsed = frame.to_numpy(np.float64, na_value=np.nan)
        elif all(map(pd.api.types.is_object_dtype, dtypes)):
            flat = pa.array(frame.to_numpy().ravel()).cast(pa.float64())
            parsed = flat.to_numpy(zero_copy_only=False, writable=True).reshape(frame.shape)
        else:
            parsed = frame.astype("float64[pyarrow]").to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError, OverflowError, NotImplementedError):
        parsed = _typed_numbers(frame)
    require(frame, np.isfinite(parsed), "put a plain number there, such as 0.25")
    return parsed


def holds_lists(column: pd.Series) -> bool:
    """Whether the first cell that is not empty is a list, or a list's JSON text."""
    first = next((cell for cell in column if not is_empty(cell)), None)
    return _is_list(nested(first))


def is_empty(cell: object) -> bool:
    return not cell.strip() if isinstance(cell, str) else values.is_missing(cell)


def nested(cell: object) -> Any:
    """The list or dict of which a cell is the text. Any other cell is given back."""
    if isinstance(cell, str) and cell.lstrip().startswith(("[", "{")):
        # That text is JSON, or Python's own spelling if pandas wrote it.
        for parse in json.loads, ast.literal_eval:
            with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                return parse(cell.strip())
    return cell


def _is_list(cell: object) -> bool:
    return isinstance(cell, list | tuple) or (isinstance(cell, np.ndarray) and cell.ndim > 0)


def _spread(column: pd.Series) -> pd.DataFrame:
    """One column for each place in a column's lists, which must be of one length."""
    is_arrow = values.is_number_lists(column.dtype)
    lists = pa.array(column) if is_arrow else list(map(nested, column))
    if is_arrow:
        lengths = np.asarray(pc.list_value_length(lists).fill_null(-1))
    else:
        lengths = np.array([len(cell) if _is_list(cell) else -1 for cell in lists])
    length = lengths[np.argmax(lengths >= 0)]
    require(column, lengths == length, f"put a list of {length} numbers there")
    if is_arrow:
        grid = np.asarray(pc.list_flatten(lists)).reshape(len(column), length)
    else:
        try:
            grid = np.array(lists, np.float64).reshape(len(column), length)
        except (TypeError, ValueError, OverflowError):
            grid = pd.DataFrame(map(list, lists), dtype=object).to_numpy()
    return pd.DataFrame(grid, column.index, dtype=grid.dtype).add_prefix(f"{column.name} ")


def _typed_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Read decimal commas, percent signs and stray spaces."""
    flat = pd.Series(frame.to_numpy(object).ravel(), dtype=object)
    cells = pd.Series(values.texts(flat), dtype="str").fillna("").str.strip()
    cells = cells.str.replace("\N{MINUS SIGN}", "-")
    percent = cells.str.endswith("%").to_numpy()
    cells = cells.str.removesuffix("%").str.rstrip()
    comma, point = (cells.str.contains(mark, regex=False) for mark in ",.")
    if comma.any():
        grouped = cells.str.fullmatch(_THOUSANDS % "[,.]")
        settled = (comma & ~grouped).any() and not point.any()
        require(frame, (settled | ~grouped).to_numpy().reshape(frame.shape), _UNCLEAR_MARK)
    parsed = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    return (parsed.to_numpy(np.float64) / np.where(percent, 100, 1)).reshape(frame.shape)


def require_clear_points(columns: pd.DataFrame, table: pd.DataFrame) -> None:
    """Refuse a number such as `1.500` if the rest of its table has decimal commas."""

    def matches(frame: pd.DataFrame, pattern: str) -> np.ndarray:
        text = pd.Series(frame.to_numpy(object).ravel(), dtype=object).astype("str")
        return text.str.fullmatch(pattern).to_numpy(bool)

    if matches(table.head(20), r"-?0,\d+").any():
        require(columns, ~matches(columns, _THOUSANDS % r"\."), _UNCLEAR_MARK)


def require_readable(column: pd.Series) -> None:
    """Refuse a spreadsheet's error such as `#REF!`, a merged cell, or a formula with no value."""
    faulty = column.astype("str").str.strip().str.fullmatch(_ERROR).to_numpy(bool)
    if pd.api.types.is_object_dtype(column):
        faulty = faulty | np.array([isinstance(cell, Unreadable) for cell in column], bool)
    require(column, ~faulty, ERROR_REMEDY)


def require(cells: pd.DataFrame | pd.Series, valid: np.ndarray, remedy: str) -> None:
    """Raise an error about the first cell that is not `valid`. The index holds row numbers."""
    if not valid.all():
        frame = pd.DataFrame(cells)
        row, column = np.argwhere(~valid.reshape(frame.shape))[0]
        found = text(cell := frame.iloc[row, column])
        fault = f"{repr(found[:60]) if found.strip() else 'empty'}; {remedy}"
        fault = cell.fault if isinstance(cell, Unreadable) else fault
        raise InputError(f"In row {frame.index[row]}, {frame.columns[column]} is {fault}.")
