"""Whether the simple posteriors' intervals hold the truth, and thresholds keep their promise.

The truth is always the value over a whole file, of which each trial sees a part.
"""

import itertools
import math
from collections.abc import Iterator

import jax
import numpy as np
from scipy import special

import dirwrap
from experiments.predictions import Predictions, load_all, parser, reveal, write_tables

Records = Iterator[dict[str, object]]
DELTA = 0.05


def covered(posterior, truth: np.ndarray | float) -> float:
    """The share of true values inside their 95% intervals, leaving out those that are NaN."""
    low, high = posterior.interval(0.95)
    return np.mean((low <= truth) & (truth <= high), where=~np.isnan(truth))


def share_right(groups: np.ndarray, correct: np.ndarray, size: int) -> np.ndarray:
    rows = np.bincount(groups, minlength=size)
    return np.bincount(groups, correct, size) / np.where(rows > 0, rows, np.nan)


def interval_trial(key: jax.Array, pool: Predictions, count: int) -> dict:
    labelling_key, posterior_key = jax.random.split(key)
    seen, correct = (
        reveal(labelling_key, pool, count, strategy="uniform"),
        pool.predicted == pool.labels,
    )
    size = 1 + int(max(pool.predicted.max(), pool.labels.max()))
    classes = dirwrap.assess_classes(*seen, num_classes=size)
    diagram, bins = dirwrap.reliability_diagram(*seen), dirwrap.confidence_bins(pool.confidence)
    ece = dirwrap.ece_posterior(posterior_key, diagram)
    return {
        "class": covered(classes.accuracy, share_right(pool.predicted, correct, size)),
        "recall": covered(classes.recall, share_right(pool.labels, correct, size)),
        "bin": covered(diagram.accuracy, share_right(bins, correct, len(diagram.rows))),
        "ece": covered(ece, dirwrap.ece(pool.confidence, correct)),
    }


def intervals(pools: dict[str, Predictions], counts: list[int], trials: int) -> Records:
    keys = jax.random.split(jax.random.key(0), trials)
    for name, count in itertools.product(pools, counts):
        results = [interval_trial(key, pools[name], count) for key in keys]
        means = {field: np.mean([result[field] for result in results]) for field in results[0]}
        yield {"file": name, "labels": count} | means


def sgr_threshold(uncertainty: np.ndarray, correct: np.ndarray, max_risk: float) -> float:
    """The binary search of Geifman and El-Yaniv (2017), keeping its best threshold that passed."""
    candidates = np.r_[-np.inf, np.nextafter(np.sort(uncertainty), np.inf)]
    steps = math.ceil(math.log2(len(uncertainty)))
    low, high = 0, len(uncertainty)
    for _ in range(steps):
        middle = (low + high + 1) // 2
        kept = correct[uncertainty < candidates[middle]]
        passes = special.bdtr(np.sum(~kept), len(kept), max_risk) <= DELTA / steps
        low, high = (middle, high) if passes else (low, middle)
    return candidates[low]


def thresholds(pools: dict[str, Predictions], counts: list[int], trials: int) -> Records:
    generator = np.random.default_rng(0)
    for name, count, tied in itertools.product(pools, counts, (False, True)):
        predicted, confidence, labels = pools[name]
        uncertainty = (1 - confidence).round(1) if tied else 1 - confidence
        correct = predicted == labels
        # Half the black box's error rate is neither trivial nor out of reach.
        max_risk = round(float(np.mean(~correct)) / 2, 3)
        order = np.argsort(uncertainty)
        ranked, errors = uncertainty[order], np.r_[0, np.cumsum(~correct[order])]
        cuts = []
        for rows in generator.integers(len(labels), size=(trials, count)):
            sample = uncertainty[rows], correct[rows]
            ours = dirwrap.certify_threshold(*sample, max_risk=max_risk, delta=DELTA)
            cuts.append((ours.threshold, sgr_threshold(*sample, max_risk)))
        accepted = np.searchsorted(ranked, cuts)
        coverage = accepted.mean(axis=0) / len(labels)
        yield {"file": name, "labels": count, "tied": tied, "max_risk": max_risk} | {
            "broken": np.mean(errors[accepted[:, 0]] > max_risk * accepted[:, 0]),
            "coverage": coverage[0],
            "sgr_coverage": coverage[1],
        }


def main(arguments: list[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--labels", type=int, nargs="+", default=[200, 1000])
    options.add_argument("--trials", type=int, default=100)
    options.add_argument("--threshold-labels", type=int, nargs="+", default=[300, 1000, 2500])
    options.add_argument("--threshold-trials", type=int, default=1000)
    args = options.parse_args(arguments)
    pools = load_all(args.data, args.files)
    write_tables(
        args,
        thresholds=thresholds(pools, args.threshold_labels, args.threshold_trials),
        intervals=intervals(pools, args.labels, args.trials),
    )


if __name__ == "__main__":
    main()
