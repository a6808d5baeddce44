"""How many labels the assessment saves, and how often its intervals hold the truth.

The truth is the value over a whole file. The plain figure is the one computed from the labelled
rows alone. A saving is the number of random labels that the plain figure needs for the same mean
squared error as ours, divided by the number of labels that we used.
"""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import dirwrap
from experiments.predictions import (
    Predictions,
    load_all,
    load_arrays,
    misleading_confidences,
    parser,
    reveal,
    write_tables,
)

Records = Iterator[dict[str, object]]
Figures = dict[str, np.ndarray]
Trial = Callable[[jax.Array], dict[str, tuple]]

DESIGNS = {
    "random": {"target": "accuracy", "strategy": "uniform"},
    "accuracy": {"target": "accuracy"},
    "search": {},
}
FIGURES = ("accuracy", "recall", "macro_f1", "precision", "share")
SAVED = FIGURES[:3]
DRAWS = 500
PLAIN_TRIALS = 400


def plain_figures(predicted: np.ndarray, labels: np.ndarray, num_classes: int) -> Figures:
    """The figures of some labelled rows. Those of a class that they lack are NaN."""
    right, answers, true = (
        np.bincount(one, minlength=num_classes)
        for one in (labels[predicted == labels], predicted, labels)
    )
    with np.errstate(invalid="ignore"):
        f1 = 2 * right / (answers + true)
        values = right.sum() / len(labels), right / true, np.nanmean(f1), right / answers
    return dict(zip(FIGURES, (*values, true / len(labels)), strict=True))


class Yardstick:
    """A file's true figures, and the error of the plain ones for any number of random labels."""

    def __init__(self, pool: Predictions, count: int) -> None:
        size, self.num_classes = len(pool.labels), 1 + max(pool.predicted.max(), pool.labels.max())
        self.truth = plain_figures(pool.predicted, pool.labels, self.num_classes)
        self._count, self._counts = count, np.geomspace(count / 2, 0.95 * size, 8).astype(int)
        generator, accuracy = np.random.default_rng(0), self.truth["accuracy"]

        def errors(count: int) -> list[float]:
            rows = generator.choice(size, count, replace=False)
            found = plain_figures(pool.predicted[rows], pool.labels[rows], self.num_classes)
            # A class without a label gets the overall accuracy, which is a better guess than zero.
            guesses = (np.nan_to_num(found[name], nan=found["accuracy"]) for name in SAVED)
            return list(map(self.squared_error, SAVED, guesses))

        table = [np.mean([errors(n) for _ in range(PLAIN_TRIALS)], axis=0) for n in self._counts]
        self._errors = dict(zip(SAVED, np.transpose(table), strict=True))
        variance = accuracy * (1 - accuracy) * size / (size - 1)
        self._errors["accuracy"] = variance * (1 / self._counts - 1 / size)  # exactly

    def squared_error(self, name: str, guess: np.ndarray) -> float:
        return np.nanmean((guess - self.truth[name]) ** 2)

    def covered(self, name: str, low: np.ndarray, high: np.ndarray) -> float:
        truth = self.truth[name]
        return np.mean((low <= truth + 1e-9) & (truth <= high + 1e-9), where=~np.isnan(truth))

    def saving(self, name: str, squared_error: float) -> float:
        levels = -np.log(self._errors[name])
        return np.exp(np.interp(-np.log(squared_error), levels, np.log(self._counts))) / self._count


def measure(trial: Trial, trials: int, yardstick: Yardstick) -> dict[str, float]:
    """Savings, then coverage. A trial gives each figure as `(mean, low, high)`."""
    results = [trial(key) for key in jax.random.split(jax.random.key(0), trials)]
    savings, coverage = {}, {}
    for name in results[0]:
        if name in SAVED:
            errors = [yardstick.squared_error(name, one[name][0]) for one in results]
            savings[name] = yardstick.saving(name, np.mean(errors))
        hits = [yardstick.covered(name, *one[name][1:]) for one in results]
        coverage[f"covers_{name}"] = np.mean(hits)
    return savings | coverage


def array_trial(
    pool: Predictions, count: int, design: str, names: tuple[str, ...], **options: object
) -> Trial:
    def trial(key: jax.Array) -> dict[str, tuple]:
        seen = reveal(key, pool, count, **DESIGNS[design])
        key = jax.random.fold_in(key, count)
        if names == ("accuracy",):
            found = [dirwrap.overall_accuracy(key, *seen, num_samples=DRAWS)]
        else:
            joint = dirwrap.assess(key, *seen, num_samples=DRAWS, **options)
            found = [getattr(joint, name) for name in names]
        return {name: (one.mean, *one.interval()) for name, one in zip(names, found, strict=True)}

    return trial


def ppi_trial(pool: Predictions, count: int) -> Trial:
    """PPI++ on the same random labels, with confidence as its prediction of being right."""
    import ppi_py

    def trial(key: jax.Array) -> dict[str, tuple]:
        known = reveal(key, pool, count, **DESIGNS["random"]).labels >= 0
        right = (pool.predicted == pool.labels).astype(float)
        arrays = right[known], pool.confidence[known], pool.confidence[~known]
        found = ppi_py.ppi_mean_pointestimate(*arrays), *ppi_py.ppi_mean_ci(*arrays, alpha=0.05)
        return {"accuracy": tuple(np.ravel(found))}

    return trial


def fewer(trials: int, yardstick: Yardstick) -> int:
    """The number of trials to run: a quarter if there are many classes, which make a trial slow."""
    return trials if yardstick.num_classes <= 200 else max(trials // 4, 1)


def accuracy(pools: dict[str, Predictions], count: int, trials: int, *, ppi: bool) -> Records:
    for name, pool in pools.items():
        yardstick = Yardstick(pool, count)
        methods = {one: array_trial(pool, count, one, ("accuracy",)) for one in list(DESIGNS)[:2]}
        for method, trial in (
            methods | ({"ppi_py": ppi_trial(pool, count)} if ppi else {})
        ).items():
            yield {"file": name, "labels": method} | measure(
                trial, fewer(trials, yardstick), yardstick
            )


def classes(data: Path, pools: dict[str, Predictions], count: int, trials: int) -> Records:
    for name, pool in pools.items():
        yardstick, p = Yardstick(pool, count), load_arrays(data, name).get("probs")
        trial = array_trial(
            pool, count, "random", FIGURES, probabilities=p, num_classes=yardstick.num_classes
        )
        yield {"file": name} | measure(trial, fewer(trials, yardstick), yardstick)


def misleading(pools: dict[str, Predictions], count: int, trials: int) -> Records:
    """The coverage of accuracy, for each way to choose rows."""
    for name, pool in pools.items():
        yardstick = Yardstick(pool, count)
        for kind, confidence in ({"own": pool.confidence} | misleading_confidences(pool)).items():
            spoilt, runs = pool._replace(confidence=confidence), fewer(trials, yardstick)
            yield {"file": name, "confidence": kind} | {
                design: measure(array_trial(spoilt, count, design, ("accuracy",)), runs, yardstick)[
                    "covers_accuracy"
                ]
                for design in DESIGNS
            }


def table_trial(pool: Predictions, arrays: dict[str, np.ndarray], count: int, design: str) -> Trial:
    """A trial that goes through `assess_table`, which fits a wrapper to the embeddings."""
    frame = pd.DataFrame(arrays["probs"]).add_prefix("prob_")

    def trial(key: jax.Array) -> dict[str, tuple]:
        labels = reveal(key, pool, count, **DESIGNS[design]).labels
        marks = np.where(labels >= 0, "uniform" if design == "random" else "accuracy_1", "")
        rows = frame.assign(
            label=pd.Series(labels, dtype="Int32").mask(labels < 0), chosen_by=marks
        )
        found = dirwrap.assess_table(key, dirwrap.Table(rows, embeddings=arrays["embeddings"]))
        estimates = {"accuracy": [found.accuracy], "macro_f1": [found.macro_f1]}
        for name in "recall", "precision", "share":
            estimates[name] = [getattr(one, name) for one in found.classes]
        return {
            name: tuple(np.transpose([(one.mean, one.low, one.high) for one in estimates[name]]))
            for name in FIGURES
        }

    return trial


def features(data: Path, cases: list[str], count: int, trials: int) -> Records:
    for (name, pool), design in itertools.product(load_all(data, cases).items(), list(DESIGNS)[:2]):
        trial = table_trial(pool, load_arrays(data, name), count, design)
        yield {"file": name, "labels": design} | measure(trial, trials, Yardstick(pool, count))


def main(arguments: list[str] | None = None) -> None:
    options = parser(__doc__)
    options.add_argument("--labels", type=int, default=300)
    options.add_argument("--trials", type=int, default=200)
    options.add_argument("--ppi", action="store_true", help="compare with ppi_py, if installed")
    options.add_argument("--cases", nargs="+", default=[], help="names in cases/, with embeddings")
    args = options.parse_args(arguments)
    pools, size = load_all(args.data, args.files), (args.labels, args.trials)
    write_tables(
        args,
        accuracy=accuracy(pools, *size, ppi=args.ppi),
        classes=classes(args.data, pools, *size),
        misleading=misleading(pools, *size),
        features=features(args.data, args.cases, *size) if args.cases else [],
    )


if __name__ == "__main__":
    main()
