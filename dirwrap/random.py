"""Faster replacements for `jax.random`'s gamma, beta and Dirichlet samplers.

They take the same arguments and give the same shapes and dtypes, but a key gives different draws.
All are differentiable in their parameters to any order, in forward and reverse mode.

The draws are approximate: the CDF of each gamma variate is within 6e-5 of the true one. The
arithmetic is float32 for every dtype, so a float64 result underflows much later but is no more
precise. A parameter that is negative or NaN gives NaN.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.export import is_symbolic_dim
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike, DTypeLike

from dirwrap import _mesh
from dirwrap._jit import jit_full_precision
from dirwrap.sampling import api, derivatives
from dirwrap.sampling.request import Request, as_request, check_classes

__all__ = ["beta", "dirichlet", "gamma", "logdirichlet", "loggamma"]

Method = Literal["exact", "approximate"]
_Shape = Sequence[int] | None
_Sharding = NamedSharding | PartitionSpec | None


def gamma(
    key: Array,
    a: ArrayLike,
    shape: _Shape = None,
    dtype: DTypeLike | None = None,
    *,
    method: Method = "exact",
    out_sharding: _Sharding = None,
) -> Array:
    """Draw from Gamma(a), whose density is proportional to `x**(a - 1) · exp(-x)`.

    Args:
        key: A JAX random key.
        a: Shape parameters that broadcast to `shape`. Where one is 0, so is the draw.
        shape: The shape of the result. `None` takes the shape of `a`.
        dtype: A float dtype. `None` is float64 if JAX has it enabled, and otherwise float32.
        method: Accepted to match `jax.random`. Both values give the same approximate draws.
        out_sharding: The result's sharding, on a mesh with explicit axes.

    Returns:
        Draws of that shape and dtype.

    Example:
        >>> print(f"{gamma(jax.random.key(0), 2.5, (100_000,)).mean():.1f}")
        2.5
    """
    _check_method(method)
    return _call(_gamma, key, (a,), shape, dtype, out_sharding)


def loggamma(
    key: Array,
    a: ArrayLike,
    shape: _Shape = None,
    dtype: DTypeLike | None = None,
    *,
    method: Method = "exact",
    out_sharding: _Sharding = None,
) -> Array:
    """Draw the logarithm of a Gamma(a) variate. It is finite for every positive `a`.

    Args:
        key: A JAX random key.
        a: Shape parameters that broadcast to `shape`.
        shape: The shape of the result. `None` takes the shape of `a`.
        dtype: A float dtype. `None` is float64 if JAX has it enabled, and otherwise float32.
        method: Accepted to match `jax.random`. Both values give the same approximate draws.
        out_sharding: The result's sharding, on a mesh with explicit axes.

    Returns:
        Natural logarithms of that shape and dtype.

    Example:
        >>> print(f"{loggamma(jax.random.key(0), 1e-3, (100_000,)).mean():.1e}")
        -1.0e+03
    """
    _check_method(method)
    return _call(_loggamma, key, (a,), shape, dtype, out_sharding)


def beta(
    key: Array,
    a: ArrayLike,
    b: ArrayLike,
    shape: _Shape = None,
    dtype: DTypeLike | None = None,
    *,
    method: Method = "exact",
    out_sharding: _Sharding = None,
) -> Array:
    """Draw from Beta(a, b), whose density is proportional to `x**(a - 1) · (1 - x)**(b - 1)`.

    Args:
        key: A JAX random key.
        a, b: Concentrations that broadcast to `shape`.
        shape: The shape of the result. `None` takes the shape to which `a` and `b` broadcast.
        dtype: A float dtype. `None` is float64 if JAX has it enabled, and otherwise float32.
        method: Accepted to match `jax.random`. Both values give the same approximate draws.
        out_sharding: The result's sharding, on a mesh with explicit axes.

    Returns:
        Draws from 0 to 1, of that shape and dtype.

    Example:
        >>> print(f"{beta(jax.random.key(0), 9, 3, (100_000,)).mean():.2f}")
        0.75
    """
    _check_method(method)
    return _call(_beta, key, (a, b), shape, dtype, out_sharding)


def dirichlet(
    key: Array,
    alpha: ArrayLike,
    shape: _Shape = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: _Sharding = None,
) -> Array:
    """Draw from Dirichlet(alpha), whose density is proportional to `Π x**(alpha - 1)`.

    Args:
        key: A JAX random key.
        alpha: Concentrations, `[*batch, C]`. A class with α = 0 gets exactly 0, so α may be masked.
        shape: The result's shape without its last axis. `batch` must broadcast to it, and is the
            default.
        dtype: A float dtype. `None` is float64 if JAX has it enabled, and otherwise float32.
        out_sharding: The result's sharding, on a mesh with explicit axes.

    Returns:
        Draws, `[*shape, C]`, each of which sums to 1.

    Example:
        >>> draws = dirichlet(jax.random.key(0), jnp.array([2.0, 6.0, 0.0]), (100_000,))
        >>> print(draws.shape, draws.mean(axis=0).round(2))
        (100000, 3) [0.25 0.75 0.  ]
    """
    return _call(_dirichlet, key, (alpha,), shape, dtype, out_sharding, has_classes=True)


def logdirichlet(
    key: Array,
    alpha: ArrayLike,
    shape: _Shape = None,
    dtype: DTypeLike | None = None,
    *,
    out_sharding: _Sharding = None,
) -> Array:
    """Draw the logarithm of a Dirichlet(alpha) vector. It is finite for every positive α.

    Args:
        key: A JAX random key.
        alpha: Concentrations, `[*batch, C]`. A class with α = 0 gets minus infinity.
        shape: The result's shape without its last axis. `batch` must broadcast to it, and is the
            default.
        dtype: A float dtype. `None` is float64 if JAX has it enabled, and otherwise float32.
        out_sharding: The result's sharding, on a mesh with explicit axes.

    Returns:
        Natural logarithms, `[*shape, C]`, whose exponentials sum to 1 over the last axis.

    Example:
        >>> print(logdirichlet(jax.random.key(0), jnp.full(50, 0.02), (10_000,)).mean().round())
        -50.0
    """
    return _call(_logdirichlet, key, (alpha,), shape, dtype, out_sharding, has_classes=True)


def _gamma(request: Request, dtype: Any) -> Array:
    scaled, unit = _scaled_loggamma(request, dtype)
    return (unit * jnp.exp(scaled)).astype(dtype)


def _loggamma(request: Request, dtype: Any) -> Array:
    scaled, unit = _scaled_loggamma(request, dtype)
    return _finite(scaled + jnp.log(unit), request, dtype)


def _scaled_loggamma(request: Request, dtype: Any) -> tuple[Array, Array]:
    """Return `log(variate / unit)` and the unit, α + 1.

    For a large α, the variate's own logarithm would lose the digits in which draws differ.
    """
    work = jnp.float64 if dtype == jnp.float64 else jnp.float32
    unit = lax.stop_gradient(request.parameters.alpha[None]) + 1
    return derivatives.draws(None, "log_gamma", 1, request).astype(work), unit.astype(work)


def _beta(request: Request, dtype: Any) -> Array:
    return api.points(request, dtype, kept=1)


def _dirichlet(request: Request, dtype: Any) -> Array:
    return api.points(request, dtype)


def _logdirichlet(request: Request, dtype: Any) -> Array:
    return _finite(api.log_points(request, dtype), request, dtype)


def _finite(logarithms: Array, request: Request, dtype: Any) -> Array:
    """Cast to `dtype`. A logarithm below the dtype's range becomes its lowest finite number."""
    cast = logarithms.astype(dtype)
    is_below = (cast == -jnp.inf) & (request.parameters.alpha[None] > 0)
    return jnp.where(is_below, jnp.finfo(dtype).min, cast)


def _check_method(method: Method) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method is {method!r}; use one of {get_args(Method)}.")


def _call(
    finish: Callable[[Request, Any], Array],
    key: Array,
    parameters: tuple[ArrayLike, ...],
    shape: _Shape,
    dtype: DTypeLike | None,
    out_sharding: _Sharding,
    *,
    has_classes: bool = False,
) -> Array:
    """Make the static arguments hashable, and apply the sharding."""
    dtype = jax.dtypes.canonicalize_dtype(float if dtype is None else dtype)
    if not jnp.issubdtype(dtype, jnp.floating):
        raise ValueError(f"dtype is {dtype}; use a float dtype.")
    lengths = None if shape is None else tuple(shape if np.iterable(shape) else [shape])
    sample = functools.partial(
        _sample, finish=finish, shape=lengths, dtype=dtype, has_classes=has_classes
    )
    if out_sharding is not None:
        sample = jax.sharding.auto_axes(sample, out_sharding=out_sharding)
    return sample(key, *parameters)


@jit_full_precision("finish", "shape", "dtype", "has_classes")
@_mesh.rows_follow("first", offset=None)
def _sample(
    key: Array,
    first: ArrayLike,
    second: ArrayLike | None = None,
    *,
    finish: Callable[[Request, Any], Array],
    shape: tuple[int, ...] | None,
    dtype: Any,
    has_classes: bool,
) -> Array:
    if has_classes:
        alpha = jnp.asarray(first, jnp.float32)
        check_classes(alpha)
    else:
        alpha = api.stack_classes(first) if second is None else api.stack_classes(first, second)
    batch, classes = alpha.shape[:-1], alpha.shape[-1:]
    shape = batch if shape is None else shape
    padded = (1,) * (len(shape) - len(batch)) + batch
    if len(padded) != len(shape) or any(
        n not in (1, m) for n, m in zip(padded, shape, strict=True)
    ):
        raise ValueError(
            f"The parameters have the batch shape {batch}, which does not broadcast to shape, "
            f"{shape}; end shape with those axes."
        )
    cut = _count_repeating_axes(padded, shape) if _is_on_one_device(alpha) else 0
    alpha = jnp.broadcast_to(alpha.reshape(padded[cut:] + classes), shape[cut:] + classes)
    request = as_request(key, alpha, math.prod(shape[:cut]), None, "independent")
    if request.num_samples > 1:
        if request.num_samples * alpha.size > 2**32:
            raise ValueError(f"shape is {shape}; split it into parts of up to 2**32 variates.")
        request = dataclasses.replace(request, stride=alpha.size)
    return finish(request, dtype).reshape(shape + classes if has_classes else shape)


def _count_repeating_axes(batch: tuple[int, ...], shape: tuple[int, ...]) -> int:
    """The number of leading axes of `shape` along which the parameters do not change.

    Draws along those axes share their coefficients, which saves most of the set-up.
    """
    if any(is_symbolic_dim(length) or length == 0 for length in shape):
        return 0
    return next((axis for axis, length in enumerate(batch) if length != 1), len(batch))


def _is_on_one_device(alpha: Array) -> bool:
    """Whether there is no mesh. A mesh divides rows, so on one, every variate needs its own row."""
    return _mesh.count_devices(_mesh.traced_mesh(alpha)) == 1
