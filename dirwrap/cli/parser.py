"""The commands' arguments. It imports nothing heavy, so that `--help` is instant."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

_DATA = "an .npz, or a table: .csv, .tsv, .parquet, .jsonl, .json or .xlsx; also .csv.gz and such"
_MOST_DRAWS = 10**7


def build_parser() -> argparse.ArgumentParser:
    """Each command runs the module of its name."""
    parser = argparse.ArgumentParser(
        prog="dirwrap", description="Learn which of a black-box classifier's answers to reject."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary, *parts in (
        ("demo", "run the whole job on a built-in problem", _demo),
        ("fit", "learn a wrapper from a table, with any number of labels", _data, _fit, _classes),
        ("certify", "set a wrapper's threshold from fresh labels", _model, _data, _certify),
        ("score", "add an uncertainty and a decision to each row", _model, _data, _table, _score),
        ("evaluate", "measure a wrapper beside the black box", _model, _data, _results, _evaluate),
        (
            "monitor",
            "say whether the data has changed, and the promise holds",
            _model,
            _data,
            _results,
            _monitor,
        ),
        ("assess", "assess the black box from few labels", _data, _results, _assess, _classes),
        ("next", "mark the rows to label next", _data, _table, _next, _classes),
    ):
        command = commands.add_parser(name, help=summary, description=summary.capitalize() + ".")
        for add in parts:
            add(command)
        command.add_argument("--seed", type=_whole(0, 2**31 - 1), default=0, help="default: 0")
    return parser


def _demo(command: Any) -> None:
    command.add_argument(
        "-o", "--output", type=Path, default=Path("dirwrap-demo.png"), help="the figure to write"
    )


def _model(command: Any) -> None:
    command.add_argument("model", metavar="MODEL", type=Path, help="a file that fit wrote")
    command.add_argument("--encoder", metavar="FOLDER", help="where its text encoder is now")


def _data(command: Any) -> None:
    command.add_argument("data", metavar="DATA", type=Path, help=_DATA)
    add = command.add_argument_group(
        "columns, by name or JMESPath expression (a wrapper remembers them; '' ignores one)"
    ).add_argument
    add("--label", metavar="NAME", help="the true class, empty where unknown (default: label)")
    add("--unlabelled", metavar="TEXT", help="a label that means unknown, such as NA")
    add(
        "--prediction",
        metavar="EXPR",
        help="the black box's class or classes (default: prediction)",
    )
    add("--confidence", metavar="EXPR", help="their probabilities (default: confidence)")
    add("--probability", metavar="NAME", help="the probability of one of two classes")
    add("--prob-prefix", metavar="TEXT", help="begins each class's column (default: prob_)")
    add("--emb-prefix", metavar="TEXT", help="begins each embedding column (default: emb_)")
    add("--text", metavar="NAME", help="text to embed (default: text)")
    add("--id", metavar="NAME", help="names each row; rows with one name are the same row")
    add("--group", metavar="NAME", help="says which rows belong together, such as a customer's")
    add = command.add_argument_group("file").add_argument
    add("--embeddings", metavar="FILE.npy", type=Path, help="default: DATA's name, with .npy")
    add(
        "--encoding",
        type=_encoding,
        default="utf-8",
        help="of text tables, in and out (default: utf-8)",
    )


def _classes(command: Any) -> None:
    group = command.add_argument_group("classes")
    add = group.add_mutually_exclusive_group().add_argument
    add("--logits", action="store_true", help="the black box's numbers are logits")
    add("--log-probs", action="store_true", help="they are log-probabilities")
    add("--votes", action="store_true", help="they are counts")
    add = group.add_argument
    add("--positive", metavar="CLASS", help="the class that --probability is of")
    add("--cutoff", metavar="T", type=_share, help="answer that class from this probability up")
    add("--classes", metavar="A,B", type=_names, default=(), help="default: those that occur")
    add("--class-map", metavar="FILE", type=Path, help="a table of prediction and label pairs")
    add("--average", action="store_true", help="average mapped probabilities; do not sum them")


def _fit(command: Any) -> None:
    add = command.add_argument
    add("-o", "--output", metavar="MODEL", type=Path, required=True, help="the file to write")
    add("--method", choices=("auto", "paper"), default="auto", help="default: auto")
    add("--ood", metavar="FILE", type=Path, help="out-of-distribution rows, laid out like DATA")
    add(
        "--answer",
        choices=("prediction", "suggestion"),
        default="prediction",
        help="judge the black box's class (the default), or the one that the wrapper suggests",
    )
    _draws(command, "train through")
    _features(command)
    threshold = command.add_mutually_exclusive_group()
    threshold.add_argument("--reject", metavar="F", type=_share, help="reject this share of rows")
    _promises(command, threshold)
    _costs(command)


def _features(command: Any) -> None:
    add = command.add_mutually_exclusive_group().add_argument
    add("--features", metavar="A,B", type=_names, default=(), help="columns to learn from")
    add("--encoder", metavar="MODEL", help="a Hugging Face ONNX model, or a folder, for the text")


def _certify(command: Any) -> None:
    command.add_argument("-o", "--output", type=Path, help="default: replace MODEL")
    _promises(command, command)


def _promises(command: Any, group: Any) -> None:
    meaning = "certify that the error among accepted rows is at most R"
    group.add_argument("--max-risk", metavar="R", type=_share, help=meaning)
    meaning = "the chance that the certificate is wrong (default: 0.05)"
    command.add_argument("--delta", type=_share, default=0.05, help=meaning)
    add = command.add_argument
    add("--sets", metavar="F", type=_share, help="give sets that hold this share of the labels")
    add("--per", metavar="answer|label|COLUMN", help="certify within each of these, all at once")


def _costs(command: Any) -> None:
    add = command.add_argument
    meaning = "decide by a table of prediction, label and cost, where a prediction may be review"
    add("--cost", metavar="FILE", type=Path, help=meaning)
    meaning = "the cost of a review; without --cost, an error costs 1"
    add("--review-cost", metavar="X", type=_amount, help=meaning)


def _score(command: Any) -> None:
    _draws(command)
    _costs(command)
    meaning = "do not check that the features belong to their rows"
    command.add_argument("--trust-features", action="store_true", help=meaning)


def _evaluate(command: Any) -> None:
    _draws(command)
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


def _draws(command: Any, purpose: str = "also score from") -> None:
    meaning = f"{purpose} M draws a row (default: 1000 for the paper's method, otherwise 0)"
    command.add_argument("--samples", metavar="M", type=_whole(0, _MOST_DRAWS), help=meaning)


def _results(command: Any) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")
    command.add_argument("--report", metavar="FILE.html", type=Path, help="also write one page")


def _assess(command: Any) -> None:
    _features(command)
    add = command.add_argument
    meaning = "poster gives each class its own Beta(1, 1) prior (default: auto)"
    add("--method", choices=("auto", "poster"), default="auto", help=meaning)
    add("--by", metavar="NAME", help="also give the accuracy for each value of this column")
    add("--compare", metavar="NAME", help="the column with another black box's classes")
    add("--margin", type=_share, default=0.05, help="a gap too small to matter (default: 0.05)")
    add("--cost", metavar="FILE", type=Path, help="a table of prediction, label and cost")


def _next(command: Any) -> None:
    _features(command)
    add = command.add_argument
    add("-n", "--count", type=_whole(1, 10**9), default=50, help="rows to label (default: 50)")
    add(
        "--target",
        choices=("least_accurate", "most_accurate", "most_biased", "accuracy", "wrapper"),
        default="least_accurate",
        help="the class to find (default: least_accurate); or accuracy, to estimate it from the "
        "fewest labels; or wrapper, to teach one most",
    )
    add("--top", type=_whole(1, 10**9), default=1, help="how many classes to find (default: 1)")
    add(
        "--strategy",
        choices=("auto", "thompson", "random", "uniform"),
        default="auto",
        help="only rows picked by uniform can certify a threshold (default: auto)",
    )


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
        return float("nan")  # which lies in no range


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
