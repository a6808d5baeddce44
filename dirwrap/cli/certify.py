"""`dirwrap certify`."""

from argparse import Namespace
from pathlib import Path

from dirwrap.cli import NO_PROMISE, arguments, console, showing
from dirwrap.data.destinations import check_model_output
from dirwrap.data.header import listing
from dirwrap.data.model_file import save
from dirwrap.decisions.certification import Certification
from dirwrap.decisions.strata import fewest_rows
from dirwrap.decisions.thresholds import Certificate
from dirwrap.workflows.certifying import certify_table
from dirwrap.workflows.promises import for_each

_PARTS_SHOWN = 12
_WORSE_NAMED = 3
# An estimate of the labels needed is not shown beyond this multiple of the rows at hand, because it
# would rest on very few errors.
_FURTHEST = 4


def run(options: Namespace) -> int:
    output, table = options.output or options.model, arguments.table(options)
    check_model_output(output, table.paths())
    result = certify_table(
        arguments.wrapper(options),
        table,
        max_risk=options.max_risk,
        delta=options.delta,
        sets=options.sets,
        per=options.per,
        progress=console.progress("Embedding"),
    )
    console.note(*result.notes)
    return conclude(result, options, output)


def conclude(result: Certification, options: Namespace, output: Path) -> int:
    """Say what was certified, save the wrapper, and give the exit status.

    A wrapper that failed to certify never replaces an existing file, which may hold a working one.
    """
    rows = f"{result.rows:,} rows"
    if result.distinct_rows < result.rows:
        rows += f" ({result.distinct_rows:,} without copies and rows related to training)"
    if result.certified:
        save(result.wrapper, output)
        _print_promises(result, options, rows)
        return 0
    refused = result.certificate if result.certificate and not result.certificate.coverage else None
    if output.exists():
        outcome = "is left as it was"
    else:
        save(result.wrapper, output)
        outcome = "rejects every row until it is certified" if refused else "gives no sets"
    if refused:
        asked = f"threshold at {100 * options.max_risk:g}% error{for_each(result.per)}"
        console.say(f"{rows} certify no {asked}, so {output} {outcome}.")
        _print_what_would_pass(result, refused, options)
    else:
        needed = fewest_rows(1 - options.sets, options.delta)
        print(f"{rows} certify no sets at {100 * options.sets:g}%, so {output} {outcome}.")
        print(f"That needs at least {needed:,} independent labelled rows{for_each(result.per)}.")
    return NO_PROMISE


def _print_promises(result: Certification, options: Namespace, rows: str) -> None:
    opening = f"Certified on {rows}: with probability {100 * (1 - options.delta):g}%,"
    if result.certificate:
        rule = (
            "thresholds accept"
            if result.per
            else f"threshold, {result.wrapper.threshold:.4g}, accepts"
        )
        print(
            f"{opening} the error among accepted rows is at most {100 * options.max_risk:g}%"
            f"{for_each(result.per)}.\nThe {rule} {result.certificate.coverage:.1%} of these rows."
        )
    if result.parts:
        showing.print_acceptance(result.per or "", result.parts, _PARTS_SHOWN)
        rejected = [one.name for one in result.parts if not one.accepted]
        if rejected and result.per != "label":
            console.say(
                f"Every row is rejected for {listing(rejected, 5)}, where the labels are too few "
                "or the errors too many."
            )
    for per, classes in result.worse.items():
        kind = "answered" if per == "answer" else "that truly are"
        found = ", ".join(
            f"{one.name!r} ({one.errors:,} of {one.accepted:,}, {one.risk:.0%})"
            for one in classes[:_WORSE_NAMED]
        )
        others = f" and {len(classes) - _WORSE_NAMED} more" if classes[_WORSE_NAMED:] else ""
        advice = f"certify with --per {per} instead" if result.per else f"add --per {per}"
        console.say(
            f"Warning: the error is far higher among the accepted rows {kind} {found}{others}. "
            f"For a promise{for_each(per)}, {advice}."
        )
    if result.set_size is not None:
        print(
            f"{opening} the sets hold the label of {100 * options.sets:g}% of rows"
            f"{for_each(result.per)}.\nThey have {result.set_size:.2f} classes on average."
        )


def _print_what_would_pass(result: Certification, refused: Certificate, options: Namespace) -> None:
    """After a failed certificate, say what to ask for instead, or how many labels to add."""
    if refused.lowest_risk:
        print(f"The lowest --max-risk that they would certify is about {refused.lowest_risk:.1%}.")
    if refused.labels_needed and refused.labels_needed <= _FURTHEST * result.rows:
        aside = ", besides the labels needed for training" if options.command == "fit" else ""
        print(
            f"About {refused.labels_needed:,} labelled rows like these would certify "
            f"{100 * options.max_risk:g}%{aside}."
        )
    elif refused.labels_needed:
        print("It would take several times as many labels, too many to estimate from these.")
    elif result.per == "label":
        count = result.wrapper.num_classes
        needed = fewest_rows(options.max_risk, options.delta / count)
        short = count - sum(one.rows >= needed for one in result.parts)
        if short:
            console.say(
                f"Each true class needs {needed:,} rows that are confidently right, and more for "
                f"each error. {short:,} of the {count:,} classes have fewer labels than that."
            )
        print("--per answer is easier to certify, because it may reject an answer altogether.")
    elif result.per:
        needed = fewest_rows(options.max_risk, options.delta)
        print(f"Each needs {needed:,} rows that are confidently right, and more for each error.")
    else:
        print("Even the most certain of these rows are wrong too often.")
