"""Open DATA, a table or an .npz, as pieces of a table with any embeddings that lie beside it."""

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
from dirwrap.files.reading import Table, read_table, rows_at_once

_DAMAGE = (ValueError, KeyError, EOFError, ParseError, csv.Error, zipfile.BadZipFile, zlib.error)


class Piece(NamedTuple):
    """Consecutive rows of DATA."""

    frame: pd.DataFrame
    embeddings: np.ndarray | None


class Source(NamedTuple):
    """A file of data, and how to open it."""

    path: Path
    encoding: str = "utf-8"
    embeddings: Path | None = None

    @property
    def is_archive(self) -> bool:
        return self.path.suffix.lower() == ".npz"

    def table(self, is_header: Callable[[str], bool]) -> Table:
        """The rows, without their embeddings."""
        if self.is_archive:
            return Table(_archive_rows(self.path), complete=False)
        return read_table(self.path, is_header, encoding=self.encoding)

    def pieces(self, is_header: Callable[[str], bool]) -> Generator[Piece, None, None]:
        """The rows, a few thousand at a time. There is at least one."""
        with self.naming_errors(), self._embeddings_file() as beside:
            total = 0
            for frame in self.table(is_header).pieces:
                if len(frame):
                    total += len(frame)
                    yield Piece(frame, _cut(beside, total - len(frame), total))
            if not total:
                raise InputError("It has no rows; give a header and at least one row.")
            if beside and (length := len(_mapped(beside))) != total:
                raise InputError(f"It has {total} rows but {length} embeddings; give one a row.")

    @contextlib.contextmanager
    def naming_errors(self) -> Iterator[None]:
        """Turn whatever goes wrong in reading into an `InputError` that names the file."""
        try:
            yield
        except InputError as error:
            named = str(error).startswith(f"{self.path}: ")
            raise InputError(str(error) if named else f"{self.path}: {error}") from None
        except UnicodeError:
            raise InputError(
                f"{self.path}: It is not {self.encoding} text; name its encoding, such as "
                "--encoding cp1252 or --encoding utf-16."
            ) from None
        except _DAMAGE as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{self.path}: It cannot be read ({cause}); save it again.") from error

    @contextlib.contextmanager
    def _embeddings_file(self) -> Iterator[Path | None]:
        if self.embeddings or not self.is_archive:
            yield self.embeddings
            return
        # Once unpacked, the array can be read a piece at a time.
        with zipfile.ZipFile(self.path) as archive, tempfile.TemporaryDirectory() as folder:
            present = "embeddings.npy" in archive.namelist()
            yield Path(archive.extract("embeddings.npy", folder)) if present else None


def _mapped(path: Path) -> np.ndarray:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise InputError(
            f"Its embeddings, {path.name}, cannot be read ({error}); save one array of numbers "
            "with numpy.save."
        ) from None
    _checks.numbers("embeddings", array[:0] if array.ndim == 2 else array, ndim=2)
    return array


def _cut(path: Path | None, start: int, stop: int) -> np.ndarray | None:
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
    frame = frame.assign(**extra)
    step = rows_at_once(frame.shape[1])
    return (frame[start : start + step] for start in range(0, len(frame), step))
