"""`dirwrap score`."""

from argparse import Namespace

from dirwrap.cli import arguments, console
from dirwrap.data.model_file import load
from dirwrap.data.outputs import check_output
from dirwrap.workflows.scoring import score_table


def run(options: Namespace) -> int:
    check_output(options.output, [options.model])
    result = score_table(
        arguments.key(options),
        load(options.model),
        arguments.table(options),
        output=options.output,
        num_samples=arguments.num_samples(options),
        progress=console.progress("Scoring"),
    )
    rows, rejected = result.rows, result.rejected
    if rejected is None:
        print(f"Scored {rows:,} rows. For decisions, fit with --reject or --max-risk.")
    else:
        print(f"Scored {rows:,} rows, and rejected {rejected:,} ({rejected / rows:.1%}).")
    if result.unanswered:
        print(f"{result.unanswered:,} rows have no answer among the classes.")
    return 0
