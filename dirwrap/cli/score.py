"""`dirwrap score`."""

from argparse import Namespace

from dirwrap._names import counted
from dirwrap.cli import arguments, console
from dirwrap.data.destinations import check_output
from dirwrap.workflows.scoring import score_table


def run(options: Namespace) -> int:
    check_output(options.output, [options.model])
    result = score_table(
        arguments.key(options),
        arguments.wrapper(options),
        arguments.table(options),
        output=options.output,
        num_samples=arguments.num_samples(options),
        cost=options.cost,
        review_cost=options.review_cost,
        trust_features=options.trust_features,
        progress=console.progress("Scoring"),
    )
    console.note(*result.notes)
    rows, rejected = result.rows, result.rejected
    scored = f"Scored {counted(rows, 'row', 'rows')}"
    if rejected is not None:
        print(f"{scored}, and rejected {rejected:,} ({rejected / rows:.1%}).")
    elif result.expected_cost is None and result.set_size is None:
        print(f"{scored}. To reject some, fit with --reject, --max-risk or --cost.")
    else:
        print(f"{scored}.")
    if result.expected_cost is not None:
        print(f"The cheapest decisions are expected to cost {result.expected_cost:.4g} a row.")
    if result.set_size is not None:
        print(f"A prediction set has {result.set_size:.2f} classes on average.")
    features = result.features
    print(f"The features are {features}." if features else "The wrapper uses no features.")
    if result.unanswered:
        print(f"{counted(result.unanswered, 'row has', 'rows have')} no answer among the classes.")
    return 0
