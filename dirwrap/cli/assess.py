"""`dirwrap assess`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from dirwrap._names import printable
from dirwrap.cli import arguments, console, showing
from dirwrap.workflows.assessing import Assessment, assess_table

_LINES = 20
_FIGURES = {
    "macro_f1": "Macro-F1, in which every class counts alike",
    "ece": "ECE, the mean gap between confidence and accuracy",
    "cost": "Cost of a prediction",
}
_TERMS = (
    "Precision is how often the black box is right when it gives that answer, and P(least) is the "
    "chance that no class has a lower one. Recall is how often it finds the rows that truly are in "
    "the class. --json and --report add each class's F1, true share and overconfidence."
)


def run(options: Namespace) -> int:
    showing.check_report(options)
    result = assess_table(
        arguments.key(options),
        arguments.table(options),
        by=options.by,
        compare=options.compare,
        margin=options.margin,
        cost=options.cost,
        method=options.method,
        progress=console.progress("Learning from the features"),
    )
    showing.show(result, options, _print)
    return 0


def _print(result: Assessment) -> None:
    found = result.to_dict()
    helped = ", and a wrapper forecasts the rest from their features"
    console.say(
        f"{result.labelled:,} of {result.rows:,} rows have a label"
        f"{helped if result.used_features else ''}.",
        "Each range in brackets holds the true value with 95% probability.",
    )
    print()
    print(f"Accuracy: {_interval(found['accuracy'])}")
    commonest = printable(result.baseline.name)
    print(f"Accuracy of always answering {commonest}: {_interval(found['baseline']['accuracy'])}")
    for name, title in _FIGURES.items():
        if name in found:
            print(f"{title}: {_interval(found[name])}")
    for one in found["classes"]:
        if result.labelled and one["class"] == result.most_missed:
            name, recall = printable(one["class"]), _interval(one["recall"])
            print(f"Recall of {name}, the class with the most missed rows: {recall}")
    # The least precise classes come first, and those that are never predicted last.
    classes = sorted(found["classes"], key=lambda one: (not one["rows"], one["precision"]["mean"]))
    for one in classes:
        one["answers"], one["P(least)"] = one["rows"], f"{one['least_accurate']:.0%}"
        one["precision"] = one["precision"] if one["rows"] else None
    columns = "class", "answers", "labelled", "precision", "P(least)", "recall", "confused_with"
    _print_records(classes, columns, "least precise")
    console.say(_TERMS)
    if "groups" in found:
        groups = sorted(found["groups"]["values"], key=lambda one: one["accuracy"]["mean"])
        _print_records(groups, ("value", "rows", "labelled", "accuracy"), "least accurate")
    for one in filter(None, (found.get("groups", {}).get("comparison"), found.get("comparison"))):
        first, second = printable(one["first"]), printable(one["second"])
        print(
            f"\nAccuracy of {first} minus that of {second}: {_interval(one['difference'])}.\n"
            f"Counting only a gap above {one['margin']:g}, {first} is better with probability "
            f"{one['above']:.1%},\nworse with {one['below']:.1%}, and about the same with "
            f"{one['within']:.1%}."
        )


def _print_records(records: Sequence[Mapping[str, Any]], fields: Sequence[str], order: str) -> None:
    """Print the first records as a table. `order` says in words which ones come first."""

    def show(value: Any) -> Any:
        if isinstance(value, dict):
            return "{mean:.3f} ({low:.3f}-{high:.3f})".format(**value)
        return "" if value is None else value

    titles = [field.replace("_", " ") for field in fields]
    print()
    console.print_table(
        titles, ([show(one[field]) for field in fields] for one in records[:_LINES])
    )
    if len(records) > _LINES:
        print(f"These are the {_LINES} {order} of {len(records):,}; --json has all.")


def _interval(summary: Mapping[str, float]) -> str:
    return "{mean:.3f} ({low:.3f} to {high:.3f})".format(**summary)
