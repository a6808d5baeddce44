"""Appendices A and B, and sweeps of M, the floor and the labels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import dirwrap
from experiments import figures, running, suite, tables
from experiments.rejectors import judge
from experiments.running import Run
from experiments.task import Task

# Each of `fit`'s options, and its values. `None` is the closed form, or no floor.
_OPTIONS: dict[str, tuple] = {
    "penalty": (1e-10, 1e-5, 1e-2, 1.0, 100.0),
    "num_samples": (None, 10, 100, 1000),
    "log_floor": (None, -10.0, dirwrap.PAPER_LOG_FLOOR, -700.0),
}
_LABEL_COUNTS = (50, 100, 300, 1000)


class Trial(NamedTuple):
    """One point of a sweep."""

    sweep: str
    value: str
    method: str
    options: dict[str, Any]
    num_labels: int | None = None


def option_trials(run: Run) -> Iterator[Trial]:
    """The paper's method, with one option changed at a time."""
    for name, values in _OPTIONS.items():
        for value in values[:1] if run.quick else values:
            shown = "none" if value is None else f"{value:.4g}"
            yield Trial(name, shown, "paper", {name: value})


def label_trials(task: Task) -> Iterator[Trial]:
    """Ever more labels."""
    counts = [count for count in _LABEL_COUNTS if count < len(task.train.labels)]
    for count in (*counts, None):
        for method in ("auto", "paper", "probe", "confidence"):
            yield Trial("labels", str(count or "all"), method, {}, count)


def measure(run: Run, task: Task, trial: Trial, seed: int) -> dict[str, Any]:
    train = task.draw(seed, trial.num_labels)
    verdict = judge(run, trial.method, train, task.test, seed, **trial.options)
    row = {"sweep": trial.sweep, "task": task.name, "value": trial.value, "method": trial.method}
    measures = tables.measure(verdict, task.test)
    kept = ("excess_aurc", "nra_10", "ece")
    return row | {"seed": seed} | {key: measures.get(key, np.nan) for key in kept}


def black_box_table(tasks: list[Task]) -> pd.DataFrame:
    """Appendix A: the excess AURC of each score that needs no wrapper."""
    rows = []
    for task in tasks:
        scores = dirwrap.black_box_scores(task.test.predictions)._asdict()
        areas = {name: dirwrap.excess_aurc(x, task.test.correct) for name, x in scores.items()}
        rows.append({"task": task.name} | areas)
    return pd.DataFrame(rows)


def draw(table: pd.DataFrame) -> Figure:
    """A panel for each sweep."""
    panels = table.groupby(["sweep", "task"], sort=False)
    figure, axes = figures.grid(1, panels.ngroups)
    for ax, ((sweep, task), panel) in zip(axes.flat, panels, strict=True):
        for method, line in panel.groupby("method", sort=False):
            ax.plot(line["value"], line["excess_aurc"], marker="o", label=method)
        ax.set(title=task, xlabel=sweep, ylabel="Excess AURC", ylim=0)
        ax.legend(fontsize="small")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    tasks = suite.examples(suite.shift_tasks(run))
    run.save_table("black_box_scores", black_box_table(tasks))
    # The binary task has the fewest components to draw.
    studied = min(tasks, key=lambda task: task.train.predictions.shape[1])
    trials = (*option_trials(run), *label_trials(studied))
    rows = [measure(run, studied, trial, seed) for trial in trials for seed in run.seeds]
    table = tables.over_seeds(pd.DataFrame(rows), ["sweep", "task", "value", "method"])
    run.save_table("sweeps", table)
    run.save_figure("sweeps", draw(table))


if __name__ == "__main__":
    main()
