"""The `dirwrap` command: parse the arguments, run one workflow, and print its result."""

import gc
import importlib
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from types import ModuleType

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
    return _run(parse_arguments(argv), _import_command)


def console_main() -> None:
    """Run one command as the `dirwrap` executable, which has the process to itself, and exit."""
    # Raising an exception on SIGTERM unwinds the stack, which removes any half-written file.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    status = _run(parse_arguments(), _import_command_quickly)
    gc.freeze()  # or Python would search for garbage once more as it exits
    sys.exit(status)


def _import_command(name: str) -> ModuleType:
    """The module that is named after a command. Only now are NumPy and JAX imported."""
    return importlib.import_module(f"dirwrap.cli.{name}")


def _import_command_quickly(name: str) -> ModuleType:
    """The same, with those settings of the whole process that make a command start sooner."""
    # The imports create very many objects that live until the exit. The garbage collector would
    # spend half a second searching them, so it is paused, and then told to ignore them.
    gc.disable()
    from dirwrap.cli.cache import keep_compiled_programs

    keep_compiled_programs()
    command = _import_command(name)
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()
    return command


def _run(options: Namespace, import_command: Callable[[str], ModuleType]) -> int:
    try:
        return _report_failures(import_command(options.command), options)
    except KeyboardInterrupt:
        print("dirwrap: interrupted", file=sys.stderr)
        return _INTERRUPTED


def _report_failures(command: ModuleType, options: Namespace) -> int:
    """Run a command, and turn each expected failure into one line and an exit status."""
    from dirwrap._checks import CertificationError, InputError

    try:
        status = command.run(options)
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
