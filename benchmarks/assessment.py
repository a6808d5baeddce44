"""Active labelling and rank probabilities, against the same algorithms in vectorised NumPy."""

import argparse
import time
from collections.abc import Callable

import jax
import numpy as np

import dirwrap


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


def race(title: str, contenders: dict[str, Callable[[], object]], repeats: int) -> None:
    """Take turns, so that a busy spell slows everyone. Speeds are relative to the first."""
    seconds = np.empty((1 + repeats, len(contenders)))
    for turn in seconds:
        for index, run in enumerate(contenders.values()):
            start = time.perf_counter()
            run()
            turn[index] = time.perf_counter() - start
    medians = np.median(seconds[1:], axis=0)
    print(f"\n{title}\n{'':20}{'first call':>12}{'median':>10}{'speed':>8}")
    for name, first, median in zip(contenders, seconds[0], medians, strict=True):
        print(f"{name:20}{first:10.2f} s{median:8.2f} s{medians[0] / median:7.1f}×")


def main(*, scale: float = 1.0, repeats: int = 3) -> None:
    """Print both comparisons. `scale` shrinks the numbers of labels and of draws."""
    key, runs, size = jax.random.key(0), 100, max(round(10_000 * scale), 1)
    predicted, _, labels = pool = make_pool(100, max(size, 10_000))

    def simulate(strategy: str) -> Callable[[], object]:
        return lambda: dirwrap.simulate_labelling(
            key, *pool, budget=size, num_runs=runs, strategy=strategy
        )

    race(
        f"simulate_labelling: {runs} runs × {size:,} labels × 100 classes",
        {
            "NumPy, thompson": lambda: numpy_thompson(predicted, labels, size, runs),
            "dirwrap, thompson": simulate("thompson"),
            "dirwrap, auto": simulate("auto"),
        },
        repeats,
    )
    posterior = dirwrap.assess_classes(*make_pool(1000, 50_000)).accuracy
    race(
        f"rank_groups: {size:,} draws × 1,000 classes",
        {
            "NumPy": lambda: numpy_ranks(posterior.a, posterior.b, size),
            "dirwrap": lambda: dirwrap.rank_groups(key, posterior, num_samples=size),
        },
        repeats,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--repeats", type=int, default=3)
    main(**vars(parser.parse_args()))
