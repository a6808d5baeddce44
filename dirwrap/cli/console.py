"""What the commands print. Results go to standard output, and remarks to standard error."""

import functools
import json
import math
import sys
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from dirwrap._names import printable

_WIDTH = 100


def progress(description: str) -> Any:
    """A function that wraps a loop in a progress bar, which shows only on a terminal."""
    return functools.partial(tqdm, desc=description, unit="step", disable=None, leave=False)


def note(*messages: str) -> None:
    """Print remarks on the data, one a line."""
    for message in messages:
        print(f"Note: {message}", file=sys.stderr)


def say(*paragraphs: str) -> None:
    """Print each paragraph that is not empty, wrapped between words."""
    for paragraph in filter(None, paragraphs):
        print(textwrap.fill(paragraph, _WIDTH, break_long_words=False, break_on_hyphens=False))


def percent(share: float | np.floating) -> str:
    """A share to one decimal, such as 12.5%."""
    return "undefined" if math.isnan(share) else f"{share:.1%}"


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Align the first column to the left, and the others to the right."""
    lines = [[_cell(value) for value in row] for row in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, *values in lines:
        padded = (value.rjust(width) for value, width in zip(values, widths, strict=True))
        print(name.ljust(first), *padded, sep="  ")


def _cell(value: Any) -> str:
    if isinstance(value, float | np.floating):
        return "undefined" if math.isnan(value) else f"{value:.4f}"
    return printable(value)


def print_json(results: Mapping[str, Any]) -> None:
    """Print strict JSON, in which an undefined value is null and an infinite one a string."""

    def strict(value: Any) -> Any:
        if isinstance(value, float) and not math.isfinite(value):
            return None if math.isnan(value) else json.dumps(value)
        return value

    print(json.dumps(jax.tree.map(strict, results), indent=2, allow_nan=False))
