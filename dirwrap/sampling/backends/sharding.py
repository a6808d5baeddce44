"""Give each device of a mesh its own rows, with the draws that one device would have made."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.export import is_symbolic_dim
from jax.sharding import PartitionSpec as Spec

from dirwrap import _mesh
from dirwrap.sampling.request import Request, planned_rows
from dirwrap.sampling.tile import ceil_div

T = TypeVar("T")


def over_devices(backend: Callable[[Request], T], request: Request, *, row_axis: int = 0) -> T:
    """Compute `backend(request)` with the rows divided among the devices.

    The back end's results have their rows on `row_axis`.
    """
    mesh = _mesh.traced_mesh(request)
    devices, axes, (_, num_rows, _) = _mesh.count_devices(mesh), mesh.auto_axes, request.shape
    if is_symbolic_dim(num_rows):
        return _in_blocks(backend, request, row_axis)
    if devices == 1:
        return backend(request)

    def local(part: Request) -> T:
        offset = lax.axis_index(axes).astype(jnp.uint32) * len(part.parameters.alpha)
        return backend(dataclasses.replace(part, first_row=part.first_row + offset))

    request = dataclasses.replace(request, parameters=request.parameters.expanded())
    padded = jax.tree.map(
        lambda x: (
            jnp.pad(x, ((0, -num_rows % devices), (0, 0)), constant_values=1) if x.ndim else x
        ),
        request,
    )
    in_specs = jax.tree.map(lambda x: Spec(axes) if x.ndim else Spec(), request)
    results = jax.shard_map(
        local,
        mesh=mesh,
        in_specs=(in_specs,),
        out_specs=Spec(*(None,) * row_axis, axes),
        axis_names=set(axes),
        check_vma=False,
    )(padded)
    return jax.tree.map(lambda x: lax.slice_in_dim(x, 0, num_rows, axis=row_axis), results)


def _in_blocks(backend: Callable[[Request], T], request: Request, row_axis: int) -> T:
    """Run a back end on blocks of a fixed size, when `jax.export` leaves the rows symbolic."""
    num_rows, parameters = request.shape[1], request.parameters.expanded()
    length = planned_rows(num_rows)

    def block(start: jax.Array) -> T:
        row = jnp.minimum(start + lax.iota(jnp.uint32, length), jnp.uint32(num_rows - 1))
        own = jax.tree.map(lambda x: x[row], parameters)
        first_row = request.first_row + start
        return backend(dataclasses.replace(request, first_row=first_row, parameters=own))

    def join(blocks: jax.Array) -> jax.Array:
        rows = lax.collapse(jnp.moveaxis(blocks, 0, row_axis), row_axis, row_axis + 2)
        return lax.slice_in_dim(rows, 0, num_rows, axis=row_axis)

    return jax.tree.map(
        join, lax.map(block, lax.iota(jnp.uint32, ceil_div(num_rows, length)) * length)
    )
