"""Data parallelism: rows are divided among all the devices of a `jax.sharding` mesh."""

import contextlib
import functools
import inspect
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as Spec

from dirwrap._compat import get_mesh
from dirwrap._jit import outside_trace

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")


def traced_mesh(*arrays: Any) -> AbstractMesh:
    """The mesh that `jax.set_mesh` entered, or else the mesh of one of the traced arrays."""
    meshes = [jax.typeof(array).sharding.mesh for array in jax.tree.leaves(arrays)]
    current = jax.sharding.get_abstract_mesh()
    return next((mesh for mesh in (current, *meshes) if not mesh.empty), current)


def rows_follow(
    name: str, *, offset: int | None = 0, keep_last: bool = True
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator that shards a function's results in the same way as its argument `name`.

    On a mesh with explicit axes, JAX must be told the sharding of every intermediate array. The
    decorated function runs with automatic axes instead, so only its results need a sharding. On any
    other mesh, and without one, the decorator does nothing.

    Args:
        name: The argument whose sharding the results take.
        offset: The axis of a result that matches the argument's first axis. `None` matches their
            last axes instead.
        keep_last: False if the results lack the argument's last axis, such as its classes.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            arguments = signature.bind(*args, **kwargs).arguments
            leaves, structure = jax.tree.flatten(arguments)
            traced = {i: leaf for i, leaf in enumerate(leaves) if isinstance(leaf, jax.Array)}
            mesh = traced_mesh(traced)
            if not mesh.explicit_axes:
                return function(*args, **kwargs)

            def run(traced: dict[int, jax.Array]) -> R:
                filled = [traced.get(i, leaf) for i, leaf in enumerate(leaves)]
                return function(**jax.tree.unflatten(structure, filled))  # type: ignore[call-arg]

            given = arguments[name]
            spec = jax.typeof(given).sharding.spec if isinstance(given, jax.Array) else ()
            spec = tuple(spec) if keep_last else tuple(spec)[:-1]

            def spec_of(result: jax.ShapeDtypeStruct) -> Spec:
                skipped = result.ndim - len(spec) if offset is None else offset
                return Spec(*((None,) * skipped + spec)[: result.ndim])

            with jax.sharding.use_abstract_mesh(mesh):
                automatic = functools.partial(jax.sharding.auto_axes, run, axes=mesh.explicit_axes)
                shapes = jax.eval_shape(automatic(out_sharding=Spec()), traced)
                return automatic(out_sharding=jax.tree.map(spec_of, shapes))(traced)

        return call

    return decorate


def using_mesh(*arrays: Any) -> AbstractContextManager:
    """A context that enters the current mesh, or that of the arrays, with automatic axes.

    It does nothing inside a trace, or when there is only one device.
    """
    if outside_trace():
        for mesh in (get_mesh(), *(one.mesh for one in _shardings(arrays))):
            if isinstance(mesh, Mesh) and mesh.size > 1:
                types = (AxisType.Auto,) * len(mesh.axis_names)
                return jax.set_mesh(Mesh(mesh.devices, mesh.axis_names, types))
    return contextlib.nullcontext()


def to_host(tree: T) -> T:
    """Copy a pytree's JAX arrays to NumPy, gathering any parts that other processes hold."""

    def fetch(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array) and not leaf.is_fully_addressable:
            return multihost_utils.process_allgather(leaf, tiled=True)
        return np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf

    return jax.tree.map(fetch, tree, is_leaf=lambda node: isinstance(node, list))


def shard_like(tree: T, *arrays: Any) -> T:
    """Shard the rows of each array in `tree` like those of the first sharded array in `arrays`."""
    for sharding in _shardings(arrays):
        rows = NamedSharding(sharding.mesh, Spec(*sharding.spec[:1]))
        return jax.device_put(to_host(tree), rows)
    return tree


def _shardings(arrays: Sequence[Any]) -> list[NamedSharding]:
    found = [x.sharding for x in arrays if outside_trace() and isinstance(x, jax.Array)]
    return [one for one in found if isinstance(one, NamedSharding)]


def split_rows(tree: T) -> T:
    """Inside a trace, divide each array's first axis among the devices."""
    mesh = traced_mesh(tree)
    if count_devices(mesh) == 1:
        return tree
    return jax.lax.with_sharding_constraint(tree, NamedSharding(mesh, Spec(mesh.auto_axes)))


def count_devices(mesh: AbstractMesh) -> int:
    """The number of devices among which dirwrap may divide the rows.

    Axes that `shard_map` has made manual do not count, since the caller has already used them.
    """
    return math.prod(mesh.shape[axis] for axis in mesh.auto_axes)
