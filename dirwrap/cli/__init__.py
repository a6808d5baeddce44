"""The `dirwrap` command."""

import gc
import importlib
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from dirwrap.cli.parser import build_parser

NO_PROMISE = 3
"""The exit status when a promise cannot be made, or no longer holds."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status."""
    options = (parser := build_parser()).parse_args(argv)
    if options.command == "certify" and not (options.max_risk or options.sets):
        parser.error("certify needs --max-risk, --sets or both")
    try:
        return _run(options)
    except KeyboardInterrupt:
        print("dirwrap: interrupted", file=sys.stderr)
        return 130


def _run(options: Namespace) -> int:
    # Only now is it worth the seconds that NumPy and JAX take to import.
    from dirwrap._checks import CertificationError, InputError

    try:
        status = importlib.import_module(f"dirwrap.cli.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (InputError, OSError, MemoryError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}."
        print(f"dirwrap {options.command}: {cause or 'Out of memory.'}", file=sys.stderr)
        return NO_PROMISE if isinstance(error, CertificationError) else 1
    return status


def console_main() -> None:
    """The entry point of a process of its own."""
    # As an exception, a request to stop unwinds and removes any half-written file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # Searching the imported modules for garbage, as they load and at exit, takes half a second.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    sys.exit(status)
