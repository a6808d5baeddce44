"""How often the commands break their promise on tables as people have them.

The rows come from `cases/NAME.train.npz` and `cases/NAME.test.npz` in the data folder, each with
`embeddings`, `predictions` and `labels`. Without a folder they are generated.
"""

import argparse
import contextlib
import fnmatch
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import special

from experiments.messy_tables import SCENARIOS, Population
from experiments.predictions import write_tables
from experiments.task import Rows, join, read_case


def generated(rng: np.random.Generator, size: int) -> Rows:
    """Two classes in 32 dimensions, and a black box that sees only half of what separates them."""
    x = rng.standard_normal((size, 32), np.float32)
    labels = (3 * (x[:, 0] + x[:, 1]) + rng.logistic(size=size) > 0).astype(int)
    p = special.expit(2 * x[:, :1])
    return Rows(x, np.hstack([1 - p, p]), labels)


def saved(folder: Path, name: str) -> Population:
    """A case's rows. A draw has at most all of them."""
    if (task := read_case(folder, name)) is None:
        raise SystemExit(f"{folder} has no cases/{name}.train.npz.")
    rows = join([task.train, task.test])
    return lambda rng, size: rows.take(rng.permutation(len(rows.labels))[:size])


def repeat(name: str, population: Population, runs: int) -> pd.DataFrame:
    """One row for each run of a scenario. Scenarios that start alike get the same rows."""
    outcomes = []
    for seed in range(runs):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            outcomes.append(SCENARIOS[name](np.random.default_rng(seed), population))
    return pd.DataFrame(outcomes)


def summaries(names: Sequence[str], population: Population, runs: int) -> Iterator[dict]:
    for name in names:
        yield {"scenario": name, "runs": runs} | repeat(name, population, runs).mean().to_dict()
        jax.clear_caches()  # every number of rows has compiled programs of its own


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds cases/*.npz")
    parser.add_argument("--case", default="yelp_to_sst2", help="one with two classes")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--scenarios", default="*", help="a pattern, such as 'canned*'")
    args = parser.parse_args(argv, argparse.Namespace(only=None))
    population = generated if args.data is None else saved(args.data, args.case)
    if not (names := fnmatch.filter(SCENARIOS, args.scenarios)):
        parser.error(f"no scenario matches; they are {', '.join(SCENARIOS)}")
    write_tables(args, certificates=summaries(names, population, args.runs))


if __name__ == "__main__":
    main()
