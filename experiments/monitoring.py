"""How often `monitor` raises an alarm, and how close its estimate of accuracy comes.

Each wrapper is fitted once, and then meets many tables of 500 unlabelled rows that it has not seen.
It needs `tables/adult_scores.csv.gz` and `text/amazon_*.csv.gz` in the data folder.
"""

import argparse
import contextlib
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

import dirwrap
from experiments import adult, text_tasks
from experiments.running import Run
from experiments.task import Rows, join

ROWS = 500
_TEXT_ROWS = 1000  # to fit to; every product has 400 or more besides
Draw = Callable[[np.random.Generator], dirwrap.Table]


class Setting(NamedTuple):
    """A table to fit to, and for each change a way to draw new rows with their true labels."""

    name: str
    table: dirwrap.Table
    changes: dict[str, Draw]


def adult_setting(data: Path, rng: np.random.Generator, *, features: bool, size: int) -> Setting:
    old, new = adult.halves(data, rng)

    def draw(change: Callable[[np.random.Generator], pd.DataFrame]) -> Draw:
        return lambda rng: adult.table(change(rng), features=features)

    def some(rng: np.random.Generator, rows: pd.DataFrame = new, size: int = ROWS) -> pd.DataFrame:
        return rows.sample(size, random_state=rng)

    def more_positives(rng: np.random.Generator) -> pd.DataFrame:
        count, positive = rng.binomial(ROWS, 0.3), new.label == "pos"
        return pd.concat([some(rng, new[positive], count), some(rng, new[~positive], ROWS - count)])

    changes = {
        "none": some,
        "none, each row twice": lambda rng: pd.concat([some(rng, size=ROWS // 2)] * 2),
        "scores × 0.3": lambda rng: adult.rescaled(some(rng), 0.3),
        "positives 10% to 30%": more_positives,
        "only people over 40": lambda rng: some(rng, new[new.age > 40]),
    }
    name = f"adult, {size} rows" + ", no features" * (not features)
    return Setting(
        name, adult.table(old[:size], features=features), {k: draw(v) for k, v in changes.items()}
    )


def review_setting(products: Sequence[Rows], home: int, rng: np.random.Generator) -> Setting:
    """One black box on reviews of one kind of product, and then of others."""
    order = rng.permutation(len(products[home].labels))
    old, new = (products[home].take(rows) for rows in np.split(order, [_TEXT_ROWS]))
    others = [rows for i, rows in enumerate(products) if i != home]

    def some(rng: np.random.Generator, rows: Rows = new, size: int = ROWS) -> Rows:
        return rows.sample(rng.integers(2**31), size)

    def other(rng: np.random.Generator, size: int = ROWS) -> Rows:
        return some(rng, others[rng.integers(len(others))], size)

    def sorted_alone(rng: np.random.Generator) -> Rows:
        rows = some(rng)
        by_confidence = rows.take(np.argsort(rows.predictions.max(axis=1)))
        return by_confidence._replace(embeddings=rows.embeddings)

    def other_axes(rng: np.random.Generator) -> Rows:
        rows = some(rng)
        return rows._replace(embeddings=rng.permutation(rows.embeddings, axis=1))

    changes = {
        "none": some,
        "sorted, embeddings not": sorted_alone,
        "embeddings on other axes": other_axes,
        "another product": other,
        "a fifth from another": lambda rng: join([some(rng, size=400), other(rng, 100)]),
    }
    draws = {name: lambda rng, one=one: as_table(one(rng)) for name, one in changes.items()}
    return Setting("reviews", as_table(old), draws)  # type: ignore[arg-type]


def as_table(rows: Rows) -> dirwrap.Table:
    frame = pd.DataFrame(rows.predictions).add_prefix("prob_").assign(label=rows.labels)
    return dirwrap.Table(frame, embeddings=rows.embeddings)


def settings(run: Run) -> Iterator[Setting]:
    assert run.data is not None
    tasks = [one for one in text_tasks.text_tasks(run, ["yelp"]) if "sst2" not in one.name]
    products = [join([task.train, task.test]) for task in tasks]
    products = [rows for rows in products if len(rows.labels) >= _TEXT_ROWS + ROWS + 100]
    for seed in run.seeds:
        for features, size in (True, 4000), (False, 4000), (True, 1000):
            yield adult_setting(run.data, np.random.default_rng(seed), features=features, size=size)
        yield review_setting(products, seed % len(products), np.random.default_rng(seed))


def watch(setting: Setting, seed: int, runs: int) -> tuple[list[dict], dict[str, np.ndarray]]:
    """A record of each run, and the arrays that NannyML needs to estimate the same runs."""
    key, rng = jax.random.key(seed), np.random.default_rng([seed, 1])
    wrapper, records, seen = dirwrap.fit_table(key, setting.table).wrapper, [], []
    for change, draw in setting.changes.items():
        for _ in range(runs):
            table = draw(rng)
            seen.append(_outputs(table))
            hidden = dirwrap.Table(table.data.drop(columns="label"), embeddings=table.embeddings)
            found, refused = dirwrap.monitor_table(wrapper, hidden), True
            with contextlib.suppress(dirwrap.InputError):
                refused = not dirwrap.score_table(key, wrapper, hidden)
            records.append(
                {"data": setting.name, "change": change, "alarm": found.alarm}
                | {name: shift.changed for name, shift in found.shifts.items()}
                | {"score_refuses": refused, "cause": found.cause}
                | {
                    "accuracy": np.mean(seen[-1][1] == seen[-1][2]),
                    "dirwrap": found.accuracy.estimated,
                }
            )
    p, answers, _ = map(np.stack, zip(*seen, strict=True))
    reference = dict(zip(("p", "answers", "labels"), _outputs(setting.table), strict=True))
    return records, reference | {"new_p": p, "new_answers": answers}


def _outputs(table: dirwrap.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The probabilities, answers and labels of two classes."""
    if "score" in (frame := table.data):
        p = np.column_stack([1 - frame.score, frame.score])
        return p, np.int32(frame.prediction == "pos"), np.int32(frame.label == "pos")
    p = frame.filter(like="prob_").to_numpy()
    return p, p.argmax(axis=1), frame.label.to_numpy()


def ask_nannyml(python: Path, cases: Sequence[dict[str, np.ndarray]]) -> np.ndarray:
    script = Path(__file__).with_name("nannyml_estimates.py")
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder, "in.npz"), Path(folder, "out.npy")
        np.savez(given, **{f"{k}{i}": v for i, case in enumerate(cases) for k, v in case.items()})
        subprocess.run([python, "-I", script, given, found], check=True)
        return np.load(found)


def summarise(records: pd.DataFrame) -> pd.DataFrame:
    """The share of runs with each flag, and each estimate's mean absolute error."""
    estimates = records.columns.intersection(["dirwrap", "nannyml"])
    errors = records[estimates].sub(records.accuracy, axis=0).abs().add_suffix("_error")
    groups = records.drop(columns=estimates).join(errors).groupby(["data", "change"], sort=False)
    numbers = records.columns.drop(["data", "change", "cause", *estimates]).append(errors.columns)
    table = groups[numbers].agg(lambda column: column.astype(float).mean())
    usual = groups.cause.agg(lambda causes: causes.mode()[0])
    return table.assign(runs=groups.size(), usual_cause=usual).reset_index()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--seeds", type=int, default=20, help="wrappers for each kind of data")
    parser.add_argument("--runs", type=int, default=10, help="tables for each wrapper and change")
    parser.add_argument("--nannyml", type=Path, metavar="PYTHON", help="one that has NannyML")
    args = parser.parse_args(argv)
    args.out.mkdir(parents=True, exist_ok=True)
    run = Run(args.data, args.out, range(args.seeds), quick=False)
    results = [watch(one, seed, args.runs) for seed, one in enumerate(settings(run))]
    records = pd.DataFrame([record for own, _ in results for record in own])
    if args.nannyml:
        records["nannyml"] = ask_nannyml(args.nannyml, [arrays for _, arrays in results])
    run.save_table("monitoring_runs", records, show=False)
    run.save_table("monitoring", summarise(records))


if __name__ == "__main__":
    main()
