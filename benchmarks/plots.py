"""The pictures that the sampler's suites draw."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

_BLUE, _LIGHT_BLUE, _GREY, _ORANGE, _GREEN = "#0b4f9e", "#3f97dc", "#666666", "#d1620a", "#2b8a57"
_RIGHT, _BELOW = (9, 0), (0, -9)  # offsets of a label from the end of its curve, in points
# Each sampler's label and colour, and where the label goes for a small and for a large α.
_SAMPLERS = {
    "lattice": ("dirwrap, lattice", _BLUE, (_BELOW, _RIGHT)),
    "independent": ("dirwrap,\nindependent", _LIGHT_BLUE, (_BELOW, _BELOW)),
    "fastest peer": ("best of\nNumPy,\nMKL and\nPyTorch", _GREY, (_BELOW, (20, -16))),
    "jax dirichlet": ("jax.random\n.dirichlet", _ORANGE, (_RIGHT, _RIGHT)),
    "scipy sobol": ("SciPy,\nSobol points", _GREEN, (_RIGHT, _RIGHT)),
}
_REGIMES = {"wrapper": "Small α (summing to 0.001 to 1)", "posterior": "Large α (1 to 1,000)"}


def errors(curves: pd.DataFrame, path: Path) -> None:
    """Each sampler's error against its time, with one panel for each kind of α."""
    regimes = curves.groupby("regime", sort=False)
    panels = _panels(len(regimes), size=(12.5, 4.5))
    for axes, (regime, part) in zip(panels, regimes, strict=True):
        for name, curve in part.groupby("sampler", sort=False):
            label, colour, offsets = _SAMPLERS[name]
            offset = offsets[list(_REGIMES).index(regime)]
            points = curve["seconds_a_row"].to_numpy(), curve["variance"].to_numpy() ** 0.5
            width = 3 if label.startswith("dirwrap") else 1.6
            axes.loglog(*points, "o-", color=colour, linewidth=width, markersize=width + 2.5)
            _label(axes, label, [x[-1] for x in points], offset, color=colour, weight="bold")
        axes.set_title(_REGIMES[regime], loc="left", fontsize=13)
        axes.set_xlabel("time to average the draws of one Dirichlet of 10 classes")
        axes.set_xlim(right=14 * part["seconds_a_row"].max())
        axes.set_ylim(bottom=0.6 * part["variance"].min() ** 0.5)
        axes.xaxis.set_major_formatter(EngFormatter("s"))
    panels[0].set_ylabel("error of the estimated mean")
    panels[0].figure.savefig(path, dpi=130)


def accuracy(frame: pd.DataFrame, path: Path) -> None:
    """The largest error in the CDF against α, for each dtype."""
    (axes,) = _panels(1, size=(9, 4))
    colours = {"bfloat16": _GREEN, "float16": _ORANGE, "float32": _BLUE, "float64": _LIGHT_BLUE}
    for dtype, curve in frame.groupby("dtype", sort=False):
        axes.loglog(curve["alpha"], curve["cdf_error"], color=colours[dtype])
        end = curve["alpha"].iloc[-1], curve["cdf_error"].iloc[-1]
        lift = 5 if dtype.startswith("float") and dtype != "float64" else -5
        _label(axes, dtype, end, (6, lift), color=colours[dtype], weight="bold")
    axes.set(xlabel="α", ylabel="largest error in the CDF")
    axes.set_xlim(right=20 * frame["alpha"].max())
    axes.figure.savefig(path, dpi=110)


def quantiles(frame: pd.DataFrame, path: Path) -> None:
    """The function that the polynomial fits, and the errors of the fit and of its slope."""
    fitted, cdf, slope = _panels(3, size=(12, 3.8))
    shapes = frame.groupby("shape")
    for colour, (shape, curve) in zip((_ORANGE, _GREEN, _BLUE), shapes, strict=False):
        fitted.plot(
            curve["deviate"], curve["scaled_quantile"], color=colour, label=f"k = {shape:g}"
        )
        cdf.plot(curve["deviate"], 1e5 * curve["cdf_error"], color=colour)
        slope.plot(curve["deviate"], 100 * curve["slope_error"], color=colour)
    fitted.set_title("The fitted function, √k·log₂(Q / k)", loc="left")
    cdf.set_title("Error in the CDF, in units of 0.00001", loc="left")
    slope.set_title("Error in the slope, in percent", loc="left")
    fitted.legend(frameon=False, fontsize=11)
    for axes in fitted, cdf, slope:
        axes.set_xlabel("deviate t")
    fitted.figure.savefig(path, dpi=110)


def ratios(groups: Any, path: Path) -> None:
    """Each cell's speed over that of its fastest peer, with one line for each group of cells."""
    (axes,) = _panels(1, size=(9, 1 + 0.3 * len(groups)))
    for name, group in groups:
        axes.scatter(group["ratio"], [", ".join(name)] * len(group), alpha=0.5, color=_BLUE)
    axes.axvline(1, color=_GREY)
    axes.set(xscale="log", xlabel="speed over that of the cell's fastest peer")
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.invert_yaxis()
    axes.figure.savefig(path, dpi=110)


def _panels(count: int, *, size: tuple[float, float]) -> list[Axes]:
    panels = Figure(figsize=size, layout="constrained").subplots(1, count, squeeze=False)[0]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
        axes.tick_params(labelsize=11)
        axes.tick_params(which="minor", length=0)
        for axis in axes.xaxis, axes.yaxis:
            axis.label.set_fontsize(12)
    return list(panels)


def _label(axes: Axes, text: str, point: Any, offset: tuple[int, int], **style: Any) -> None:
    """Write the text to the right of a point, or below it if the offset is straight down."""
    place = {"ha": "left", "va": "center"} if offset[0] else {"ha": "center", "va": "top"}
    axes.annotate(text, point, offset, textcoords="offset points", fontsize=11, **place, **style)
