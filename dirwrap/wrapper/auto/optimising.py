"""Find the most probable values of a few parameters: SciPy's L-BFGS-B on JAX's gradients."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import scipy  # its submodules load on first use, so scoring never imports the optimisers
from jax import Array
from jax.flatten_util import ravel_pytree

from dirwrap._jit import jit_full_precision
from dirwrap._mesh import to_host

T = TypeVar("T")


def most_probable(losses: Callable[..., Array], start: T, lowest: T, shared: Any, rows: Any) -> T:
    """Minimise the sum of the rows' losses, under a standard normal prior on each parameter.

    Args:
        losses: `losses(parameters, shared, *rows)` gives each row's negative log-likelihood.
        start, lowest: Pytrees of the parameters' first values and lower bounds.
        shared: A pytree that all rows share.
        rows: A tuple of pytrees, whose leaves have the rows on their first axis.
    """
    size = len(jax.tree.leaves(rows)[0])
    # Padding to a power of four lets tables of similar size share one compilation.
    length = 4 ** max(((size - 1).bit_length() + 1) // 2, 4)
    # Beyond a million numbers, the padding would cost more than a compilation.
    if length * max(leaf[0].size for leaf in jax.tree.leaves(rows)) > 2**20:
        length = size
    padded = jax.tree.map(lambda x: np.resize(x, (length, *x.shape[1:])), rows)
    arguments = jax.device_put((start, shared, padded, np.arange(length) < size))

    def objective(flat: np.ndarray) -> tuple[Any, Any]:
        value, gradient = to_host(_gradient(flat.astype(np.float32), *arguments, losses=losses))
        return value + flat @ flat / 2, gradient + flat

    leaves, structure = jax.tree.flatten(start)
    bounds = scipy.optimize.Bounds(np.hstack(jax.tree.leaves(lowest)), np.inf)
    options = {"maxiter": 60, "ftol": 1e-7}
    found = scipy.optimize.minimize(
        objective, np.hstack(leaves), jac=True, bounds=bounds, options=options
    )
    parts = np.split(found.x.astype(np.float32), np.cumsum([np.size(x) for x in leaves])[:-1])
    return jax.tree.unflatten(structure, map(np.reshape, parts, map(np.shape, leaves)))


@jit_full_precision("losses")
def _gradient(
    flat: Any, like: Any, shared: Any, rows: Any, real: Array, *, losses: Callable[..., Array]
) -> tuple[Array, Array]:
    unravel = ravel_pytree(like)[1]
    total = functools.partial(jnp.sum, where=real)
    return jax.value_and_grad(lambda flat: total(losses(unravel(flat), shared, *rows)))(flat)
