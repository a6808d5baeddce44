"""The back ends' results as functions that JAX can differentiate, repeatedly and in both modes.

The derivative of a sum over the draws is another such sum, which makes the same draws again. So
no derivative stores them.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from dirwrap._jit import full_precision
from dirwrap.sampling import backends, pathwise
from dirwrap.sampling.backends import Implementation, streaming, xla
from dirwrap.sampling.backends.streaming import DrawnTile, Operands, Step
from dirwrap.sampling.linear import linear
from dirwrap.sampling.request import Parameters, Request
from dirwrap.sampling.simplex import Field
from dirwrap.sampling.statistics import Gradient, Statistic, Summand, Terms

# Takes the request with its operands, and the cotangents of the sums. Returns the cotangents of the
# operands.
_Backward = Callable[[tuple[Request, Operands], Operands], Operands]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def draws(
    implementation: Implementation | None, field: Field, kept: int, request: Request
) -> Array:
    """A field of the first `kept` classes of all draws, `[num_samples, rows, kept]`."""
    if request.parameters.alpha.size == 0:
        return jnp.zeros((request.num_samples, 0, kept), jnp.float32)
    return _reusing_trace(backends.draws, (0, 2, 3), implementation, request, kept, field)


@draws.defjvp
def _draws_jvp(
    implementation: Implementation | None,
    field: Field,
    kept: int,
    primals: tuple[Request],
    tangents: tuple[Request],
) -> tuple[Array, Array]:
    (request,), (change,) = primals, tangents
    value = draws(implementation, field, request.shape[-1], request)
    point = jnp.exp(value) if field == "log_point" else value

    def move(tile: xla.XlaTile) -> Array:
        draw = xla.whole(tile, lax.stop_gradient(request))
        own, changes = jax.tree.map(tile.arrange, (request.parameters, change.parameters))
        moves = pathwise.moves(pathwise.slopes(tile, draw, own), changes)
        return pathwise.tangent(tile, field, point, moves)

    return value[..., :kept], xla.on_one_tile(move, request)[..., :kept]


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def totals(implementation: Implementation | None, summand: Summand, request: Request) -> Terms:
    """Each term summed over the draws, `[rows, classes]`."""
    return _reusing_trace(backends.totals, (0, 1), implementation, summand, request)


@functools.partial(totals.defjvp, symbolic_zeros=True)
def _totals_jvp(
    implementation: Implementation | None,
    summand: Summand,
    primals: tuple[Request],
    tangents: tuple[Request],
) -> tuple[Terms, Terms]:
    (request,), (change,) = primals, tangents
    value, changes = totals(implementation, summand, request), _drop_zeros(change.parameters)
    changes = jax.tree.map(lambda x: jnp.broadcast_to(x, request.shape[1:]), changes)
    in_alpha, in_floor = changes.alpha is not None, changes.log_floor is not None

    def step(drawn: DrawnTile, operands: Operands) -> Operands:
        tile, own = drawn.tile, jax.tree.map(drawn.tile.arrange, operands.rows)
        draw = pathwise.follow(tile, drawn.draw, own)
        if summand.sloped:
            draw = draw._replace(slopes=pathwise.slopes(tile, drawn.draw, own))
        terms = summand.terms(tile, draw, own.operands)
        counted = (tile.restore(jnp.where(drawn.counted, term, 0)) for term in terms)
        return Operands(tuple(term.sum(axis=0) for term in counted))

    def backward(fixed: tuple[Request, Operands], cotangents: Operands) -> Operands:
        """Add up the statistic's hand-written gradient, which every back end can do."""
        assert isinstance(summand, Statistic)
        request, operands = fixed
        parameters = operands.rows._replace(operands=cotangents.rows[: summand.num_smooth_terms])
        by_alpha, *by_floor = totals(
            implementation,
            Gradient(summand, in_floor),
            dataclasses.replace(request, parameters=parameters),
        )
        gradients: Any = by_alpha if in_alpha else None, by_floor[0] if in_floor else None
        return Operands(Parameters(*gradients))

    moved = _tangent(
        Step(step),
        lax.stop_gradient(request),
        Operands(request.parameters.expanded()),
        Operands(changes),
        like=Operands(value),
        backward=backward if isinstance(summand, Statistic) else None,
    )
    return value, moved.rows


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def sums(step: Step, request: Request, operands: Operands) -> Operands:
    """A differentiable `streaming.sums`.

    Only the operands have derivatives, so callers pass α and the floor among them.
    """
    return streaming.sums(step, request, operands)


@functools.partial(sums.defjvp, symbolic_zeros=True)
def _sums_jvp(
    step: Step, primals: tuple[Request, Operands], tangents: tuple[Request, Operands]
) -> tuple[Operands, Operands]:
    value = sums(step, *primals)
    return value, _tangent(step, *primals, _drop_zeros(tangents[1]), like=value)


def _tangent(
    step: Step,
    request: Request,
    operands: Operands,
    changes: Operands,
    *,
    like: Operands,
    backward: _Backward | None = None,
) -> Operands:
    """The change in `sums`. `changes` has `None` in place of each operand that stays fixed."""
    is_moving = jax.tree.map(lambda _, change: change is not None, operands, changes)

    def of_moving(drawn: DrawnTile, operands: Operands) -> tuple[Callable, Operands]:
        def function(moving: Operands) -> Operands:
            merged = jax.tree.map(lambda old, new: old if new is None else new, operands, moving)
            return step.function(drawn, merged)

        return function, jax.tree.map(lambda x, moves: x if moves else None, operands, is_moving)

    def push(function: Callable, moving: Operands, changes: Operands) -> Operands:
        return jax.jvp(function, (moving,), (changes,))[1]

    def pull(function: Callable, moving: Operands, cotangents: Operands) -> Operands:
        return jax.vjp(function, moving)[1](cotangents)[0]

    def add_up(derive: Callable, fixed: tuple[Request, Operands], vectors: Operands) -> Operands:
        def derived(drawn: DrawnTile, pairs: Operands) -> Operands:
            operands, vectors = map(Operands._make, zip(*pairs, strict=True))
            return derive(*of_moving(drawn, operands), vectors)

        request, operands = fixed
        pairs = Operands._make(zip(operands, vectors, strict=True))
        return sums(Step(derived, step.width), request, pairs)

    forward, backward = functools.partial(add_up, push), backward or functools.partial(add_up, pull)
    return linear(forward, backward, (request, operands), changes, like=like)


def _reusing_trace(backend: Callable, static: tuple[int, ...], *arguments: Any) -> Any:
    """Call a back end through `jit`, so that a second call with the same types reuses the trace.

    When JAX differentiates a `jit`, it traces the function's value a second time.
    """
    # The precision and the mesh are part of the cache's key. Set them, so that both calls agree.
    with full_precision(), jax.sharding.use_abstract_mesh(jax.sharding.get_abstract_mesh()):
        return jax.jit(backend, static_argnums=static, inline=True)(*arguments)


def _drop_zeros(tangents: Any) -> Any:
    """Replace the tangent of each constant or non-float value with `None`."""
    return jax.tree.map(
        lambda x: None if isinstance(x, SymbolicZero) or x.dtype == jax.dtypes.float0 else x,
        tangents,
    )
