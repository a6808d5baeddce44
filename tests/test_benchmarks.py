import math
import time

import numpy as np
import pytest

from benchmarks import accuracy, checks, errors, peers, report, sampler, timing, uses
from benchmarks.cells import Cell


@pytest.mark.parametrize("operation", checks.OPERATIONS)
def test_every_peer_computes_the_same_thing(operation):
    assert {"dirwrap", "jax dirichlet"} <= set(sampler.check_everyone(operation, on_gpu=False))


def test_a_peer_that_computes_something_else_is_caught():
    other = checks.cell("scores")._replace(regime="posterior")
    results = {"careless": peers.runs(other, on_gpu=False)["numpy dirichlet"]()}
    with pytest.raises(AssertionError, match="careless gives the wrong scores"):
        checks.require_right("scores", results)


def test_a_cell_is_measured_and_reported(tmp_path, capsys):
    cell = Cell("draws", 4, 20, 3, group="reference")
    (record,) = sampler.measure(cell, [sampler.Entrant("xla", "independent")])
    assert record["ratio"] == record["components_per_s"] / max(record["peers"].values())
    report.show("sampler", [record | {"of_bits": 0.5, "missing_peers": []}], tmp_path)
    assert "numpy dirichlet" in capsys.readouterr().out
    assert (tmp_path / "sampler.png").exists()


def test_time_to_an_error_is_against_the_best_peer(tmp_path, capsys):
    records = list(errors.compare(Cell("mean", 4, 32, 3, "posterior", group="errors"), ["mean"]))
    cost = {one["sampler"]: one["variance"] * one["seconds_a_row"] for one in records}
    best = min(cost["fastest peer"], cost[errors.SOBOL])
    assert [one["ratio"] for one in records] == pytest.approx([best / c for c in cost.values()])
    parts = [one | {"part": part} for one in records for part in ("grid", "curve", "hardest")]
    report.show("errors", parts, tmp_path)
    assert errors.SOBOL in capsys.readouterr().out
    assert (tmp_path / "errors.png").exists()


def test_runs_take_turns_and_only_slow_rivals_sit_out(monkeypatch):
    order = []
    costs = {"ours": 9, "fast": 1, "slow": 2}
    monkeypatch.setattr(time, "perf_counter", lambda: sum(costs[name] for name in order))
    runs = {name: lambda name=name: order.append(name) for name in costs}
    assert timing.race(runs, rounds=3, heats=2) == costs
    assert order == [*costs, *costs, "ours", "fast"]
    order.clear()
    assert timing.race(runs, rounds=2, heats=1, num_ours=2, rehearse_up_to=math.inf) == costs
    assert order == [name for name in costs for _ in range(2)] * 2
    order.clear()
    assert timing.race(runs, rounds=2, rehearse_up_to=1) == costs
    assert order == [*costs, "ours", "fast", "fast", "slow"]


def test_a_use_is_checked_and_compared_with_the_best_peer():
    record = uses.measure("LDA Gibbs draw", 0.01)
    others = {name: ms for name, ms in record.items() if name.startswith(("jax", "numpy", "torch"))}
    assert {"jax exact", "numpy"} <= others.keys()
    assert record["ratio"] == min(others.values()) / record["dirwrap"]


def test_the_accuracy_of_each_dtype_is_plotted(tmp_path):
    alpha = np.float32([0.01, 0.3, 2, 1000])
    single, half = (accuracy.cdf_errors(alpha, dtype, 20_000) for dtype in ("float32", "float16"))
    assert single.max() < 5e-5 < half.min()
    records = accuracy.quantile_errors(2.0)
    assert 0 < max(abs(record["cdf_error"]) for record in records) < 5e-5
    records.append({"part": "dtypes", "dtype": "float32", "alpha": 2.0, "cdf_error": single[2]})
    report.show("accuracy", records, tmp_path)
    assert (tmp_path / "quantile.png").exists()
    assert (tmp_path / "accuracy.png").exists()
