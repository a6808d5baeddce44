"""A faster, less optimising compiler, which every test file gets unless it is marked `optimised`.

The files that test the values and derivatives of compiled functions, or known compiler faults, must
see the machine code that users get. They use this compiler only for tests of shapes, dtypes and
transformations, and for a reference to compare with.
"""

import contextlib
import functools

import jax
import pytest
from jax._src import compiler  # JAX has no public way to set options for nested calls

_UNOPTIMISED = {"xla_backend_optimization_level": 0, "xla_cpu_parallel_codegen_split_count": 1}
# XLA's older code generator starts far faster on each loop. Newer releases have dropped it.
_OLDER_GENERATOR = {"xla_cpu_use_fusion_emitters": False}


@functools.cache
def _options():
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: 0, compiler_options=_OLDER_GENERATOR).lower().compile()
    except jax.errors.JaxRuntimeError:
        return _UNOPTIMISED
    return _UNOPTIMISED | _OLDER_GENERATOR


@contextlib.contextmanager
def quick_compiling():
    """Compile several times as fast, into code that runs up to fifty times as slowly.

    It also decorates a test, as `@quick_compiling()`.
    """
    quick, usual = _options(), compiler.get_compile_options

    def with_quick_options(*args, env_options_overrides=None, **kwargs):
        return usual(*args, env_options_overrides=(env_options_overrides or {}) | quick, **kwargs)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(compiler, "get_compile_options", with_quick_options)
        yield
