"""Active labelling and rank probabilities, against the same algorithms in vectorised NumPy."""

import functools

import jax
import numpy as np

import dirwrap
from benchmarks.timing import Record, race


def make_pool(classes: int, rows: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    predicted = generator.integers(classes, size=rows)
    confidence = generator.beta(9, 3, classes)[predicted]
    wrong = generator.random(rows) > confidence
    return predicted, confidence, (predicted + wrong) % classes


def numpy_thompson(predicted: np.ndarray, labels: np.ndarray, budget: int, runs: int) -> np.ndarray:
    """All runs at once, on counts alone, with only the labelled class's state updated."""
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


def run(*, quick: bool, scale: float) -> list[Record]:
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
