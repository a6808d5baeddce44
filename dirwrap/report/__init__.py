"""The self-contained HTML pages of `evaluate` and `assess`. Their words are in `templates/`."""

import base64
import functools
import io
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dirwrap import plots
from dirwrap._names import printable
from dirwrap.assessment.calibration import Reliability
from dirwrap.assessment.groups import ClassAssessment

# Text stays text, so the browser's fonts show every script. The salt makes the output repeatable.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dirwrap",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
}
_WIDTH, _HEIGHT, _MARGINS, _ROW_HEIGHT = 7.5, 3.8, 0.9, 0.22  # inches
_CLASSES_SHOWN = 20


def evaluation(
    source: str,
    notes: Sequence[str],
    results: Mapping[str, Any],
    rankings: Mapping[str, tuple[np.ndarray, np.ndarray]],
    answers: np.ndarray,
    names: Sequence[str],
) -> str:
    """The page for the `results` of `evaluate`. `rankings` hold `(uncertainty, correct)`."""
    curves = {"Wrapper": rankings["wrapper"], "Black box alone": rankings["black_box_confidence"]}
    by_class = functools.partial(
        plots.uncertainty_by_class,
        rankings["wrapper"][0],
        answers,
        names,
        threshold=results.get("threshold", {}).get("value"),
    )
    figures = {
        "curves": _image(functools.partial(plots.rejection_curves, curves)),
        "by_class": _class_image(by_class, len(np.unique(answers))),
    }
    return _render("evaluation.html", source=source, notes=notes, figures=figures, **results)


def assessment(
    source: str,
    notes: Sequence[str],
    results: Mapping[str, Any],
    classes: ClassAssessment,
    diagram: Reliability | None,
) -> str:
    """The page for the `results` of `assess`."""
    names = [one["class"] for one in results["classes"]]
    count = int(np.count_nonzero(classes.rows))
    figures = {
        "accuracy": _class_image(functools.partial(plots.class_accuracy, classes, names), count)
    }
    if classes.bias is not None:
        figures["bias"] = _class_image(functools.partial(plots.class_bias, classes, names), count)
    if diagram is not None:
        figures["reliability"] = _image(functools.partial(plots.reliability, diagram))
    return _render("assessment.html", source=source, notes=notes, figures=figures, **results)


def _class_image(plot: Callable[..., Axes], count: int) -> str:
    height = _MARGINS + _ROW_HEIGHT * min(count, _CLASSES_SHOWN)
    return _image(functools.partial(plot, most=_CLASSES_SHOWN), height)


def _image(plot: Callable[..., Axes], height: float = _HEIGHT) -> str:
    """A plot as an address that holds its SVG."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, svg = Figure((_WIDTH, height), layout="constrained"), io.BytesIO()
        plot(ax=figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _render(template: str, **context: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "name": printable,
        "thousands": "{:,}".format,
        "percent": functools.partial(_number, ".1%"),
        "chance": _chance,
        "decimal": functools.partial(_number, ".3f"),
    }
    return environment.get_template(template).render(shown=_CLASSES_SHOWN, **context)


def _chance(probability: float) -> str:
    """A few thousand draws cannot show certainty."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def _number(form: str, value: float) -> str:
    return "–" if math.isnan(value) else format(value, form)
