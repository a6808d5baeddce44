"""Write a table from its pieces, atomically, in the format that its name gives."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import delimited, formats, parquet, records, values, workbooks
from dirwrap.data.atomic import check_destination, replacing


def check_table_destination(path: Path) -> str:
    """Fail now, before any work, if `write_table` would. Gives the format's usual suffix."""
    check_destination(path)
    if (suffix := formats.table_suffix(path)) is None:
        raise InputError(f"Cannot write {path}; end its name with {formats.known_names()}.")
    return suffix


def write_table(path: Path, pieces: Iterable[pd.DataFrame], *, encoding: str = "utf-8") -> None:
    """Write every value, and text as text. `path` is replaced only after the last piece."""
    suffix = check_table_destination(path)
    writers: dict[str, Callable] = {
        ".csv": functools.partial(delimited.write, encoding=encoding, separator=","),
        ".tsv": functools.partial(delimited.write, encoding=encoding, separator="\t"),
        ".jsonl": functools.partial(records.write_lines, encoding=encoding),
        ".json": functools.partial(records.write_document, encoding=encoding),
        ".parquet": parquet.write,
        ".xlsx": workbooks.write,
    }
    if suffix in (".jsonl", ".json", ".parquet"):
        pieces = map(_uniquely_named, pieces)
    try:
        with replacing(path) as scratch:
            writers[suffix](scratch, pieces)
    except UnicodeEncodeError as error:
        found = error.object[error.start : error.end]
        other = "a .jsonl" if "surrogate" in error.reason else "an .xlsx"
        raise InputError(
            f"Cannot write {found!r} to {path} as {encoding}; write {other}."
        ) from None


def _uniquely_named(piece: pd.DataFrame) -> pd.DataFrame:
    names = pd.Index(map(values.as_text, piece.columns), object)
    if names.has_duplicates:
        name = names[names.duplicated()][0]
        raise InputError(f"Two columns are named {name!r}; rename one, or write a .csv.")
    return piece
