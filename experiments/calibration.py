"""The wrapper against temperature scaling (section VIII-C, Table 2, Figures 16 and 17)."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

import dirwrap
from experiments import baselines, figures, running, suite, tables
from experiments.baselines import Verdict
from experiments.rejectors import WRAPPERS, judge
from experiments.running import Run
from experiments.task import Task
from experiments.text_tasks import SOURCES, source_rows

_METHODS = ("confidence", "temperature", *WRAPPERS)


def verdicts(run: Run, task: Task, seed: int) -> dict[str, Verdict]:
    """Each method on the black box's outputs, then each wrapper on the calibrated outputs."""
    train = task.draw(seed)
    temperature = baselines.fit_temperature(train)
    scaled_train, scaled_test = (baselines.scale(rows, temperature) for rows in (train, task.test))
    return {method: judge(run, method, train, task.test, seed) for method in _METHODS} | {
        f"{method}, calibrated input": judge(run, method, scaled_train, scaled_test, seed)
        for method in WRAPPERS
    }


def draw_reliability(ax: Axes, task: Task, results: dict[str, Verdict]) -> None:
    ax.plot([0, 1], [0, 1], color="grey", linewidth=0.5)
    for method in _METHODS:
        confidence = 1 - np.asarray(results[method].error_probability)
        rows = pd.DataFrame({"confidence": confidence, "accuracy": task.test.correct})
        bins = rows.groupby(dirwrap.confidence_bins(confidence))
        ax.plot(*bins.mean()[bins.size() >= 10].to_numpy().T, marker=".", label=method)
    ax.set(title=task.name, xlabel="Confidence", ylabel="Accuracy")
    ax.legend(fontsize="small")


def source_errors(run: Run, tasks: list[Task]) -> pd.DataFrame:
    """The accuracy and the ECE of each trained black box at home, on the binary task."""
    rows = []
    for source in SOURCES:
        if any(task.name.startswith(source) for task in tasks):
            test = source_rows(run, source)
            rows.append({"source": source} | tables.measure(baselines.confidence(test, test), test))
    return pd.DataFrame(rows, columns=["source", "accuracy", "ece"])


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    tasks = suite.shift_tasks(run)
    run.save_table("calibration_at_source", source_errors(run, tasks))
    errors = tables.compare(run, tasks, _METHODS).pivot_table("ece", "task", "method", sort=False)
    errors.loc["mean"] = errors.mean()
    run.save_table("calibration_ece", errors.reset_index())

    chosen, rows, curves = suite.examples(tasks), [], []
    figure, axes = figures.grid(1, len(chosen), height=4)
    for ax, task in zip(axes[0], chosen, strict=True):
        for seed in run.seeds:
            results = verdicts(run, task, seed)
            for name, verdict in results.items():
                keys = {"task": task.name, "method": name, "seed": seed}
                rows.append(keys | tables.measure(verdict, task.test))
            if seed == 0:
                draw_reliability(ax, task, results)
                curves.append((task, {name: one.uncertainty for name, one in results.items()}))
    columns = ["task", "method", "seed", "ece", "excess_aurc"]
    run.save_table("calibration", tables.over_seeds(pd.DataFrame(rows)[columns], columns[:2]))
    run.save_figure("calibration", figure)
    run.save_figure("calibration_curves", figures.rejection_curves(curves))


if __name__ == "__main__":
    main()
