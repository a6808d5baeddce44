import functools
import types
from typing import get_args

import pytest

import dirwrap
from dirwrap.sampling import backends


def pytest_generate_tests(metafunc):
    """A test that takes `implementation` runs on every back end that this device can run."""
    if "implementation" in metafunc.fixturenames:
        # Sticks make other draws, for small concentrations only, and have tests of their own.
        names = [name for name in get_args(backends.Implementation) if name != "sticks"]
        metafunc.parametrize("implementation", [n for n in names if not backends.obstacle(n)])


@pytest.fixture
def fused(implementation):
    """`dirichlet_mean` and `dirichlet_scores`, on each back end in turn."""
    return types.SimpleNamespace(
        mean=functools.partial(dirwrap.dirichlet_mean, implementation=implementation),
        scores=functools.partial(dirwrap.dirichlet_scores, implementation=implementation),
    )
