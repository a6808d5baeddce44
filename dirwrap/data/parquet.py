"""Read and write Parquet, with the types of its columns."""

import itertools
import pickle
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from dirwrap.data import limits, values

_STREAMING = {"buffer_size": 2**16, "pre_buffer": False}
_TEXT = pa.large_string()
_MISFIT = (pa.ArrowException, OverflowError, TypeError, ValueError)
_MOST_FIELDS = 1000


def read(path: Path, rows_at_once: Callable[[int], int]) -> Generator[pd.DataFrame, None, None]:
    """Pieces whose length is `rows_at_once` of the table's width."""
    _check_size(path)
    with pq.ParquetFile(path, **_STREAMING) as file:
        first = 1
        for batch in file.iter_batches(rows_at_once(len(file.schema))):
            piece = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
            yield values.with_ordinary_dtypes(piece.set_axis(piece.index + first))
            first += len(piece)


@limits.once_per_version
def _check_size(path: Path) -> None:
    metadata = pq.read_metadata(path)
    limits.check_columns(metadata.num_columns)
    groups = [metadata.row_group(number) for number in range(metadata.num_row_groups)]
    limits.ROWS.check(path, sum(group.num_rows for group in groups))
    cells = size = 0
    repeating = {}
    for position in range(metadata.num_columns):
        chunks, column = (
            [group.column(position) for group in groups],
            metadata.schema.column(position),
        )
        count = sum(chunk.num_values for chunk in chunks)
        cells += count
        size += max(sum(chunk.total_uncompressed_size for chunk in chunks), count * column.length)
        if column.physical_type == "BYTE_ARRAY" and count:
            repeating[position] = chunks
    limits.CELLS.check(path, cells)
    limits.BYTES.check(path, size)
    # The stated sizes count a repeated text once, so the texts have to be measured.
    size = 0
    for position, chunks in repeating.items():
        for count in _text_sizes(path, metadata, position, chunks):
            limits.BYTES.check(path, size := size + count)


def _text_sizes(
    path: Path, metadata: pq.FileMetaData, position: int, chunks: list[pq.ColumnChunkMetaData]
) -> Iterator[int]:
    """The bytes in one column of text, a part at a time, and without holding many of them."""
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
    pieces = iter(pieces)
    first = next(pieces)
    pieces = itertools.chain([first], pieces)
    untyped = [place for place, dtype in enumerate(first.dtypes) if _is_untyped(dtype)]
    if not untyped:
        _write_tables(path, (_table(piece, {}) for piece in pieces))
        return
    # A column of Python's values shows its type only once all are seen, so the pieces wait on disk.
    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        kinds, count = dict.fromkeys(untyped, pa.null()), 0
        for count, piece in enumerate(pieces, 1):  # noqa: B007
            kinds = {place: _widened(kind, piece.iloc[:, place]) for place, kind in kinds.items()}
            pickle.dump(piece, waiting)

        def again() -> Iterator[pd.DataFrame]:
            waiting.seek(0)
            return (pickle.load(waiting) for _ in range(count))

        for piece in again() if any(kind != _TEXT for kind in kinds.values()) else ():
            kinds = {place: _fitting(kind, piece.iloc[:, place]) for place, kind in kinds.items()}
        _write_tables(path, (_table(piece, kinds) for piece in again()))


def _is_untyped(dtype: object) -> bool:
    """Whether Parquet has no type for a column, as for the intervals that `pandas.cut` gives."""
    if isinstance(dtype, pd.CategoricalDtype):
        return dtype.categories.inferred_type not in ("string", "integer")
    return isinstance(dtype, np.dtype) and dtype.kind in "Oc"


def _widened(kind: pa.DataType, column: pd.Series) -> pa.DataType:
    """The type that holds both `kind` and the column's values. For a mixture, it is text."""
    if kind == _TEXT or pd.api.types.infer_dtype(column) == "string":
        return _TEXT
    items = values.to_list(column)
    # Arrow would turn True into 1.0 among numbers, and drop the time of day among dates.
    classes = {type(item) for item in items if item is not None}
    if len(classes) > 1 and not all(
        issubclass(one, int | float) and one is not bool for one in classes
    ):
        return _TEXT
    try:
        if _count_fields(pa.infer_type(items)) > _MOST_FIELDS:
            return _TEXT
        schemas = [pa.schema({"": one}) for one in (kind, pa.array(items).type)]
        return pa.unify_schemas(schemas, promote_options="permissive").field(0).type
    except _MISFIT:
        return _TEXT


def _count_fields(kind: pa.DataType) -> int:
    return sum(1 + _count_fields(kind.field(i).type) for i in range(kind.num_fields))


def _fitting(kind: pa.DataType, column: pd.Series) -> pa.DataType:
    """`kind`, if Parquet can hold these values in it. A long id fits no float, for example."""
    if (
        kind == _TEXT
        or kind == pa.null()
        or "struct<>" in str(kind)
        or _count_fields(kind) > _MOST_FIELDS
    ):
        return _TEXT
    try:
        pa.array(values.to_list(column), kind)
    except _MISFIT:
        return _TEXT
    return kind


def _table(piece: pd.DataFrame, kinds: dict[int, pa.DataType]) -> pa.Table:
    def array(place: int, column: pd.Series) -> pa.Array:
        if place not in kinds:
            return pa.array(column)
        if kinds[place] != _TEXT:
            return pa.array(values.to_list(column), kinds[place])
        return pc.if_else(column.notna().to_numpy(), values.texts(column), None)

    arrays = [array(place, column) for place, (_, column) in enumerate(piece.items())]
    return pa.table(arrays, names=list(map(values.as_text, piece.columns)))


def _write_tables(path: Path, tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(path, first.schema, use_dictionary=False) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
