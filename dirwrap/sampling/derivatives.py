"""The back ends' results as differentiable functions of a request."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import Array

from dirwrap.sampling import backends
from dirwrap.sampling.backends import Implementation, xla
from dirwrap.sampling.request import Parameters, Request
from dirwrap.sampling.statistics import Gradient, Statistic, Terms


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def draws(implementation: Implementation | None, kept: int, request: Request) -> Array:
    """The first `kept` classes of all draws, `[num_samples, rows, kept]`."""
    if not request.parameters.alpha.size:
        return jnp.zeros((request.num_samples, 0, kept), jnp.float32)
    return backends.draws(implementation, request, kept)


@draws.defjvp
def _draws_jvp(
    implementation: Implementation | None,
    kept: int,
    primals: tuple[Request],
    tangents: tuple[Request],
) -> tuple[Array, Array]:
    (request,), (change,) = primals, tangents
    points = draws(implementation, request.shape[-1], request)
    changes = tuple(jax.tree.leaves(change.parameters))
    return points[..., :kept], xla.tangent(request, points, changes)[..., :kept]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 1))
def totals(implementation: Implementation | None, statistic: Statistic, request: Request) -> Terms:
    """Each term summed over the draws. The gradient makes the draws again, so none is stored."""
    return backends.totals(implementation, statistic, request)


def _totals_forward(
    implementation: Implementation | None, statistic: Statistic, request: Request
) -> tuple[Terms, Request]:
    return totals(implementation, statistic, request), request


def _totals_backward(
    implementation: Implementation | None, statistic: Statistic, request: Request, cotangents: Terms
) -> tuple[Request]:
    parameters = request.parameters._replace(operands=cotangents[: statistic.num_smooth_terms])
    floor = parameters.log_floor
    gradient = Gradient(statistic, in_floor=floor is not None)
    by_alpha, *by_floor = backends.totals(
        implementation, gradient, dataclasses.replace(request, parameters=parameters)
    )
    if floor is not None:
        floor = by_floor[0].sum(axis=0, keepdims=True) if len(floor) == 1 else by_floor[0]
    nothing = jax.tree.map(lambda _: None, request)
    return (dataclasses.replace(nothing, parameters=Parameters(by_alpha, floor)),)


totals.defvjp(_totals_forward, _totals_backward)
