"""Applies to the tests and to the examples in docstrings alike."""

import jax
import jax.extend
import pytest

_MOST_PROGRAMS = 100


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    """A compiled program holds up to hundreds of memory maps, and Linux allows a process 65,530.

    JAX keeps every program, so a worker that ran enough files would crash in the compiler.
    """
    yield
    if len(jax.extend.backend.get_backend().live_executables()) > _MOST_PROGRAMS:
        jax.clear_caches()
