"""Write a file completely, or not at all."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from dirwrap._checks import InputError


def check_destination(path: str | os.PathLike) -> Path:
    """Follow any links in `path`, and refuse a target that cannot be written or replaced."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: its folder does not exist; create it first.")
    if target.exists() and not target.is_file():
        raise InputError(f"Cannot write {path}: it is not an ordinary file; give a file's name.")
    return target


@contextlib.contextmanager
def replacing(path: str | os.PathLike) -> Iterator[Path]:
    """Yield a path to write to, whose file replaces `path` only if the block succeeds."""
    target = check_destination(path)
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".dirwrap-") as folder:
        scratch = Path(folder, Path(path).name)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, scratch)
        scratch.replace(target)
