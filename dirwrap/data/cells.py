"""What the cells of a table mean, however they were typed."""

import functools
import re
import unicodedata

import numpy as np
import pandas as pd

from dirwrap._checks import InputError

# A spreadsheet runs text that begins like this, unless an apostrophe stands before it.
FORMULA_START = r"[=+\-@\t\r]"
_ESCAPE = re.compile(f"^'(?={FORMULA_START})")
_THOUSANDS = r"[+-]?[1-9]\d{0,2}%s\d{3}"


def text(cell: object) -> str:
    """A cell as text, without the apostrophe that `write_table` may have put first."""
    missing = pd.api.types.is_scalar(cell) and pd.isna(cell)
    return "" if missing else unescaped(str(cell))


def unescaped(cell: str) -> str:
    """`text`, for a cell that is known to be a string."""
    return _ESCAPE.sub("", cell)


def spelling(cell: object) -> str:
    """A name without stray spaces, and a whole number without its `.0`."""
    return _tidy(text(cell))


@functools.lru_cache(maxsize=2**16)  # every piece of a table has the same headers and classes
def _tidy(name: str) -> str:
    words = unicodedata.normalize("NFKC", name).split()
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


def numbers(frame: pd.DataFrame) -> np.ndarray:
    """The cells as finite float64 numbers. A column of lists counts as that many columns."""
    if frame.shape[1] == 1 and len(frame) and pd.api.types.is_list_like(frame.iloc[0, 0]):
        lists = frame.iloc[:, 0]
        lengths = np.array([len(cell) if pd.api.types.is_list_like(cell) else -1 for cell in lists])
        require(lists, lengths == lengths[0], f"put a list of {lengths[0]} numbers there")
        frame = pd.DataFrame(lists.tolist(), frame.index).add_prefix(f"{lists.name} ")
    try:
        is_numeric = all(map(pd.api.types.is_numeric_dtype, frame.dtypes))
        parsed = frame if is_numeric else frame.astype("float64[pyarrow]")
        values = parsed.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        values = _typed_numbers(frame)
    require(frame, np.isfinite(values), "put a plain number there, such as 0.25")
    return values


def _typed_numbers(frame: pd.DataFrame) -> np.ndarray:
    """Read decimal commas, percent signs and stray spaces."""
    cells = pd.Series(frame.to_numpy(object).ravel(), dtype="str").fillna("").str.strip()
    cells = cells.str.replace("\N{MINUS SIGN}", "-")
    percent = cells.str.endswith("%").to_numpy()
    cells = cells.str.removesuffix("%").str.rstrip()
    comma, point = (cells.str.contains(mark, regex=False) for mark in ",.")
    if comma.any():
        grouped = cells.str.fullmatch(_THOUSANDS % "[,.]")
        settled = (comma & ~grouped).any() and not point.any()
        remedy = "that mark may be a decimal or group thousands, so save numbers as 1234.5"
        require(frame, (settled | ~grouped).to_numpy().reshape(frame.shape), remedy)
    values = pd.to_numeric(cells.str.replace(",", "."), errors="coerce")
    return (values.to_numpy(np.float64) / np.where(percent, 100, 1)).reshape(frame.shape)


def require_readable(column: pd.Series) -> None:
    """Refuse a cell in which a spreadsheet shows an error, such as `#REF!`."""
    errors = column.astype("str").str.fullmatch(r"#(REF!|N/A|VALUE!|DIV/0!|NAME\?|NUM!|NULL!)")
    require(column, ~errors.to_numpy(bool), "correct its formula, or empty the cell")


def require(cells: pd.DataFrame | pd.Series, valid: np.ndarray, remedy: str) -> None:
    """Raise an error about the first cell that is not `valid`. The index holds row numbers."""
    if not valid.all():
        frame = pd.DataFrame(cells)
        row, column = np.argwhere(~valid.reshape(frame.shape))[0]
        found = text(frame.iloc[row, column])
        raise InputError(
            f"In row {frame.index[row]}, {frame.columns[column]} is "
            f"{repr(found[:60]) if found.strip() else 'empty'}; {remedy}."
        )
