import jax
import jax.numpy as jnp
import numpy as np
import pytest

import dirwrap
from dirwrap import PAPER_LOG_FLOOR


def mean_of_draws(key, alpha, num_samples, log_floor=None):
    draws = dirwrap.sample_dirichlet(key, alpha, num_samples, log_floor=log_floor, design="lattice")
    return draws.mean(axis=0)


@pytest.mark.parametrize("differentiate", [jax.grad, jax.jacfwd])
def test_second_moment_and_its_derivative(key, differentiate):
    def moment(beta):
        draws = dirwrap.sample_dirichlet(key, beta * jnp.array([0.7, 0.3]), 1_000_000)
        return jnp.sum(draws**2, axis=-1).mean()

    assert moment(1.0) == pytest.approx(0.79, abs=1e-3)
    assert differentiate(moment)(1.0) == pytest.approx(-0.105, abs=1e-3)


@pytest.mark.parametrize(
    ("alpha", "num_samples", "transform"),
    [([2, 3], 10_000, lambda f: f), ([2, 3], 10_000, jax.jit), ([0.3, 2, 3], 50_000, lambda f: f)],
    ids=["eager", "jit", "boosted"],
)
def test_hessian_of_the_draws(key, alpha, num_samples, transform):
    # From a few thousand draws on, XLA in jax 0.10 miscompiles this if it may fuse the tangent.
    alpha = jnp.float32(np.array(alpha))
    ours = transform(jax.hessian(lambda a: mean_of_draws(key, a, num_samples)[0]))(alpha)
    np.testing.assert_allclose(ours, jax.hessian(lambda a: a[0] / a.sum())(alpha), atol=1e-3)


def test_jacobian_of_the_mean_is_analytic(key, fused):
    alpha = np.array([[0.05, 0.1, 0.2], [0.5, 1.0, 2.5], [300.0, 40.0, 900.0]], np.float32)
    gradient = jax.grad(lambda a: fused.mean(key, a, 2_000_000)[:, 0].sum())(alpha)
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

    sampled, exact = (jax.grad(f, (0, 1))(0.01, 0.0) for f in (top, closed_form))
    np.testing.assert_allclose(sampled, exact, rtol=0.03)


@pytest.mark.parametrize("shape", [(3, 37, 5), (70, 5, 3), (2, 3, 200)])
def test_fused_gradient_is_that_of_the_draws(key, fused, shape):
    rows, num_samples, classes = shape
    alpha, floor, weights = jax.random.uniform(key, (3, rows, classes), minval=0.05)

    def gradient(mean):
        def loss(alpha, floor):
            return jnp.sum(weights * mean(key, alpha, num_samples, log_floor=floor))

        return jax.grad(loss, (0, 1))(alpha, -3 * floor)

    np.testing.assert_allclose(gradient(fused.mean), gradient(mean_of_draws), atol=2e-5)


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("log_floor", [None, PAPER_LOG_FLOOR])
@pytest.mark.parametrize("transform", [jax.jit, lambda f: f], ids=["jit", "eager"])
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
    gradient = jax.grad(lambda a: fused.scores(key, a, 200_000).entropy)(alpha)
    np.testing.assert_allclose(gradient, np.log(3) * np.array([3, -1, 0]) / 16, atol=3e-3)
