"""Every public numerical function under every JAX transformation that has a meaning for it."""

import contextlib
import functools
import sys
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import digamma, entr

import dirwrap
from dirwrap import random
from dirwrap._compat import enable_x64
from tests.compiling import quick_compiling
from tests.problems import blind_spot

pytestmark = pytest.mark.optimised


class Case(NamedTuple):
    """`call(key, alpha, draws)` gives a number for each row of α, whose mean is `exact(alpha)`."""

    call: Callable
    exact: Callable | None = None
    smooth: bool = True


def share(alpha):
    return alpha / alpha.sum(axis=-1, keepdims=True)


def first_share(alpha):
    return share(alpha)[:, 0]


def mutual_information(alpha):
    own = (share(alpha) * digamma(alpha + 1)).sum(axis=-1)
    return entr(share(alpha)).sum(axis=-1) - digamma(alpha.sum(axis=-1) + 1) + own


def loss(key, alpha, draws):
    labels = share(1 / alpha)  # soft
    return dirwrap.wrapper_loss(key, alpha[:, 0] / 100, share(alpha), labels, num_samples=draws)


def drop_in(sample, *parameters):
    def call(key, alpha, draws):
        values = sample(
            key, *(alpha[:, i] for i in parameters), (draws, *alpha.shape[:1]), alpha.dtype
        )
        return values.reshape(draws, alpha.shape[0], -1)[..., 0].mean(axis=0)

    return call


def judging(metric):
    """Each row of α is one batch entry, with weights that depend on α too."""

    def call(key, alpha, draws):
        correct = jnp.arange(alpha.shape[1]) % 2 == 0
        return metric(share(alpha), correct, weights=alpha)

    return Case(call)


@functools.cache
def fitted():
    with jax.core.eval_context(), enable_x64(False), jax.disable_jit(False):
        x, p, labels = blind_spot(60)
        return dirwrap.fit(jax.random.key(0), x, p, labels), x.shape[1], p.shape[1]


def scoring(score):
    def call(key, alpha, draws):
        wrapper, features, classes = fitted()
        x = alpha[:, np.arange(features) % alpha.shape[1]] - 2
        return jnp.asarray(score(key, wrapper, x, share(alpha[:, :classes]), draws), alpha.dtype)

    return Case(call)


CASES = {
    "sample_dirichlet": Case(
        lambda key, a, m: dirwrap.sample_dirichlet(key, a, m)[..., 0].mean(axis=0), first_share
    ),
    "sample_beta": Case(
        lambda key, a, m: dirwrap.sample_beta(key, a[:, 0], a[:, 1], m).mean(axis=0),
        lambda a: first_share(a[:, :2]),
    ),
    "dirichlet_mean": Case(lambda *given: dirwrap.dirichlet_mean(*given)[:, 0], first_share),
    "dirichlet_scores": Case(
        lambda *given: dirwrap.dirichlet_scores(*given).mutual_information, mutual_information
    ),
    "dirichlet_expectation": Case(
        lambda key, a, m: dirwrap.dirichlet_expectation(key, jnp.dot, a, m, args=(a,)),
        lambda a: (share(a) * a).sum(axis=-1),
    ),
    "wrapper_loss": Case(loss, lambda a: loss(jax.random.key(0), a, None)),
    "random.gamma": Case(
        drop_in(lambda *given: random.gamma(*given) ** 2, 0), lambda a: a[:, 0] * (a[:, 0] + 1)
    ),
    "random.loggamma": Case(drop_in(random.loggamma, 0), lambda a: digamma(a[:, 0])),
    "random.beta": Case(drop_in(random.beta, 0, 1), lambda a: first_share(a[:, :2])),
    "random.dirichlet": Case(drop_in(random.dirichlet, slice(None)), first_share),
    "random.logdirichlet": Case(
        drop_in(random.logdirichlet, slice(None)),
        lambda a: digamma(a[:, 0]) - digamma(a.sum(axis=-1)),
    ),
    **{
        name: judging(getattr(dirwrap, name))
        for name in ("aurc", "excess_aurc", "augrc", "error_auroc", "ece")
    },
    "rejection_metrics": judging(
        lambda *rows, weights: dirwrap.rejection_metrics(*rows, 0.3, weights=weights).cq
    ),
    "compare_rejectors": Case(
        lambda key, a, m: dirwrap.compare_rejectors(key, a, -a, a > 1.5, num_samples=4).difference,
        smooth=False,
    ),
    "confidence_bins": Case(
        lambda key, a, m: dirwrap.confidence_bins(first_share(a)).astype(a.dtype), smooth=False
    ),
    "black_box_scores": Case(lambda key, a, m: sum(dirwrap.black_box_scores(share(a)))),
    "score": scoring(lambda key, *rows: dirwrap.score(*rows[:-1]).uncertainty),
    "concentration": scoring(lambda key, *rows: dirwrap.concentration(*rows[:-1])),
    "sample_scores": scoring(lambda *given: dirwrap.sample_scores(*given).mean[:, 0]),
}
KEYS = jax.random.split(jax.random.key(0))
ALPHAS = np.float32(np.random.default_rng(0).uniform(0.3, 3, (2, 5, 3)))
ON_LINUX = sys.platform == "linux"
DRAWS = 7  # the fewest for which a lattice is used


@pytest.fixture(autouse=True)
def free_memory_maps():
    """Linux limits a process's memory maps, and each compiled program holds many."""
    yield
    if ON_LINUX and len(Path("/proc/self/maps").read_bytes().splitlines()) > 40_000:
        jax.clear_caches()


def assert_close(found, expected, tolerance=2e-4):
    np.testing.assert_allclose(found, expected, atol=tolerance * np.abs(expected).max(), rtol=0)


def under_jit_and_scan(call, expected):
    scanned = jax.jit(lambda *inputs: jax.lax.scan(lambda _, x: (None, call(*x)), None, inputs)[1])
    assert_close(scanned(KEYS, ALPHAS), expected)


def under_vmap(call, expected):
    assert_close(jax.jit(jax.vmap(call))(KEYS, ALPHAS), expected)


def in_both_modes(call, expected):
    """Forward and reverse agree with each other, and with a finite difference."""
    direction, cotangent = ALPHAS[1] / 3, ALPHAS[1, :, 0]
    function = functools.partial(call, KEYS[0])

    @jax.jit
    def derivatives(alpha):
        value, forward = jax.jvp(function, (alpha,), (direction,))
        return value, forward, jax.grad(lambda a: function(a) @ cotangent)(alpha)

    value, forward, reverse = derivatives(ALPHAS[0])
    assert_close(value, expected[0])
    assert np.sum(reverse * direction) == pytest.approx(float(forward @ cotangent), 1e-3, 1e-6)
    # A key's draws jump at a few values of α, and one side of the difference may cross one.
    sides = [
        (function(jnp.asarray(ALPHAS[0] + step * direction)) - expected[0]) / step
        for step in (2e-3, -2e-3)
    ]
    slack = 0.02 * np.abs(forward).max() + 2e-4 * np.abs(value).max()
    np.testing.assert_array_less(
        np.abs(np.array(sides) - np.asarray(forward)).min(axis=0), slack + 1e-9
    )


def with_a_float64_carry(call, expected):
    def step(total, inputs):
        value = call(*inputs)
        assert value.dtype == jnp.float64
        return total + value, None

    with enable_x64():
        total, _ = jax.lax.scan(step, jnp.zeros(5), (KEYS, np.float64(ALPHAS)))
    assert_close(total, expected.sum(axis=0))


def without_jit(call, expected):
    with jax.disable_jit():
        assert_close(call(KEYS[0], jnp.asarray(ALPHAS[0])), expected[0])


def exported_for_any_number_of_rows(call, expected):
    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), jnp.float32)
    exported = jax.export.export(jax.jit(call))(jax.random.key_data(KEYS[0]), rows)
    restored = jax.export.deserialize(exported.serialize())
    assert_close(restored.call(jax.random.key_data(KEYS[0]), ALPHAS[0]), expected[0])


CHECKS = [
    under_jit_and_scan,
    under_vmap,
    in_both_modes,
    with_a_float64_carry,
    without_jit,
    exported_for_any_number_of_rows,
]


@pytest.fixture(scope="module", params=CASES)
def case(request):
    """The case, and its results from plain calls."""
    case = CASES[request.param]
    inputs = zip(KEYS, jnp.asarray(ALPHAS), strict=True)
    with quick_compiling():
        return case, np.array([case.call(key, alpha, DRAWS) for key, alpha in inputs])


@pytest.mark.parametrize("check", CHECKS)
def test_transformation(case, check):
    case, expected = case
    if check is in_both_modes and not case.smooth:
        pytest.skip("a step function")
    with quick_compiling():
        check(lambda key, alpha: case.call(key, alpha, DRAWS), expected)


# Rows, draws and classes. Each size puts another axis last, and XLA fuses each in its own way.
LONG, TALL, WIDE = (1, 100_000, 2), (4000, 21, 3), (3, 20_000, 64)
SIZES = {
    "sample_dirichlet": [(1, 10_000, 2), TALL, WIDE],
    "dirichlet_mean": [LONG, TALL],
    "dirichlet_expectation": [TALL, WIDE],
}


@pytest.mark.parametrize(
    ("name", "size"),
    [(name, size) for name in CASES if CASES[name].exact for size in SIZES.get(name, [LONG])],
    ids=str,
)
def test_hessian(name, size):
    (call, exact, _), (rows, draws, classes) = CASES[name], size

    def hessian(function):
        def mean(pair):
            return function(jnp.tile(jnp.r_[pair, jnp.full(classes - 2, 0.03)], (rows, 1))).mean()

        return jax.jit(jax.hessian(mean))(jnp.array([2.0, 3.0]))

    # The other functions only wrap these three, which must withstand the optimising compiler.
    with contextlib.nullcontext() if name in SIZES else quick_compiling():
        assert_close(hessian(lambda alpha: call(KEYS[0], alpha, draws)), hessian(exact), 0.03)
