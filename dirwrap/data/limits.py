"""Refuse a small file that would unpack to a huge table, before it is unpacked.

No fixed size tells such a file from a real one, since a million rows of 1,536 features fill many
gigabytes too. The real one is large on disk as well, so each limit grows with the file.
"""

import functools
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

from dirwrap._checks import InputError
from dirwrap.data.formats import opened

T = TypeVar("T")


class Limit(NamedTuple):
    """Any file may hold `floor` of these `things`, and a larger one `per_byte` for each byte."""

    things: str
    floor: int
    per_byte: int

    def most(self, path: Path) -> int:
        return max(self.floor, self.per_byte * path.stat().st_size)

    def check(self, path: Path, count: int) -> None:
        if count > (most := self.most(path)):
            raise InputError(
                f"It unpacks to more than {most:,} {self.things}, the limit for a file of "
                f"{path.stat().st_size:,} bytes; if it is meant to, save it uncompressed, as a "
                ".csv or with numpy.savez."
            )


BYTES = Limit("bytes", 2**28, 400)
CELLS = Limit("cells", 20_000_000, 400)
ROWS = Limit("rows", 5_000_000, 20)
MAX_COLUMNS = 100_000


def check_columns(count: int) -> None:
    if count > MAX_COLUMNS:
        raise InputError(
            f"It has {count:,} columns, and the limit is {MAX_COLUMNS:,}; remove those not needed."
        )


def once_per_version(scan: Callable[..., T]) -> Callable[..., T]:
    """Remember what a pass over a whole file found, because a command opens it several times."""

    @functools.lru_cache(maxsize=16)
    def remembered(path: Path, version: tuple[int, ...], *args: object) -> T:
        return scan(path, *args)

    @functools.wraps(scan)
    def current(path: Path, *args: object) -> T:
        stat = path.stat()
        return remembered(
            path, (stat.st_ino, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns), *args
        )

    return current


def check_zip(path: Path) -> None:
    """Check the sizes that a zip file states. Python reads no member beyond its stated size."""
    with zipfile.ZipFile(path) as archive:
        BYTES.check(path, sum(member.file_size for member in archive.infolist()))


@once_per_version
def check_compressed(path: Path) -> None:
    """Measure compressed text, which states no size, and stop as soon as it passes a limit."""
    size = rows = separators = 0
    with opened(path, "rb") as file:
        while block := file.read(2**20):
            size += len(block)
            rows += max(map(block.count, b"\n\r"))
            separators += sum(map(block.count, b",;\t"))
            for limit, count in (BYTES, size), (ROWS, rows), (CELLS, separators):
                limit.check(path, count)
