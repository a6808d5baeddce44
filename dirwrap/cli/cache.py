"""Keep the programs that JAX compiles, so that a command's next run need not compile them again.

Only the `dirwrap` executable does this. It changes JAX's configuration for the whole process,
which a library must leave to its caller.
"""

import contextlib
import os
import stat
import warnings
from pathlib import Path
from typing import Any

import jax
import platformdirs

_MOST_BYTES = 64 * 2**20
_SETTINGS = {
    # By default JAX keeps only the programs that took a second to compile, and few of ours do.
    "jax_persistent_cache_min_compile_time_secs": 0,
    # On a GPU, XLA would add caches of its own, whose faults JAX does not catch.
    "jax_persistent_cache_enable_xla_caches": "none",
}
# When the cache fails, JAX gives a warning that begins with one of these, and carries on.
_UNREADABLE = "Error reading persistent compilation cache"
_UNWRITABLE = "Error writing persistent compilation cache"


def keep_compiled_programs() -> None:
    """Turn on JAX's persistent compilation cache, in the user's own cache folder.

    This does nothing if the user has set up JAX's cache or turned it off, or if no private folder
    can be made. JAX names each entry by a hash of the program, of jaxlib's version and of the
    processor's features, so several machines and environments can share the folder.
    """
    settings = jax.config.values
    if settings["jax_compilation_cache_dir"] is not None:
        return
    if not settings["jax_enable_compilation_cache"]:
        return
    try:
        folder = platformdirs.user_cache_path("dirwrap", appauthor=False) / "compiled"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not _is_private(folder):
            return
        if sum(entry.stat().st_size for entry in folder.iterdir()) > _MOST_BYTES:
            _empty(folder)
    except (OSError, RuntimeError):  # RuntimeError means that the user has no home folder
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, value in _SETTINGS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    _recover_from_faults(folder)


def _is_private(folder: Path) -> bool:
    """Cached programs are machine code, so whoever can write them can run code as this user."""
    if os.name != "posix":
        return True  # Windows keeps each user's application data private
    status = folder.stat()
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IRWXG | stat.S_IRWXO)


def _recover_from_faults(folder: Path) -> None:
    """Hide JAX's warnings about the cache, and empty the cache when an entry is damaged.

    JAX never replaces an entry, so one that was cut short would otherwise slow every later run.
    """
    show_warning = warnings.showwarning

    def handle(message: Warning | str, *details: Any, **options: Any) -> None:
        if str(message).startswith(_UNREADABLE):
            _empty(folder)
        elif not str(message).startswith(_UNWRITABLE):
            show_warning(message, *details, **options)

    warnings.filterwarnings("always", f"{_UNREADABLE}|{_UNWRITABLE}")
    warnings.showwarning = handle


def _empty(folder: Path) -> None:
    for entry in folder.glob("*"):
        with contextlib.suppress(OSError):
            entry.unlink()
