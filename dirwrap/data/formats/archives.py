"""Read the arrays of an .npz file as a table with embeddings."""

import functools
import math
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

from dirwrap import _checks
from dirwrap._checks import InputError
from dirwrap.data.formats import limits

_PREDICTIONS = ("predictions", "probs", "predicted")


def read_frame(path: Path) -> pd.DataFrame:
    """The predictions, and any confidences and labels, as columns with the default names."""
    _check_size(path)
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        name = next((name for name in _PREDICTIONS if name in archive), None)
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
    return frame.assign(**extra)


def unpack_embeddings(path: Path) -> Callable[[], np.ndarray] | None:
    """Unpack any embeddings into a temporary file, and return a function that memory-maps them."""
    _check_size(path)
    with zipfile.ZipFile(path) as archive:
        if "embeddings.npy" not in archive.namelist():
            return None
        with archive.open("embeddings.npy") as member:
            shape, fortran_order, dtype = _header(member)
            if dtype.hasobject:
                raise InputError(
                    "Its embeddings cannot be read, being Python objects; save them as numbers."
                )
            if not math.prod(shape):  # An empty file cannot be mapped.
                return lambda: np.zeros(shape, dtype)
            # The file lasts as long as the function, and the system removes it even after a crash.
            unpacked = tempfile.TemporaryFile()  # noqa: SIM115
            order = "F" if fortran_order else "C"
            mapped = functools.partial(np.memmap, unpacked, dtype, "r", shape=shape, order=order)
            weakref.finalize(mapped, unpacked.close)
            shutil.copyfileobj(member, unpacked)
    unpacked.flush()
    return mapped


def _check_size(path: Path) -> None:
    limits.check_zip(path)
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member:
                    shape, _, dtype = _header(member)
                # NumPy allocates the shape that a header states, even if no data follows it.
                limits.BYTES.check(path, math.prod(shape) * max(dtype.itemsize, 1))
                limits.ROWS.check(path, math.prod(shape[:1]))


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    if np.lib.format.read_magic(member) == (1, 0):
        return np.lib.format.read_array_header_1_0(member)
    return np.lib.format.read_array_header_2_0(member)
