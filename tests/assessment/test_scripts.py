"""The experiments and the benchmark, run tiny."""

import csv

import numpy as np
import pytest

from benchmarks import assessment
from experiments import coverage, estimation


def read(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_coverage(tmp_path, folders):
    sizes = "--labels 100 --trials 3 --threshold-labels 1000 --threshold-trials 3"
    coverage.main(folders + sizes.split())
    assert all(float(row["class"]) > 0.9 for row in read(tmp_path / "intervals.csv"))
    assert all(float(row["broken"]) == 0 for row in read(tmp_path / "thresholds.csv"))


def test_estimation(tmp_path, folders):
    estimation.main([*folders, "--labels", "100", "--trials", "4"])
    (row,) = read(tmp_path / "classes.csv")
    assert float(row["recall"]) > 2
    assert len(read(tmp_path / "misleading.csv")) == 4


def test_the_plain_figures_save_nothing(pool):
    pool = estimation.Predictions(*pool)

    def trial(key):
        known = estimation.reveal(key, pool, 400, **estimation.DESIGNS["random"]).labels >= 0
        found = estimation.plain_figures(pool.predicted[known], pool.labels[known], 40)
        return {name: (found[name], 0, 1) for name in estimation.SAVED}

    found = estimation.measure(trial, 400, estimation.Yardstick(pool, 400))
    assert [found[name] for name in estimation.SAVED] == pytest.approx([1, 1, 1], abs=0.2)


def test_the_benchmark_peers_solve_the_same_problems(pool):
    guesses = assessment.numpy_thompson(pool[0], pool[2], budget=1600, runs=20)
    assert np.mean(guesses[:, -1] == 7) > 0.9
    ranks = assessment.numpy_ranks(np.array([90, 10, 50]), np.array([10, 90, 50]), 100)
    np.testing.assert_array_equal(ranks, np.eye(3)[[2, 0, 1]])
