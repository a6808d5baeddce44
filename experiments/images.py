"""ImageNet networks on STL-10, and their uncertainty by class (Figures 10 to 12)."""

from collections.abc import Sequence

import pandas as pd

from experiments import figures, running, tables
from experiments.image_tasks import STL10, image_tasks
from experiments.rejectors import WRAPPERS, judge
from experiments.running import Run
from experiments.task import Task


def by_class(run: Run, task: Task) -> None:
    """Show whether the classes that ImageNet lacks, such as deer, come out uncertain."""
    names = pd.Categorical.from_codes(task.test.labels, pd.Index(STL10))
    rows = pd.DataFrame({"class": names, "recall": task.test.correct})
    figure, axes = figures.grid(1, len(WRAPPERS), height=4)
    for ax, method in zip(axes[0], WRAPPERS, strict=True):
        rows[method] = judge(run, method, task.draw(0), task.test, 0).uncertainty
        groups = dict(list(rows.groupby("class", observed=True)[method]))
        ax.boxplot(
            groups.values(), tick_labels=groups, orientation="horizontal", flierprops={"ms": 1}
        )
        ax.set(title=f"{task.name}, {method}", xlabel="Uncertainty")
    run.save_table("images_by_class", rows.groupby("class", observed=True).mean().reset_index())
    run.save_figure("images_by_class", figure)


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    tasks = list(image_tasks(run))
    tables.save_comparison(run, "images", tables.compare(run, [*tasks, *map(Task.harden, tasks)]))
    run.save_figure("images", figures.compare_curves(run, tasks))
    by_class(run, tasks[0])


if __name__ == "__main__":
    main()
