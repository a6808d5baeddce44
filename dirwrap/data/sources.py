"""Open DATA, a file or a DataFrame, as pieces of a table with any embeddings that lie beside it."""

import contextlib
import csv
import tempfile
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
from dirwrap.data.sheets import Sheet, read_sheet, rows_at_once

_DAMAGE = (ValueError, KeyError, EOFError, ParseError, csv.Error, zipfile.BadZipFile, zlib.error)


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
        return None if self.path is None or self.is_archive else self.path.with_suffix(".npy")

    def sheet(self, is_header: Callable[[str], bool]) -> Sheet:
        """The rows, without their embeddings."""
        if self.path is None:
            return Sheet(_slices(self.origin))
        if self.is_archive:
            return Sheet(_archive_rows(self.path), complete=False)
        return read_sheet(self.path, is_header, encoding=self.encoding)

    def pieces(self, is_header: Callable[[str], bool]) -> Generator[Piece, None, None]:
        """The rows, a few thousand at a time. There is at least one."""
        with self.naming_errors(), self._embeddings_file() as beside:
            total = 0
            for frame in self.sheet(is_header).pieces:
                if len(frame):
                    total += len(frame)
                    yield Piece(frame, _cut(beside, total - len(frame), total))
            if not total:
                raise InputError("It has no rows; give a header and at least one row.")
            if beside is not None and (length := len(_mapped(beside))) != total:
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
        except _DAMAGE as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{self.name}: It cannot be read ({cause}); save it again.") from error

    @contextlib.contextmanager
    def _embeddings_file(self) -> Iterator[Path | np.ndarray | None]:
        if self.embeddings is not None or not self.is_archive:
            yield self.embeddings
            return
        # Once unpacked, the array can be read a piece at a time.
        with zipfile.ZipFile(self.name) as archive, tempfile.TemporaryDirectory() as folder:
            present = "embeddings.npy" in archive.namelist()
            yield Path(archive.extract("embeddings.npy", folder)) if present else None


def _mapped(path: Path | np.ndarray) -> np.ndarray:
    if isinstance(path, np.ndarray):
        return path
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(
            f"Its embeddings, {path.name}, cannot be read ({error}); save one array of numbers "
            "with numpy.save."
        ) from None
    _checks.numbers("embeddings", array[:0] if array.ndim == 2 else array, ndim=2)
    return array


def _cut(path: Path | np.ndarray | None, start: int, stop: int) -> np.ndarray | None:
    if path is None:
        return None
    # Mapping the file anew each time lets go of the pages already read.
    array = _mapped(path)
    if len(array) < stop:
        raise InputError(f"It has more rows than its {len(array)} embeddings; give one a row.")
    piece = np.array(array[start:stop])
    _checks.require("embeddings", piece, np.isfinite(piece), "fill in or remove that row", start)
    return piece


def _archive_rows(path: Path) -> Iterator[pd.DataFrame]:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        name = next(
            (name for name in ("predictions", "probs", "predicted") if name in archive), None
        )
        if name is None:
            raise InputError(f"It holds {', '.join(archive)}; add an array named predictions.")
        arrays = {key: archive[key] for key in (name, "confidence", "labels") if key in archive}
    predictions = arrays[name]
    if predictions.ndim == 1:
        frame = pd.DataFrame({"prediction": _checks.classes(name, predictions, None)})
    else:
        frame = pd.DataFrame(_checks.numbers(name, predictions, ndim=2) + np.float32(0))
        frame = frame.add_prefix("prob_")
    extra = {}
    if "confidence" in arrays:
        extra["confidence"] = _checks.fractions("confidence", arrays["confidence"])
    if "labels" in arrays:
        labels = _checks.classes("labels", arrays["labels"], None, unknown=True)
        extra["label"] = pd.arrays.IntegerArray(labels, mask=labels < 0)
    _checks.same_length(**arrays)
    return _slices(frame.assign(**extra))


def _slices(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    step = rows_at_once(frame.shape[1])
    return (frame.iloc[start : start + step] for start in range(0, len(frame), step))
