"""Routing among 151 intents: how much can be automated at 5% error, with few labels or none?

It reads `cases/zero_shot_to_clinc.train.npz` and `.test.npz` in the data folder. Without a folder,
the rows are generated.
"""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import dirwrap
from experiments import running
from experiments.many_classes import generated_task
from experiments.rejectors import SEMI_SUPERVISED, judge
from experiments.running import Run
from experiments.task import Rows, Task, read_case

MAX_RISK = 0.05
_LABEL_COUNTS = (0, 100, 300, 1000)
_CERTIFIED_DRAWS = 40  # a certificate's coverage varies widely with the labels


def best_coverage(q: np.ndarray, labels: np.ndarray) -> float:
    """The largest share of the surest rows whose likeliest class is wrong at most `MAX_RISK`."""
    curve = dirwrap.rejection_metrics(1 - q.max(axis=1), q.argmax(axis=1) == labels)
    return float(np.max(1 - curve.fraction, where=curve.nra >= 1 - MAX_RISK, initial=0))


def coverages(run: Run, task: Task) -> Iterator[dict]:
    """These thresholds are chosen on the test rows, so no certificate could do as well."""
    yield {"method": "black box", "coverage": best_coverage(*task.test[1:])}
    for count in _LABEL_COUNTS[: 2 if run.quick else None]:
        for method in ("auto", *SEMI_SUPERVISED):
            for seed in run.seeds:
                q = judge(run, method, task.draw(seed, count), task.test, seed).mean
                coverage = best_coverage(q, task.test.labels)
                yield {"method": method, "labels": count, "coverage": coverage}


def certified(train: Rows, test: Rows) -> dict[str, float]:
    """What `fit --answer suggestion --max-risk` accepts of the test rows, and its error there."""
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "train.npz"), **train._asdict())
        fit = dirwrap.fit_table(jax.random.key(0), path, max_risk=MAX_RISK, answer="suggestion")
    scores = dirwrap.score(fit.wrapper, *test[:2])
    accepted = scores.uncertainty < fit.wrapper.threshold
    errors = np.sum(accepted & (scores.answer != test.labels))
    return {"coverage": accepted.mean(), "error": errors / max(accepted.sum(), 1)}


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    task = read_case(run.data, "zero_shot_to_clinc") or generated_task(run)
    table = pd.DataFrame(coverages(run, task)).groupby(["labels", "method"], dropna=False)
    run.save_table("routing", table["coverage"].agg(["mean", "min", "max"]).reset_index())
    draws = range(1 if run.quick else _CERTIFIED_DRAWS)
    rows = pd.DataFrame(certified(task.draw(seed, _LABEL_COUNTS[-1]), task.test) for seed in draws)
    run.save_table("routing_draws", rows, show=False)
    run.save_table("routing_certified", rows.agg(["mean", "median", "min", "max"]).reset_index())


if __name__ == "__main__":
    main()
