"""`dirwrap evaluate`."""

from argparse import Namespace

from dirwrap.cli import NO_PROMISE, arguments, console, showing
from dirwrap.workflows.evaluating import FRACTIONS, Evaluation, ThresholdQuality, evaluate_table
from dirwrap.workflows.promises import is_broken, present

_CLASSES_SHOWN = 4


def run(options: Namespace) -> int:
    showing.check_report(options)
    result = evaluate_table(
        arguments.key(options),
        arguments.wrapper(options),
        arguments.table(options),
        num_samples=arguments.num_samples(options),
        cost=options.cost,
        review_cost=options.review_cost,
        progress=console.progress("Embedding"),
    )
    showing.show(result, options, _print)
    return NO_PROMISE if is_broken(result.certificate, result.sets) else 0


def _print(result: Evaluation) -> None:
    for check in present(result.certificate, result.sets):
        console.say(*check.describe())
        print()
    if cost := result.cost:
        review = "" if cost.review is None else f", and {cost.review:.4g} if all are reviewed"
        console.say(
            f"A row costs {cost.wrapper:.4g} with the wrapper's decisions, {cost.black_box:.4g} "
            f"with the black box's answers{review}."
        )
    if result.threshold:
        _print_threshold(result.threshold)
    console.say(
        f"On {result.rows:,} rows, the black box is {result.accuracy:.1%} right, and the class "
        f"that the wrapper suggests is {result.suggestion_accuracy:.1%} right. Always answering "
        f"{result.commonest_class!r} gives {result.commonest_accuracy:.1%}."
    )
    _print_rankings(result)


def _print_threshold(threshold: ThresholdQuality) -> None:
    rule = "wrapper" if threshold.value is None else f"threshold, {threshold.value:.4g},"
    if not threshold.accepted:
        console.say(f"The {rule} rejects every row.")
        return
    console.say(
        f"The {rule} accepts {threshold.coverage:.1%} of rows, and {threshold.risk:.1%} of those "
        "are wrong."
    )
    tables = {
        "value": threshold.by_value,
        "answer": threshold.by_answer,
        "label": threshold.by_label,
    }
    for kind, records in tables.items():
        if records:
            showing.print_acceptance(kind, records, _CLASSES_SHOWN)
    console.say("The last column is the share of the accepted rows that are right.")
    print()


def _print_rankings(result: Evaluation) -> None:
    errors = {"wrapper": result.ece["wrapper"], "black_box_confidence": result.ece["black_box"]}
    console.print_table(
        ["Rejecting by", *(f"{one:.0%}" for one in FRACTIONS), "Excess AURC", "Error AUROC", "ECE"],
        (
            [
                name.replace("_", " "),
                *map(console.percent, one.nra),
                one.excess_aurc,
                one.error_auroc,
                errors.get(name, ""),
            ]
            for name, one in result.comparable().items()
        ),
    )
    console.say(
        "The first three columns are the accuracy after rejecting that share of rows. Excess AURC "
        "is how far the ranking of errors falls short of a perfect one (0 is best). Error AUROC is "
        "the chance that a wrong answer is doubted more than a right one (1 is best). ECE is the "
        "mean gap between confidence and accuracy."
    )
