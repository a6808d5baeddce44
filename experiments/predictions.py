"""Saved predictions of public models, and the tables made from them."""

import argparse
import csv
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Predictions(NamedTuple):
    predicted: np.ndarray
    confidence: np.ndarray
    labels: np.ndarray


def parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help="holds predictions/*.npz")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--files", nargs="+", default=["*"], help="patterns, such as cifar100*")
    parser.add_argument("--only", help="the name of a single table to make")
    return parser


def load_all(data: Path, patterns: list[str]) -> dict[str, Predictions]:
    """Each file holds `labels`, and either `probs` or `predicted` and `confidence`."""
    pools = {}
    for path in sorted({p for name in patterns for p in data.glob(f"predictions/{name}.npz")}):
        with np.load(path) as file:
            if "probs" in file:
                top = file["probs"].argmax(axis=1), file["probs"].max(axis=1)
            else:
                top = file["predicted"], file["confidence"]
            pools[path.stem] = Predictions(*top, file["labels"])
    if not pools:
        raise SystemExit(f"{data} has no such predictions/*.npz; check --data and --files.")
    return pools


def class_names(data: Path, name: str) -> np.ndarray | None:
    """Those of one of `load_all`'s files, if it has any."""
    with np.load(data / "predictions" / f"{name}.npz") as file:
        return file.get("class_names")


def write_tables(args: argparse.Namespace, **tables: Iterable[dict[str, object]]) -> None:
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
