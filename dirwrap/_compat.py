"""The parts of JAX that have moved between the oldest supported release and the newest.

Each name here is today's, with a fallback to where an older release kept the same thing.
"""

from collections.abc import Sequence
from types import ModuleType
from typing import Any

import jax
import jax.experimental
import jax.extend.core


def _moved(name: str, new_home: ModuleType, old_home: ModuleType) -> Any:
    return getattr(new_home if hasattr(new_home, name) else old_home, name)


enable_x64 = _moved("enable_x64", jax, jax.experimental)
get_opaque_trace_state = _moved("get_opaque_trace_state", jax.extend.core, jax.core)
jaxprs_in_params = _moved("jaxprs_in_params", jax.extend.core, jax.core)
unmapped_aval = _moved("unmapped_aval", jax.extend.core, jax.core)


if hasattr(jax.sharding, "get_mesh"):
    get_mesh = jax.sharding.get_mesh
else:
    from jax._src.mesh import get_concrete_mesh as get_mesh  # noqa: F401


def apply_equation(equation: jax.extend.core.JaxprEqn, inputs: Sequence[Any]) -> Any:
    """Evaluate one equation of a jaxpr on these inputs."""
    params: Any = equation.primitive.get_bind_params(equation.params)
    # Older releases pass the functions that an equation calls ahead of its inputs.
    functions, params = params if isinstance(params, tuple) else ((), params)
    with equation.ctx.manager:
        return equation.primitive.bind(*functions, *inputs, **params)
