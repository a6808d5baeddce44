"""The assessment against the same algorithms in vectorised NumPy, and as its pool grows."""

import functools
from collections.abc import Callable

import jax
import numpy as np
import pandas as pd

import dirwrap
from benchmarks.features import problem
from benchmarks.timing import Record, race


def make_pool(classes: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    predicted = generator.integers(classes, size=rows)
    confidence = generator.beta(9, 3, classes)[predicted]
    wrong = generator.random(rows) > confidence
    return predicted, confidence, (predicted + wrong) % classes


def numpy_thompson(predicted: np.ndarray, labels: np.ndarray, budget: int, runs: int) -> np.ndarray:
    """Thompson sampling for all runs at once, updating only the counts of the labelled class."""
    generator = np.random.default_rng(0)
    rows, right = np.bincount(predicted), np.bincount(predicted, predicted == labels)
    a, b = np.ones((2, runs, len(rows)))
    mean, spent = np.full_like(a, 0.5), np.zeros_like(a)
    every, guesses = np.arange(runs), np.empty((runs, budget), np.int32)
    for step in range(budget):
        chosen = (generator.beta(a, b) + spent).argmin(axis=1)
        own_a, own_b = a[every, chosen], b[every, chosen]
        left = rows[chosen] - (own_a + own_b - 2)
        hit = generator.random(runs) * left < right[chosen] - (own_a - 1)
        a[every, chosen], b[every, chosen] = own_a + hit, own_b + ~hit
        mean[every, chosen] = (own_a + hit) / (own_a + own_b + 1)
        spent[every, chosen] = 2 * (left == 1)
        guesses[:, step] = mean.argmin(axis=1)
    return guesses


def numpy_ranks(a: np.ndarray, b: np.ndarray, draws: int) -> np.ndarray:
    """The probability of each group at each rank."""
    size = len(a)
    order = np.random.default_rng(0).beta(a, b, (draws, size)).argsort(axis=1)
    order += size * np.arange(size)
    return np.bincount(order.ravel(), minlength=size**2).reshape(size, size).T / draws


def calls(rows: int) -> dict[str, Callable[[], object]]:
    """The calls to time, on a pool with ten classes and 300 labels."""
    key, (x, p, labels) = jax.random.key(0), problem(rows, 10, 32)
    labels[300:] = -1
    pool, call = (p.argmax(axis=1), p.max(axis=1), labels), functools.partial
    frame = pd.DataFrame(p).add_prefix("prob_")
    frame["label"] = pd.Series(labels, dtype="Int32").mask(labels < 0)
    featured = dirwrap.Table(frame, embeddings=x)
    return {
        "assess": call(dirwrap.assess, key, *pool, probabilities=p),
        "assess, groups": call(dirwrap.assess, key, *pool, groups=np.arange(rows) // 5),
        "overall_accuracy": call(dirwrap.overall_accuracy, key, *pool),
        "next_to_label, a search": call(dirwrap.next_to_label, key, *pool, 50),
        "next_to_label, accuracy": call(dirwrap.next_to_label, key, *pool, 50, target="accuracy"),
        "assess_table": call(dirwrap.assess_table, key, frame),
        "assess_table, 32 features": call(dirwrap.assess_table, key, featured),
        "choose_rows, accuracy": call(dirwrap.choose_rows, key, frame, target="accuracy"),
        "choose_rows, wrapper": call(dirwrap.choose_rows, key, featured, target="wrapper"),
    }


def growth(sizes: list[int]) -> list[Record]:
    """Each call's warm time at each size, and its ratio to the time at the second largest size."""
    by_size = [calls(rows) for rows in sizes]
    records = []
    for name in by_size[0]:
        times = race({f"{n:,}": one[name] for n, one in zip(sizes, by_size, strict=True)}, rounds=2)
        smaller = list(times.values())[-2:][0]
        records += [
            {"case": name, "run": f"{size} rows", "seconds": taken, "ratio": taken / smaller}
            for size, taken in times.items()
        ]
    return records


def run(*, quick: bool, scale: float) -> list[Record]:
    sizes = [1000, 100_000, 1_000_000][: 2 if quick else 3]
    return against_numpy(quick, scale) + growth(
        sorted({max(round(n * scale), 1000) for n in sizes})
    )


def against_numpy(quick: bool, scale: float) -> list[Record]:
    key, runs, size = jax.random.key(0), 100, max(round(10_000 * scale), 1)
    predicted, _, labels = pool = make_pool(100, max(size, 10_000))
    simulate = functools.partial(dirwrap.simulate_labelling, key, *pool, budget=size, num_runs=runs)
    posterior = dirwrap.assess_classes(*make_pool(1000, 50_000)).accuracy
    races = {
        f"simulate_labelling, {runs} runs × {size:,} labels × 100 classes": {
            "thompson": lambda: simulate(strategy="thompson"),
            "auto": lambda: simulate(strategy="auto"),
            "numpy": lambda: numpy_thompson(predicted, labels, size, runs),
        },
        f"rank_groups, {size:,} draws × 1,000 classes": {
            "dirwrap": lambda: dirwrap.rank_groups(key, posterior, num_samples=size),
            "numpy": lambda: numpy_ranks(posterior.a, posterior.b, size),
        },
    }
    records = []
    for case, contenders in races.items():
        times = race(contenders, rounds=2 if quick else 6)
        records += [
            {"case": case, "run": name, "seconds": taken, "ratio": times["numpy"] / taken}
            for name, taken in times.items()
        ]
    return records
