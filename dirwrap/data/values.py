"""The value of any cell as Python holds it, and as text that loses none of it."""

import json
import re
import uuid

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

_NESTED = (list, tuple, dict, np.ndarray)
_VIEW = re.compile(r"(string|binary|list)_view")


def is_missing(value: object) -> bool:
    return pd.api.types.is_scalar(value) and pd.isna(value)


def as_text(value: object) -> str:
    """A list or a dict as JSON, bytes as the text that they spell or in hex, and nothing as ""."""
    if isinstance(value, str):
        return value
    if isinstance(value, _NESTED):
        return as_json(value, separators=(",", ":"))
    if isinstance(value, bytes):
        return _bytes_as_text(value)
    return "" if is_missing(value) else str(value)


def as_json(value: object, *, separators: tuple[str, str] | None = None) -> str:
    """JSON, with text for any value that JSON has no type for."""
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
    # Some tools store their text as bytes. Text that looks like hex is itself written in hex, so
    # that no two values share a spelling.
    text = value.decode(errors="surrogateescape")
    is_text = "".join(text.split()).isprintable() and not text.startswith("0x")
    return text if is_text else "0x" + value.hex()


def plain(column: pd.Series) -> list:
    """Python's own values, with `None` for a missing one."""
    if isinstance(column.dtype, pd.ArrowDtype):
        array = pa.array(column)
        if column.dtype.kind == "f":
            array = array.cast(pa.float64())
            array = pc.if_else(pc.is_nan(array), None, array)
        return array.to_pylist()
    return column.astype(object).where(column.notna(), None).tolist()


def texts(column: pd.Series) -> pa.Array:
    """`as_text` of a whole column, with nulls or "" for the missing values."""
    dtype = column.dtype
    if isinstance(dtype, pd.StringDtype) or dtype.kind in "iuf":
        # Arrow prints numbers far faster than pandas, and gives a float32 no false digits.
        return _whole(pa.array(column)).cast(pa.large_string())
    if is_number_lists(dtype) and (lists := _finite_lists(_whole(pa.array(column)))) is not None:
        return lists
    if dtype.kind in "bmM":
        return _whole(pa.array(column.astype("str"))).cast(pa.large_string())
    if pd.api.types.is_object_dtype(dtype) and pd.api.types.infer_dtype(column) == "string":
        return pa.array(column, pa.large_string())
    return pa.array(map(as_text, plain(column)), pa.large_string())


def is_number_lists(dtype: object) -> bool:
    """Whether a column holds Arrow's lists of numbers, as Parquet's embeddings do."""
    kind = getattr(dtype, "pyarrow_dtype", None)
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType) and (
        pa.types.is_floating(kind.value_type) or pa.types.is_integer(kind.value_type)
    )


def _finite_lists(lists: pa.Array) -> pa.Array | None:
    """Lists of numbers as JSON, unless one holds a value that Arrow spells otherwise than JSON."""
    if not pc.all(pc.is_finite(lists.flatten()), skip_nulls=False).as_py():
        return None
    opening, comma, closing, nothing = pa.array(["[", ",", "]", ""], pa.large_string())
    joined = pc.binary_join(lists.cast(pa.large_list(pa.large_string())), comma)
    return pc.binary_join_element_wise(opening, joined, closing, nothing)


def _whole(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def decoded(column: pd.Series) -> pd.Series:
    """Text in place of bytes or UUIDs, which pandas cannot compare with names. Others are kept."""
    first = next(iter(column.dropna().head(1)), None) if column.dtype.kind in "OSV" else None
    if not isinstance(first, bytes | uuid.UUID):
        return column
    return pd.Series(texts(column), column.index, "str", column.name)


def ordinary(frame: pd.DataFrame) -> pd.DataFrame:
    """The same values, without Arrow's view types, on which pandas fails, or sparse columns."""
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.SparseDtype):
            column = frame.iloc[:, position].sparse.to_dense()
        elif isinstance(dtype, pd.ArrowDtype) and _VIEW.search(str(dtype)):
            array = pa.array(plain(frame.iloc[:, position]), _without_views(dtype.pyarrow_dtype))
            column = pd.arrays.ArrowExtensionArray(array)
        else:
            continue
        frame = frame.copy(deep=False)
        frame.isetitem(position, column)
    return frame


def _without_views(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.StructType):
        return pa.struct(field.with_type(_without_views(field.type)) for field in kind)
    if isinstance(kind, pa.MapType):
        return pa.map_(_without_views(kind.key_type), _without_views(kind.item_type))
    if hasattr(kind, "value_field"):
        return pa.large_list(_without_views(kind.value_type))
    views = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
    return views.get(str(kind), kind)
