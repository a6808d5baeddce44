"""Is "auto" ever clearly worse than the black box's confidence? Few labels, useless embeddings."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import stats

import dirwrap
from experiments import baselines, running, suite, tables
from experiments.many_classes import many_class_tasks
from experiments.rejectors import judge
from experiments.running import Run
from experiments.task import Rows, Task

_NUM_RESAMPLES = 200


def conditions(task: Task) -> Iterator[tuple[str, Task, int | None]]:
    """Each condition's name, task and number of labels."""
    yield "all labels", task, None
    yield "100 labels", task, 100
    if task.train.embeddings.shape[1]:
        # Any black box is far stronger than an embedding of some other row.
        shuffled = task._replace(train=_shuffle(task.train), test=_shuffle(task.test))
        yield "shuffled embeddings", shuffled, None


def against_confidence(run: Run, task: Task, num_labels: int | None) -> dict[str, float]:
    """The ratio of the two excess AURCs, and its 95% interval from resampling the test rows."""
    ours = [
        judge(run, "auto", task.draw(seed, num_labels), task.test, seed).uncertainty
        for seed in run.seeds
    ]
    theirs = baselines.confidence(task.train, task.test).uncertainty
    correct = task.test.correct

    def ratio(rows: np.ndarray) -> float:
        areas = [dirwrap.excess_aurc(x[rows], correct[rows]) for x in (theirs, *ours)]
        return max(np.mean(areas[1:]), tables.SMALLEST_AREA) / areas[0] if areas[0] else np.nan

    resamples = np.random.default_rng(0).integers(len(correct), size=(_NUM_RESAMPLES, len(correct)))
    low, high = np.nanquantile([ratio(rows) for rows in resamples], [0.025, 0.975])
    return {"ratio": ratio(np.arange(len(correct))), "low": low, "high": high}


def _shuffle(rows: Rows) -> Rows:
    return rows._replace(embeddings=np.random.default_rng(0).permutation(rows.embeddings))


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    table = pd.DataFrame(
        {"condition": name, "task": task.name} | against_confidence(run, variant, num_labels)
        for task in (*suite.shift_tasks(run), *many_class_tasks(run))
        for name, variant, num_labels in conditions(task)
    )
    run.save_table("stress", table, show=False)
    summary = table.groupby("condition", sort=False).agg(
        tasks=("ratio", "size"),
        geometric_mean=("ratio", stats.gmean),
        worst=("ratio", "max"),
        clearly_worse=("low", lambda low: (low > 1).sum()),
        clearly_better=("high", lambda high: (high < 1).sum()),
    )
    run.save_table("stress_summary", summary.reset_index())


if __name__ == "__main__":
    main()
