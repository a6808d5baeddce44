"""The rows that a metric reads, and the library in which it then works.

Concrete values are checked and go to NumPy, whose sort is many times faster than XLA's on a CPU.
Traced values go to `jax.numpy`. They cannot raise an error, so a bad row makes its result NaN.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values

P = ParamSpec("P")
R = TypeVar("R")


class Rows(NamedTuple):
    """Arrays of one rank, with the rows last and batch axes that broadcast against each other."""

    xp: Any  # NumPy or `jax.numpy`
    values: Values
    correct: Values
    weights: Values | None  # `None` if every row counts once


def library(*arrays: Values) -> Any:
    """`jax.numpy` if a transformation is tracing any of the arrays, and otherwise NumPy."""
    return jnp if any(isinstance(array, jax.core.Tracer) for array in arrays) else np


def metric(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a metric, so that 0/0 gives NaN silently and a NumPy scalar becomes a float."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        with np.errstate(divide="ignore", invalid="ignore"):
            result: Any = function(*args, **kwargs)
        is_number = isinstance(result, np.generic | np.ndarray) and not result.ndim
        return result.item() if is_number else result

    return call


def each_entry(xp: Any, function: Callable[..., Values], *arrays: Values) -> Values:
    """Apply a function from vectors to a vector to each entry of the arrays' batch axes."""
    if arrays[0].ndim == 1:
        return function(*arrays)
    signature = ",".join(f"(n{i})" for i in range(len(arrays))) + "->(m)"
    return xp.vectorize(function, signature=signature)(*arrays)


def checked(check: Callable[..., np.ndarray], name: str, values: Values) -> Values:
    """Validate the values with a function from `_checks`. Traced values pass unchecked."""
    return values if library(values) is jnp else check(name, values, ndim=None)


def checked_rows(name: str, values: Values, correct: Values, weights: Values | None) -> Rows:
    """Check `correct` and `weights`, and give all three arrays the same rank and library.

    `values` have already been `checked`, and errors call them `name`.
    """
    arrays = {name: values, "correct": checked(_checks.flags, "correct", correct)}
    if weights is not None:
        arrays["weights"] = checked(_weights, "weights", weights)
    xp = library(*arrays.values())
    _check_shapes({key: array.shape for key, array in arrays.items()}, on_host=xp is np)
    rank = max(array.ndim for array in arrays.values())
    values, correct, *given = (
        xp.asarray(array)[(None,) * (rank - array.ndim)] for array in arrays.values()
    )
    if xp is np:
        return Rows(np, values, correct, given[0] if given else None)
    weights, flag = given[0].astype(float) if given else 1.0, correct.astype(float)
    valid = ~jnp.isnan(values) & ((flag == 0) | (flag == 1)) & (weights >= 0)
    return Rows(jnp, values, flag == 1, jnp.where(valid, weights, jnp.nan).astype(float))


def _weights(name: str, values: Values, *, ndim: None) -> np.ndarray:
    weights = _checks.numbers(name, values, ndim=ndim).astype(float, copy=False)
    _checks.require(name, weights, weights >= 0, "use weights of 0 or more", rows_last=True)
    return weights


def _check_shapes(shapes: dict[str, tuple[int, ...]], *, on_host: bool) -> None:
    found = ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
    # A column, [N, 1], would otherwise be read as N batch entries of one row each.
    is_column = on_host and any(shape[-1:] == (1,) and max(shape) > 1 for shape in shapes.values())
    if is_column or () in shapes.values():
        raise InputError(f"{found}; reshape each to [rows], or to [*batch, rows].")
    lengths = {shape[-1] for shape in shapes.values()}
    if len(lengths) > 1:
        raise InputError(f"The numbers of rows differ: {found}; put the rows on the last axis.")
    if lengths == {0}:
        raise InputError(f"{' and '.join(shapes)} are empty; give at least one labelled row.")
    try:
        (np if on_host else jnp).broadcast_shapes(*shapes.values())
    except ValueError:
        raise InputError(f"The batch axes differ: {found}; make them broadcast.") from None
