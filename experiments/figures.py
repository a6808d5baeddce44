"""Figures that several scripts draw."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

import dirwrap
from experiments.rejectors import WRAPPERS, judge, methods_for
from experiments.running import Run
from experiments.task import Task

_FRACTIONS = np.linspace(0.01, 0.9, 90)
_MEASURES = {
    "nra": "Non-rejected accuracy",
    "cq": "Classification quality",
    "rq": "Rejection quality",
}


def grid(rows: int, columns: int, *, height: float = 3.2) -> tuple[Figure, np.ndarray]:
    """A figure, and its `[rows, columns]` axes."""
    figure = Figure(figsize=(4.2 * columns, height * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def rejection_curves(panels: Sequence[tuple[Task, Mapping[str, np.ndarray]]]) -> Figure:
    """A row of NRA, CQ and RQ for each task, with a line for each named uncertainty."""
    figure, axes = grid(len(panels), len(_MEASURES))
    names = list(dict.fromkeys(name for _, uncertainties in panels for name in uncertainties))
    for row, (task, uncertainties) in zip(axes, panels, strict=True):
        for name, uncertainty in uncertainties.items():
            metrics = dirwrap.rejection_metrics(uncertainty, task.test.correct, _FRACTIONS)
            colour = f"C{names.index(name)}"
            for ax, (field, label) in zip(row, _MEASURES.items(), strict=True):
                ax.plot(100 * _FRACTIONS, getattr(metrics, field), label=name, color=colour)
                ax.set(xlabel="Rejected (%)", ylabel=label)
        row[1].set_title(task.name)
        row[2].set_yscale("log")
        row[2].legend(fontsize="small")
    return figure


def compare_curves(run: Run, tasks: Sequence[Task], *, hard: bool = True) -> Figure:
    """The first seed's curves of both wrappers and the main baselines."""

    def lines(task: Task, methods: Sequence[str], suffix: str = "") -> dict[str, np.ndarray]:
        return {
            method + suffix: judge(run, method, task.draw(0), task.test, 0).uncertainty
            for method in methods
            if method in methods_for(task)
        }

    panels = [(task, lines(task, (*WRAPPERS, "probe", "entropy"))) for task in tasks]
    for task, uncertainties in panels if hard else ():
        uncertainties |= lines(task.harden(), WRAPPERS, ", hard")
    return rejection_curves(panels)
