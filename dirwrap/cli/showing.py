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


def print_acceptance(kind: str, records: Sequence[Acceptance], most: int) -> None:
    """Print a line for each record, or only for the `most` that have the most errors.

    `kind` says how the rows are divided: by `"answer"`, by `"label"`, or by a column's values.
    """
    # The share of accepted rows that are right has a different name in each case.
    names = {"answer": ("Answer", "precision"), "label": ("True class", "recall")}
    title, measure = names.get(kind, ("Value", "accuracy"))
    if len(records) > most + 1:
        title += f" ({most} of {len(records):,} with most errors)"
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
