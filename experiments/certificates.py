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

import dirwrap
from experiments.messy_tables import SCENARIOS, Population
from experiments.monitoring import as_table
from experiments.predictions import write_tables
from experiments.task import Rows, join, read_case

_WHOLE_TASKS = {"imagenet_to_stl10": 0.05, "yelp_to_sst2": 0.1}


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


def whole_tasks(folder: Path | None, runs: int) -> Iterator[dict]:
    """`fit --max-risk` on a task's training rows in random orders, judged on its test rows."""
    for name, max_risk in _WHOLE_TASKS.items():
        if (task := read_case(folder, name)) is None:
            continue
        results = []
        for seed in range(runs):
            table = as_table(task.train.sample(seed, len(task.train.labels)))
            wrapper = dirwrap.fit_table(jax.random.key(0), table, max_risk=max_risk).wrapper
            accepted = ~dirwrap.decide(wrapper, *task.test[:2]).rejected
            errors = np.sum(accepted & ~task.test.correct)
            results.append({"coverage": accepted.mean(), "error": errors / max(accepted.sum(), 1)})
        for statistic, row in pd.DataFrame(results).agg(["mean", "min", "max"]).iterrows():
            yield {"task": name, "max_risk": max_risk, "statistic": statistic} | row.to_dict()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, help="holds cases/*.npz")
    parser.add_argument("--case", default="yelp_to_sst2", help="one with two classes")
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--scenarios", default="*", help="a pattern, such as 'canned*'")
    parser.add_argument("--only", help="the name of a single table to make")
    args = parser.parse_args(argv)
    population = generated if args.data is None else saved(args.data, args.case)
    if not (names := fnmatch.filter(SCENARIOS, args.scenarios)):
        parser.error(f"no scenario matches; they are {', '.join(SCENARIOS)}")
    write_tables(
        args,
        certificates=summaries(names, population, args.runs),
        whole=whole_tasks(args.data, args.runs),
    )


if __name__ == "__main__":
    main()
