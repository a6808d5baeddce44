"""`auto` beside the black box's confidence: with few labels or none, and useless embeddings."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import stats

import dirwrap
from experiments import baselines, running, suite, tables
from experiments.many_classes import many_class_tasks
from experiments.rejectors import SEMI_SUPERVISED, judge
from experiments.running import Run
from experiments.task import Rows, Task

_NUM_RESAMPLES = 200


def conditions(task: Task) -> Iterator[tuple[str, Task, int | None]]:
    """Each condition's name, task and number of labels."""
    for count in (0, 30, 100, None):
        yield f"{'all' if count is None else count} labels", task, count
    if task.train.embeddings.shape[1]:
        # Any black box is far stronger than an embedding of some other row.
        shuffled = task._replace(train=_shuffle(task.train), test=_shuffle(task.test))
        yield "shuffled, 100 labels", shuffled, 100
        yield "shuffled, all labels", shuffled, None


def against_confidence(run: Run, task: Task, method: str, count: int | None) -> dict[str, float]:
    """The ratio of the two excess AURCs, and its 95% interval from resampling the test rows."""
    verdicts = [
        judge(run, method, task.draw(seed, count), task.test, seed)
        for seed in (run.seeds if count != 0 else run.seeds[:1])
    ]
    correct = task.test.correct
    rankings = [baselines.confidence(task.train, task.test), *verdicts]
    uncertainty = np.stack([verdict.uncertainty for verdict in rankings])

    size, rng = len(correct), np.random.default_rng(0)
    # The first row of weights gives the test rows as they are.
    weights = np.vstack([np.ones(size), rng.multinomial(size, [1 / size] * size, _NUM_RESAMPLES)])
    theirs, *ours = dirwrap.excess_aurc(uncertainty[:, None], correct, weights=weights)
    ratios = np.mean(ours, axis=0).clip(tables.SMALLEST_AREA) / np.where(theirs > 0, theirs, np.nan)
    low, high = np.nanquantile(ratios[1:], [0.025, 0.975])
    ece = np.mean([tables.measure(verdict, task.test)["ece"] for verdict in verdicts])
    return {"ratio": ratios[0], "low": low, "high": high, "ece": ece}


def methods(task: Task, condition: str, count: int | None) -> tuple[str, ...]:
    """The baselines need real embeddings, and the probe needs many labels."""
    if condition.startswith("shuffled") or not task.train.embeddings.shape[1]:
        return ("auto",)
    return ("auto", *SEMI_SUPERVISED, *["probe"] * (count is None))


def summarise(table: pd.DataFrame) -> pd.DataFrame:
    """Over all the sentiment and image tasks, some parts of them, and the many-class ones."""
    many, names = table["many_classes"], table["task"]
    parts = {
        "all": ~many,
        "set aside": ~many & names.map(suite.is_set_aside),
        "text": ~many & ~names.str.endswith("stl10"),
        "many classes": many,
    }
    rows = pd.concat([table[mask].assign(part=name) for name, mask in parts.items()])
    summary = rows.groupby(["part", "condition", "method"], sort=False).agg(
        tasks=("ratio", "size"),
        geometric_mean=("ratio", stats.gmean),
        worst=("ratio", "max"),
        clearly_worse=("low", lambda low: (low > 1).sum()),
        clearly_better=("high", lambda high: (high < 1).sum()),
        ece=("ece", "mean"),
    )
    return summary.reset_index()


def _shuffle(rows: Rows) -> Rows:
    return rows._replace(embeddings=np.random.default_rng(0).permutation(rows.embeddings))


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    tasks = {False: suite.shift_tasks(run), True: many_class_tasks(run)}
    table = pd.DataFrame(
        {"condition": name, "task": task.name, "many_classes": many, "method": method}
        | against_confidence(run, variant, method, count)
        for many, some in tasks.items()
        for task in some
        for name, variant, count in conditions(task)
        for method in methods(variant, name, count)
    )
    run.save_table("stress", table, show=False)
    run.save_table("stress_summary", summarise(table))


if __name__ == "__main__":
    main()
