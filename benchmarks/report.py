"""Tables and a plot of the records."""

import os
import platform
from importlib import metadata
from pathlib import Path

import jax
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from benchmarks.timing import Record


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
        **{name: found.get(name) for name in ("jax", "numpy", "torch", "mkl_random")},
    }


def show(suite: str, records: list[Record], out: Path) -> None:
    frame = pd.DataFrame(records)
    if suite != "sampler":
        _print(frame)
        return
    frame[["M samples/s", "M components/s"]] = frame[["samples_per_s", "components_per_s"]] / 1e6
    _print(frame.drop(columns=["samples_per_s", "components_per_s", "peers", "missing_peers"]))
    reference = next(record for record in records if record["group"] == "reference")
    print("\nFloored draws at 128 rows × 1,000 draws × 10 classes")
    rates = pd.Series({"dirwrap": reference["components_per_s"], **reference["peers"]}) / 1e6
    columns = {
        "M samples/s": rates / 10,
        "M components/s": rates,
        "ratio": rates["dirwrap"] / rates,
    }
    _print(pd.DataFrame(columns).reset_index(names="sampler"))
    print("\nGeometric means, and the range of the ratio to each cell's fastest peer")
    frame = frame.dropna(subset="ratio").astype({"ratio": float})
    groups = frame.groupby(["group", "operation", "implementation"], sort=False)
    _print(
        groups.agg(
            cells=("ratio", "size"),
            m_components_per_s=("M components/s", stats.gmean),
            ratio=("ratio", stats.gmean),
            least=("ratio", "min"),
            most=("ratio", "max"),
            of_bits=("of_bits", stats.gmean),
            longest_compile_s=("compile_s", "max"),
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
