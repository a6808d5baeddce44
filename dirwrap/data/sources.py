"""Open DATA, a file or a DataFrame, as pieces of a table with any embeddings that lie beside it."""

import contextlib
import csv
import functools
import lzma
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import ParseError

import numpy as np
import pandas as pd

from dirwrap import _checks
from dirwrap._checks import InputError
from dirwrap.data import archives, formats, values
from dirwrap.data.sheets import Sheet, read_sheet, slices

_DAMAGE = (
    *(ValueError, KeyError, EOFError, RecursionError, ParseError, csv.Error),
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


class Piece(NamedTuple):
    """Consecutive rows of DATA."""

    frame: pd.DataFrame
    embeddings: np.ndarray | None

    def among(self, mask: np.ndarray) -> "Piece":
        """Some of the rows."""
        return Piece(self.frame[mask], None if self.embeddings is None else self.embeddings[mask])


class Source(NamedTuple):
    """A file of data or a DataFrame, and how to open it."""

    origin: Path | pd.DataFrame
    encoding: str = "utf-8"
    embeddings: Path | np.ndarray | None = None

    @property
    def path(self) -> Path | None:
        return self.origin if isinstance(self.origin, Path) else None

    @property
    def name(self) -> str:
        """What a message calls it."""
        return str(self.path or "The DataFrame")

    @property
    def title(self) -> str:
        """What a report calls it, which gives away no folder."""
        return "a DataFrame" if self.path is None else self.path.name

    @property
    def is_archive(self) -> bool:
        return self.path is not None and self.path.suffix.lower() == ".npz"

    @property
    def sibling(self) -> Path | None:
        """Where a table's embeddings lie by default."""
        if self.path is None or self.is_archive:
            return None
        return formats.unpacked_name(self.path).with_suffix(".npy")

    def sheet(self, is_header: Callable[[str], bool]) -> Sheet:
        """The rows, without their embeddings."""
        if self.path is None:
            return Sheet(values.with_ordinary_dtypes(piece) for piece in slices(self.origin))
        if self.is_archive:
            return Sheet(slices(archives.read_frame(self.path)), complete=False)
        return read_sheet(self.path, is_header, encoding=self.encoding)

    def pieces(self, is_header: Callable[[str], bool]) -> Generator[Piece, None, None]:
        """The rows, a few thousand at a time. There is at least one."""
        with (
            self.naming_errors(),
            contextlib.closing(self.sheet(is_header).pieces) as frames,
            self._embeddings() as beside,
        ):
            total = 0
            for frame in frames:
                if len(frame):
                    total += len(frame)
                    yield Piece(frame, _cut(beside, total - len(frame), total))
            if not total:
                raise InputError("It has no rows; give a header and at least one row.")
            if beside is not None and (length := len(beside())) != total:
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
            # Libraries report damage as an OSError too, but only the system's own has a number.
            if isinstance(error, OSError) and error.errno:
                raise
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{self.name}: It cannot be read ({cause}); save it again.") from error

    @contextlib.contextmanager
    def _embeddings(self) -> Iterator[Callable[[], np.ndarray] | None]:
        """A function that gives all the embeddings, without reading those that are in a file."""
        given = self.embeddings
        if isinstance(given, Path):
            yield functools.partial(_mapped, given)
        elif given is not None:
            yield lambda: given
        elif self.path is not None and self.is_archive:
            with archives.unpacked_embeddings(self.path) as mapped:
                yield mapped and (lambda: _checked(mapped()))
        else:
            yield None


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


def _cut(embeddings: Callable[[], np.ndarray] | None, start: int, stop: int) -> np.ndarray | None:
    if embeddings is None:
        return None
    # Mapping the file anew each time lets go of the pages already read.
    array = embeddings()
    if len(array) < stop:
        raise InputError(f"It has more rows than its {len(array)} embeddings; give one a row.")
    piece = np.array(array[start:stop])
    _checks.require("embeddings", piece, np.isfinite(piece), "fill in or remove that row", start)
    return piece
