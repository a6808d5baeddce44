"""Refuse a small file that would unpack to a huge table, before it is unpacked.

No fixed limit could tell such a file from a real one, since a million rows of 1,536 features also
fill many gigabytes. But the real file is large on disk too, so each limit grows with the file.
"""

import zipfile
from pathlib import Path
from typing import NamedTuple

from dirwrap._checks import InputError
from dirwrap.data.formats import opened


class Limit(NamedTuple):
    """A file may hold `floor` of a `unit`, or `per_byte` for each byte on disk if that is more."""

    unit: str
    floor: int
    per_byte: int

    def check(self, path: Path, count: int) -> None:
        """Refuse the file at `path` if it may not hold `count` of the unit."""
        size = path.stat().st_size
        if count > (most := max(self.floor, self.per_byte * size)):
            raise InputError(
                f"It unpacks to more than {most:,} {self.unit}, the limit for a file of {size:,} "
                "bytes; if it is meant to, save it uncompressed, as a .csv or with numpy.savez."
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


def check_zip(path: Path) -> None:
    """Check the sizes that a zip file states. Python reads no member beyond its stated size."""
    with zipfile.ZipFile(path) as archive:
        BYTES.check(path, sum(member.file_size for member in archive.infolist()))


def measure_compressed(path: Path) -> int:
    """The unpacked size of compressed text. Reading stops as soon as it passes a limit."""
    size = rows = separators = 0
    with opened(path, "rb") as file:
        while block := file.read(2**20):
            size += len(block)
            rows += max(map(block.count, b"\n\r"))
            separators += sum(map(block.count, b",;\t"))
            for limit, count in (BYTES, size), (ROWS, rows), (CELLS, separators):
                limit.check(path, count)
    return size
