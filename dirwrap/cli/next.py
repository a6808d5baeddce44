"""`dirwrap next`."""

from argparse import Namespace

from dirwrap._names import counted
from dirwrap.cli import arguments, console
from dirwrap.data.header import listing
from dirwrap.data.parsing import CHOSEN_BY
from dirwrap.workflows.choosing import choose_rows


def run(options: Namespace) -> int:
    choice = choose_rows(
        arguments.key(options),
        arguments.table(options),
        options.count,
        target=options.target,
        strategy=options.strategy,
        top=options.top,
        output=options.output,
        progress=console.progress("Learning from the features"),
    )
    console.note(*choice.notes)
    if choice.probability is not None:
        print(
            f"After {choice.labelled:,} labels, the {options.target.replace('_', ' ')} "
            f"{'class seems' if options.top == 1 else 'classes seem'} to be "
            f"{listing(choice.classes, options.top)}, with probability {choice.probability:.1%}."
        )
    elif options.target == "accuracy" and choice.labelled:
        print(f"dirwrap assess gives the estimate from the {choice.labelled:,} labels so far.")
    if len(choice.waiting):
        subject = counted(len(choice.waiting), "row is", "rows are")
        print(
            f"In {options.output}, {subject} marked in the column {CHOSEN_BY} and not yet "
            f"labelled.\nFill in the column {choice.label} for every marked row. Then give that "
            "file to any command."
        )
    elif options.strategy == "uniform":
        print(f"In {options.output}, every row is now in the uniform sample, and has a label.")
    else:
        print(f"In {options.output}, no row is left that would serve this target.")
    return 0
