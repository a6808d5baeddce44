"""`dirwrap monitor`."""

from argparse import Namespace

from dirwrap.cli import NO_PROMISE, arguments, console, showing
from dirwrap.data.header import listing
from dirwrap.workflows.monitoring import Monitoring, monitor_table
from dirwrap.workflows.promises import present


def run(options: Namespace) -> int:
    showing.check_report(options)
    result = monitor_table(
        arguments.wrapper(options),
        arguments.table(options),
        reference=options.reference,
        tolerance=options.tolerance,
        progress=console.progress("Embedding"),
    )
    showing.show(result, options, _print)
    return NO_PROMISE if result.alarm else 0


def _print(result: Monitoring) -> None:
    console.say(*result.describe())
    for check in present(result.certificate, result.sets):
        print()
        console.say(*check.describe())
    print()
    console.print_table(
        [
            f"{result.rows:,} rows against {result.reference_rows:,} earlier ones",
            "shift",
            "changed",
        ],
        (
            [title, f"{one.size:.2f}", "yes" if one.changed else "no"]
            for title, one in result.aspects()
        ),
    )
    console.say(
        "A shift is measured in standard deviations. It counts as a change if it is at least "
        f"{result.tolerance:g}, and chance does not explain it."
    )
    if result.moved_features:
        console.say(f"These features moved most: {listing(result.moved_features)}.")
    accuracy = result.accuracy
    measured = ""
    if accuracy.labelled:
        measured = f" On {accuracy.labelled:,} random labels it is {accuracy.measured:.1%}."
    print()
    console.say(
        f"The black box's accuracy was {accuracy.before:.1%}, and is now estimated at "
        f"{accuracy.estimated:.1%}.{measured}"
    )
    if result.cause == "class_shares":
        one = max(result.classes, key=lambda one: one.estimated - one.before)
        console.say(
            f"The class {one.name!r} has gone from about {one.before:.1%} of rows "
            f"to {one.estimated:.1%}."
        )
    if result.coverage is not None:
        risk = result.estimated_risk
        wrong = "" if risk is None else f", of which an estimated {risk:.1%} are wrong"
        console.say(f"The wrapper accepts {result.coverage:.1%} of the rows{wrong}.")
