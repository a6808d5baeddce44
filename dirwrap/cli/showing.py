"""What several commands show: `--json`, `--report`, and tables of accepted rows."""

from argparse import Namespace
from collections.abc import Callable, Sequence
from typing import Any

import dirwrap
from dirwrap.cli import arguments, console
from dirwrap.data.destinations import check_page_output
from dirwrap.decisions.strata import Acceptance


def check_report(options: Namespace) -> None:
    """Fail before any work if the report could not be written."""
    if options.report:
        check_page_output(options.report, arguments.inputs(options))


def show(result: Any, options: Namespace, print_text: Callable[[Any], None]) -> None:
    """Give a workflow's `Result` in the forms that were asked for."""
    console.note(*result.notes)
    if options.report:
        dirwrap.write_report(result, options.report)  # only now is Matplotlib imported
    if options.json:
        console.print_json(result.to_dict())
    else:
        print_text(result)


def print_acceptance(title: str, measure: str, records: Sequence[Acceptance], most: int) -> None:
    """A line for each record, or for the `most` with the most errors. `measure` is `1 - risk`."""
    if len(records) > most + 1:
        title += f" ({most} of {len(records):,}, by errors)"
        records = sorted(records, key=lambda one: (-one.errors, -one.rows))[:most]
    console.print_table(
        [title, "rows", "accepted", "errors", measure],
        (
            [
                one.name,
                *(f"{count:,}" for count in (one.rows, one.accepted, one.errors)),
                console.percent(1 - one.risk),
            ]
            for one in records
        ),
    )
