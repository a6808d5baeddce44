"""The headline figures: every method over all sentiment and image tasks."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments import running, suite, tables
from experiments.rejectors import WRAPPERS
from experiments.task import Task


def summarise(rows: pd.DataFrame) -> pd.DataFrame:
    """Means over tasks, geometric for excess AURC, with intervals over seeds."""
    cases = ["outputs", "task", "seed"]
    # This picks each task's winner on its test rows, so no practitioner could do as well.
    baselines = rows[~rows["method"].isin(WRAPPERS)]
    areas = baselines.groupby([*cases[:2], "method"], as_index=False)["excess_aurc"].mean()
    winners = areas.sort_values("excess_aurc").drop_duplicates(cases[:2])[tables.KEYS]
    rows = pd.concat([rows, rows.merge(winners).assign(method="best of each task")])

    rows = rows.assign(
        log_area=np.log(rows["excess_aurc"].clip(lower=tables.SMALLEST_AREA)),
        gain_10=rows["nra_10"] - rows["accuracy"],
    )
    auto = rows.loc[rows["method"] == "auto", [*cases, "log_area"]]
    rows = rows.merge(auto, on=cases, suffixes=("", "_auto"))
    kept = ["log_area", "log_area_auto", "accuracy", "own_accuracy", "gain_10", "ece"]
    means = rows.groupby(["outputs", "method", "seed"], sort=False)[kept].mean()
    log_area, log_area_auto = means.pop("log_area"), means.pop("log_area_auto")
    means.insert(0, "excess_aurc", np.exp(log_area))
    means.insert(1, "auto_over_this", np.exp(log_area_auto - log_area))
    return tables.over_seeds(means.reset_index(), ["outputs", "method"])


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    tasks = suite.shift_tasks(run)
    run.save_table("summary", summarise(tables.compare(run, [*tasks, *map(Task.harden, tasks)])))


if __name__ == "__main__":
    main()
