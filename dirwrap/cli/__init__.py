"""The `dirwrap` command: parse the arguments, run one workflow, and print its result."""

import gc
import importlib
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from dirwrap.cli.parser import parse_arguments

NO_PROMISE = 3
"""The exit status when a promise cannot be made, or no longer holds."""

_BAD_INPUT = 1
# The statuses that a shell gives to a process that SIGINT or SIGPIPE has ended.
_INTERRUPTED, _OUTPUT_CLOSED = 130, 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command in the caller's process, whose settings it leaves as they are.

    Args:
        argv: The words that follow `dirwrap`, such as `["assess", "answers.csv"]`. The default is
            `sys.argv[1:]`.

    Returns:
        The exit status, as listed in docs/commands.md.
    """
    return _run(parse_arguments(argv), use_cache=False)


def console_main() -> None:
    """Run one command as the `dirwrap` executable, which has the process to itself, and exit."""
    # Raising an exception on SIGTERM unwinds the stack, which removes any half-written file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The garbage collector would spend half a second searching the imported modules, both while
    # they load and at exit. The high threshold prevents the first, and `freeze` the second.
    gc.set_threshold(100_000)
    status = _run(parse_arguments(), use_cache=True)
    gc.freeze()
    sys.exit(status)


def _run(options: Namespace, *, use_cache: bool) -> int:
    # NumPy and JAX take a second to import, so they wait until the arguments have been accepted.
    try:
        if use_cache:
            importlib.import_module("dirwrap.cli.cache").keep_compiled_programs()
        return _run_command(options)
    except KeyboardInterrupt:
        print("dirwrap: interrupted", file=sys.stderr)
        return _INTERRUPTED


def _run_command(options: Namespace) -> int:
    """Run the module that is named after the command. An expected failure prints one line."""
    from dirwrap._checks import CertificationError, InputError

    try:
        status = importlib.import_module(f"dirwrap.cli.{options.command}").run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes standard output again at exit, which must not fail a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _OUTPUT_CLOSED
    except (InputError, OSError, MemoryError) as error:
        cause = str(error)
        if isinstance(error, OSError) and error.filename:
            cause = f"{error.filename}: {error.strerror}."
        print(f"dirwrap {options.command}: {cause or 'Out of memory.'}", file=sys.stderr)
        return NO_PROMISE if isinstance(error, CertificationError) else _BAD_INPUT
    return status
