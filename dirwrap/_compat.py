"""The parts of JAX that have moved between 0.7.2, which Google Colab ships, and today's releases.

Each name here is today's, with a fallback to where an older release kept the same thing.
"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.experimental
import jax.extend.core


def _from_core(name: str) -> Any:
    return getattr(jax.extend.core, name, None) or getattr(jax.core, name)


get_opaque_trace_state = _from_core("get_opaque_trace_state")
jaxprs_in_params = _from_core("jaxprs_in_params")
unmapped_aval = _from_core("unmapped_aval")

enable_x64 = getattr(jax, "enable_x64", None) or jax.experimental.enable_x64  # type: ignore[attr-defined]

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
