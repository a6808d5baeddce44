"""Tables and plots of the records."""

import os
import platform
from importlib import metadata
from pathlib import Path

import jax
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.timing import Record

_RATIOS = {
    "cells": ("ratio", "size"),
    "ratio": ("ratio", stats.gmean),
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


def _show_accuracy(frame: pd.DataFrame, out: Path) -> None:
    ranges = pd.cut(frame["alpha"], [0, 0.45, 1, 100, 1e4, 1e6])
    worst = frame.pivot_table("cdf_error", ranges, "dtype", "max", observed=True)
    _print(worst.reset_index())
    axes = Figure(figsize=(7, 3.4), layout="constrained").subplots()
    for dtype, curve in frame.groupby("dtype", sort=False):
        axes.loglog(curve["alpha"], curve["cdf_error"], label=dtype)
    axes.set(xlabel="α", ylabel="largest error in the CDF of a gamma variate")
    axes.grid(alpha=0.3)
    axes.figure.legend(loc="outside right center", frameon=False)
    axes.figure.savefig(out / "accuracy.png", dpi=110)


def _show_errors(frame: pd.DataFrame, out: Path) -> None:
    parts = {name: part.dropna(axis=1) for name, part in frame.groupby("part")}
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
    _plot_errors(parts["curve"], out / "errors.png")


def _plot_errors(curves: pd.DataFrame, path: Path) -> None:
    labels = {
        "lattice": "dirwrap, lattice",
        "independent": "dirwrap, independent",
        "fastest peer": "fastest independent peer",
        "scipy sobol": "SciPy, Sobol points",
    }
    figure = Figure(figsize=(8.6, 3.4), layout="constrained")
    regimes = curves.groupby("regime", sort=False)
    for axes, (regime, part) in zip(
        figure.subplots(1, len(regimes), squeeze=False)[0], regimes, strict=True
    ):
        for name, curve in part.groupby("sampler", sort=False):
            axes.loglog(curve["seconds_a_row"], curve["variance"] ** 0.5, "o-", label=labels[name])
        axes.set(title=f"A {regime}'s α", xlabel="seconds a row")
        axes.grid(alpha=0.3)
    figure.axes[0].set_ylabel("error of the mean (root mean square)")
    legend = figure.axes[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=len(labels), frameon=False)
    figure.savefig(path, dpi=110)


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
    axes = Figure(figsize=(7, 1 + 0.3 * len(groups)), layout="constrained").subplots()
    for name, group in groups:
        axes.scatter(group["ratio"], [", ".join(name)] * len(group), alpha=0.5, color="C0")
    axes.axvline(1, color="grey")
    axes.set(xscale="log", xlabel="speed over that of the cell's fastest peer")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.figure.savefig(out / "sampler.png", dpi=120)


def _print(frame: pd.DataFrame) -> None:
    print(
        frame.to_string(
            index=False, na_rep="", float_format=lambda x: f"{x:.3g}" if x < 1000 else f"{x:.0f}"
        ),
        flush=True,
    )
