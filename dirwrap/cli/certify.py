"""`dirwrap certify`."""

from argparse import Namespace
from pathlib import Path

from dirwrap.cli import NO_PROMISE, arguments, console
from dirwrap.data.model_file import load, save
from dirwrap.data.outputs import check_model_output
from dirwrap.decisions.certification import Certification
from dirwrap.workflows.certifying import certify_table


def run(options: Namespace) -> int:
    output, table = options.output or options.model, arguments.table(options)
    check_model_output(output, table.paths())
    result = certify_table(
        load(options.model),
        table,
        max_risk=options.max_risk,
        delta=options.delta,
        progress=console.progress("Embedding"),
    )
    console.note(*result.notes)
    return conclude(result, options, output)


def conclude(result: Certification, options: Namespace, output: Path) -> int:
    """Save the wrapper unless that would spoil another, and say what it promises."""
    certificate, risk = result.certificate, f"{100 * options.max_risk:g}%"
    rows = f"{result.rows:,} rows"
    if result.distinct_rows < result.rows:
        rows += f" ({result.distinct_rows:,} distinct and unrelated to training)"
    if result.certified:
        save(result.wrapper, output)
        print(
            f"Certified on {rows}: with probability {100 * (1 - options.delta):g}%, the error "
            f"among accepted rows is at most {risk}.\nThe threshold, "
            f"{result.wrapper.threshold:.4g}, accepts {certificate.coverage:.1%} of these rows."
        )
        return 0
    if output.exists():
        outcome = "is left as it was"
    else:
        save(result.wrapper, output)
        outcome = "rejects every row until it is certified"
    print(f"{rows} certify no threshold at {risk} error, so {output} {outcome}.")
    if certificate.lowest_risk:
        print(f"The lowest risk that they certify is about {certificate.lowest_risk:.1%}.")
    if certificate.labels_needed:
        print(f"About {certificate.labels_needed:,} such rows would certify {risk}.")
    else:
        print("More labels are unlikely to help: even the most certain rows are wrong too often.")
    return NO_PROMISE
