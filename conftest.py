"""Settings for both the tests and the examples in docstrings."""

import gc

import jax
import jax.extend
import pytest

from tests.compiling import quick_compiling

_MOST_PROGRAMS = 100

# Importing and tracing make millions of small objects. At Python's default threshold, the garbage
# collector spends up to a tenth of the tests' time in scanning them.
gc.set_threshold(100_000, 50, 100)
# JAX would write a traceback into every operation that it compiles, and pytest's are long.
jax.config.update("jax_traceback_in_locations_limit", 0)


def pytest_collection_finish():
    """The modules that are imported by now live to the end, so the collector can skip them."""
    gc.freeze()


@pytest.fixture(autouse=True, scope="module")
def _compiler(request):
    if request.node.get_closest_marker("optimised"):
        jax.clear_caches()  # or it would reuse an earlier file's unoptimised programs
        yield
    else:
        with quick_compiling():
            yield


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
