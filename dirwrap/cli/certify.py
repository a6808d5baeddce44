"""`dirwrap certify`."""

from argparse import Namespace
from pathlib import Path

from dirwrap.cli import NO_PROMISE, arguments, console, showing
from dirwrap.data.destinations import check_model_output
from dirwrap.data.header import listing
from dirwrap.data.model_file import load, save
from dirwrap.decisions.certification import Certification
from dirwrap.decisions.strata import fewest_rows
from dirwrap.decisions.thresholds import Certificate
from dirwrap.workflows.certifying import certify_table
from dirwrap.workflows.promises import each

_PARTS_SHOWN = 12
_WORSE_NAMED = 3
_FURTHEST = 4  # times the rows at hand; an estimate beyond that rests on a few errors


def run(options: Namespace) -> int:
    output, table = options.output or options.model, arguments.table(options)
    check_model_output(output, table.paths())
    result = certify_table(
        load(options.model),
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
    """Save the wrapper unless that would spoil another, and say what it promises."""
    rows = f"{result.rows:,} rows"
    if result.distinct_rows < result.rows:
        rows += f" ({result.distinct_rows:,} distinct and unrelated to training)"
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
        asked = f"threshold at {100 * options.max_risk:g}% error{each(result.per)}"
        print(f"{rows} certify no {asked}, so {output} {outcome}.")
        _print_what_would_pass(result, refused, options)
    else:
        needed = fewest_rows(1 - options.sets, options.delta)
        print(f"{rows} certify no sets at {100 * options.sets:g}%, so {output} {outcome}.")
        print(f"That takes {needed:,} independent rows{each(result.per)}.")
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
            f"{each(result.per)}.\nThe {rule} {result.certificate.coverage:.1%} of these rows."
        )
    if result.parts:
        titles = {"answer": ("Answer", "precision"), "label": ("True class", "recall")}
        title, measure = titles.get(result.per or "", ("Value", "accuracy"))
        showing.print_acceptance(title, measure, result.parts, _PARTS_SHOWN)
        if result.per != "label" and (
            none := [one.name for one in result.parts if not one.accepted]
        ):
            console.say(
                f"Every row is rejected for {listing(none, 5)}, where the labels are too few or "
                "the errors too many."
            )
    for per, classes in result.worse.items():
        kind = "answered" if per == "answer" else "that truly are"
        found = ", ".join(
            f"{one.name!r} ({one.errors:,} of {one.accepted:,}, {one.risk:.0%})"
            for one in classes[:_WORSE_NAMED]
        )
        others = f" and {len(classes) - _WORSE_NAMED} more" * (len(classes) > _WORSE_NAMED)
        advice = f"certify with --per {per} instead" if result.per else f"add --per {per}"
        console.say(
            f"Warning: far more are wrong among the accepted rows {kind} {found}{others}. For a "
            f"promise{each(per)}, {advice}."
        )
    if result.set_size is not None:
        print(
            f"{opening} the sets hold the label of {100 * options.sets:g}% of rows"
            f"{each(result.per)}.\nThey have {result.set_size:.2f} classes on average."
        )


def _print_what_would_pass(result: Certification, refused: Certificate, options: Namespace) -> None:
    if refused.lowest_risk:
        print(f"The lowest risk that they certify is about {refused.lowest_risk:.1%}.")
    if refused.labels_needed and refused.labels_needed <= _FURTHEST * result.rows:
        aside = ", besides those to train on" * (options.command == "fit")
        print(
            f"About {refused.labels_needed:,} such rows would certify "
            f"{100 * options.max_risk:g}%{aside}."
        )
    elif refused.labels_needed:
        print("More labels may help, but it would take too many for these rows to say how many.")
    elif result.per == "label":
        count = result.wrapper.num_classes
        needed = fewest_rows(options.max_risk, options.delta / count)
        short = count - sum(one.rows >= needed for one in result.parts)
        console.say(
            f"Each true class needs {needed:,} rows that are confidently right, and more for each "
            f"error. {short:,} of the {count:,} have fewer labels than that." * bool(short),
            "--per answer asks less, since it may reject an answer altogether.",
        )
    elif result.per:
        needed = fewest_rows(options.max_risk, options.delta)
        print(f"Each takes {needed:,} rows that are confidently right, and more for each error.")
    else:
        print("Even the most certain of these rows are wrong too often.")
