"""Decisions on real data: promises by class, costs beside Platt scaling, and sets beside MAPIE's.

It needs `tables/adult_scores.csv.gz` and `cases/zero_shot_to_clinc.*.npz` in the data folder.
"""

import argparse
import importlib.util
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from scipy import special
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LogisticRegression

import dirwrap
from experiments import adult
from experiments.monitoring import as_table
from experiments.predictions import write_tables
from experiments.task import Rows

MISS, COVERAGE, SET_LABELS = 6.0, 0.9, 1000
_COSTS = pd.DataFrame({"prediction": ["neg"], "label": ["pos"], "cost": [MISS]})


def by_class(data: Path, seeds: range) -> Iterator[dict]:
    """What one promise hides on Adult, and what promises for each class cost."""
    for per, max_risk in (None, 0.05), ("answer", 0.05), ("sex", 0.05), ("label", 0.1):
        runs = []
        for seed in seeds:
            key, (old, new) = jax.random.key(seed), adult.halves(data, np.random.default_rng(seed))
            fit = dirwrap.fit_table(key, adult.table(old), max_risk=max_risk, per=per)
            found = dirwrap.evaluate_table(key, fit.wrapper, new).threshold
            parts = {"answer": found.by_answer, "label": found.by_label, "sex": found.by_value}
            runs.append(
                {
                    "certified": fit.certification.certified,
                    "warned": bool(fit.certification.worse),
                    "exceeded": any(one.risk > max_risk for one in parts.get(per, [found])),
                    "coverage": found.coverage,
                    "risk": found.risk,
                    "positives_wrong": found.by_label[1].risk,
                }
            )
        yield {"per": per or "none", "max_risk": max_risk} | _means(runs)


def platt_costs(old: pd.DataFrame, new: pd.DataFrame, review: float | None) -> list[float]:
    """The same rule, after a logistic regression on the score, and after one on its logit."""
    costs, positive = [], (new.label == "pos").to_numpy()
    for scale in np.asarray, lambda score: special.logit(np.clip(score, 1e-5, 1 - 1e-5)):
        model = LogisticRegression(C=np.inf).fit(
            scale(old[["score"]].to_numpy()), old.label == "pos"
        )
        chance = model.predict_proba(scale(new[["score"]].to_numpy()))[:, 1]
        reviews = np.full(len(new), np.inf if review is None else review)
        choice = np.argmin([MISS * chance, 1 - chance, reviews], axis=0)
        costs.append(np.choose(choice, [MISS * positive, ~positive, reviews]).mean())
    return costs


def costs(data: Path, seeds: range) -> Iterator[dict]:
    """The mean cost of a new row of Adult, where a missed positive costs six false alarms."""
    runs = []
    for seed in seeds:
        key, (old, new) = jax.random.key(seed), adult.halves(data, np.random.default_rng(seed))
        for labels, features in (4000, True), (4000, False), (500, True), (500, False):
            partly = old.assign(label=old.label[:labels])
            wrapper = dirwrap.fit_table(key, adult.table(partly, features=features)).wrapper
            for review in None, 0.5, 0.25:
                found = dirwrap.evaluate_table(
                    key, wrapper, new, cost=_COSTS, review_cost=review
                ).cost
                on_score, on_logit = platt_costs(old[:labels], new, review)
                runs.append(
                    {"labels": labels, "features": features, "review": review or np.inf}
                    | {"black_box": found.black_box, "platt": on_score, "platt_on_logit": on_logit}
                    | {"dirwrap": found.wrapper, "gap": found.wrapper - on_logit}
                )
    groups = pd.DataFrame(runs).groupby(["labels", "features", "review"], sort=False)
    table = groups.mean().assign(gap_error=groups.gap.sem())
    # The differences lie in the fourth decimal.
    yield from table.map("{:.4f}".format).reset_index().to_dict("records")


class _Given(ClassifierMixin, BaseEstimator):
    """The black box as MAPIE takes it: its input is the probabilities that it gave."""

    def fit(self, p: np.ndarray, _: None = None) -> "_Given":
        self.classes_ = np.arange(p.shape[1])
        return self

    def predict_proba(self, p: np.ndarray) -> np.ndarray:
        return p

    def predict(self, p: np.ndarray) -> np.ndarray:
        return p.argmax(axis=1)


def mapie_sets(labelled: Rows, new: Rows, score: str) -> np.ndarray:
    from mapie.classification import SplitConformalClassifier

    old, p = (
        one.predictions / one.predictions.sum(1, keepdims=True, dtype=float)
        for one in (labelled, new)
    )
    mapie = SplitConformalClassifier(_Given().fit(p), COVERAGE, score, prefit=True, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # of a class that has no label among so few
        return mapie.conformalize(old, labelled.labels).predict_set(p)[1][:, :, 0]


def sets(data: Path, seeds: range) -> Iterator[dict]:
    """90% sets on CLINC from 1,000 labels, which dirwrap must divide, and MAPIE need not."""
    files = (
        np.load(data / "cases" / f"zero_shot_to_clinc.{part}.npz") for part in ("train", "test")
    )
    train, test = (Rows(*(file[field] for field in Rows._fields)) for file in files)
    yield from _compare_sets("all", train, test, seeds)
    # The black box never answers the last class, "out of scope", which alone fills MAPIE's sets.
    last = train.predictions.shape[1] - 1
    in_scope = (one.take(one.labels < last) for one in (train, test))
    yield from _compare_sets("in scope", *in_scope, seeds)


def _compare_sets(rows_name: str, train: Rows, test: Rows, seeds: range) -> Iterator[dict]:
    runs: dict[str, list[dict]] = {}
    for seed in seeds:
        rows = train.sample(seed, len(train.labels))
        table = as_table(rows)
        table.data.loc[SET_LABELS:, "label"] = None
        wrapper = dirwrap.fit_table(jax.random.key(seed), table, sets=COVERAGE).wrapper
        found = {"dirwrap": dirwrap.decide(wrapper, *test[:2]).sets}
        if importlib.util.find_spec("mapie"):
            labelled = rows.take(slice(SET_LABELS))
            found |= {f"MAPIE {one}": mapie_sets(labelled, test, one) for one in ("lac", "aps")}
        for name, members in found.items():
            held = members[np.arange(len(members)), test.labels].mean()
            run = {"coverage": held, "short": held < COVERAGE, "size": members.sum(1).mean()}
            runs.setdefault(name, []).append(run)
    yield from ({"rows": rows_name, "method": name} | _means(own) for name, own in runs.items())


def _means(runs: Sequence[dict]) -> dict[str, float]:
    return pd.DataFrame(runs).astype(float).mean().to_dict()


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", help="the name of a single table to make")
    args = parser.parse_args(argv)
    tables = {one.__name__: one(args.data, range(args.seeds)) for one in (by_class, costs, sets)}
    write_tables(args, **tables)


if __name__ == "__main__":
    main()
