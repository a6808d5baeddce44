"""Inspect and evaluate the jaxpr of a user's function of one draw."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core

from dirwrap._compat import apply_equation, jaxprs_in_params
from dirwrap.sampling.backends.xla_tile import LONGEST_UNROLLED


def width(jaxpr: core.Jaxpr) -> int:
    """The size of the largest array that depends on the function's arguments."""

    def largest(equation: core.JaxprEqn) -> int:
        inner = (one for part in jaxprs_in_params(equation.params) for one in part.eqns)
        own = (math.prod(getattr(out.aval, "shape", ())) for out in equation.outvars)
        return max((*own, *map(largest, inner)), default=0)

    dependent, found = set(map(id, jaxpr.invars)), 0
    for equation in jaxpr.eqns:
        if dependent.intersection(map(id, equation.invars)):
            dependent.update(map(id, equation.outvars))
            found = max(found, largest(equation))
    return found


def run_on_cpu(jaxpr: core.Jaxpr, constants: Sequence[Array], *arguments: Array) -> list[Array]:
    """Like `jax.core.eval_jaxpr`, but with sums of vectors rewritten to run faster on a CPU.

    XLA passes a sum, together with the arithmetic that feeds it, to a library that runs one
    operation at a time. For an entropy, that takes as long as making the draws.
    """
    known = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *arguments), strict=True))

    def read(atom: Any) -> Any:
        return atom.val if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        inputs = [*map(read, equation.invars)]
        results = (
            fused_sum(*inputs) if _sums_a_vector(equation) else apply_equation(equation, inputs)
        )
        results = results if equation.primitive.multiple_results else [results]
        known.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _sums_a_vector(equation: core.JaxprEqn) -> bool:
    if equation.primitive is not lax.reduce_sum_p or equation.params["axes"] != (0,):
        return False
    summed: Any = equation.invars[0].aval
    return summed.ndim == 1 and summed.size > 1 and summed.dtype in (jnp.float32, jnp.float64)


@jax.custom_jvp
def fused_sum(vector: Array) -> Array:
    """Sum a vector in a form that leaves the arithmetic before it in one compiled loop."""
    if len(vector) <= LONGEST_UNROLLED:
        return functools.reduce(jnp.add, vector)
    return lax.optimization_barrier(vector).sum()


@fused_sum.defjvp
def fused_sum_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    return fused_sum(*primals), tangents[0].sum()  # reverse mode would pad each slice
