"""Settings for both the tests and the examples in docstrings."""

import gc

import jax
import jax.extend
import pytest

_MOST_PROGRAMS = 100

# Importing and tracing make millions of small objects. At Python's default threshold, the garbage
# collector spends up to a tenth of the tests' time in scanning them.
gc.set_threshold(100_000, 50, 100)


def pytest_collection_finish():
    """The modules that are imported by now live to the end, so the collector can skip them."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def _free_compiled_programs():
    """Drop JAX's compiled programs between test files, once there are many.

    A program holds up to hundreds of memory maps, and Linux allows a process 65,530. JAX keeps
    every program, so a worker that ran enough files would crash in the compiler.
    """
    yield
    if len(jax.extend.backend.get_backend().live_executables()) > _MOST_PROGRAMS:
        jax.clear_caches()
        gc.collect()
