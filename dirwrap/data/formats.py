"""What a file's name says about its format, and how to open it through its compression."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from pandas.io.common import get_handle

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".jsonl", ".json", ".xlsx")
TEXT_SUFFIXES = (".csv", ".tsv", ".jsonl", ".json")
COMPRESSIONS = (".gz", ".bz2", ".xz", ".zip")
_SYNONYMS = {".pq": ".parquet", ".ndjson": ".jsonl"}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in COMPRESSIONS


def unpacked_name(path: Path) -> Path:
    """`reviews.csv` for `reviews.csv.gz`, and for itself."""
    return path.with_suffix("") if is_compressed(path) else path


def table_suffix(path: Path) -> str | None:
    """Which of `TABLE_SUFFIXES` a name stands for. Only text may be compressed."""
    suffix = unpacked_name(path).suffix.lower()
    suffix = _SYNONYMS.get(suffix, suffix)
    return suffix if suffix in (TEXT_SUFFIXES if is_compressed(path) else TABLE_SUFFIXES) else None


def known_names() -> str:
    """The names that a table may have, for a message."""
    return f"{', '.join(TABLE_SUFFIXES)} (text may add {', '.join(COMPRESSIONS)})"


@contextlib.contextmanager
def opened(path: Path, mode: str, *, encoding: str | None = None) -> Iterator[IO]:
    """Open a file, compressed as its name says. Line endings are left as they are."""
    compression = "infer" if is_compressed(path) else None
    options = {"encoding": encoding, "compression": compression, "is_text": "b" not in mode}
    with get_handle(path.absolute(), mode, **options) as handles:
        yield handles.handle


@contextlib.contextmanager
def text_lines(path: Path, encoding: str) -> Iterator[Iterator[str]]:
    """A file's lines, without the byte-order mark with which it, or a file joined on, begins."""
    with opened(path, "r", encoding=encoding) as file:
        yield (line.removeprefix("\ufeff") for line in file)
