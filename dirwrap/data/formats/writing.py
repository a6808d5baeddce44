"""Write a table from its pieces, atomically, in the format that its name gives."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import formats, values
from dirwrap.data.atomic import check_destination, replacing
from dirwrap.data.formats import delimited, records


def check_table_destination(path: Path) -> str:
    """Refuse a path that `write_table` could not write, and return its format's usual suffix."""
    check_destination(path)
    if (suffix := formats.table_suffix(path)) is None:
        raise InputError(f"Cannot write {path}; end its name with {formats.KNOWN_SUFFIXES}.")
    return suffix


def write_table(path: Path, pieces: Iterable[pd.DataFrame], *, encoding: str = "utf-8") -> None:
    """Write every value, and keep text as text. `path` is replaced only after the last piece."""
    suffix = check_table_destination(path)
    try:
        with replacing(path) as scratch:
            _write(scratch, suffix, pieces, encoding)
    except UnicodeEncodeError as error:
        found = error.object[error.start : error.end]
        other = "a .jsonl" if "surrogate" in error.reason else "an .xlsx"
        raise InputError(
            f"Cannot write {found!r} to {path} as {encoding}; write {other}."
        ) from None


def _write(path: Path, suffix: str, pieces: Iterable[pd.DataFrame], encoding: str) -> None:
    if suffix == ".xlsx":
        from dirwrap.data.formats import workbooks  # openpyxl is slow to import.

        workbooks.write(path, pieces)
    elif suffix == ".parquet":
        from dirwrap.data.formats import parquet  # Other formats need not wait for this import.

        parquet.write(path, map(_uniquely_named, pieces))
    elif suffix == ".jsonl":
        records.write_lines(path, map(_uniquely_named, pieces), encoding=encoding)
    elif suffix == ".json":
        records.write_document(path, map(_uniquely_named, pieces), encoding=encoding)
    else:
        delimited.write(
            path, pieces, encoding=encoding, separator="," if suffix == ".csv" else "\t"
        )


def _uniquely_named(piece: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index(map(values.as_text, piece.columns), object)
    if names.has_duplicates:
        name = names[names.duplicated()][0]
        raise InputError(f"Two columns are named {name!r}; rename one, or write a .csv.")
    return piece
