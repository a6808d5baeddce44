"""How dirwrap compiles its functions: with wide CPU vectors and full-precision matrix products.

The settings apply to dirwrap's own calls only. No process-wide flag is changed.
"""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ParamSpec, TypeVar

import jax

from dirwrap._compat import get_opaque_trace_state

P = ParamSpec("P")
R = TypeVar("R")

# By default XLA uses vectors of at most 256 bits. Processors without 512-bit vectors ignore this.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
# On a GPU, XLA would take far longer to tune its own matrix products than `fit` takes to run.
_OWN_OPTIONS = {"xla_gpu_enable_triton_gemm": False}

# dirwrap imports its modules on first use, which may be inside a `jit`. `eval_context` steps
# outside any such trace, so that this records the state in which nothing is being traced.
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def outside_trace() -> bool:
    """Whether no JAX transformation, such as `jit`, `vmap` or `grad`, is running this code."""
    return get_opaque_trace_state() == _UNTRACED


def full_precision() -> AbstractContextManager:
    """A context in which matrix products keep float32 precision.

    By default, a GPU or TPU rounds their factors to about 16 bits.
    """
    return jax.default_matmul_precision("highest")


def jit_full_precision(*static_argnames: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """A decorator like `jax.jit` that adds `full_precision` and dirwrap's compiler options.

    JAX accepts compiler options only on the outermost `jit`, so a call from inside another
    transformation goes without them.
    """

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @functools.wraps(function)
        def precise(*args: P.args, **kwargs: P.kwargs) -> R:
            with full_precision():
                return function(*args, **kwargs)

        jit = functools.partial(jax.jit, precise, static_argnames=static_argnames)
        outermost, nested = jit(compiler_options=COMPILER_OPTIONS | _OWN_OPTIONS), jit()

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            return (outermost if outside_trace() else nested)(*args, **kwargs)

        return call

    return decorate
