"""The self-contained HTML pages of the workflows' results. Their words are in `templates/`."""

import base64
import functools
import io
import math
import os
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jinja2
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dirwrap import plots
from dirwrap._checks import InputError
from dirwrap._names import printable
from dirwrap.data.atomic import replacing
from dirwrap.data.destinations import check_page_output
from dirwrap.workflows.assessing import Assessment
from dirwrap.workflows.evaluating import Evaluation
from dirwrap.workflows.monitoring import Monitoring
from dirwrap.workflows.plain import Result
from dirwrap.workflows.promises import present

# Text in the SVG stays text, so the browser's fonts can show any alphabet. A fixed salt gives the
# SVG's elements the same ids on every run.
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "dirwrap",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
}
_WIDTH, _HEIGHT, _MARGINS, _ROW_HEIGHT = 7.5, 3.8, 0.9, 0.22  # inches
_CLASSES_SHOWN = 20


def write_report(result: Evaluation | Assessment | Monitoring, path: str | os.PathLike) -> None:
    """Write a result as one web page in plain words, to send to a colleague.

    The page has no script and loads nothing. It shows the table's name, the names of classes and
    groups, and summary figures, but none of the rows.

    Args:
        result: From `evaluate_table`, `assess_table`, `monitor_table` or `monitor`.
        path: The file to write, whose name must end in `.html`.

    Example:
        >>> import dirwrap, jax, tempfile, pandas as pd
        >>> frame = pd.DataFrame({"prediction": ["a", "b"] * 50, "label": ["a", "a"] * 50})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     page = Path(folder, "report.html")
        ...     write_report(dirwrap.assess_table(jax.random.key(0), frame), page)
        ...     print("How good is the classifier?" in page.read_text("utf-8"))
        True
    """
    check_page_output(Path(path))
    if isinstance(result, Monitoring):
        page = _monitoring(result)
    elif isinstance(result, Evaluation):
        page = _evaluation(result)
    elif isinstance(result, Assessment):
        page = _assessment(result)
    else:
        raise InputError(
            f"There is no report for a {type(result).__name__}; give the result of "
            "evaluate_table, assess_table or monitor_table."
        )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _evaluation(result: Evaluation) -> str:
    curves = {"Wrapper": (ours := result.rankings["wrapper"])}
    if result.gave_confidence:
        curves["Black box alone"] = result.rankings["black_box_confidence"]
    threshold = None if result.threshold is None else result.threshold.value
    by_class = functools.partial(
        plots.uncertainty_by_class, ours[0], result.answers, result.classes, threshold=threshold
    )
    figures = {
        "curves": _image(functools.partial(plots.rejection_curves, curves)),
        "by_class": _class_image(by_class, len(np.unique(result.answers))),
    }
    context = {"figures": figures, "checks": _checks(result), "rankings": list(result.comparable())}
    return _render("evaluation.html", result, **context)


def _monitoring(result: Monitoring) -> str:
    moved = sorted(result.classes, key=lambda one: -abs(one.estimated - one.before))
    context = {"finding": result.describe(), "aspects": result.aspects(), "moved": moved}
    return _render("monitoring.html", result, checks=_checks(result), **context)


def _checks(result: Evaluation | Monitoring) -> list[tuple[str, str, str]]:
    """Each promise's status, and its two sentences."""
    return [(one.status, *one.describe()) for one in present(result.certificate, result.sets)]


def _assessment(result: Assessment) -> str:
    classes, names = result.posteriors, [one.name for one in result.classes]
    count = int(np.count_nonzero(classes.rows))
    figures = {
        "accuracy": _class_image(functools.partial(plots.class_accuracy, classes, names), count)
    }
    if classes.bias is not None:
        figures["bias"] = _class_image(functools.partial(plots.class_bias, classes, names), count)
    if result.diagram is not None:
        figures["reliability"] = _image(functools.partial(plots.reliability, result.diagram))
    return _render("assessment.html", result, figures=figures)


def _class_image(plot: Callable[..., Axes], count: int) -> str:
    height = _MARGINS + _ROW_HEIGHT * min(count, _CLASSES_SHOWN)
    return _image(functools.partial(plot, most=_CLASSES_SHOWN), height)


def _image(plot: Callable[..., Axes], height: float = _HEIGHT) -> str:
    """A plot as a `data:` URL that holds its SVG."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Matplotlib's own fonts only measure the text here, so their gaps do not matter.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure, svg = Figure((_WIDTH, height), layout="constrained"), io.BytesIO()
        plot(ax=figure.subplots())
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()


def _render(template: str, result: Result, **context: Any) -> str:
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
    context |= {"source": result.source, "notes": result.notes, **result.to_dict()}
    return environment.get_template(template).render(shown=_CLASSES_SHOWN, **context)


def _chance(probability: float) -> str:
    """A probability in words, never as 0% or 100%, which a few thousand draws cannot show."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def _number(form: str, value: float) -> str:
    return "–" if math.isnan(value) else format(value, form)
