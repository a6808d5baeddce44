"""`dirwrap evaluate`."""

from argparse import Namespace
from collections.abc import Mapping

from dirwrap.cli import NO_PROMISE, arguments, console, showing
from dirwrap.data.model_file import load
from dirwrap.workflows.evaluating import FRACTIONS, Evaluation, RankingQuality, evaluate_table


def run(options: Namespace) -> int:
    showing.check_report(options)
    result = evaluate_table(
        arguments.key(options),
        load(options.model),
        arguments.table(options),
        num_samples=arguments.num_samples(options),
        progress=console.progress("Embedding"),
    )
    showing.show(result, options, _print)
    return NO_PROMISE if result.certificate and result.certificate.status == "broken" else 0


def print_rejection(measures: Mapping[str, RankingQuality]) -> None:
    """One column for each ranking."""
    areas = {
        "excess_aurc": "Excess AURC",
        "aurc": "AURC",
        "augrc": "AUGRC",
        "error_auroc": "Error AUROC",
    }
    columns = [vars(one) for one in measures.values()]
    rows = [[title, *(one[name] for one in columns)] for name, title in areas.items()]
    rows += [
        [f"{name.upper()} at {fraction:.0%}", *(one[name][i] for one in columns)]
        for name in ("nra", "cq", "rq")
        for i, fraction in enumerate(FRACTIONS)
    ]
    console.print_table(["", *(name.replace("_", " ") for name in measures)], rows)


def _print(result: Evaluation) -> None:
    if result.certificate:
        print(*result.certificate.describe(), "", sep="\n")
    print(
        f"On {result.rows:,} rows, the black box is {result.accuracy:.1%} right, and the wrapper's "
        f"own class {result.suggestion_accuracy:.1%}.\nECE is {result.ece['wrapper']:.4f} for the "
        f"wrapper, and {result.ece['black_box']:.4f} for the black box.\n"
    )
    print_rejection(result.rejection)
    if threshold := result.threshold:
        print(
            f"\nThe threshold accepts {threshold.coverage:.1%} of rows. The error among them is "
            f"{console.percent(threshold.risk)}."
        )
        for title, classes in ("Answer", threshold.by_answer), ("True class", threshold.by_label):
            print()
            console.print_table(
                [title, "rows", "accepted", "errors", "error rate"],
                ([c.name, c.rows, c.accepted, c.errors, console.percent(c.risk)] for c in classes),
            )
