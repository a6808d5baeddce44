import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import dirwrap
from dirwrap import PAPER_LOG_FLOOR
from tests.compiling import quick_compiling
from tests.sampling.checks import uniform

pytestmark = pytest.mark.optimised


def mean_of_draws(key, alpha, num_samples, log_floor=None):
    draws = dirwrap.sample_dirichlet(key, alpha, num_samples, log_floor=log_floor, design="lattice")
    return draws.mean(axis=0)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_second_moment_and_its_derivative(key, differentiate):
    def moment(beta):
        draws = dirwrap.sample_dirichlet(key, beta * jnp.array([0.7, 0.3]), 1_000_000)
        return jnp.sum(draws**2, axis=-1).mean()

    slope, value = jax.jit(differentiate(lambda beta: (moment(beta),) * 2, has_aux=True))(1.0)
    assert value == pytest.approx(0.79, abs=1e-3)
    assert slope == pytest.approx(-0.105, abs=1e-3)


def test_hessian_outside_jit(key):
    # XLA in jax 0.10 miscompiles this from a few thousand draws on, if it may fuse the tangent.
    def first_share(alpha):
        return dirwrap.sample_dirichlet(key, alpha, 10_000)[:, 0].mean()

    ours = jax.hessian(first_share)(jnp.array([2.0, 3.0]))
    np.testing.assert_allclose(ours, [[-0.048, -0.008], [-0.008, 0.032]], atol=1e-3)


@pytest.mark.parametrize("mean", [mean_of_draws, dirwrap.dirichlet_mean])
def test_second_derivatives_count_the_draws_that_cross_the_floor(key, mean):
    # The second class always lies on the floor, so the first's share is one integral.
    def exact(alpha, floor):
        log_gamma = stats.loggamma(alpha)
        return (
            0.5
            + integrate.quad(lambda y: log_gamma.sf(floor + y) * stats.logistic.pdf(y), 0, 30)[0]
        )

    def exact_hessian(point):
        steps = np.diag([point[0] / 100, 0.01])
        corners = [(s, t) for s in (1, -1) for t in (1, -1)]
        sums = [
            [sum(s * t * exact(*(point + s * u + t * v)) for s, t in corners) for u in steps]
            for v in steps
        ]
        return sums / np.outer(2 * steps.sum(0), 2 * steps.sum(0))

    @jax.jit
    @jax.hessian
    def hessian(point):
        return mean(key, point[0] * jnp.array([1.0, 0.0]), 400_000, log_floor=point[1])[0]

    for point in np.array([[0.05, -8.0], [0.3, -0.5], [1.5, 0.0]]):
        np.testing.assert_allclose(hessian(point), exact_hessian(point), rtol=0.03, atol=3e-4)


def test_reverse_mode_differentiates_either_mode_again(key):
    def first_share(a):
        return dirwrap.dirichlet_mean(key, jnp.array([a, 3.0]), 10_000)[0]

    for inner in jax.grad, jax.jacfwd:
        assert jax.jit(jax.grad(inner(first_share)))(2.0) == pytest.approx(-0.048, abs=3e-4)


def test_jacobian_of_the_mean_is_analytic(key, fused):
    alpha = np.array([[0.05, 0.1, 0.2], [0.5, 1.0, 2.5], [300.0, 40.0, 900.0]], np.float32)
    gradient = jax.jit(jax.grad(lambda a: fused.mean(key, a, 2_000_000)[:, 0].sum()))(alpha)
    total = alpha.sum(axis=-1, keepdims=True)
    np.testing.assert_allclose(gradient, (np.eye(3)[0] - alpha[:, :1] / total) / total, rtol=0.02)


def test_floored_gradient_matches_the_closed_form(key, fused):
    def top(beta, lift):
        floor = PAPER_LOG_FLOOR + lift * jnp.array([0.0, 1.0, 0.0])
        alpha = beta * jnp.array([1.0, 0.0, 0.0])
        return fused.mean(key, alpha, 2_000_000, log_floor=floor)[0]

    def closed_form(beta, lift):
        spread = 2 + jnp.exp(lift)
        weight = jnp.exp(beta * (PAPER_LOG_FLOOR + jnp.log(spread)))
        return 1 - weight + weight / spread

    sampled, exact = (jax.jit(jax.grad(f, (0, 1)))(0.01, 0.0) for f in (top, closed_form))
    np.testing.assert_allclose(sampled, exact, rtol=0.03)


@pytest.mark.parametrize("shape", [(3, 37, 5), (70, 5, 3), (2, 3, 200)])
def test_fused_gradient_is_that_of_the_draws(key, fused, shape):
    rows, num_samples, classes = shape
    alpha, floor, weights = uniform((3, rows, classes), low=0.05)

    def gradient(mean):
        def loss(alpha, floor):
            return jnp.sum(weights * mean(key, alpha, num_samples, log_floor=floor))

        return jax.jit(jax.grad(loss, (0, 1)))(alpha, -3 * floor)

    np.testing.assert_allclose(gradient(fused.mean), gradient(mean_of_draws), atol=2e-5)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("log_floor", [None, PAPER_LOG_FLOOR])
@pytest.mark.parametrize("transform", [jax.jit, quick_compiling()], ids=["jit", "eager"])
def test_extreme_concentrations_stay_finite(key, fused, stored, log_floor, transform):
    mean = mean_of_draws if stored else fused.mean
    alpha = jnp.array([[2.5e-37, 2.39, 3.99], [0, 1, 0], [1e-30, 2e-30, 0], [1e6, 1e-20, 1e6]])

    def loss(alpha):
        return jnp.sum(mean(key, alpha, 500, log_floor=log_floor) ** 2)

    value, gradient = transform(jax.value_and_grad(loss))(alpha)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


def test_entropy_has_a_finite_gradient_beside_empty_classes(key, fused):
    alpha = jnp.array([1.0, 3.0, 0.0])
    gradient = jax.jit(jax.grad(lambda a: fused.scores(key, a, 200_000).entropy))(alpha)
    np.testing.assert_allclose(gradient, np.log(3) * np.array([3, -1, 0]) / 16, atol=3e-3)
