"""Print tables of the records."""

import os
import platform
from importlib import metadata
from pathlib import Path

import jax
import pandas as pd
from scipy import stats

from benchmarks import plots
from benchmarks.timing import Record

_RATIOS = {
    "cells": ("ratio", "size"),
    "ratio": ("ratio", stats.gmean),
    "median": ("ratio", "median"),
    "least": ("ratio", "min"),
    "most": ("ratio", "max"),
    "longest_compile_s": ("compile_s", "max"),
}


def machine() -> Record:
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    names = [line.partition(": ")[2] for line in info.splitlines() if line.startswith("model name")]
    found = {one.name.lower().replace("-", "_"): one.version for one in metadata.distributions()}
    return {
        "platform": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "processor": names[0] if names else platform.processor(),
        "avx512": "avx512f" in info,
        "cores": os.cpu_count(),
        **{
            name: found.get(name)
            for name in ("jax", "numpy", "torch", "mkl_random", "scipy", "tfp_nightly")
        },
    }


def show(suite: str, records: list[Record], out: Path) -> None:
    if suite == "sampler":
        _show_sampler(records, out)
    elif suite == "errors":
        _show_errors(pd.DataFrame(records), out)
    elif suite == "accuracy":
        _show_accuracy(pd.DataFrame(records), out)
    else:
        _print(pd.DataFrame(records))


def _parts(frame: pd.DataFrame) -> dict[str, pd.DataFrame]:
    return {name: part.dropna(axis=1) for name, part in frame.groupby("part")}


def _show_accuracy(frame: pd.DataFrame, out: Path) -> None:
    parts = _parts(frame)
    ranges = pd.cut(parts["dtypes"]["alpha"], [0, 0.45, 100, 1e4, 1e6])
    worst = parts["dtypes"].pivot_table("cdf_error", ranges, "dtype", "max", observed=True)
    _print(worst.reset_index())
    print("\nThe largest errors of the quantile's polynomial")
    fit = parts["quantile"][["shape", "cdf_error", "tail_error", "slope_error"]]
    _print(fit.abs().groupby("shape").max().reset_index())
    plots.accuracy(parts["dtypes"], out / "accuracy.png")
    plots.quantiles(parts["quantile"], out / "quantile.png")


def _show_errors(frame: pd.DataFrame, out: Path) -> None:
    parts = _parts(frame)
    grid = parts["grid"]
    _print(grid.drop(columns="part"))
    lattice = grid[grid["sampler"] == "lattice"]
    titles = {
        "variance_gain": "The variance of independent draws over the lattice's",
        "ratio": "The best peer's time to a given error over the lattice's",
    }
    for values, title in titles.items():
        print(f"\n{title}")
        by_cell = lattice.pivot(index=["regime", "classes"], columns="statistic", values=values)
        _print(by_cell.reset_index())
    print("\nGeometric means of that ratio, and its range")
    ours = grid[grid["sampler"].isin(["lattice", "independent"])]
    summary = pd.concat([ours, ours.assign(statistic="all")]).groupby(["sampler", "statistic"])
    _print(summary.agg(**_RATIOS).reset_index())
    print("\nThe lattice's hardest rows")
    _print(parts["hardest"].drop(columns="part"))
    plots.errors(parts["curve"], out / "errors.png")


def _show_sampler(records: list[Record], out: Path) -> None:
    frame = pd.DataFrame(records)
    frame[["M samples/s", "M components/s"]] = frame[["samples_per_s", "components_per_s"]] / 1e6
    _print(frame.drop(columns=["samples_per_s", "components_per_s", "peers", "missing_peers"]))
    reference = next(
        record
        for record in records
        if (record["group"], record["design"]) == ("reference", "independent")
    )
    print("\nIndependent, floored draws at 128 rows × 1,000 draws × 10 classes")
    rates = pd.Series({"dirwrap": reference["components_per_s"], **reference["peers"]}) / 1e6
    columns = {
        "M samples/s": rates / 10,
        "M components/s": rates,
        "ratio": rates["dirwrap"] / rates,
    }
    _print(pd.DataFrame(columns).reset_index(names="sampler"))
    print("\nGeometric means, and the range of the ratio to each cell's fastest peer")
    frame = frame.dropna(subset="ratio").astype({"ratio": float, "over_torch": float})
    groups = frame.groupby(["group", "operation", "implementation", "design"], sort=False)
    _print(
        groups.agg(
            m_components_per_s=("M components/s", stats.gmean),
            **_RATIOS,
            over_torch=("over_torch", stats.gmean),
            of_bits=("of_bits", stats.gmean),
        ).reset_index()
    )
    plots.ratios(groups, out / "sampler.png")


def _print(frame: pd.DataFrame) -> None:
    print(
        frame.to_string(
            index=False, na_rep="", float_format=lambda x: f"{x:.3g}" if x < 1000 else f"{x:.0f}"
        ),
        flush=True,
    )
