"""Checks for values that enter from outside. Each error names the place and the remedy."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

Values: TypeAlias = Any
"""Anything that `np.asarray` reads, such as a list, or a NumPy, JAX, pandas or PyTorch array."""

Progress: TypeAlias = Callable[[Iterable[Any]], Iterable[Any]]
"""Wraps a long loop, as `tqdm.tqdm` does."""

MAX_CLASSES = 25_000


class InputError(ValueError):
    """Data, options or a file that dirwrap cannot use."""


class CertificationError(InputError):
    """The rows cannot test a promise, because they are not random or not new to the wrapper."""


def as_array(values: Values) -> np.ndarray:
    """`np.asarray`, which also reads a PyTorch tensor that is on a GPU or has a gradient."""
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if "bfloat16" in str(values.dtype) else values
    return np.asarray(values)


def numbers(name: str, values: Values, *, ndim: int | None, infinite: bool = False) -> np.ndarray:
    """Check that the values are real numbers with no NaN, and return them in their own precision.

    The array must have `ndim` axes, with the rows first. With `ndim=None` it may have any number of
    axes, and the rows are last. Infinite values are refused unless `infinite` is set.
    """
    try:
        array = as_array(values)
        if array.dtype.kind in "OV":  # Python objects, or bfloat16
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not an array of numbers ({error}); convert it.") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} has dtype {array.dtype}; convert it to real numbers.")
    if ndim not in (None, array.ndim):
        layout = "[rows]" if ndim == 1 else "[rows, columns]"
        raise InputError(f"{name} has shape {array.shape}; reshape it to {layout}.")
    valid = ~np.isnan(array) if infinite else np.isfinite(array)
    require(name, array, valid, "fill in or remove that row", rows_last=ndim is None)
    return array


def flags(name: str, values: Values, *, ndim: int | None = 1) -> np.ndarray:
    """Check that the values are booleans, or 0 and 1, and return them as booleans."""
    array = numbers(name, values, ndim=ndim)
    remedy = "use True and False, or 1 and 0"
    require(name, array, (array == 0) | (array == 1), remedy, rows_last=ndim is None)
    return array.astype(bool)


def fractions(name: str, values: Values, *, ndim: int | None = 1) -> np.ndarray:
    """Check that the values lie from 0 to 1. One that rounding has put just above 1 becomes 1."""
    array = numbers(name, values, ndim=ndim)
    require(name, array, is_fraction(array), "use numbers from 0 to 1", rows_last=ndim is None)
    return np.minimum(array, 1.0)


def is_fraction(array: Values) -> Values:
    """Whether each entry lies from 0 to 1. Rounding just beyond 1 is forgiven."""
    return (array >= 0) & (array <= 1 + 1e-6)


def classes(name: str, values: Values, count: int | None, *, unknown: bool = False) -> np.ndarray:
    """Check a vector of class numbers below `count`. With `unknown`, -1 is allowed too."""
    array = numbers(name, values, ndim=1)
    top = np.iinfo(np.int32).max if count is None else count
    valid = (array == np.floor(array)) & (array >= -int(unknown)) & (array < np.float64(top))
    span = "from 0 up" if count is None else f"from 0 to {count - 1}"
    require(name, array, valid, f"use whole class numbers {span}" + ", or -1 for none" * unknown)
    return array.astype(np.int32)


def probabilities(name: str, values: Values) -> np.ndarray:
    """Check rows of class probabilities, and rescale rows whose sum is off only by rounding."""
    array = numbers(name, values, ndim=2)
    if array.shape[1] < 2:
        raise InputError(
            f"{name} has shape {array.shape}; give one column a class, such as [1 - p, p], "
            "or a vector of predicted classes."
        )
    array = array.astype(np.result_type(array, np.float32), copy=False)
    remedy = "probabilities are not negative and sum to 1, so if these are logits, apply softmax"
    require(name, array, array >= -1e-6, remedy)
    totals = array.sum(axis=1)
    require(f"the sum of {name}", totals, sums_to_one(array), remedy)
    return np.maximum(array, 0) / totals[:, None]


def sums_to_one(rows: Values) -> Values:
    """Whether each row sums to 1, allowing for entries that were rounded to two decimals."""
    return abs(rows.sum(axis=-1) - 1) <= min(max(0.005 * rows.shape[-1], 0.02), 0.1) + 1e-4


def predictions(values: Values, count: int | None, *, name: str = "predictions") -> np.ndarray:
    """Check probabilities or class numbers, and return float32 probabilities of `count` classes."""
    hard = np.ndim(values) == 1
    found = count if hard else numbers(name, values, ndim=2).shape[1]
    if found is None or not 2 <= found <= MAX_CLASSES:
        raise InputError(
            f"{name} spans {found} classes; give from 2 to {MAX_CLASSES}, numbered from 0 with no "
            "gaps. For two classes, give both columns, [1 - p, p]."
        )
    if count not in (None, found):
        raise InputError(f"{name} has {found} columns; give one for each of the {count} classes.")
    if hard:
        return (classes(name, values, found)[:, None] == np.arange(found)).astype(np.float32)
    return probabilities(name, values).astype(np.float32, copy=False)


def one_of(name: str, value: object, choices: Sequence[object]) -> None:
    """Raise an error unless the option's value is one of its choices."""
    if value not in choices:
        raise InputError(f"{name} is {value!r}; use one of {', '.join(map(repr, choices))}.")


def same_length(**arrays: np.ndarray) -> None:
    """Raise an error unless all the arrays have the same number of rows."""
    if len({len(array) for array in arrays.values()}) > 1:
        found = ", ".join(f"{name} has {len(array)}" for name, array in arrays.items())
        raise InputError(f"The numbers of rows differ: {found}; give one entry a row in each.")


def require(
    name: str,
    array: np.ndarray,
    valid: np.ndarray,
    remedy: str,
    first: int = 0,
    *,
    rows_last: bool = False,
) -> None:
    """Raise an error about the first entry that is not `valid`, numbering rows from `first`."""
    if not valid.all():
        array, valid = np.atleast_1d(array, valid)
        place = [int(index) for index in np.unravel_index(np.argmin(valid), valid.shape)]
        value, where = array[tuple(place)], f"row {first + place.pop(-1 if rows_last else 0)}"
        if place:
            where += f" of batch entry {place}" if rows_last else f", column {place[0]}"
        raise InputError(f"In {where} (counting from 0), {name} is {value:.6g}; {remedy}.")
