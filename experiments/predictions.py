"""Load public models' saved predictions, reveal their labels, and write tables of results."""

import argparse
import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import dirwrap

BATCH = 50


class Predictions(NamedTuple):
    predicted: np.ndarray
    confidence: np.ndarray
    labels: np.ndarray


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds predictions/*.npz")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--files", nargs="+", default=["*"], help="patterns, or names in cases/")
    parser.add_argument("--only", help="the name of a single table to make")
    return parser


def load_arrays(data: Path, name: str) -> dict[str, np.ndarray]:
    """The arrays in `predictions/NAME.npz`, or in `cases/NAME.train.npz` and its test file."""
    if (path := data / "predictions" / f"{name}.npz").exists():
        return dict(np.load(path))
    train, test = (np.load(data / "cases" / f"{name}.{part}.npz") for part in ("train", "test"))
    names = {"probs": "predictions", "labels": "labels", "embeddings": "embeddings"}
    return {ours: np.concatenate([train[theirs], test[theirs]]) for ours, theirs in names.items()}


def load_all(data: Path, patterns: list[str]) -> dict[str, Predictions]:
    """Each file holds `labels`, and either `probs` or `predicted` and `confidence`."""
    names = {path.stem for name in patterns for path in data.glob(f"predictions/{name}.npz")}
    names |= {name for name in patterns if (data / "cases" / f"{name}.train.npz").exists()}
    if not names:
        raise SystemExit(f"{data} has no such predictions/*.npz; check --data and --files.")
    pools = {}
    for name in sorted(names):
        arrays = load_arrays(data, name)
        if "probs" in arrays:
            top = arrays["probs"].argmax(axis=1), arrays["probs"].max(axis=1)
        else:
            top = arrays["predicted"], arrays["confidence"]
        pools[name] = Predictions(*top, arrays["labels"].astype(int))
    return pools


def class_names(data: Path, name: str) -> np.ndarray | None:
    """The class names in one of `load_all`'s files, if it has any."""
    return load_arrays(data, name).get("class_names")


def misleading_confidences(pool: Predictions) -> dict[str, np.ndarray]:
    """Confidences that say nothing, and ones that are highest for the least accurate class."""
    predicted, confidence, labels = pool
    rows = np.bincount(predicted)
    accuracy = np.bincount(predicted, predicted == labels) / np.maximum(rows, 1)
    worst = np.where(rows > 0, accuracy, np.inf).argmin()
    return {
        "constant": np.full_like(confidence, 0.9),
        "shuffled": np.random.default_rng(0).permutation(confidence),
        "worst_top": np.where(predicted == worst, confidence.max(), confidence),
    }


def reveal(key: jax.Array, pool: Predictions, count: int, **options: str) -> Predictions:
    """The pool as someone who has labelled `count` rows, a batch at a time, would see it."""
    seen = pool._replace(labels=np.full_like(pool.labels, -1))
    batch = count if options.get("strategy") == "uniform" else BATCH
    for done in range(0, count, batch):
        rows = dirwrap.next_to_label(key, *seen, min(batch, count - done), **options)
        seen.labels[rows] = pool.labels[rows]
    return seen


def write_tables(args: argparse.Namespace, **tables: Iterable[dict[str, object]]) -> None:
    """Write each table, or just the one that `--only` names. Lazy tables run only if written."""
    if args.only not in (None, *tables):
        raise SystemExit(f"There is no table {args.only}; choose from {', '.join(tables)}.")
    for name in [args.only] if args.only else tables:
        _write_table(args.out / f"{name}.csv", tables[name])


def _write_table(path: Path, rows: Iterable[dict[str, object]]) -> None:
    """Print the rows as they come, and save them as CSV."""
    path.parent.mkdir(parents=True, exist_ok=True)
    print(f"\n{path}")
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        for index, row in enumerate(rows):
            values = [
                f"{value:.3f}" if isinstance(value, float) else value for value in row.values()
            ]
            for line in [list(row), values] if index == 0 else [values]:
                writer.writerow(line)
                print(f"{line[0]!s:28}", *(f"{cell!s:>14}" for cell in line[1:]), flush=True)
