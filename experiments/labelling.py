"""How many labels each strategy needs to find a black box's most extreme class."""

from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np

import dirwrap
from experiments.predictions import (
    Predictions,
    class_names,
    load_all,
    misleading_confidences,
    parser,
    write_tables,
)

Records = Iterator[dict[str, object]]
SUCCESS = 0.95


def labels_needed(pool: Predictions, budget: int, runs: int, **options: str) -> int | None:
    """The number of labels from which 95% of runs stay right, if that is within the budget."""
    success = dirwrap.simulate_labelling(
        jax.random.key(0), *pool, budget=min(budget, len(pool.labels)), num_runs=runs, **options
    ).success
    return (
        1 + int(np.flatnonzero(np.r_[True, success < SUCCESS])[-1])
        if success[-1] >= SUCCESS
        else None
    )


def least_accurate(data: Path, pools: dict[str, Predictions]) -> Records:
    for name, pool in pools.items():
        classes = dirwrap.assess_classes(*pool)
        ranks = dirwrap.rank_groups(jax.random.key(0), classes.accuracy, among=classes.rows > 0)
        names = class_names(data, name)
        for worst in np.argsort(np.where(classes.rows > 0, classes.accuracy.mean, np.inf))[:3]:
            yield {
                "file": name,
                "class": worst if names is None else names[worst],
                "accuracy": classes.accuracy.mean[worst],
                "p_least": ranks.lowest[worst],
            }


def poster(pools: dict[str, Predictions], budget: int, runs: int) -> Records:
    for name, pool in pools.items():
        for target in ("least_accurate", "most_biased"):
            yield {"file": name, "target": target} | {
                strategy: labels_needed(pool, budget, runs, target=target, strategy=strategy)
                for strategy in ("thompson", "random")
            }


def auto_against_thompson(pools: dict[str, Predictions], budget: int, runs: int) -> Records:
    """The labels that `"auto"` needs with the true confidences, and with three misleading kinds."""
    for name, pool in pools.items():
        confidences = {"auto": pool.confidence} | misleading_confidences(pool)
        # A run's cost grows with the number of classes.
        count = runs if pool.predicted.max() < 200 else max(runs // 5, 1)
        thompson = labels_needed(pool, budget, count, strategy="thompson")
        limit = min(2 * (thompson or budget), budget)
        yield {"file": name, "runs": count, "thompson": thompson} | {
            kind: labels_needed(pool._replace(confidence=values), limit, count)
            for kind, values in confidences.items()
        }


def main(arguments: list[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--runs", type=int, default=500)
    options.add_argument("--budget", type=int, default=20_000, help="the most labels in a run")
    args = options.parse_args(arguments)
    pools = load_all(args.data, args.files)
    posters = {name: pool for name, pool in pools.items() if "_ji" in name}
    write_tables(
        args,
        least_accurate=least_accurate(args.data, posters),
        poster=poster(posters, args.budget, args.runs),
        auto=auto_against_thompson(pools, args.budget, args.runs),
    )


if __name__ == "__main__":
    main()
