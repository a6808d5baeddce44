"""How dirwrap compiles: wide vectors and full precision, without a process-wide flag."""

import functools
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import ParamSpec, TypeVar

import jax

from dirwrap._compat import get_opaque_trace_state

P = ParamSpec("P")
R = TypeVar("R")

# XLA stops at 256 bits unless asked. Processors without 512-bit vectors ignore the request.
COMPILER_OPTIONS = {"xla_cpu_prefer_vector_width": 512}
# On a GPU, XLA would take far longer to tune its own matrix products than `fit` takes to run.
_OWN_OPTIONS = {"xla_gpu_enable_triton_gemm": False}

# Names load lazily, so this module may first be imported in the middle of a trace.
with jax.core.eval_context():
    _UNTRACED = get_opaque_trace_state()


def outside_trace() -> bool:
    """Whether no JAX transformation, such as `jit`, `vmap` or `grad`, is running this code."""
    return get_opaque_trace_state() == _UNTRACED


def full_precision() -> AbstractContextManager:
    """Trace matrix products in float32. An accelerator's default rounds them to 16 bits or so."""
    return jax.default_matmul_precision("highest")


def wide_jit(*static_argnames: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Like `jax.jit`, in full precision. JAX takes compiler options on outermost calls only."""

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
