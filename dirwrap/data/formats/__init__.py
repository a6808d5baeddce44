"""The file formats of tables. A file's name gives its format and its compression.

`reading` and `writing` choose among the modules for each format, and `limits` bounds how much a
file may unpack to.
"""

import contextlib
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import IO, TypeAlias

import pandas as pd
from pandas.io.common import get_handle

Frames: TypeAlias = Generator[pd.DataFrame, None, None]
"""A table's rows in consecutive pieces, each indexed by the row numbers that the user sees."""

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".json", ".xlsx")
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip")
KNOWN_SUFFIXES = f"{', '.join(TABLE_SUFFIXES)} (text may add {', '.join(COMPRESSIONS)})"
_TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
_SYNONYMS = {".pq": ".parquet", ".ndjson": ".jsonl"}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


def unpacked_name(path: Path) -> Path:
    """The name without its compression, such as `reviews.csv` for `reviews.csv.gz`."""
    return path.with_suffix("") if is_compressed(path) else path


def table_suffix(path: Path) -> str | None:
    """Which of `TABLE_SUFFIXES` a name stands for, if any. Only text formats may be compressed."""
    suffix = unpacked_name(path).suffix.lower()
    suffix = _SYNONYMS.get(suffix, suffix)
    return suffix if suffix in (_TEXT_SUFFIXES if is_compressed(path) else TABLE_SUFFIXES) else None


@contextlib.contextmanager
def opened(path: Path, mode: str, *, encoding: str | None = None) -> Iterator[IO]:
    """Open a file through the compression that its name gives. Line endings are not translated."""
    compression = "infer" if is_compressed(path) else None
    options = {"encoding": encoding, "compression": compression, "is_text": "b" not in mode}
    with get_handle(path.absolute(), mode, **options) as handles:
        yield handles.handle


@contextlib.contextmanager
def text_lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    """A file's lines without byte-order marks, of which files joined end to end have several."""
    with opened(path, "r", encoding=encoding) as file:
        yield (line.removeprefix("\ufeff") for line in file)
