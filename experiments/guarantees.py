"""Whether `--per`, `--sets` and the sequential test keep their promises on messy tables.

The rows are generated, so the true error is known closely. One wrapper is fitted for each kind of
table, and then certified, or watched, on many fresh ones.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import special

import dirwrap
from dirwrap.decisions.certification import certify_rows
from dirwrap.decisions.deciding import Rulings, as_column, batch_for, rule
from dirwrap.decisions.samples import find_witnesses
from dirwrap.decisions.verdicts import any_looks, one_look
from dirwrap.rows.labelled import labelled_rows
from dirwrap.workflows.promises import check_promises
from dirwrap.wrapper.scoring import inputs_for, score_inputs
from experiments.predictions import write_tables

MAX_RISK, COVERAGE, ROWS = 0.15, 0.9, 1500
PROMISES = {
    "--per answer": (MAX_RISK, None, "answer"),
    "--per label": (MAX_RISK, None, "label"),
    "--per region": (MAX_RISK, None, "region"),
    "--sets": (None, COVERAGE, None),
    "--sets --per label": (None, COVERAGE, "label"),
}
# All runs are judged on the same future rows, whose own noise must be far below that of a run.
FUTURE_ROWS = 500_000
_LOOKS = np.geomspace(50, 2000, 12).astype(int)


class Messages(NamedTuple):
    """Generated rows. `senders` names each row's customer."""

    embeddings: np.ndarray
    predictions: np.ndarray
    labels: np.ndarray
    regions: np.ndarray
    senders: np.ndarray

    def take(self, rows: np.ndarray | slice) -> "Messages":
        return self._make(column[rows] for column in self)

    def repeat(self, times: np.ndarray | int) -> "Messages":
        return self.take(np.repeat(np.arange(len(self.labels)), times))

    @property
    def correct(self) -> np.ndarray:
        return self.predictions.argmax(axis=1) == self.labels


def imbalanced(rng: np.random.Generator, size: int) -> Messages:
    """A quarter of the rows are positive, and in one region of three the labels are noisier."""
    x, regions = rng.standard_normal((size, 8), np.float32), rng.choice(3, size, p=[0.5, 0.3, 0.2])
    noise = rng.logistic(size=size) * np.where(regions == 2, 2.5, 1)
    labels = (3 * x[:, 0] + x[:, 1] - 2.5 + noise > 0).astype(int)
    p = special.expit(2.5 * x[:, :1] - 2)
    return Messages(x, np.hstack([1 - p, p]), labels, regions, rng.integers(1, 2**62, size))


def _jittered(rng: np.random.Generator, table: Messages, scale: float) -> Messages:
    noise = scale * rng.standard_normal(table.embeddings.shape, np.float32)
    return table._replace(embeddings=table.embeddings + noise)


def _canned(rng: np.random.Generator, table: Messages) -> Messages:
    """8% of the rows are one confident input, whose label is a coin flip."""
    x, p, labels, regions, _ = table = jax.tree.map(np.copy, table)
    canned = rng.random(len(labels)) < 0.08
    x[canned], p[canned], regions[canned] = -0.5, (0.96, 0.04), 0
    labels[canned] = rng.integers(2, size=canned.sum())
    return table


def _tied(_: np.random.Generator, table: Messages) -> Messages:
    p = np.round(table.predictions[:, 1:] * 9) / 9
    return table._replace(embeddings=table.embeddings[:, :0], predictions=np.hstack([1 - p, p]))


class Mess(NamedTuple):
    """A kind of messy table.

    Attributes:
        make: Turns distinct rows into such a table.
        recurs: Whether future rows are made in the same way, or stay distinct.
        grouped: Whether dirwrap is told each row's customer.
    """

    make: Callable[[np.random.Generator, Messages], Messages]
    recurs: bool = False
    grouped: bool = False


MESSES = {
    "distinct rows": Mess(lambda rng, table: table),
    "each with a near copy": Mess(lambda rng, table: _jittered(rng, table.repeat(2), 0.01)),
    "right answers three times": Mess(lambda rng, table: table.repeat(1 + 2 * table.correct)),
    "a canned input": Mess(_canned, recurs=True),
    "customers, of whom the wrong send more": Mess(
        lambda rng, table: _jittered(rng, table.repeat(3 - table.correct), 0.3), True, True
    ),
    "ten levels, no features": Mess(_tied, recurs=True),
}


def prepare(mess: Mess, rng: np.random.Generator) -> tuple[dirwrap.Wrapper, Messages]:
    """A wrapper, and the rows that it will meet."""
    train, future = mess.make(rng, imbalanced(rng, 1000)), imbalanced(rng, FUTURE_ROWS)
    wrapper = dirwrap.fit(jax.random.key(0), *train[:3], groups=_groups(mess, train))
    return wrapper, mess.make(rng, future) if mess.recurs else future


def certify_often(name: str, runs: int, promises: Sequence[str] = tuple(PROMISES)) -> pd.DataFrame:
    """For each run and promise: is it made, is it broken, and what share or size does it give?"""
    mess, rng, records = MESSES[name], np.random.default_rng(0), []
    wrapper, future = prepare(mess, rng)
    inputs = inputs_for(wrapper, batch_for(wrapper, *future[:2]))
    scored = inputs, score_inputs(wrapper.model, inputs), as_column(future.regions, len(inputs.p))
    for _ in range(runs):
        table = mess.make(rng, imbalanced(rng, ROWS))
        rows, known = _labelled(wrapper, mess, table)
        witnesses = find_witnesses(rows, known)
        for promise in promises:
            risk, sets, per = PROMISES[promise]
            by = as_column(table.regions, len(table.labels)) if per == "region" else per
            found = certify_rows(
                wrapper, rows, witnesses, risk, 0.05, like_training=False, sets=sets, per=by
            )
            broken, extent = (
                _try(rule(found.wrapper, *scored), future, per)
                if found.certified
                else (False, np.nan)
            )
            records.append((promise, found.certified, broken, extent))
    return pd.DataFrame(records, columns=["promise", "certified", "broken", "coverage_or_size"])


def watch_often(name: str, runs: int, excess: float) -> dict[str, float]:
    """The share of runs in which some look finds a promise broken, as the labels arrive.

    The true error among accepted rows is `excess` times what is promised.
    """
    mess, rng = MESSES[name], np.random.default_rng(0)
    wrapper, future = prepare(mess, rng)
    uncertainty = dirwrap.score(wrapper, *future[:2]).uncertainty
    wrapper = wrapper.with_threshold(dirwrap.fraction_threshold(uncertainty, 0.2))
    risk = np.mean(~future.correct[uncertainty < wrapper.threshold]) / excess
    wrapper = wrapper.replace(last_promise=dirwrap.Promise(wrapper.threshold, float(risk), 0.05, 1))
    tests, alarms = {"sequential": any_looks, "binomial": one_look}, []
    for _ in range(runs):
        table = mess.make(rng, imbalanced(rng, _LOOKS[-1]))
        looks = (_labelled(wrapper, mess, table.take(slice(size))) for size in _LOOKS)
        statuses = [
            [
                check_promises(wrapper, *look, None, "01", test, level=0.02)[0].status
                for test in tests.values()
            ]
            for look in looks
        ]
        alarms.append((np.array(statuses) == "broken").any(axis=0))
    return dict(zip(tests, np.mean(alarms, axis=0).tolist(), strict=True))


def _groups(mess: Mess, table: Messages) -> np.ndarray | None:
    return table.senders if mess.grouped else None


def _labelled(wrapper: dirwrap.Wrapper, mess: Mess, table: Messages) -> tuple:
    rows = labelled_rows(batch_for(wrapper, *table[:3], groups=_groups(mess, table)), None)
    return rows, wrapper.record.memory.recognise(rows)


def _try(rulings: Rulings, future: Messages, per: str | None) -> tuple[bool, float]:
    """Whether the promise is broken in any stratum, and the coverage or the mean set size."""
    strata = {"answer": rulings.answer, "label": future.labels, "region": future.regions}
    codes = strata.get(per, np.zeros_like(future.labels))
    if rulings.sets is None:
        counted, wrong, limit = ~rulings.rejected, ~future.correct, MAX_RISK
        extent = counted.mean()
    else:
        counted, limit = np.ones(len(codes), bool), 1 - COVERAGE
        wrong, extent = (
            ~rulings.sets[np.arange(len(codes)), future.labels],
            rulings.sets.sum(1).mean(),
        )
    return bool((np.bincount(codes, counted * (wrong - limit)) > 0).any()), float(extent)


def _certified(runs: int) -> Iterator[dict]:
    for name in MESSES:
        means = certify_often(name, runs).groupby("promise", sort=False).mean()
        yield from ({"table": name} | row for row in means.reset_index().to_dict("records"))


def _watched(runs: int) -> Iterator[dict]:
    for name, excess in [*((name, 1.0) for name in MESSES), ("distinct rows", 1.5)]:
        yield {"table": name, "true_over_promised": excess} | watch_often(name, runs, excess)


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results"))
    parser.add_argument("--runs", type=int, default=100)
    parser.add_argument("--only", help="the name of a single table to make")
    args = parser.parse_args(argv)
    write_tables(args, guarantees=_certified(args.runs), sequential=_watched(args.runs))


if __name__ == "__main__":
    main()
