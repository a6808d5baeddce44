"""The commands' arguments. This module imports nothing heavy, so that `--help` is instant."""

import argparse
import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import dirwrap

_MOST_DRAWS = 10**7
_OVERVIEW = """\
Learn which of a black-box classifier's answers to reject.

Start from a table with one row for each input: the classifier's answer in a
column "prediction", perhaps its "confidence", the true class in "label" on the
rows where you know it, and a "text" or other features that describe the input.
"""
_FIRST_STEPS = """\
first steps:
  dirwrap assess answers.csv
  dirwrap fit answers.csv -o answers.dirwrap --reject 10%
  dirwrap score answers.dirwrap answers.csv -o decisions.csv

"dirwrap COMMAND --help" describes each command.
"""


class _Command(NamedTuple):
    """A command's help, and the functions that add its arguments."""

    required: str
    summary: str
    details: str
    example: str
    parts: Sequence[Callable[[Any], None]]


def parse_arguments(argv: Sequence[str] | None = None) -> argparse.Namespace:
    """The options of one command. Wrong arguments print a message, and exit with status 2."""
    parser = build_parser()
    options = parser.parse_args(argv)
    if options.command is None:
        parser.exit(2, parser.format_help())
    if options.command == "certify" and not (options.max_risk or options.sets):
        parser.error("certify needs --max-risk, --sets or both")
    return options


def build_parser() -> argparse.ArgumentParser:
    """The parser of all commands. `command` in its result names the module that is to run."""
    as_written = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="dirwrap", description=_OVERVIEW, epilog=_FIRST_STEPS, formatter_class=as_written
    )
    parser.add_argument("--version", action="version", version=f"dirwrap {dirwrap.__version__}")
    commands = parser.add_subparsers(title="commands", dest="command", metavar="COMMAND")
    for name, (required, summary, details, example, parts) in _commands().items():
        description = textwrap.fill(f"{summary.capitalize()}. {details}", 79)
        command = commands.add_parser(
            name,
            help=summary,
            # argparse's own usage would bury the required arguments among dozens of options.
            usage=f"%(prog)s {required} [options]",
            description=f"{description}\n\nexample:\n  dirwrap {name} {example}",
            formatter_class=as_written,
        )
        for add in parts:
            add(command)
        meaning = "the seed of the random numbers (default: 0)"
        command.add_argument("--seed", type=_whole(0, 2**31 - 1), default=0, help=meaning)
    return parser


def _commands() -> dict[str, _Command]:
    return {
        "demo": _Command(
            "[-o FILE]",
            "run the whole job on a built-in problem",
            "It fits both kinds of wrapper to a black box that is confidently wrong on one cluster "
            "of points, compares them, and draws a figure. It downloads nothing.",
            "-o demo.png",
            [_demo],
        ),
        "assess": _Command(
            "DATA",
            "estimate how good the black box is, from few labels",
            "It gives accuracy, precision, recall and calibration, each with an interval. Give it "
            "the whole table, because the rows without a label narrow the intervals.",
            "answers.csv --report black-box.html",
            [_data, _results, _assess, _classes],
        ),
        "next": _Command(
            "DATA -o OUT",
            "mark the rows to label next",
            "It copies the table, and marks the rows that it picks in a column chosen_by. Label "
            "every marked row, and keep the columns that it adds.",
            "answers.csv -o answers.csv -n 100 --strategy uniform",
            [_data, _table, _next, _classes],
        ),
        "fit": _Command(
            "DATA -o MODEL",
            "learn a wrapper from a table, with any number of labels",
            "A wrapper is a small model that estimates the chance that each of the black box's "
            "answers is wrong. With --reject, --max-risk or a cost, it also rejects some.",
            "answers.csv -o answers.dirwrap --reject 10%",
            [_data, _fit, _classes],
        ),
        "certify": _Command(
            "MODEL DATA (--max-risk R | --sets F)",
            "set a wrapper's threshold from fresh labels",
            "The threshold comes with a statistical promise about the error among the rows that it "
            "accepts. The labelled rows must be a random sample that the wrapper was not trained "
            "on. The exit status is 3 if they cannot support the promise.",
            "answers.dirwrap fresh.csv --max-risk 5%",
            [_model, _data, _certify],
        ),
        "score": _Command(
            "MODEL DATA -o OUT",
            "add an uncertainty and a decision to each row",
            "It copies the table, and adds columns such as error_probability and rejected. It "
            "needs no labels.",
            "answers.dirwrap today.csv -o decisions.xlsx",
            [_model, _data, _table, _score],
        ),
        "evaluate": _Command(
            "MODEL DATA",
            "measure a wrapper on labelled rows",
            "It compares the wrapper with the black box's own confidence, and tests any promise. "
            "Use rows that the wrapper was not trained on. The exit status is 3 if a promise is "
            "broken.",
            "answers.dirwrap fresh.csv --report wrapper.html",
            [_model, _data, _results, _evaluate],
        ),
        "monitor": _Command(
            "MODEL DATA",
            "say whether the data has changed, and a promise still holds",
            "It compares a table with the rows that the wrapper was fitted or certified on. It "
            "needs no labels, but uses any that it finds. The exit status is 3 on an alarm.",
            "answers.dirwrap today.csv",
            [_model, _data, _results, _monitor],
        ),
    }


def _demo(command: Any) -> None:
    default = Path("dirwrap-demo.png")
    meaning = f"the figure to write (default: {default})"
    command.add_argument("-o", "--output", metavar="FILE", type=Path, default=default, help=meaning)


def _model(command: Any) -> None:
    command.add_argument("model", metavar="MODEL", type=Path, help="a wrapper that fit wrote")
    meaning = "the folder with the wrapper's text encoder, if that has moved"
    command.add_argument("--encoder", metavar="FOLDER", help=meaning)


def _data(command: Any) -> None:
    meaning = "a table (.csv, .tsv, .parquet, .jsonl, .json, .xlsx, or .csv.gz and such) or an .npz"
    command.add_argument("data", metavar="DATA", type=Path, help=meaning)
    add = command.add_argument_group(
        "columns of DATA",
        "Give a column's name, or a JMESPath expression such as result.labels[0].\n"
        "An empty name ('') ignores that column. A wrapper remembers these options.",
    ).add_argument
    add("--label", metavar="NAME", help="the true class, empty where unknown (default: label)")
    add("--unlabelled", metavar="TEXT", help="a label that means unknown, such as NA")
    meaning = "the black box's answer, or its top few classes (default: prediction)"
    add("--prediction", metavar="EXPR", help=meaning)
    meaning = "the probability that it gave to that answer or those classes (default: confidence)"
    add("--confidence", metavar="EXPR", help=meaning)
    meaning = "with two classes, a column with the probability of one fixed class"
    add("--probability", metavar="NAME", help=meaning)
    meaning = "how the columns with each class's probability begin (default: prob_)"
    add("--prob-prefix", metavar="TEXT", help=meaning)
    add("--emb-prefix", metavar="TEXT", help="how the embedding's columns begin (default: emb_)")
    add("--text", metavar="NAME", help="a text to turn into features (default: text)")
    add("--id", metavar="NAME", help="each row's identity; rows with one id are the same row")
    meaning = "a column that says which rows belong together, such as a customer number"
    add("--group", metavar="NAME", help=meaning)
    add = command.add_argument_group("files").add_argument
    meaning = "features with one row for each row of DATA (default: DATA's name, with .npy)"
    add("--embeddings", metavar="FILE.npy", type=Path, help=meaning)
    meaning = "the encoding of the text tables that are read and written (default: utf-8)"
    add("--encoding", metavar="NAME", type=_encoding, default="utf-8", help=meaning)


def _classes(command: Any) -> None:
    group = command.add_argument_group("the black box's output")
    add = group.add_mutually_exclusive_group().add_argument
    add("--logits", action="store_true", help="its numbers are logits, not probabilities")
    add("--log-probs", action="store_true", help="its numbers are log-probabilities")
    add("--votes", action="store_true", help="its numbers are counts of votes")
    add = group.add_argument
    add("--positive", metavar="CLASS", help="the class whose probability is in --probability")
    meaning = "the black box answers that class when its probability is T or more"
    add("--cutoff", metavar="T", type=_share, help=meaning)
    meaning = "all the classes (default: those that occur in DATA)"
    add("--classes", metavar="A,B", type=_names, default=(), help=meaning)
    meaning = "a table that pairs the black box's classes (prediction) with yours (label)"
    add("--class-map", metavar="FILE", type=Path, help=meaning)
    meaning = "average the probabilities that map to one class, instead of summing them"
    add("--average", action="store_true", help=meaning)


def _fit(command: Any) -> None:
    add = command.add_argument
    add("-o", "--output", metavar="MODEL", type=Path, required=True, help="the wrapper to write")
    threshold = command.add_mutually_exclusive_group()
    meaning = "reject this share of rows, such as 0.1 or 10%%"
    threshold.add_argument("--reject", metavar="F", type=_share, help=meaning)
    _promises(command, threshold)
    _costs(command)
    _features(command)
    add(
        "--answer",
        choices=("prediction", "suggestion"),
        default="prediction",
        help="accept or reject the black box's class (the default), or the class that the wrapper "
        "suggests",
    )
    meaning = "examples of inputs that belong to no class, laid out like DATA, to be rejected"
    add("--ood", metavar="FILE", type=Path, help=meaning)
    meaning = "paper is the method of Mena et al. (default: auto)"
    add("--method", choices=("auto", "paper"), default="auto", help=meaning)
    meaning = "with --method paper, train through M draws a row; 0 uses a formula (default: 1000)"
    add("--samples", metavar="M", type=_whole(0, _MOST_DRAWS), help=meaning)


def _features(command: Any) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    meaning = "columns to learn from (default: the embeddings, or else the text)"
    add("--features", metavar="A,B", type=_names, default=(), help=meaning)
    meaning = "the Hugging Face ONNX model, or the folder, that turns the text into features"
    add("--encoder", metavar="MODEL", help=meaning)


def _certify(command: Any) -> None:
    meaning = "the wrapper to write (default: replace MODEL)"
    command.add_argument("-o", "--output", metavar="FILE", type=Path, help=meaning)
    _promises(command, command)


def _promises(command: Any, threshold: Any) -> None:
    """`threshold` is the command, or its group of options that exclude each other."""
    meaning = "promise that at most this share of the accepted rows is wrong, such as 5%%"
    threshold.add_argument("--max-risk", metavar="R", type=_share, help=meaning)
    add = command.add_argument
    meaning = "give each row a set of classes, and promise that this share of sets holds the label"
    add("--sets", metavar="F", type=_share, help=meaning)
    meaning = "keep the promise within each answer, each true class, or each value of a column"
    add("--per", metavar="answer|label|COLUMN", help=meaning)
    meaning = "the chance, over the choice of labelled rows, that a promise fails (default: 0.05)"
    add("--delta", metavar="D", type=_share, default=0.05, help=meaning)


def _costs(command: Any) -> None:
    add = command.add_argument
    meaning = "decide by expected cost, from a table with the columns prediction, label and cost"
    add("--cost", metavar="FILE", type=Path, help=meaning)
    meaning = "the cost of rejecting a row for review; without --cost, an error costs 1"
    add("--review-cost", metavar="X", type=_amount, help=meaning)


def _score(command: Any) -> None:
    _evaluate(command)
    meaning = "skip the check that the features are in the same order as the rows"
    command.add_argument("--trust-features", action="store_true", help=meaning)


def _evaluate(command: Any) -> None:
    meaning = "also score from M random draws a row (default: 1000 for a paper wrapper, else 0)"
    command.add_argument("--samples", metavar="M", type=_whole(0, _MOST_DRAWS), help=meaning)
    _costs(command)


def _monitor(command: Any) -> None:
    add = command.add_argument
    meaning = "compare with these earlier rows (default: those of the fit or the certificate)"
    add("--reference", metavar="FILE", type=Path, help=meaning)
    meaning = "the smallest shift that matters, in standard deviations (default: 0.2)"
    add("--tolerance", metavar="D", type=_amount, default=0.2, help=meaning)


def _table(command: Any) -> None:
    meaning = "the table to write; its suffix sets the format"
    command.add_argument("-o", "--output", metavar="OUT", type=Path, required=True, help=meaning)


def _results(command: Any) -> None:
    command.add_argument("--json", action="store_true", help="print every figure, as JSON")
    meaning = "also write a web page that explains the results"
    command.add_argument("--report", metavar="FILE.html", type=Path, help=meaning)


def _assess(command: Any) -> None:
    add = command.add_argument
    add("--by", metavar="NAME", help="also give the accuracy for each value of this column")
    meaning = "compare with another black box, whose answers are in this column"
    add("--compare", metavar="NAME", help=meaning)
    meaning = "a gap in accuracy too small to matter in a comparison (default: 0.05)"
    add("--margin", metavar="G", type=_share, default=0.05, help=meaning)
    meaning = "estimate an answer's cost, from a table with the columns prediction, label and cost"
    add("--cost", metavar="FILE", type=Path, help=meaning)
    _features(command)
    meaning = "poster is the method of Ji et al., which takes each class alone (default: auto)"
    add("--method", choices=("auto", "poster"), default="auto", help=meaning)


def _next(command: Any) -> None:
    add = command.add_argument
    meaning = "mark rows until this many wait for a label (default: 50)"
    add("-n", "--count", metavar="N", type=_whole(1, 10**9), default=50, help=meaning)
    add(
        "--strategy",
        choices=("auto", "thompson", "random", "uniform"),
        default="auto",
        help="uniform picks a random sample, the only kind that can certify a wrapper; the others "
        "pick rows for the target (default: auto)",
    )
    add(
        "--target",
        choices=("least_accurate", "most_accurate", "most_biased", "accuracy", "wrapper"),
        default="least_accurate",
        help="what the labels are for: to find the least accurate class (the default), the most "
        "accurate or the most overconfident; to estimate overall accuracy; or to train a wrapper",
    )
    meaning = "how many classes to find (default: 1)"
    add("--top", metavar="K", type=_whole(1, 10**9), default=1, help=meaning)
    _features(command)


def _whole(least: int, most: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"use a whole number from {least} to {most}")
        return int(text)

    return whole_number


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return float("nan")  # NaN fails every range check, whose message then applies


def _share(text: str) -> float:
    share = _number(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    if not 0 < share < 1:
        raise argparse.ArgumentTypeError("use a number between 0 and 1, such as 0.05 or 5%")
    return share


def _amount(text: str) -> float:
    if not 0 <= (amount := _number(text)) < float("inf"):
        raise argparse.ArgumentTypeError("use a number from 0 up, such as 0.2")
    return amount


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError("use a text encoding, such as cp1252") from None
    return name
