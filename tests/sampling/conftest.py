import functools
import types
from typing import get_args

import pytest

import dirwrap
from dirwrap.sampling import backends


def pytest_generate_tests(metafunc):
    """A test that takes `implementation` runs on every back end that this device can run."""
    if "implementation" in metafunc.fixturenames:
        names = get_args(backends.Implementation)
        metafunc.parametrize("implementation", [n for n in names if not backends.obstacle(n)])


@pytest.fixture
def fused(implementation):
    """`dirichlet_mean` and `dirichlet_scores`, on each back end in turn."""
    return types.SimpleNamespace(
        mean=functools.partial(dirwrap.dirichlet_mean, implementation=implementation),
        scores=functools.partial(dirwrap.dirichlet_scores, implementation=implementation),
    )
