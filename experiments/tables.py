"""Measure rejectors on tasks, and summarise the measurements."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats
from tqdm import tqdm

import dirwrap
from experiments.baselines import Verdict
from experiments.rejectors import judge, methods_for
from experiments.running import Run
from experiments.task import Rows, Task

KEYS = ["task", "outputs", "method"]
SMALLEST_AREA = 1e-7  # a perfect ranking's 0 has no logarithm
_PERCENTAGES = (10, 20, 30)


def measure(verdict: Verdict, test: Rows) -> dict[str, float]:
    """`accuracy` is the black box's, and `own_accuracy` that of the rejector's own classes."""
    metrics = dirwrap.rejection_metrics(
        verdict.uncertainty, test.correct, np.divide(_PERCENTAGES, 100)
    )
    row = {
        "excess_aurc": dirwrap.excess_aurc(verdict.uncertainty, test.correct),
        "accuracy": test.correct.mean(),
    }
    for name in ("nra", "cq", "rq"):
        for percentage, value in zip(_PERCENTAGES, getattr(metrics, name), strict=True):
            row[f"{name}_{percentage}"] = value
    if verdict.suggestion is not None:
        row["own_accuracy"] = np.mean(verdict.suggestion == test.labels)
    if verdict.error_probability is not None:
        row["ece"] = dirwrap.ece(1 - verdict.error_probability, test.correct)
    return row


def compare(run: Run, tasks: Iterable[Task], methods: Sequence[str] = ()) -> pd.DataFrame:
    """One row for each task, method and seed. The default is every method that can run."""
    rows = []
    for task in tqdm(list(tasks), "tasks", disable=None):
        for seed in run.seeds:
            train = task.draw(seed)
            for method in methods or methods_for(task):
                keys = {"task": task.name, "outputs": task.outputs, "method": method, "seed": seed}
                rows.append(keys | measure(judge(run, method, train, task.test, seed), task.test))
    return pd.DataFrame(rows)


def over_seeds(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Each column's mean, followed in `NAME_pm` by the half-width of its 95% t-interval."""
    # RQ is infinite when only errors are rejected, and then has no interval.
    with np.errstate(invalid="ignore"):
        groups = rows.drop(columns="seed").groupby(keys, sort=False, dropna=False)
        mean = groups.mean()
        width = groups.sem() * stats.t.ppf(0.975, rows["seed"].nunique() - 1)
    order = [name + suffix for name in mean for suffix in ("", "_pm")]
    return mean.join(width.add_suffix("_pm"))[order].reset_index()


def save_comparison(run: Run, name: str, rows: pd.DataFrame) -> None:
    """Write every measure, with the paper's own as the method `published`, and print the gist."""
    published = pd.read_csv(Path(__file__).with_name("published.csv"), comment="#")
    published = published[published["task"].isin(rows["task"])].assign(method="published")
    table = pd.concat([over_seeds(rows, KEYS), published]).sort_values(KEYS[:2], kind="stable")
    run.save_table(name, table, show=False)
    gist = rows.pivot_table("excess_aurc", KEYS[:2], "method", sort=False)
    run.save_table(f"{name}_excess_aurc", gist.reset_index())
