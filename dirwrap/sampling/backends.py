"""The choice among the back ends that sum over draws."""

from collections.abc import Callable
from typing import Literal

from jax import Array

from dirwrap.sampling import simplex, xla

Implementation = Literal["xla"]
Backend = Callable[[simplex.Statistic, simplex.Rows, int], tuple[Array, ...]]


def choose(implementation: Implementation | None) -> Backend:
    """The back end of that name, or the automatic choice for `None`."""
    if implementation in (None, "xla"):
        return xla.totals
    raise ValueError(f"implementation is {implementation!r}; use 'xla' or None.")
