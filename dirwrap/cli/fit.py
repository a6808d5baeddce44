"""`dirwrap fit`."""

from argparse import Namespace

from dirwrap.cli import arguments, certify, console
from dirwrap.data.destinations import check_model_output
from dirwrap.data.model_file import save
from dirwrap.workflows.fitting import Fit, fit_table


def run(options: Namespace) -> int:
    check_model_output(options.output, arguments.inputs(options))
    result = fit_table(
        arguments.key(options),
        arguments.table(options),
        reject=options.reject,
        max_risk=options.max_risk,
        delta=options.delta,
        sets=options.sets,
        per=options.per,
        cost=options.cost,
        review_cost=options.review_cost,
        method=options.method,
        answer=options.answer,
        ood=options.ood,
        num_samples=arguments.num_samples(options),
        progress=console.progress("Fitting"),
    )
    console.note(*result.notes)
    _print(result)
    if result.rejected_share is not None:
        nearer = f" Ties allow no share nearer to {100 * options.reject:g}%."
        print(
            f"The threshold, {result.wrapper.threshold:.4g}, rejects {result.rejected_share:.1%} "
            f"of rows like these.{nearer if result.ties else ''}"
        )
    if costs := result.wrapper.costs:
        review = (
            ", or a review if that is cheaper"
            if costs.review
            else ". No row is rejected for review without --review-cost"
        )
        print(f"Each row will get its cheapest answer{review}.")
    if result.certification:
        return certify.conclude(result.certification, options, options.output)
    save(result.wrapper, options.output)
    return 0


def _print(result: Fit) -> None:
    wrapper, held_out = result.wrapper, result.held_out
    others = f" and {result.unlabelled_rows:,} unlabelled" if result.unlabelled_rows else ""
    print(f"Fitted to {result.rows:,} labelled{others} rows of {wrapper.num_classes:,} classes.")
    if held_out is None:
        return
    print(f"On {held_out.rows:,} held-out rows, the black box is {held_out.accuracy:.1%} right.")
    rival = ""
    if held_out.with_confidence is not None:
        rival = f" (by the black box's own confidence: {held_out.with_confidence:.1%})"
    print(f"Rejecting 10% of rows gives {held_out.with_wrapper:.1%} accuracy{rival}.")
    suggested, judged = f"{held_out.suggestion_accuracy:.1%} right.", wrapper.model.answer
    if held_out.suggestion_is_better:
        hint = " Fit with --answer suggestion to use it." if judged == "prediction" else ""
        print(f"The wrapper's own class is better: {suggested}{hint}")
    elif judged == "suggestion":
        print(f"The wrapper's own class is not clearly better: {suggested}")
