"""What "auto"'s Dirichlet adds: rows of another kind, intervals, and which rows to label."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import numpy as np
import pandas as pd
from scipy import stats

import dirwrap
from experiments import baselines, running, suite, tables
from experiments.rejectors import fit_wrapper, judge
from experiments.running import Run
from experiments.task import Rows, Task

_ROUND = 50


def other_products(run: Run, tasks: list[Task]) -> Iterator[dict]:
    """How well each score tells one product's reviews from another's, with no `ood`."""
    tasks = [task for task in tasks if task.name.startswith("yelp_") and "sst2" not in task.name]
    for task, count in itertools.product(tasks, (0, 100, None)):
        wrapper = fit_wrapper("auto", task.draw(0, count), 0)
        own = dirwrap.score(wrapper, *task.test[:2])
        for other in tasks:
            if other is task:
                continue
            theirs = dirwrap.score(wrapper, *other.test[:2])
            is_own = np.arange(len(own.beta) + len(theirs.beta)) < len(own.beta)
            row = {"labels": "all" if count is None else count, "task": task.name}
            for name, sign in {"beta": -1, "mutual_information": 1, "uncertainty": 1}.items():
                values = sign * np.r_[getattr(own, name), getattr(theirs, name)]
                row[name] = dirwrap.error_auroc(values, is_own)
            yield row | {"other": other.name}


def intervals(task: Task, count: int) -> dict[str, float]:
    """How often a row's 90% interval holds its error probability after all labels have come."""
    few, many = (
        dirwrap.score(fit_wrapper("auto", task.draw(0, labels), 0), *task.test[:2])
        for labels in (count, None)
    )
    low, high = dirwrap.error_interval(few)
    held = (low <= many.error_probability) & (many.error_probability <= high)
    ranked = dirwrap.excess_aurc(np.stack([few.uncertainty, high]), task.test.correct)
    return {
        "labels": count,
        "median_beta": np.median(few.beta),
        "width": np.mean(high - low),
        "holds": held.mean(),
        "upper_end_over_mean": ranked[1] / max(ranked[0], tables.SMALLEST_AREA),
    }


def taught(train: Rows, rounds: int) -> list[np.ndarray]:
    """The labels that are known after each round of `next --target wrapper`, from none."""
    frame = pd.DataFrame(train.predictions).add_prefix("prob_").assign(label="")
    known = []
    for _ in range(rounds):
        table = dirwrap.Table(frame, embeddings=train.embeddings)
        frame = dirwrap.choose_rows(jax.random.key(0), table, _ROUND, target="wrapper").frame
        marked = (frame["chosen_by"] != "").to_numpy()
        frame["label"] = np.where(marked, train.labels.astype(str), "")
        known.append(np.where(marked, train.labels, -1))
    return known


def teaching(run: Run, task: Task) -> Iterator[dict]:
    """Excess AURC over the confidence's, with chosen labels and with random ones."""

    def area(verdict: baselines.Verdict) -> float:
        return max(tables.measure(verdict, task.test)["excess_aurc"], tables.SMALLEST_AREA)

    def row(choice: str, trains: list[Rows]) -> dict:
        ours = np.mean([area(judge(run, "auto", train, task.test, 0)) for train in trains])
        count, theirs = np.sum(trains[0].labels >= 0), baselines.confidence(*task[1:3])
        return {"choice": choice, "labels": count, "task": task.name, "ratio": ours / area(theirs)}

    # The choice has no randomness of its own, so each seed starts from other training rows.
    trains = [task.draw(seed) for seed in run.seeds]
    rounds = [run.cached(taught, of_dirwrap=True)(one, 2 if run.quick else 4) for one in trains]
    for known in list(zip(*rounds, strict=True))[1::2]:
        yield row("wrapper", [one._replace(labels=y) for one, y in zip(trains, known, strict=True)])
    for count in (100,) if run.quick else (100, 150, 200, 300):
        yield row("random", [one.hide(seed, count) for seed, one in enumerate(trains)])


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    tasks = suite.shift_tasks(run)
    pairs = pd.DataFrame(other_products(run, tasks))
    run.save_table("other_products", pairs, show=False)
    if len(pairs):
        scores = pairs.drop(columns=["task", "other"]).groupby("labels", sort=False)
        summary = scores.quantile([0, 0.1, 0.5]).rename_axis(["labels", "quantile"])
        run.save_table("other_products_summary", summary.reset_index())
    aside = [task for task in tasks if suite.is_set_aside(task.name)] or tasks[:1]
    table = pd.DataFrame(intervals(task, count) for task in aside for count in (0, 30, 100, 300))
    run.save_table("intervals", table.groupby("labels", as_index=False).mean())
    table = pd.DataFrame(row for task in aside for row in teaching(run, task))
    run.save_table("teaching", table, show=False)
    summary = table.groupby(["choice", "labels"], as_index=False)["ratio"].agg(stats.gmean)
    run.save_table("teaching_summary", summary)


if __name__ == "__main__":
    main()
