"""Figures. Each function draws on the Matplotlib axes `ax`, or on new ones, and returns them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._names import printable
from dirwrap.assessment.calibration import Reliability
from dirwrap.assessment.distributions import Beta, Measure
from dirwrap.assessment.groups import ClassAssessment
from dirwrap.assessment.pool import require_count
from dirwrap.assessment.simulation import Simulation
from dirwrap.metrics.rejection import rejection_metrics

__all__ = [
    "class_accuracy",
    "class_bias",
    "labelling_success",
    "rejection_curves",
    "reliability",
    "simplex",
    "uncertainty_by_class",
]

_METRICS = {
    "nra": "Accuracy of the accepted rows",
    "cq": "Share of right decisions",
    "rq": "Rejection quality",
}
# Beyond this share, the few rows that remain make a curve jump about.
_REJECTED = np.linspace(0, 0.95, 191)
_LINE_STYLES = ("-", "--", "-.", ":")
_GUIDE: dict[str, Any] = {"color": "0.45", "linestyle": ":", "linewidth": 1}
_CORNERS = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
_LONGEST_NAME = 24


def rejection_curves(
    rankings: Mapping[str, tuple[Values, Values]],
    *,
    metric: Literal["nra", "cq", "rq"] = "nra",
    ax: Axes | None = None,
) -> Axes:
    """Plot what is gained by rejecting the most uncertain rows, for shares from 0 to 95%.

    Args:
        rankings: For each curve, its name and the pair `(uncertainty, correct)`, each `[N]`.
        metric: `"nra"` is the accuracy of the accepted rows. `"cq"` is the share of rows that are
            right and accepted, or wrong and rejected. `"rq"` is the odds of an error among the
            rejected rows, over those among all rows.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> ax = rejection_curves({"wrapper": ([1, 2, 3, 4], [1, 1, 1, 0])})
        >>> print(ax.lines[0].get_ydata()[[0, -1]])
        [0.75 1.  ]
    """
    _checks.one_of("metric", metric, list(_METRICS))
    curves = {
        name: (_REJECTED, getattr(rejection_metrics(*ranking, _REJECTED), metric))
        for name, ranking in rankings.items()
    }
    ax = _curves(ax, curves)
    ax.set(xlabel="Share of rows rejected", ylabel=_METRICS[metric], xlim=(0, _REJECTED[-1]))
    ax.xaxis.set_major_formatter(_percent)
    if metric != "rq":
        ax.yaxis.set_major_formatter(_percent)
    return ax


def reliability(diagram: Reliability, *, mass: float = 0.95, ax: Axes | None = None) -> Axes:
    """Plot accuracy against confidence, over bars that show each bin's share of the rows.

    A point below the diagonal means that the black box is overconfident in that bin.

    Args:
        diagram: From `reliability_diagram`, or an `Assessment`'s `diagram`.
        mass: The probability in each interval.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> import dirwrap
        >>> diagram = dirwrap.reliability_diagram([0, 0], [0.8, 0.9], [0, 1], num_bins=2)
        >>> print(reliability(diagram).lines[0].get_xydata().round(3))
        [[0.85  0.625]]
    """
    ax, filled, width = _axes(ax), diagram.rows > 0, 1 / len(diagram.rows)
    confidence, accuracy = diagram.confidence[filled], diagram.accuracy.select(filled)
    ax.plot(confidence, accuracy.mean, "o", markersize=4, label=f"Accuracy, {mass:.0%} interval")
    ax.vlines(confidence, *accuracy.interval(mass), color="C0")
    ax.plot([0, 1], [0, 1], label="Accuracy equals confidence", **_GUIDE)
    middles, shares = width * (np.flatnonzero(filled) + 0.5), diagram.rows / diagram.rows.sum()
    ax.bar(middles, shares[filled], 0.94 * width, color="0.88", label="Share of rows")
    ax.set(xlabel="Confidence", ylabel="Accuracy", xlim=(0, 1.01), ylim=(0, 1.01))
    for axis in ax.xaxis, ax.yaxis:
        axis.set_major_formatter(_percent)
    ax.legend(loc="upper left", frameon=False)
    return ax


def class_accuracy(
    classes: ClassAssessment,
    names: Sequence[str] | None = None,
    *,
    most: int = 20,
    mass: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot the precision of each predicted class with its interval, the lowest at the top.

    Args:
        classes: From `assess_classes`, or an `Assessment`'s `posteriors`.
        names: A name for each class. The default is their numbers.
        most: How many classes to show.
        mass: The probability in each interval.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> import dirwrap
        >>> classes = dirwrap.assess_classes([0, 1], None, [0, 0])
        >>> [tick.get_text() for tick in class_accuracy(classes, ["cat", "dog"]).get_yticklabels()]
        ['dog', 'cat']
    """
    ax = _axes(ax)
    shown = _class_rows(ax, classes.accuracy.mean, classes.rows > 0, names, most, "least precise")
    _intervals(ax, classes.accuracy.select(shown), mass)
    ax.set_xlabel(f"Precision, with its {mass:.0%} interval")
    return ax


def class_bias(
    classes: ClassAssessment,
    names: Sequence[str] | None = None,
    *,
    most: int = 20,
    mass: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    """Plot each predicted class's mean confidence minus its precision, the highest at the top.

    To the right of zero, the black box is overconfident when it gives that class.

    Args:
        classes: From `assess_classes` with confidences, or an `Assessment`'s `posteriors`.
        names: A name for each class. The default is their numbers.
        most: How many classes to show.
        mass: The probability in each interval.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> import dirwrap
        >>> classes = dirwrap.assess_classes([0, 1], [0.6, 1.0], [0, 0])
        >>> print(class_bias(classes).lines[0].get_xdata().round(2))
        [ 0.67 -0.07]
    """
    if classes.bias is None:
        raise InputError("Bias is confidence minus accuracy; give assess_classes the confidence.")
    ax = _axes(ax)
    shown = _class_rows(ax, -classes.bias.mean, classes.rows > 0, names, most, "most overconfident")
    _intervals(ax, classes.bias.select(shown), mass)
    ax.axvline(0, **_GUIDE)
    ax.set_xlabel(f"Confidence minus precision, with its {mass:.0%} interval")
    return ax


def uncertainty_by_class(
    uncertainty: Values,
    classes: Values,
    names: Sequence[str] | None = None,
    *,
    threshold: float | None = None,
    most: int = 20,
    ax: Axes | None = None,
) -> Axes:
    """Plot the median, the middle half and the middle 90% of each class's uncertainty.

    Args:
        uncertainty: `[N]` values, such as `Scores.uncertainty`.
        classes: `[N]` predicted or true classes, or -1 to leave a row out.
        names: A name for each class. The default is their numbers.
        threshold: Drawn as a line, if given.
        most: How many classes to show. Those with the highest medians come first.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> print(uncertainty_by_class([0.1, 0.3, 0.8], [0, 0, 1]).lines[0].get_xdata())
        [0.8 0.2]
    """
    uncertainty = _checks.numbers("uncertainty", uncertainty, ndim=1)
    count = None if names is None else len(names)
    classes = _checks.classes("classes", classes, count, unknown=True)
    _checks.same_length(uncertainty=uncertainty, classes=classes)
    counts = np.bincount(classes[classes >= 0], minlength=count or 0)
    quantiles = np.zeros((5, len(counts)))
    for number in np.flatnonzero(counts):
        own = uncertainty[classes == number]
        quantiles[:, number] = np.quantile(own, (0.05, 0.25, 0.5, 0.75, 0.95))
    ax = _axes(ax)
    shown = _class_rows(ax, -quantiles[2], counts > 0, names, most, "most uncertain")
    (lowest, low, median, high, highest), places = quantiles[:, shown], np.arange(len(shown))
    ax.hlines(places, lowest, highest, color="C0", linewidth=1)
    ax.hlines(places, low, high, color="C0", linewidth=6, alpha=0.4)
    ax.plot(median, places, "o", markersize=4)
    if threshold is not None:
        ax.axvline(threshold, **_GUIDE)
    ax.set_xlabel("Uncertainty: median, middle half and middle 90%")
    return ax


def simplex(draws: Values, names: Sequence[str] | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot probabilities of three classes as points in a triangle, with a cross at their mean.

    A point at a corner gives that corner's class all the probability.

    Args:
        draws: `[M, 3]` probabilities, such as draws from `sample_dirichlet`.
        names: A name for each of the three classes. The default is their numbers.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> import dirwrap, jax
        >>> draws = dirwrap.sample_dirichlet(jax.random.key(0), np.array([2.0, 6.0, 1.0]), 500)
        >>> simplex(draws, ["cat", "dog", "fox"]).collections[0].get_offsets().shape
        (500, 2)
    """
    draws = _checks.probabilities("draws", draws)
    if draws.shape[1] != len(_CORNERS):
        raise InputError(f"draws has {draws.shape[1]} classes; a triangle shows 3, so merge some.")
    ax, points = _axes(ax), draws @ _CORNERS
    ax.fill(*_CORNERS.T, facecolor="none", edgecolor="0.45", linewidth=1)
    ax.scatter(points[:, 0], points[:, 1], s=10, color="C0", alpha=0.3, linewidths=0, zorder=2)
    ax.plot(*points.mean(axis=0), "x", color="C1", markersize=8, markeredgewidth=2)
    for name, (x, y) in zip(_names(names, len(_CORNERS)), _CORNERS, strict=True):
        ax.text(x, y + (0.06 if y else -0.07), _label(name), ha="center", va="center")
    ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.12, 0.98))
    ax.set_axis_off()
    return ax


def labelling_success(simulations: Mapping[str, Simulation], *, ax: Axes | None = None) -> Axes:
    """Plot the share of simulated searches that have found the right class, after each label.

    Args:
        simulations: For each curve, its name and a result of `simulate_labelling`.
        ax: The Matplotlib axes to draw on. By default a new figure is made.

    Returns:
        The axes.

    Example:
        >>> runs = Simulation(guesses=None, asked=None, success=np.array([0.5, 1.0]))
        >>> print(labelling_success({"auto": runs}).lines[0].get_xydata().tolist())
        [[1.0, 0.5], [2.0, 1.0]]
    """
    curves = {
        name: (1 + np.arange(len(runs.success)), runs.success) for name, runs in simulations.items()
    }
    ax = _curves(ax, curves)
    ax.set(xlabel="Labels", ylabel="Runs with the right answer", xlim=(0, None), ylim=(0, 1.02))
    ax.yaxis.set_major_formatter(_percent)
    return ax


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    # pyplot picks a window system, which a caller with axes of its own may not want.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def _curves(ax: Axes | None, curves: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> Axes:
    ax = _axes(ax)
    lines = [
        ax.plot(*points, linestyle=_LINE_STYLES[number % len(_LINE_STYLES)])[0]
        for number, points in enumerate(curves.values())
    ]
    ax.legend(lines, map(_label, curves), frameon=False)
    ax.grid(color="0.92")
    return ax


def _class_rows(
    ax: Axes,
    order: np.ndarray,
    present: np.ndarray,
    names: Sequence[str] | None,
    most: int,
    superlative: str,
) -> np.ndarray:
    """Label the y axis with the `most` present classes that are lowest in `order`, and return them.

    If some are left out, the title says so, and `superlative` describes those that are shown.
    """
    names, ranked = _names(names, len(order)), np.argsort(order, kind="stable")
    shown = ranked[present[ranked]][: require_count("most", most)]
    ax.set_yticks(range(len(shown)), [_label(names[number]) for number in shown])
    ax.set_ylim(len(shown) - 0.5, -0.5)
    ax.grid(axis="x", color="0.92")
    ax.set_axisbelow(True)
    if len(shown) < present.sum():
        ax.set_title(f"The {len(shown)} {superlative} of {present.sum():,} classes")
    return shown


def _intervals(ax: Axes, posterior: Beta | Measure, mass: float) -> None:
    places = np.arange(len(posterior.mean))
    ax.hlines(places, *posterior.interval(mass), color="C0")
    ax.plot(posterior.mean, places, "o", markersize=4)
    ax.xaxis.set_major_formatter(_percent)


def _percent(share: float, position: float | None) -> str:
    """A tick's label. Matplotlib's `PercentFormatter` would write 95.0% where 95% is enough."""
    rounded = round(100 * share, 6) + 0  # adding 0 turns -0.0 into 0.0
    return f"{rounded:g}%".replace("-", "\N{MINUS SIGN}")


def _names(names: Sequence[str] | None, count: int) -> list[str]:
    names = list(map(str, range(count) if names is None else names))
    if len(names) != count:
        raise InputError(f"names has {len(names)} entries; give one for each of {count} classes.")
    return names


def _label(name: str) -> str:
    """A name that fits beside the axes, and that Matplotlib will not read as mathematics."""
    name = printable(name)
    if len(name) > _LONGEST_NAME:
        # Long names often differ only in their ends.
        name = f"{name[: _LONGEST_NAME // 2]}…{name[1 - _LONGEST_NAME // 2 :]}"
    return name.replace("$", r"\$")
