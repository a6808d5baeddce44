"""Read and write Parquet files, keeping the type of each column."""

import itertools
import pickle
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dirwrap.data import values
from dirwrap.data.formats import Frames, limits
from dirwrap.data.values import TEXT

_STREAMING = {"buffer_size": 2**16, "pre_buffer": False}
_CONVERSION_ERRORS = (pa.ArrowException, OverflowError, TypeError, ValueError)
_MOST_FIELDS = 1000  # Objects with more keys than this between them are written as JSON text.


def read(path: Path, length: int) -> Frames:
    """The rows, `length` at a time and numbered from 1. Call `measure` first."""
    with pq.ParquetFile(path, **_STREAMING) as file:
        first = 1
        for batch in file.iter_batches(length):
            frame = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            frame.index += first
            first += len(frame)
            yield values.with_ordinary_dtypes(frame)


def measure(path: Path) -> tuple[int, int, int]:
    """The rows, cells and bytes that a file unpacks to. It is refused if they pass the limits."""
    metadata = pq.read_metadata(path)
    limits.check_columns(metadata.num_columns)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    limits.ROWS.check(path, rows := sum(group.num_rows for group in groups))
    cells = stated_size = text_size = 0
    text_columns = {}
    for position, column in enumerate(metadata.schema):
        chunks = [group.column(position) for group in groups]
        count = sum(chunk.num_values for chunk in chunks)
        size = sum(chunk.total_uncompressed_size for chunk in chunks)
        cells, stated_size = cells + count, stated_size + max(size, count * column.length)
        if column.physical_type == "BYTE_ARRAY" and count:
            text_columns[position] = chunks
    limits.CELLS.check(path, cells)
    limits.BYTES.check(path, stated_size)
    # The sizes that the file states count a repeated text only once, so texts must be measured.
    for position, chunks in text_columns.items():
        for size in _text_sizes(path, metadata, position, chunks):
            limits.BYTES.check(path, text_size := text_size + size)
    return rows, cells, stated_size + text_size


def _text_sizes(
    path: Path, metadata: pq.FileMetaData, position: int, chunks: list[pq.ColumnChunkMetaData]
) -> Iterator[int]:
    """The unpacked bytes of a column of text, a batch at a time, if its encoding hides them."""
    encodings = {encoding for chunk in chunks for encoding in chunk.encodings}
    if "DELTA_BYTE_ARRAY" in encodings:
        # No text is longer than the chunk that holds it, so this many rows are within the limit.
        longest = max(chunk.total_uncompressed_size for chunk in chunks)
        rows, dictionary = min(limits.BYTES.floor // longest + 1, 2**16), None
    elif encodings & {"PLAIN_DICTIONARY", "RLE_DICTIONARY"}:
        rows, dictionary = 2**14, [position]
    else:
        return
    with pq.ParquetFile(path, metadata=metadata, read_dictionary=dictionary, **_STREAMING) as file:
        for group in range(metadata.num_row_groups):
            for batch in file.reader.iter_batches(rows, [group], [position]):
                yield _unpacked_size(batch.column(0))


def _unpacked_size(array: pa.Array) -> int:
    if isinstance(array, pa.DictionaryArray):
        return pc.sum(pc.binary_length(array.dictionary).take(array.indices)).as_py() or 0
    if isinstance(array, pa.StructArray):
        return sum(map(_unpacked_size, array.flatten()))
    return _unpacked_size(array.values) if hasattr(array, "values") else array.nbytes


def write(path: Path, pieces: Iterable[pd.DataFrame]) -> None:
    """Write the rows. A column of Python objects takes the one type that holds all its values."""
    pieces = iter(pieces)
    first = next(pieces)
    pieces = itertools.chain([first], pieces)
    untyped = [place for place, dtype in enumerate(first.dtypes) if _is_untyped(dtype)]
    if not untyped:
        _write_tables(path, (_table(piece, {}) for piece in pieces))
        return
    # That type is known only after the last piece, so the pieces wait on disk until then.
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        kinds, count = dict.fromkeys(untyped, pa.null()), 0
        for count, piece in enumerate(pieces, 1):  # noqa: B007
            kinds = {place: _widened(kind, piece.iloc[:, place]) for place, kind in kinds.items()}
            pickle.dump(piece, waiting)

        def again() -> Iterator[pd.DataFrame]:
            waiting.seek(0)
            return (pickle.load(waiting) for _ in range(count))

        if any(kind != TEXT for kind in kinds.values()):
            for piece in again():
                kinds = {at: _kind_or_text(kind, piece.iloc[:, at]) for at, kind in kinds.items()}
        _write_tables(path, (_table(piece, kinds) for piece in again()))


def _is_untyped(dtype: object) -> bool:
    """Whether a dtype has no Parquet type, as with objects or the intervals of `pandas.cut`."""
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.inferred_type not in ("string", "integer")
    return isinstance(dtype, np.dtype) and dtype.kind in "Oc"


def _widened(kind: pa.DataType, column: pd.Series) -> pa.DataType:
    """A type that holds values of `kind` and this column's too. If there is none, it is text."""
    if kind == TEXT or pd.api.types.infer_dtype(column) == "string":
        return TEXT
    items = values.to_list(column)
    # Arrow would turn True into 1.0 among numbers, and drop the time of day among dates.
    classes = {type(item) for item in items if item is not None}
    if len(classes) > 1 and not all(
        issubclass(one, int | float) and one is not bool for one in classes
    ):
        return TEXT
    try:
        if _count_fields(pa.infer_type(items)) > _MOST_FIELDS:
            return TEXT
        schemas = [pa.schema({"": one}) for one in (kind, pa.array(items).type)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _CONVERSION_ERRORS:
        return TEXT


def _count_fields(kind: pa.DataType) -> int:
    return sum(1 + _count_fields(kind.field(i).type) for i in range(kind.num_fields))


def _kind_or_text(kind: pa.DataType, column: pd.Series) -> pa.DataType:
    """`kind` if it can hold these values, and otherwise text. A float cannot hold a long id."""
    if (
        kind == TEXT
        or kind == pa.null()
        or "struct<>" in str(kind)
        or _count_fields(kind) > _MOST_FIELDS
    ):
        return TEXT
    try:
        pa.array(values.to_list(column), kind)
    except _CONVERSION_ERRORS:
        return TEXT
    return kind


def _table(piece: pd.DataFrame, kinds: dict[int, pa.DataType]) -> pa.Table:
    """A piece as an Arrow table. `kinds` gives the types of its untyped columns, by position."""

    arrays = values.column_arrays(piece)
    for place, array in enumerate(arrays):
        if place not in kinds:
            arrays[place] = pa.array(array, from_pandas=True)
        elif kinds[place] != TEXT:
            arrays[place] = pa.array(values.to_list(piece.iloc[:, place]), kinds[place])
        else:
            column = piece.iloc[:, place]
            arrays[place] = pc.if_else(column.notna().to_numpy(), values.texts(column), None)
    return pa.table(arrays, names=list(map(values.as_text, piece.columns)))


def _write_tables(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table if table.schema == first.schema else table.cast(first.schema))
