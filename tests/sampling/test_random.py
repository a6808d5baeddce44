"""`dirwrap.random` against `jax.random` and SciPy."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from dirwrap import random
from dirwrap._compat import enable_x64
from tests.compiling import quick_compiling
from tests.sampling.checks import assert_beta, assert_mean, assert_uncorrelated

pytestmark = pytest.mark.optimised

DRAWS = 100_000


@pytest.mark.parametrize("name", random.__all__)
@quick_compiling()
def test_arguments_shapes_and_dtypes_are_those_of_jax(key, name):
    ours, theirs = getattr(random, name), getattr(jax.random, name.replace("logdir", "dir"))
    own = inspect.signature(ours).parameters
    for position, given in enumerate(inspect.signature(theirs).parameters.values()):
        assert (own[given.name].default, own[given.name].kind) == (given.default, given.kind)
        assert given.kind is given.KEYWORD_ONLY or list(own)[position] == given.name

    classes = (4,) if "dirichlet" in name else ()
    cases = [
        ((), None, None, False),
        ((3, 1), (2, 3, 5), jnp.bfloat16, False),
        ((2,), [0, 2], None, True),
    ]
    for batch, shape, dtype, x64 in cases:
        parameters = [jnp.ones(batch + classes, dtype or jnp.float32)] * (1 + (name == "beta"))
        with enable_x64(x64), jax.numpy_dtype_promotion("standard"):
            found, expected = (
                jax.eval_shape(lambda *given, f=f: f(*given, shape, dtype), key, *parameters)  # noqa: B023
                for f in (ours, theirs)
            )
        assert (found.shape, found.dtype) == (expected.shape, expected.dtype)


def test_gamma_and_its_logarithm(key):
    a = np.float32([1e-30, 1e-4, 0.02, 0.449, 0.45, 1, 7.5, 1e5])
    logarithms = np.float64(random.loggamma(key, a, (DRAWS, len(a))))
    for shape, column in zip(np.float64(a), logarithms.T, strict=True):
        assert stats.kstest(column, stats.loggamma(shape).cdf).pvalue > 1e-4
    assert_uncorrelated(logarithms[1:, 5], logarithms[:-1, 6])
    values = random.gamma(key, a, (DRAWS, len(a)))
    np.testing.assert_allclose(values, np.exp(logarithms), rtol=1e-5, atol=1e-37)


def test_beta(key):
    a, b = np.array([[0.1], [3]]), np.array([1, 40])
    values = np.asarray(random.beta(key, a, b, (DRAWS, 2, 2)))
    for row, column in np.ndindex(2, 2):
        assert_beta(values[:, row, column], a[row, 0], b[column])


@pytest.mark.parametrize("alpha", [0.02, 1e-30])
def test_logdirichlet_never_underflows(key, alpha):
    logarithms = np.float64(random.logdirichlet(key, np.full(50, alpha, np.float32), (2000,)))
    assert_mean(logarithms.mean(axis=1), special.digamma(alpha) - special.digamma(50 * alpha))
    np.testing.assert_allclose(special.logsumexp(logarithms, axis=1), 0, atol=3e-6)


def test_zero_tiny_and_invalid_parameters(key):
    logarithms = random.loggamma(key, jnp.array([0, 1e-9, -1, jnp.nan]), dtype=jnp.float16)
    np.testing.assert_array_equal(logarithms, [-np.inf, np.finfo(np.float16).min, np.nan, np.nan])
    rows = random.logdirichlet(key, jnp.array([[0.0, 2.0], [-1, 2]]))
    np.testing.assert_allclose(rows, [[-np.inf, 0], [np.nan, np.nan]])


def test_float64_has_its_own_range_and_sums(key):
    with enable_x64():
        points = np.asarray(random.dirichlet(key, np.full(5, 0.05), (DRAWS,)))
    np.testing.assert_allclose(points.sum(axis=1), 1, atol=1e-14)
    assert_mean(points[:, 0] < 1e-50, stats.beta.cdf(1e-50, 0.05, 0.2))


@quick_compiling()
def test_broadcasting_a_parameter_changes_no_draw(key):
    alpha, shape = np.float32([[0.2, 1, 5], [3, 0.1, 1]]), (37, 2)
    whole = random.dirichlet(key, np.broadcast_to(alpha, (*shape, 3)))
    np.testing.assert_allclose(random.dirichlet(key, alpha, shape), whole, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key: random.gamma(key, np.ones(3), (3, 2)), "does not broadcast"),
        (lambda key: random.gamma(key, np.ones((1, 3)), (3,)), "does not broadcast"),
        (lambda key: random.gamma(key, 1, (2**17, 2**17)), r"2\*\*3"),
        (lambda key: random.beta(key, 1, 1, dtype=int), "use a float dtype"),
        (lambda key: random.beta(key, 1, 1, method="fast"), "method is 'fast'"),
        (lambda key: random.dirichlet(key, 1.0), "last axis"),
    ],
)
def test_errors(key, call, message):
    with pytest.raises(ValueError, match=message):
        call(key)
