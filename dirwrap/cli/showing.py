"""The options `--json` and `--report`, which `evaluate` and `assess` share."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import dirwrap
from dirwrap.cli import arguments, console
from dirwrap.data.outputs import check_page_output


def check_report(options: Namespace) -> None:
    """Fail before any work if the report could not be written."""
    if options.report:
        check_page_output(options.report, arguments.inputs(options))


def show(result: Any, options: Namespace, print_text: Callable[[Any], None]) -> None:
    """Give an `Evaluation` or an `Assessment` in the forms that were asked for."""
    console.note(*result.notes)
    if options.report:
        dirwrap.write_report(result, options.report)  # only now is Matplotlib imported
    if options.json:
        console.print_json(result.to_dict())
    else:
        print_text(result)
