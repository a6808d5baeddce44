"""The mean of any function of a draw."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.extend import core
from jax.typing import ArrayLike

from dirwrap._jit import jit_full_precision
from dirwrap._mesh import rows_follow, traced_mesh
from dirwrap.sampling import derivatives, pathwise, traced
from dirwrap.sampling.backends.streaming import DrawnTile, Operands, Step
from dirwrap.sampling.backends.xla_tile import XlaTile
from dirwrap.sampling.request import Design, as_request, check_classes, result_dtype
from dirwrap.sampling.tile import DRAWS, ROWS


def dirichlet_expectation(
    key: Array,
    function: Callable[..., Any],
    alpha: ArrayLike,
    num_samples: int,
    *,
    args: Sequence[Any] = (),
    log_floor: ArrayLike | None = None,
    design: Design = "lattice",
    log_space: bool = False,
) -> Any:
    """The mean of `function(draw, *args)` over draws from `Dirichlet(alpha)`.

    The draws are those of `sample_dirichlet` with the same key and design, but none is stored:
    neither this function's memory nor that of its derivatives grows with their number. It has
    first and second derivatives in `alpha`, `log_floor`, `args` and whatever `function` closes
    over, in forward and reverse mode. Derivatives hold each draw's noise fixed, so a step function
    such as `draw[0] > 0.5` gets a gradient of zero.

    Args:
        key: A JAX random key.
        function: Takes one draw, `[C]`, and one row of each of `args`, and returns a pytree of
            arrays. JAX must be able to trace it. As with `jax.jit`, each new function object is
            compiled again.
        alpha: Concentrations, `[*batch, C]`. A row with a negative or NaN entry has NaN draws.
        num_samples: The number of draws. Static under `jit`.
        args: A tuple of pytrees, whose arrays all begin with the axes `batch`. For a value that
            all rows share, close over it.
        log_floor: A lower limit on each log-gamma variate, which broadcasts to `alpha`. `None`
            gives the plain Dirichlet distribution.
        design: `"lattice"` spreads a row's draws evenly, which gives less error in less time than
            `"independent"`. Static under `jit`.
        log_space: Give `function` the draw's logarithm, which stays finite where a draw from a
            small α underflows to 0. Static under `jit`.

    Returns:
        `function`'s pytree, with the axes `batch` in front of each array. Booleans and whole
        numbers are averaged as floats.

    Example:
        >>> def summary(draw, prices):
        ...     return {"cost": draw @ prices, "first_leads": draw[0] > draw[1]}
        >>> alpha, prices = jnp.array([[2.0, 1.0], [1.0, 3.0]]), jnp.array([[3.0, 0.0], [4.0, 8.0]])
        >>> means = dirichlet_expectation(jax.random.key(0), summary, alpha, 10_000, args=(prices,))
        >>> print(*(f"{x:.2f}" for x in (*means["cost"], means["first_leads"][0])))
        2.00 7.00 0.75
    """
    if not isinstance(args, tuple | list):
        raise ValueError(f"args is a {type(args).__name__}; give a tuple, such as args=(x,).")
    alpha, args = jnp.asarray(alpha), jax.tree.map(jnp.asarray, tuple(args))
    check_classes(alpha)
    batch = alpha.shape[:-1]
    for path, leaf in jax.tree.leaves_with_path(args):
        if leaf.shape[: len(batch)] != batch:
            raise ValueError(
                f"args{jax.tree_util.keystr(path)} has shape {leaf.shape}, which does not begin "
                f"with alpha's batch axes, {batch}; give one entry a row, or let the function "
                "close over a value that all rows share."
            )
    in_shard_map = bool(jax.sharding.get_abstract_mesh().manual_axes)
    if in_shard_map:
        # The barrier marks every input as varying among the devices if any of them is. The function
        # must be traced with those types, because the draws will have them.
        key, alpha, log_floor, args = lax.optimization_barrier((key, alpha, log_floor, args))

    def one_row(x: Any, dtype: Any = None) -> Any:
        like = functools.partial(jnp.zeros_like, x) if in_shard_map else jax.ShapeDtypeStruct
        return like(shape=x.shape[len(batch) :], dtype=dtype or x.dtype)

    # Tracing turns what the function closes over into arguments, which can have derivatives.
    closed, results = jax.make_jaxpr(function, return_shape=True)(
        one_row(alpha, result_dtype(alpha)), *jax.tree.map(one_row, args)
    )
    explicit_axes = traced_mesh(key, alpha, log_floor, args, closed.consts).explicit_axes
    means = _average(
        key,
        jnp.asarray(alpha),
        log_floor,
        jax.tree.leaves(args),
        closed.consts,
        integrand=_Integrand(closed.jaxpr, log_space, explicit_axes),
        num_samples=num_samples,
        design=design,
    )
    return jax.tree.unflatten(jax.tree.structure(results), means)


@dataclasses.dataclass(frozen=True)
class _Integrand:
    """A user's function, free of arrays and so static under `jit`."""

    jaxpr: core.Jaxpr
    log_space: bool
    explicit_axes: tuple  # of the mesh on which it was traced

    def __call__(self, tile: XlaTile, *inputs: Array) -> list[Array]:
        """The function's results for its constants, one draw and one row's arguments."""
        cut = len(self.jaxpr.constvars)

        def run(*inputs: Array) -> list[Array]:
            evaluate = traced.run_on_cpu if tile.on_cpu else jax.core.eval_jaxpr
            return evaluate(self.jaxpr, inputs[:cut], *inputs[cut:])

        if not self.explicit_axes:
            return run(*inputs)
        # The sampler runs with automatic mesh axes, but the jaxpr was traced with explicit ones.
        variables: Any = (*self.jaxpr.constvars, *self.jaxpr.invars)
        specs = tuple(variable.aval.sharding.spec for variable in variables)
        return jax.sharding.explicit_axes(run, axes=self.explicit_axes, in_sharding=specs)(*inputs)

    def add(self, dtype: Any, drawn: DrawnTile, operands: Operands) -> Operands:
        """The sums of the function's results over the tile's draws."""
        tile, ((parameters, args), constants) = drawn.tile, operands
        draw = pathwise.follow(tile, drawn.draw, jax.tree.map(tile.arrange, parameters))
        points = draw.log_point if self.log_space else draw.point

        def one(point: Array, counted: Array, args: list[Array]) -> list[Array]:
            results = self(tile, *constants, point.astype(dtype), *args)
            return [jnp.where(counted[0], _as_summable(x, dtype), 0) for x in results]

        # Map over the rows and draws without moving those axes. The tile's order was chosen so that
        # its loops vectorise.
        row_axis = tile.order.index(ROWS)
        draw_axis = [axis for axis in tile.order if axis != ROWS].index(DRAWS)

        def row(points: Array, counted: Array, args: list[Array]) -> list[Array]:
            results = jax.vmap(one, (draw_axis, draw_axis, None))(points, counted, args)
            return [x.sum(axis=0) for x in results]

        return Operands(jax.vmap(row, (row_axis, row_axis, 0))(points, drawn.counted, args))


@jit_full_precision("integrand", "num_samples", "design")
@rows_follow("alpha", keep_last=False)
def _average(
    key: Array,
    alpha: Array,
    log_floor: ArrayLike | None,
    args: list[Array],
    constants: list[Array],
    *,
    integrand: _Integrand,
    num_samples: int,
    design: Design,
) -> list[Array]:
    request, dtype = as_request(key, alpha, num_samples, log_floor, design), result_dtype(alpha)
    batch, num_rows = alpha.shape[:-1], request.shape[1]
    if num_rows == 0:
        kinds: Any = (out.aval for out in integrand.jaxpr.outvars)
        return [_as_summable(jnp.zeros((*batch, *x.shape), x.dtype), dtype) for x in kinds]
    rows = [x.reshape(num_rows, *x.shape[len(batch) :]) for x in args]
    operands = Operands((request.parameters.expanded(), rows), constants)
    step = Step(functools.partial(integrand.add, dtype), traced.width(integrand.jaxpr))
    totals = derivatives.sums(step, lax.stop_gradient(request), operands).rows
    return [total.reshape(batch + total.shape[1:]) / num_samples for total in totals]


def _as_summable(x: Array, dtype: Any) -> Array:
    """Widen booleans, integers and 16-bit floats, which would overflow or lose digits in a sum."""
    x = jnp.asarray(x)
    is_wide = jnp.issubdtype(x.dtype, jnp.inexact) and x.dtype.itemsize >= 4
    return x.astype(x.dtype if is_wide else dtype)
