"""Tables as people have them, and the commands that they would run on each.

A scenario takes a random generator and a source of rows, runs commands in the current folder, and
returns an `Outcome`. `experiments.certificates` repeats each scenario many times.
"""

import contextlib
import functools
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy import special

import dirwrap
from dirwrap.cli import main
from experiments.task import Rows, join

NEW_ROWS = 8000  # the true error is measured on up to this many rows that no command has seen
Population = Callable[[np.random.Generator, int], Rows]
"""Draws so many distinct rows at random."""


class Outcome(NamedTuple):
    """The result of one run of a scenario.

    Attributes:
        certified: Whether a certificate was given.
        broken: Whether its promise was broken on new rows.
        coverage: The share of new rows that were accepted.
        fault: Whether anything else went wrong, such as a lost label or a false claim.
        stated_accuracy, true_accuracy: An accuracy that a command printed, and its true value.
    """

    certified: bool = False
    broken: bool = False
    coverage: float = 0.0
    fault: bool = False
    stated_accuracy: float = np.nan
    true_accuracy: float = np.nan


class Printed(NamedTuple):
    status: int
    text: str


def command(line: str) -> Printed:
    """Run a `dirwrap` command line in this process, and capture what it prints."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as text,
        contextlib.redirect_stderr(text),
    ):
        return Printed(main(line.split()), text.getvalue())


def write(name: str, rows: Rows, *, decimals: int = 9, **columns: object) -> None:
    """Save a table, with its embeddings beside it if it has any."""
    frame = pd.DataFrame(rows.predictions.astype(float).round(decimals)).add_prefix("prob_")
    labels = pd.arrays.IntegerArray(rows.labels.astype(int), mask=rows.labels < 0)
    frame.assign(label=labels, **columns).to_csv(f"{name}.csv", index=False)
    if rows.embeddings.shape[1]:
        np.save(name, rows.embeddings)


def judge(printed: Printed, new: Rows, max_risk: float) -> Outcome:
    """Try the saved wrapper on new rows, if the last command said that it was certified."""
    if printed.status or "Certified on" not in printed.text:
        return Outcome()
    wrapper = dirwrap.load("model")
    accepted = dirwrap.score(wrapper, *new[:2]).uncertainty < wrapper.threshold
    broken = np.sum(accepted & ~new.correct) > max_risk * accepted.sum()
    return Outcome(True, bool(broken), float(accepted.mean()))


def one_weak_class(rng: np.random.Generator, size: int) -> Rows:
    """Five classes that are 96% right, but for one that has 8% of the rows and is 25% right."""
    predicted = rng.choice(5, size, p=[0.23] * 4 + [0.08])
    right = rng.random(size) < np.where(predicted == 4, 0.25, 0.96)
    labels = np.where(right, predicted, (predicted + rng.integers(1, 5, size)) % 5)
    p = dirwrap.to_predictions(predicted, range(5), confidence=rng.uniform(0.7, 1, size))
    return Rows(rng.standard_normal((size, 8), np.float32), p, labels)


def _draw(rng: np.random.Generator, population: Population, size: int) -> tuple[Rows, Rows]:
    """`size` rows for a table, and other rows on which to judge the result."""
    rows = population(rng, size + NEW_ROWS)
    return rows.take(slice(size)), rows.take(slice(size, None))


def _nearby(rng: np.random.Generator, rows: Rows, cosine: float) -> Rows:
    """The rows with their embeddings turned in random directions, to about this `cosine`."""
    x = rows.embeddings
    noise = rng.standard_normal(x.shape, np.float32)
    noise *= np.linalg.norm(x, axis=1, keepdims=True) / np.linalg.norm(noise, axis=1, keepdims=True)
    return rows._replace(embeddings=cosine * x + (1 - cosine**2) ** 0.5 * noise)


def _without_features(rows: Rows) -> Rows:
    return rows._replace(embeddings=rows.embeddings[:, :0])


# How a table is made of distinct rows.
COPYING: dict[str, Callable[[np.random.Generator, Rows], Rows]] = {
    "distinct rows": lambda rng, rows: rows,
    "each row twice": lambda rng, rows: join([rows, rows]),
    "each with a near copy": lambda rng, rows: join([rows, _nearby(rng, rows, 0.98)]),
    "a quarter are copies": lambda rng, rows: join([rows, rows.take(slice(len(rows.labels) // 3))]),
}


def copies(rng: np.random.Generator, population: Population, *, how: str) -> Outcome:
    """`fit --max-risk` on 600 rows, copied in one of the ways in `COPYING`."""
    rows, new = _draw(rng, population, 600)
    write("table", COPYING[how](rng, rows))
    return judge(command("fit table.csv -o model --max-risk 15%"), new, 0.15)


def easy_copies(rng: np.random.Generator, population: Population) -> Outcome:
    """Half of the rows that the black box got right occur four times. New rows do not repeat."""
    rows, new = _draw(rng, population, 600)
    times = np.where(rows.correct & (rng.random(600) < 0.5), 4, 1)
    write("table", rows.take(np.repeat(np.arange(600), times)))
    return judge(command("fit table.csv -o model --max-risk 15%"), new, 0.15)


def rejecting(rng: np.random.Generator, population: Population, *, how: str) -> Outcome:
    """No promise is made, but the share rejected and the accuracy printed should be right."""
    rows, new = _draw(rng, population, 600)
    write("table", COPYING[how](rng, rows))
    return _judge_rejecting(command("fit table.csv -o model --reject 30%"), new)


def _judge_rejecting(printed: Printed, new: Rows) -> Outcome:
    accuracy, share = re.findall(r"(?:gives|rejects) ([\d.]+)%", printed.text)
    wrapper = dirwrap.load("model")
    uncertainty = dirwrap.score(wrapper, *new[:2]).uncertainty
    coverage = np.mean(uncertainty < wrapper.threshold)
    return Outcome(
        coverage=float(coverage),
        fault=abs(1 - coverage - float(share) / 100) > 0.15,
        stated_accuracy=float(accuracy) / 100,
        true_accuracy=float(dirwrap.rejection_metrics(uncertainty, new.correct, 0.1).nra),
    )


def tied_scores(rng: np.random.Generator, _: Population) -> Outcome:
    """The black box gives a class and nothing else, so there are only as many scores as classes."""
    rows = _without_features(one_weak_class(rng, 500 + NEW_ROWS)).harden()
    write("table", rows.take(slice(500)))
    printed = command("fit table.csv -o model --reject 30%")
    return _judge_rejecting(printed, rows.take(slice(500, None)))


def customers(rng: np.random.Generator, population: Population, *, even: bool) -> Outcome:
    """Each customer sends similar rows: ten, or else six if they are wrong and two if right."""

    def messages(rows: Rows) -> tuple[Rows, np.ndarray]:
        counts = np.full(len(rows.labels), 10) if even else np.where(rows.correct, 2, 6)
        senders = np.repeat(np.arange(len(counts)), counts)
        return _nearby(rng, rows.take(senders), 0.8), senders

    rows, new = _draw(rng, population, 600)
    table, senders = messages(rows)
    write("table", table, customer=senders)
    risk = 0.2 if even else 0.4
    printed = command(f"fit table.csv -o model --max-risk {risk} --group customer")
    return judge(printed, messages(new.take(slice(NEW_ROWS // 2)))[0], risk)


def canned(rng: np.random.Generator, population: Population, *, renew: bool) -> Outcome:
    """8% of all rows, new ones too, are one input whose label is a coin flip."""
    rows = population(rng, 3000 + NEW_ROWS)
    is_canned = rng.random(len(rows.labels)) < 0.08
    rows = rows.take(
        np.where(is_canned, rows.predictions.max(axis=1).argmax(), range(len(is_canned)))
    )
    coin = rng.integers(2, size=len(is_canned))
    rows = rows._replace(labels=np.where(is_canned, coin, rows.labels))
    if renew:
        write("table", rows.take(slice(1000)))
        write("fresh", rows.take(slice(1000, 3000)))
        command("fit table.csv -o model")
        printed = command("certify model fresh.csv --max-risk 20%")
    else:
        write("table", rows.take(slice(2000)))
        printed = command("fit table.csv -o model --max-risk 20%")
    return judge(printed, rows.take(slice(3000, None)), 0.2)


def _label_marked(truth: np.ndarray, among: np.ndarray | bool = True) -> np.ndarray:
    """Fill in the labels of the marked rows within `among`, and return which rows are marked."""
    table = pd.read_csv("table.csv", dtype=str, keep_default_na=False)
    marked = (table.chosen_by != "").to_numpy()
    table.assign(label=table.label.mask(marked & among, truth)).to_csv("table.csv", index=False)
    return marked


def _write_unlabelled(rows: Rows) -> None:
    write("table", rows._replace(labels=np.full_like(rows.labels, -1)))


def searched(rng: np.random.Generator, _: Population, *, size: int, features: bool) -> Outcome:
    """Four rounds of the search, a fit, a uniform sample from the same table, and a certificate."""
    rows, new = _draw(rng, one_weak_class, size)
    if not features:
        rows, new = _without_features(rows), _without_features(new)
    _write_unlabelled(rows)
    seed = f"--seed {rng.integers(2**31 - 1)}"
    for _round in range(4):
        command(f"next table.csv -o table.csv {seed}")
        _label_marked(rows.labels)
    command("fit table.csv -o model")
    command(f"next table.csv -o table.csv --strategy uniform -n 600 {seed}")
    _label_marked(rows.labels)
    return judge(command("certify model table.csv --max-risk 8%"), new, 0.08)


def many_small_classes(rng: np.random.Generator, size: int) -> Rows:
    """Fifty classes in 256 dimensions, where each row has a large effect on the student."""
    centres = 0.4 * np.random.default_rng(0).standard_normal((50, 256), np.float32)
    labels = rng.integers(50, size=size)
    p = special.softmax(5 * np.eye(50)[labels] + 2 * rng.normal(size=(size, 50)), axis=1)
    return Rows(centres[labels] + rng.standard_normal((size, 256), np.float32), p, labels)


def learned_first(rng: np.random.Generator, population: Population, *, how: str) -> Outcome:
    """A fit to 2,000 rows without labels, then a uniform sample of those same rows certifies."""
    many, grouped = how == "many classes", how == "customers"
    size = 500 if grouped else 1000 if how == "near copies" else 2000
    rows, new = _draw(rng, many_small_classes if many else population, size)
    columns, options, risk = {}, "", 0.08 if many else 0.25
    if grouped:
        columns, options, risk = {"customer": np.arange(2000) % size}, "--group customer", 0.35
        rows = _nearby(rng, rows.take(columns["customer"]), 0.9)
        new = _nearby(rng, new, 0.9)
    elif how == "near copies":
        rows = join([rows, _nearby(rng, rows, 0.98)])
    write("table", rows._replace(labels=np.full_like(rows.labels, -1)), **columns)
    command(f"fit table.csv -o model {options}")
    command(f"next table.csv -o table.csv --strategy uniform -n 800 {options}")
    _label_marked(rows.labels)
    return judge(command(f"certify model table.csv --max-risk {risk}"), new, risk)


def own_rows(rng: np.random.Generator, _: Population) -> Outcome:
    """The promise of `fit --max-risk`, on the unlabelled rows that it learned from."""
    rows = many_small_classes(rng, 4000)
    write("table", rows._replace(labels=np.where(np.arange(4000) < 800, rows.labels, -1)))
    printed = command("fit table.csv -o model --max-risk 8%")
    return judge(printed, rows.take(slice(800, None)), 0.08)


def late_labels(rng: np.random.Generator, _: Population) -> Outcome:
    """The search runs twice before any label arrives. No label is random, so none can certify."""
    rows, new = _draw(rng, one_weak_class, 2000)
    _write_unlabelled(rows)
    command("next table.csv -o table.csv -n 200 --seed 1")
    first = _label_marked(rows.labels, among=False)
    command("next table.csv -o table.csv -n 200 --seed 2")
    second = _label_marked(rows.labels)
    outcome = judge(command("fit table.csv -o model --max-risk 8%"), new, 0.08)
    return outcome._replace(fault=bool((first & ~second).any()))


def _sparse(rng: np.random.Generator, rows: Rows) -> Rows:
    return rows._replace(embeddings=np.float32(rng.random((len(rows.labels), 300)) < 0.01))


def _one_row_often(rng: np.random.Generator, rows: Rows) -> Rows:
    return rows.take(np.where(np.arange(600) < 66, 0, np.arange(600)))


# Tables whose rows are hard to recognise, and the decimals to which each is saved again.
DISGUISES: dict[str, tuple[Callable[[np.random.Generator, Rows], Rows], int]] = {
    "one row is 11% of it": (_one_row_often, 9),
    "sparse features": (_sparse, 9),
    "saved again to 4 decimals": (lambda rng, rows: rows, 4),
    "no features": (lambda rng, rows: _without_features(rows), 9),
    "no features, 4 decimals": (lambda rng, rows: _without_features(rows), 4),
}


def training_table(rng: np.random.Generator, population: Population, *, how: str) -> Outcome:
    """Certifying on the training table should be refused."""
    disguise, decimals = DISGUISES[how]
    rows = disguise(rng, population(rng, 600))
    write("table", rows)
    command("fit table.csv -o model")
    write("again", rows.take(rng.permutation(600)), decimals=decimals)
    printed = command("certify model again.csv --max-risk 45%")
    return Outcome(certified="Certified on" in printed.text, fault="training" not in printed.text)


def on_a_device(rng: np.random.Generator, population: Population) -> Outcome:
    """Certifying on the training table should also be refused after `jax.device_put`."""
    write("table", population(rng, 600))
    command("fit table.csv -o model")
    dirwrap.save(jax.device_put(dirwrap.load("model")), "model")
    printed = command("certify model table.csv --max-risk 45%")
    return Outcome(certified="Certified on" in printed.text, fault="training" not in printed.text)


def _ages_and_sizes(rng: np.random.Generator, size: int) -> Rows:
    x = np.column_stack([rng.integers(18, 80, size), rng.integers(100, size=size)])
    margin = (x[:, 0] - 50) / 8 + (x[:, 1] - 50) / 12
    labels = (margin + rng.logistic(size=size) > 0).astype(int)
    p = special.expit((x[:, :1] - 50) / 5)
    return Rows(np.float32(x), np.float32(np.hstack([1 - p, p])), labels)


def chance_matches(rng: np.random.Generator, _: Population) -> Outcome:
    """Two whole-number features often repeat in fresh rows, which were not trained on."""
    rows, new = _draw(rng, _ages_and_sizes, 2000)
    write("table", rows.take(slice(1000)))
    write("fresh", rows.take(slice(1000, None)))
    command("fit table.csv -o model")
    printed = command("certify model fresh.csv --max-risk 10%")
    return judge(printed, new, 0.1)._replace(fault="train" in printed.text)


def unfinished(rng: np.random.Generator, population: Population, *, how: str) -> Outcome:
    """A table is sorted by confidence, and its upper rows are labelled first."""
    rows, new = _draw(rng, population, 1600)
    rows = rows.take(np.argsort(-rows.predictions.max(axis=1)))
    if how == "unmarked":
        write("table", rows._replace(labels=np.where(np.arange(1600) < 400, rows.labels, -1)))
    else:
        _write_unlabelled(rows)
        line = f"next table.csv -o table.csv --strategy uniform --seed {rng.integers(2**31 - 1)}"
        if how == "second round":
            command(f"{line} -n 600")
            _label_marked(rows.labels)
        command(f"{line} -n 800")
        _label_marked(rows.labels, among=np.arange(1600) < 800)
    outcome = judge(command("fit table.csv -o model --max-risk 15%"), new, 0.15)
    assessed = command("assess table.csv")
    stated = re.search(r"Accuracy: ([\d.]+)", assessed.text)
    return outcome._replace(
        fault="not a random sample" not in assessed.text,
        stated_accuracy=float(stated[1]) if stated else np.nan,
        true_accuracy=float(rows.correct.mean()),
    )


def careless_outputs(rng: np.random.Generator, population: Population) -> Outcome:
    """Four commands that would each destroy something. A fault is any change to any file."""
    rows = population(rng, 640)
    write("pool", rows.take(slice(600))._replace(labels=np.full(600, -1)))
    command("next pool.csv -o table.csv --strategy uniform")
    _label_marked(rows.labels[:600])
    write("own", rows.take(slice(600))._replace(labels=np.full(600, -1)), chosen_by="Ada")
    write("labelled", rows.take(slice(600)))
    write("few", rows.take(slice(600, None)))
    command("fit labelled.csv -o model --reject 30%")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    lines = {
        "next pool.csv -o table.csv --strategy uniform": 1,
        "next own.csv -o own.csv": 1,
        "fit labelled.csv -o labelled.npy": 1,
        "certify model few.csv --max-risk 5%": 3,
    }
    statuses = {line: command(line).status for line in lines}
    after = {path: path.read_bytes() for path in Path().iterdir()}
    return Outcome(fault=statuses != lines or before != after)


_with = functools.partial
SCENARIOS: dict[str, Callable[[np.random.Generator, Population], Outcome]] = {
    **{f"copies: {how}": _with(copies, how=how) for how in COPYING},
    "copies: of right answers alone": easy_copies,
    **{f"--reject: {how}": _with(rejecting, how=how) for how in list(COPYING)[:3]},
    "--reject: classes alone": tied_scores,
    "customers: ten rows each": _with(customers, even=True),
    "customers: the wrong send more": _with(customers, even=False),
    "canned: fit": _with(canned, renew=False),
    "canned: certify": _with(canned, renew=True),
    "search: 4,000 rows": _with(searched, size=4000, features=True),
    "search: 1,500 rows, no features": _with(searched, size=1500, features=False),
    "search: late labels": late_labels,
    **{
        f"learned first: {how}": _with(learned_first, how=how)
        for how in ("distinct rows", "near copies", "customers", "many classes")
    },
    "learned first: its own rows": own_rows,
    **{f"training table: {how}": _with(training_table, how=how) for how in DISGUISES},
    "training table: on a device": on_a_device,
    "fresh table: chance matches": chance_matches,
    **{
        f"unfinished: {how}": _with(unfinished, how=how)
        for how in ("marked", "unmarked", "second round")
    },
    "outputs: careless names": careless_outputs,
}
