"""What a back end is asked to sample."""

import dataclasses
import math
import operator
from typing import Any, Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.export import is_symbolic_dim
from jax.typing import ArrayLike

from dirwrap.sampling import bits

Design = Literal["independent", "lattice"]

_LARGEST_COUNT = 2**31 - 1
_PLANNED_ROWS = 64


class Parameters(NamedTuple):
    """Float32 values, one for each class of each row."""

    alpha: Array
    log_floor: Array | None
    operands: tuple[Array, ...] = ()  # whatever else a statistic reads, such as cotangents

    def expanded(self) -> "Parameters":
        """The parameters with a shared row of floors repeated for every row of α."""
        return jax.tree.map(lambda x: jnp.broadcast_to(x, self.alpha.shape), self)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Request:
    """A request for draws. α is `[rows, classes]`, and the other parameters broadcast to it.

    Class `c` of row `r` has the counter `(first_row + r) * classes + c`, so its random words do not
    depend on the back end, the tiling or the sharding. With a `stride`, independent draw `m` is the
    first draw of the counter `m * stride` further on. That gives the same draws as repeating the
    rows would, which `dirwrap.random` needs.
    """

    seed: bits.Seed
    first_row: Array
    parameters: Parameters
    num_samples: int = dataclasses.field(metadata={"static": True})
    design: Design = dataclasses.field(metadata={"static": True})
    stride: int | None = dataclasses.field(default=None, metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of draws, rows and classes."""
        num_rows, num_classes = self.parameters.alpha.shape
        return self.num_samples, num_rows, num_classes


def as_request(
    key: Array, alpha: ArrayLike, num_samples: int, log_floor: ArrayLike | None, design: Design
) -> Request:
    """Check a sampler's arguments, and flatten their batch axes into rows."""
    if design not in get_args(Design):
        raise ValueError(f"design is {design!r}; use one of {get_args(Design)}.")
    num_samples = operator.index(num_samples)
    alpha = jnp.asarray(alpha, jnp.float32)
    check_classes(alpha)
    if not is_symbolic_dim(alpha.size) and alpha.size > _LARGEST_COUNT:
        raise ValueError(f"alpha has {alpha.size} entries; split it into parts below 2**31.")
    if not 1 <= num_samples <= _LARGEST_COUNT:
        raise ValueError(f"num_samples is {num_samples}; use a whole number from 1 to 2**31 - 1.")
    matrix = (math.prod(alpha.shape[:-1]), alpha.shape[-1])
    floor = None
    if log_floor is not None:
        floor = jnp.asarray(log_floor, jnp.float32)
        try:
            # Rows that share their floors need no copy each.
            shared = floor.ndim <= alpha.ndim and math.prod(floor.shape[:-1]) == 1
            shape = (*floor.shape[:-1], matrix[1]) if shared else alpha.shape
            floor = jnp.broadcast_to(floor, shape).reshape(-1, matrix[1])
        except ValueError:
            raise ValueError(
                f"log_floor has shape {floor.shape}, which does not broadcast to alpha's "
                f"{alpha.shape}; give one value, one a class, or one an entry."
            ) from None
    seed = jax.random.bits(key, (2,), jnp.uint32)
    parameters = Parameters(alpha.reshape(matrix), floor)
    request = Request((seed[0], seed[1]), jnp.uint32(0), parameters, num_samples, design)
    if jax.sharding.get_abstract_mesh().manual_axes:
        # Inside `shard_map`, a loop's inputs and outputs must agree on whether they vary among the
        # devices. The barrier marks every array as varying if any of them is.
        request = jax.lax.optimization_barrier(request)
    return request


def check_classes(alpha: Array) -> None:
    """Raise an error unless α has a last axis with at least one class."""
    if alpha.ndim == 0 or alpha.shape[-1] == 0:
        raise ValueError(f"alpha has shape {alpha.shape}; put the classes on its last axis.")


def result_dtype(*arrays: ArrayLike) -> Any:
    """Float64 if JAX has it enabled and none of the arrays is a shorter float, or else float32."""
    kinds = [jax.typeof(leaf) for leaf in jax.tree.leaves(arrays)]
    is_short = any(jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize < 8 for x in kinds)
    return jnp.float32 if is_short else jax.dtypes.canonicalize_dtype(float)


def planned_rows(num_rows: int) -> int:
    """The number of rows to size the tiles for, since under `jax.export` it may be symbolic."""
    return _PLANNED_ROWS if is_symbolic_dim(num_rows) else num_rows
