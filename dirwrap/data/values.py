"""Convert the cells of any pandas column to Python's values, or to text that loses nothing.

The rest of the package converts cells only through this module. `Series.astype("str")` is no
substitute: pandas 2 turns a missing value into the text "nan", while pandas 3 keeps it missing.
"""

import ast
import contextlib
import json
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
_NESTED = (list, tuple, dict, np.ndarray)
_VIEW_TYPE = re.compile(r"(string|binary|list)_view")


def is_missing(value: object) -> bool:
    """Whether a value is `None`, NaN, or one of pandas' markers for a missing value."""
    return pd.api.types.is_scalar(value) and pd.isna(value)


def as_python(cell: object) -> Any:
    """A cell as lists, dicts and scalars, even if it was saved as an array or as their text."""
    if isinstance(cell, str):
        if cell.lstrip().startswith(("[", "{")):
            # Most programs write a list as JSON, but pandas writes it in Python's own syntax.
            for parse in json.loads, ast.literal_eval:
                with contextlib.suppress(ValueError, SyntaxError, TypeError, RecursionError):
                    return parse(cell.strip())
        return cell
    if isinstance(cell, np.ndarray):
        return list(map(as_python, cell.tolist()))
    if isinstance(cell, tuple):
        return list(map(as_python, cell))
    if isinstance(cell, dict):
        return {key: as_python(part) for key, part in cell.items()}
    return None if is_missing(cell) else cell


def as_text(value: object) -> str:
    """A value as text. A list or a dict becomes JSON, and a missing value becomes ""."""
    if isinstance(value, str):
        return value
    if isinstance(value, _NESTED):
        return as_json(value, separators=(",", ":"))
    if isinstance(value, bytes):
        return _bytes_as_text(value)
    return "" if is_missing(value) else str(value)


def as_json(value: object, *, separators: tuple[str, str] | None = None) -> str:
    """A value as JSON. Any part for which JSON has no type, such as a date, becomes a string."""
    try:
        return json.dumps(value, ensure_ascii=False, separators=separators, default=_for_json)
    except TypeError:
        # A DataFrame's dicts may have keys that JSON refuses, such as NumPy's integers.
        return as_json(_with_text_keys(value), separators=separators)


def _for_json(value: object) -> object:
    if isinstance(value, np.ndarray | np.number | np.bool_) and value.dtype.kind not in "mM":
        return value.tolist()
    if isinstance(value, np.ndarray | set | frozenset):
        return list(value)
    return None if is_missing(value) else as_text(value)


def _with_text_keys(value: object) -> object:
    if isinstance(value, dict):
        return {as_text(key): _with_text_keys(item) for key, item in value.items()}
    return list(map(_with_text_keys, value)) if isinstance(value, _NESTED) else value


def _bytes_as_text(value: bytes) -> str:
    # Some tools store text as bytes, so printable bytes are decoded and others are written in hex.
    # Text that begins with "0x" is written in hex too, so that no two values share a spelling.
    text = value.decode(errors="surrogateescape")
    is_text = "".join(text.split()).isprintable() and not text.startswith("0x")
    return text if is_text else "0x" + value.hex()


def to_list(column: pd.Series) -> list:
    """A column's values as Python objects, with `None` for each missing value."""
    if isinstance(column.dtype, pd.ArrowDtype):
        array = pa.array(column)
        if column.dtype.kind == "f":
            array = array.cast(pa.float64())
            array = pc.if_else(pc.is_nan(array), None, array)
        return array.to_pylist()
    objects = np.array(column.astype(object), object)
    objects[column.isna().to_numpy()] = None
    return objects.tolist()


def texts(column: pd.Series) -> pa.Array:
    """`as_text` of every cell in a column, computed by Arrow where the column's type allows."""
    dtype = column.dtype
    if dtype.kind == "f":
        text = _float_texts(to_arrow(column))
    elif dtype.kind in "iuU" or isinstance(dtype, pd.StringDtype):
        text = to_arrow(column).cast(TEXT)
    elif dtype.kind == "b":
        text = pc.if_else(to_arrow(column), pa.scalar("True", TEXT), pa.scalar("False", TEXT))
    elif dtype.kind in "mM" and not isinstance(dtype, pd.ArrowDtype):
        text = to_arrow(column.astype("string")).cast(TEXT)
    elif isinstance(dtype, pd.CategoricalDtype):
        codes = column.cat.codes.to_numpy()
        text = texts(dtype.categories.to_series()).take(pa.array(codes, mask=codes < 0))
    elif is_number_lists(dtype) and _all_finite(lists := to_arrow(column)):
        opening, comma, closing, nothing = pa.array(["[", ",", "]", ""], TEXT)
        joined = pc.binary_join(lists.cast(pa.large_list(TEXT)), comma)
        text = pc.binary_join_element_wise(opening, joined, closing, nothing)
    elif dtype == np.object_ and pd.api.types.infer_dtype(column) == "string":
        text = pa.array(column, TEXT)
    else:
        text = pa.array(map(as_text, to_list(column)), TEXT)
    return text.fill_null("") if text.null_count else text


def _float_texts(floats: pa.Array) -> pa.Array:
    """The shortest text that gives each number back in its own precision, or null for NaN."""
    text, numbers = floats.cast(TEXT), floats.to_numpy(zero_copy_only=False).astype(float)
    # Arrow writes an exponent from 1e10 up, which would disguise an id that is stored as a float.
    is_id = (np.abs(numbers) >= 1e10) & (np.abs(numbers) < 2**53) & (numbers == np.rint(numbers))
    if floats.type == pa.float64() and is_id.any():
        whole = pa.array(numbers[is_id].astype(np.int64))
        text = pc.replace_with_mask(text, is_id, whole.cast(TEXT))
    return pc.if_else(is_nan, None, text) if (is_nan := np.isnan(numbers)).any() else text


def is_number_lists(dtype: object) -> bool:
    """Whether a dtype is Arrow's list of numbers, which a Parquet column of embeddings has."""
    kind = getattr(dtype, "pyarrow_dtype", None)
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


def _all_finite(lists: pa.Array) -> bool:
    """Whether Arrow's text for these lists is JSON. It spells NaN and infinity differently."""
    return bool(pc.all(pc.is_finite(lists.flatten()), skip_nulls=False).as_py())


def to_arrow(column: pd.Series) -> pa.Array:
    """A column as one Arrow array, even if it is stored in several chunks."""
    array = pa.array(column)
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


class Stack(NamedTuple):
    """The columns of a frame that share a dtype, as one long column.

    Attributes:
        positions: Where the columns stand in the frame.
        cells: All their cells.
        order: As in NumPy: "C" if the cells come row by row, and "F" if column by column.
    """

    positions: list[int]
    cells: pd.Series
    order: Literal["C", "F"]


def stacks(frame: pd.DataFrame) -> Iterator[Stack]:
    """A frame's cells by dtype. One long column converts far faster than thousands of short."""
    alike = defaultdict(list)
    for position, dtype in enumerate(frame.dtypes):
        # Dates are kept apart, because pandas chooses one format for a whole column of them.
        alike[position if dtype.kind in "mM" else dtype].append(position)
    for dtype, positions in alike.items():
        block = frame if len(alike) == 1 else frame.take(positions, axis=1)
        if isinstance(dtype, np.dtype):
            # A file's Python objects lie in memory row by row, and are quickest to visit so.
            order: Literal["C", "F"] = "C" if dtype.hasobject else "F"
            cells = pd.Series(block.to_numpy().ravel(order), dtype=dtype, copy=False)
        else:
            parts, order = column_arrays(block), "F"
            cells = pd.Series(type(parts[0])._concat_same_type(parts), copy=False)
        yield Stack(positions, cells, order)


def column_arrays(frame: pd.DataFrame) -> list:
    """The NumPy or extension array behind each column, which must not be modified."""
    # The public `items` builds a Series for each column, which takes most of a wide table's time.
    return list(frame._iter_column_arrays())


def map_cells(
    function: Callable[[pd.Series], np.ndarray], frame: pd.DataFrame, dtype: type
) -> np.ndarray:
    """Apply a function that gives one result for each cell of a column to a whole frame."""
    results: np.ndarray = np.empty(frame.shape, dtype, order="F")
    for positions, cells, order in stacks(frame):
        results[:, positions] = function(cells).reshape(len(frame), len(positions), order=order)
    return results


def decoded(column: pd.Series) -> pd.Series:
    """A column of bytes or UUIDs as text, so that it can be compared with names. Others stay."""
    first = next(iter(column.dropna().head(1)), None) if column.dtype.kind in "OSV" else None
    if not isinstance(first, bytes | uuid.UUID):
        return column
    return pd.Series(texts(column).to_pylist(), column.index, object, column.name)


def with_ordinary_dtypes(frame: pd.DataFrame) -> pd.DataFrame:
    """The same values without sparse columns or Arrow's view types, on which pandas fails."""
    awkward = {
        dtype
        for dtype in set(frame.dtypes)
        if isinstance(dtype, pd.SparseDtype) or _VIEW_TYPE.search(str(dtype))
    }
    if not awkward:
        return frame
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if dtype in awkward and isinstance(dtype, pd.SparseDtype):
            frame.isetitem(position, frame.iloc[:, position].sparse.to_dense())
        elif dtype in awkward:
            array = pa.array(to_list(frame.iloc[:, position]), _without_views(dtype.pyarrow_dtype))
            frame.isetitem(position, pd.arrays.ArrowExtensionArray(array))
    return frame


def _without_views(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.StructType):
        return pa.struct(field.with_type(_without_views(field.type)) for field in kind)
    if isinstance(kind, pa.MapType):
        return pa.map_(_without_views(kind.key_type), _without_views(kind.item_type))
    if hasattr(kind, "value_field"):
        return pa.large_list(_without_views(kind.value_type))
    return {"string_view": TEXT, "binary_view": pa.large_binary()}.get(str(kind), kind)
