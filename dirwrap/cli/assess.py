"""`dirwrap assess`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

from dirwrap.cli import arguments, console, showing
from dirwrap.workflows.assessing import Assessment, assess_table

_LINES = 20


def run(options: Namespace) -> int:
    showing.check_report(options)
    result = assess_table(
        arguments.key(options),
        arguments.table(options),
        by=options.by,
        compare=options.compare,
        margin=options.margin,
        cost=options.cost,
    )
    showing.show(result, options, _print)
    return 0


def _print(result: Assessment) -> None:
    found = result.to_dict()
    print(f"{result.labelled:,} of {result.rows:,} rows have a label. Intervals hold 95%.")
    for name, title in ("accuracy", "Accuracy"), ("ece", "ECE"), ("cost", "Cost of a prediction"):
        if name in found:
            print(f"{title}: {_interval(found[name])}")
    classes = sorted(found["classes"], key=lambda one: (not one["rows"], one["accuracy"]["mean"]))
    _print_records(
        classes, "class", "accuracy", "least_accurate", "recall", "bias", "confused_with"
    )
    if "groups" in found:
        groups = sorted(found["groups"]["values"], key=lambda one: one["accuracy"]["mean"])
        _print_records(groups, "value", "accuracy")
    for one in filter(None, (found.get("groups", {}).get("comparison"), found.get("comparison"))):
        print(
            f"\nAccuracy of {one['first']} minus that of {one['second']}: "
            f"{_interval(one['difference'])}.\nBy more than {one['margin']:g}, {one['first']} is "
            f"better with probability {one['above']:.1%}, worse with {one['below']:.1%}, and "
            f"neither with {one['within']:.1%}."
        )


def _print_records(records: Sequence[Mapping[str, Any]], name: str, *measures: str) -> None:
    def show(value: Any) -> Any:
        return _interval(value) if isinstance(value, dict) else "" if value is None else value

    fields = [name, "rows", "labelled", *(field for field in measures if field in records[0])]
    titles = [field.replace("least_accurate", "P(least)").replace("_", " ") for field in fields]
    print()
    console.print_table(
        titles, ([show(one[field]) for field in fields] for one in records[:_LINES])
    )
    if len(records) > _LINES:
        print(f"These are the {_LINES} least accurate of {len(records):,}; --json has all.")


def _interval(summary: Mapping[str, float]) -> str:
    return "{mean:.3f} ({low:.3f} to {high:.3f})".format(**summary)
