"""Read a file or a DataFrame in pieces, together with any embeddings that belong to its rows."""

import contextlib
import csv
import dataclasses
import functools
import lzma
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dirwrap import _checks
from dirwrap._checks import InputError
from dirwrap._names import first_line
from dirwrap.data import formats
from dirwrap.data.formats import archives, reading
from dirwrap.data.formats.reading import IsHeader, OpenTable

# What the libraries raise for a damaged file. Both XML parsers raise a kind of SyntaxError.
_DAMAGE = (
    *(ValueError, KeyError, EOFError, RecursionError, SyntaxError, csv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


class Piece(NamedTuple):
    """Consecutive rows of a table, and their embeddings if those are stored apart from it."""

    frame: pd.DataFrame
    embeddings: np.ndarray | None

    def among(self, mask: np.ndarray) -> "Piece":
        """The rows for which `mask` is true."""
        if mask.all():
            return self
        return Piece(self.frame[mask], None if self.embeddings is None else self.embeddings[mask])


@dataclasses.dataclass(frozen=True, eq=False)
class Source:
    """A table's file or DataFrame. It is opened once, so use a new `Source` after the file changes.

    Attributes:
        origin: The path or the DataFrame.
        encoding: The encoding of a text file.
        embeddings: An array with a row for each of the table's, or the path of its `.npy`.
    """

    origin: Path | pd.DataFrame
    encoding: str = "utf-8"
    embeddings: Path | np.ndarray | None = None
    # `dataclasses.replace` hands this on, so that naming other embeddings reads nothing again.
    _opened: dict[str, Any] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def path(self) -> Path | None:
        return self.origin if isinstance(self.origin, Path) else None

    @property
    def name(self) -> str:
        """What an error message calls the source."""
        return str(self.path or "The DataFrame")

    @property
    def title(self) -> str:
        """What a report calls the source. Reports are shared, so this leaves out the folder."""
        return "a DataFrame" if self.path is None else self.path.name

    @property
    def is_archive(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".npz"

    @property
    def sibling(self) -> Path | None:
        """The default file of embeddings, such as `reviews.npy` for `reviews.csv`."""
        if self.path is None or self.is_archive:
            return None
        return formats.unpacked_name(self.path).with_suffix(".npy")

    def open(self, is_header: IsHeader) -> OpenTable:
        """The table without its embeddings. The first call's `is_header` finds its header row."""
        if "table" not in self._opened:
            if self.path is None:
                table = reading.open_frame(self.origin)
            elif self.is_archive:
                table = reading.open_frame(archives.read_frame(self.path), complete=False)
            else:
                table = reading.open_file(self.path, is_header, encoding=self.encoding)
            self._opened["table"] = table
        return self._opened["table"]

    def pieces(self, is_header: IsHeader) -> Generator[Piece, None, None]:
        """The rows, a few thousand at a time. A table without rows is refused."""
        with self.naming_errors(), contextlib.closing(self.open(is_header).frames()) as frames:
            total, embeddings = 0, self._embeddings()
            for frame in frames:
                if len(frame):
                    total += len(frame)
                    yield Piece(frame, _read_rows(embeddings, total - len(frame), total))
            if not total:
                raise InputError("It has no rows; give a header and at least one row.")
            if embeddings is not None and (length := len(embeddings())) != total:
                raise InputError(f"It has {total} rows but {length} embeddings; give one a row.")

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Turn whatever goes wrong in reading into an `InputError` that names the file."""
        try:
            yield
        except InputError as error:
            named = str(error).startswith(f"{self.name}: ")
            raise InputError(str(error) if named else f"{self.name}: {error}") from None
        except UnicodeError:
            raise InputError(
                f"{self.name}: It is not {self.encoding} text; name its encoding, such as "
                "--encoding cp1252 or --encoding utf-16."
            ) from None
        except (OSError, *_DAMAGE) as error:
            # An OSError with a number comes from the system, such as a missing file. One
            # without comes from a library, and means that the file is damaged.
            if isinstance(error, OSError) and error.errno:
                raise
            cause = first_line(error)
            raise InputError(f"{self.name}: It cannot be read ({cause}); save it again.") from error

    def _embeddings(self) -> Callable[[], np.ndarray] | None:
        """A function that returns all the embeddings. Those in a file are only memory-mapped."""
        given = self.embeddings
        if isinstance(given, Path):
            return functools.partial(_mapped, given)
        if given is not None:
            return lambda: given
        if self.path is None or not self.is_archive:
            return None
        if "embeddings" not in self._opened:
            self._opened["embeddings"] = archives.unpack_embeddings(self.path)
        mapped = self._opened["embeddings"]
        return mapped and (lambda: _checked(mapped()))


def _mapped(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(
            f"Its embeddings, {path.name}, cannot be read ({error}); save one array of numbers "
            "with numpy.save."
        ) from None
    return _checked(array)


def _checked(array: np.ndarray) -> np.ndarray:
    _checks.numbers("embeddings", array[:0] if array.ndim == 2 else array, ndim=2)
    return array


def _read_rows(
    embeddings: Callable[[], np.ndarray] | None, start: int, stop: int
) -> np.ndarray | None:
    if embeddings is None:
        return None
    # Mapping the file again for each piece frees the memory of the rows already read.
    array = embeddings()
    if len(array) < stop:
        raise InputError(f"It has more rows than its {len(array)} embeddings; give one a row.")
    piece = np.array(array[start:stop])
    _checks.require("embeddings", piece, np.isfinite(piece), "fill in or remove that row", start)
    return piece
