"""Read a table's cells as numbers, including decimal commas, percentages and lists of numbers."""

import contextlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from dirwrap.data import cells, values

NUMBER_REMEDY = "put a plain number there, such as 0.25"
_UNCLEAR_REMEDY = "that mark may be a decimal or group thousands, so save numbers as 1234.5"
# The mark in 1,500 or 1.500 may start the decimals, or it may group thousands.
_UNCLEAR = r"\s*[+-]?[1-9]\d{0,2}%s\d{3}\s*%%?\s*"
_FLOAT = r"(?i)-?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)"
_SPACES = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_SIGN = "[-+\N{MINUS SIGN}]?"
_NUMBER_LIKE = rf"\s*{_SIGN}[\d.,]*\d({_SPACES}\d{{3}})*[\d.,]*([eE][-+]?\d+)?\s*%?\s*"


def read(frame: pd.DataFrame, *, gaps: bool = False, logarithms: bool = False) -> np.ndarray:
    """The cells as float64 numbers. A cell that holds no finite number is reported as an error.

    Args:
        frame: Columns of numbers, or a single column of lists, which counts as one column for each
            place in its lists.
        gaps: Allow missing values, which become NaN.
        logarithms: Allow minus infinity, which is the logarithm of zero.
    """
    if frame.shape[1] == 1 and _holds_lists(frame.iloc[:, 0]):
        frame = _one_column_a_place(frame.iloc[:, 0])
    numbers = parse(frame)
    valid = np.isfinite(numbers)
    if logarithms:
        valid |= np.isneginf(numbers)
    if gaps:
        for position in np.flatnonzero(~valid.all(axis=0)):
            rows = np.flatnonzero(~valid[:, position])
            valid[rows, position] = cells.find_gaps(frame.iloc[rows, position])
    if not valid.all():
        cells.require(frame, valid | ~_texts_match(frame, _UNCLEAR % "[,.]"), _UNCLEAR_REMEDY)
        cells.require(frame, valid, NUMBER_REMEDY)
    return numbers


def parse(frame: pd.DataFrame) -> np.ndarray:
    """The cells as float64 numbers, with NaN for any cell that does not clearly hold one."""
    if all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in set(frame.dtypes)):
        return frame.to_numpy(np.float64)
    return values.map_cells(_parse_column, frame, np.float64)


def looks_numeric(column: pd.Series) -> np.ndarray:
    """Whether each cell is written like a number, even if its value is unclear, as in 1,500."""
    return cells.matches(cells.strings(column), _NUMBER_LIKE)


def require_clear_points(columns: pd.DataFrame, table: pd.DataFrame) -> None:
    """Refuse a number such as `1.500` in these `columns` if their `table` has decimal commas."""
    if _texts_match(table.head(20), r"-?0,\d+").any():
        cells.require(columns, ~_texts_match(columns, _UNCLEAR % r"\."), _UNCLEAR_REMEDY)


def _texts_match(frame: pd.DataFrame, pattern: str) -> np.ndarray:
    return values.map_cells(lambda one: cells.matches(cells.strings(one), pattern), frame, bool)


def _parse_column(column: pd.Series) -> np.ndarray:
    with contextlib.suppress(TypeError, ValueError, OverflowError, NotImplementedError):
        return np.asarray(pa.array(column).cast(pa.float64()))
    return _parse_typed(cells.strings(column))


def _parse_typed(text: pa.Array) -> np.ndarray:
    """Parse numbers as people type them: with decimal commas, percent signs or stray spaces."""
    text = pc.replace_substring(pc.utf8_trim_whitespace(text), "\N{MINUS SIGN}", "-")
    is_percentage = np.asarray(pc.ends_with(text, "%"))
    text = pc.utf8_rtrim_whitespace(pc.utf8_ltrim(pc.utf8_rtrim(text, "%"), "'+"))
    text = _without_grouping(text)
    has_comma, has_point = (np.asarray(pc.match_substring(text, mark)) for mark in ",.")
    unclear = np.zeros(len(text), bool)
    if has_comma.any():
        unclear = cells.matches(text, _UNCLEAR % "[,.]")
        # A number such as 0,25 shows that commas start the decimals, unless others have points.
        if (has_comma & ~unclear).any() and not has_point.any():
            unclear = np.zeros_like(unclear)
        text = pc.replace_substring(text, ",", ".")
    numbers = pc.if_else(cells.matches(text, _FLOAT) & ~unclear, text, None).cast(pa.float64())
    return np.asarray(numbers) / np.where(is_percentage, 100, 1)


def _without_grouping(text: pa.Array) -> pa.Array:
    """Remove the spaces or commas between thousands, as in 1 234,5 or 1,234.5, if that is clear."""
    by_spaces = cells.matches(text, rf"-?[1-9]\d{{0,2}}({_SPACES}\d{{3}})+([.,]\d+)?")
    by_commas = cells.matches(text, r"-?[1-9]\d{0,2}(,\d{3})+(\.\d+)?")
    if by_spaces.any():
        text = pc.if_else(by_spaces, pc.replace_substring_regex(text, _SPACES, ""), text)
    # A number such as 1,234,567 shows that commas group thousands, unless others contradict it.
    if by_commas.any() and not cells.matches(text.filter(by_commas), _UNCLEAR % ",").all():
        elsewhere = np.asarray(pc.match_substring(text, ",")) & ~by_commas
        text = text if elsewhere.any() else pc.replace_substring(text, ",", "")
    return text


def _holds_lists(column: pd.Series) -> bool:
    """Whether the first cell that is not empty is a list, or the text of one."""
    if column.dtype.kind in "biuf":
        return False
    return next(filter(None, (values.as_text(cell).strip() for cell in column)), "").startswith("[")


def _one_column_a_place(column: pd.Series) -> pd.DataFrame:
    """Spread a column of lists, which must all have one length, over that many columns."""
    if (lists := _arrow_lists(column)) is not None:
        length = _common_length(column, np.asarray(pc.list_value_length(lists).fill_null(-1)))
        grid = np.asarray(pc.list_flatten(lists)).reshape(len(column), length)
    else:
        rows = [one if isinstance(one, np.ndarray) else values.as_python(one) for one in column]
        lengths = [len(row) if isinstance(row, list | np.ndarray) else -1 for row in rows]
        length = _common_length(column, np.array(lengths))
        try:
            grid = np.array(rows, np.float64).reshape(len(column), length)
        except (TypeError, ValueError, OverflowError):
            grid = pd.DataFrame(map(list, rows), dtype=object).to_numpy()
    names = [f"{column.name} {place}" for place in range(length)]
    return pd.DataFrame(grid, column.index, names, grid.dtype, copy=False)


def _arrow_lists(column: pd.Series) -> pa.Array | None:
    """Lists of numbers that Arrow holds, or can parse from text such as `[1, 2]` or `[1 2]`."""
    if values.is_number_lists(column.dtype):
        return values.to_arrow(column)
    if not (len(column) and isinstance(column.iloc[0], str)):
        return None
    text = pc.ascii_trim_whitespace(cells.strings(column))
    is_list = pc.and_(pc.starts_with(text, "["), pc.ends_with(text, "]"))
    inside = pc.ascii_trim(pc.replace_substring(pc.if_else(is_list, text, None), ",", " "), "[ ]")
    try:
        return pc.ascii_split_whitespace(inside).cast(pa.large_list(pa.float64()))
    except pa.ArrowInvalid:
        return None


def _common_length(column: pd.Series, lengths: np.ndarray) -> int:
    """The length of the first list, which all must share. -1 marks a cell that is no list."""
    length = int(lengths[np.argmax(lengths >= 0)])
    remedy = f"put a list of {length if length >= 0 else 'plain'} numbers there"
    cells.require(column, (lengths == length) & (lengths >= 0), remedy)
    return length
