"""The models' hand-derived gradients and special functions, against autodiff and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from dirwrap.assessment import forecast, hierarchy, numerics, selection
from dirwrap.assessment.cells import count_cells
from dirwrap.assessment.pool import effective_weights, read_pool

SPAN = np.geomspace(1e-4, 2000, 50, dtype=np.float32)


def test_the_series_match_scipy():
    a, b = np.meshgrid(SPAN, SPAN)
    exact = special.betaln(a.astype(float), b.astype(float))
    np.testing.assert_allclose(numerics.log_beta(a, b), exact, atol=0.01)
    np.testing.assert_allclose(numerics.digamma(SPAN), special.digamma(SPAN), atol=0.007, rtol=1e-6)


def test_the_rough_beta_tail_is_within_a_factor_of_three_of_scipy():
    a, b, chance = np.meshgrid([3.0, 20, 200], [3.0, 20, 200], [1e-4, 0.01, 0.2, 0.5, 0.9])
    found = jax.jit(selection._beta_tail)(*np.float32([a, b, stats.beta.isf(chance, a, b)]))
    assert np.abs(np.log(np.asarray(found) / chance)).max() < np.log(3)


def test_the_gradient_in_the_hyperparameters_matches_autodiff():
    generator = np.random.default_rng(0)
    design = np.float32(np.c_[np.ones(6), generator.normal(size=(6, 2))])
    traits = hierarchy.Traits(0.5, design, np.float32(generator.uniform(0.5, 2, 6)), -3.0)
    evidence = hierarchy.Evidence(*np.float32([[9, 0, 30, 4, 1, 55], [1, 0, 8, 2, 7, 3]]))
    hyper = np.float32([0.4, 0.6, -0.2, 0.9])

    def log_likelihood(hyper):
        prior = hierarchy.class_prior(hyper, traits)
        return jnp.logaddexp(*hierarchy._log_evidence(prior, evidence)).sum()

    prior = hierarchy.class_prior(hyper, traits)
    by_hand = hierarchy._gradients(prior, evidence) @ hierarchy._jacobian(prior, traits)
    np.testing.assert_allclose(by_hand, jax.jit(jax.grad(log_likelihood))(hyper), atol=1e-3)


def test_the_hyperparameters_are_recovered():
    generator = np.random.default_rng(0)
    design = np.c_[np.ones(2000), generator.normal(size=(2000, 2))]
    mean = special.expit(design @ [1.2, 0.5, -0.3])
    strength = 3 / (mean * (1 - mean))
    right = generator.binomial(50, generator.beta(strength * mean, strength * (1 - mean)))
    traits = hierarchy.Traits(0.0, design, 1.0, hierarchy.outlier_log_odds(2000))
    found = hierarchy.fit_hyperparameters(traits, hierarchy.Evidence(right, 50 - right))
    np.testing.assert_allclose(found, [1.2, 0.5, -0.3, np.log(3)], atol=0.1)


def test_a_step_of_the_forecast_is_newtons_by_autodiff(pool):
    predicted, confidence, labels = pool
    seen = np.where(np.random.default_rng(0).random(4000) < 0.1, labels, -1)
    cells = count_cells(read_pool(predicted, confidence, seen, None)).cells
    # Near the mode the step is short, and so is not cut back.
    curve = forecast.Curve(*(0.8 * part for part in forecast.fit_curve(cells)))
    start, width = np.float32(np.concatenate(curve)), len(curve.coefficients)

    def log_posterior(flat):
        coefficients, effects = flat[:width], flat[width:]
        p = forecast.Curve(coefficients, effects).forecast(jax.tree.map(np.float32, cells))
        right, wrong = np.float32([cells.right, cells.labelled - cells.right])
        penalty = coefficients @ coefficients + forecast._EFFECT_PRECISION * effects @ effects
        return jnp.sum(right * jnp.log(p) + wrong * jnp.log1p(-p)) - penalty / 2

    with jax.numpy_rank_promotion("allow"):
        derivatives = jax.jit(lambda x: (jax.hessian(log_posterior)(x), jax.grad(log_posterior)(x)))
        expected = start - np.linalg.solve(*derivatives(start))
    stepped = forecast.improve_curve(curve, cells)
    np.testing.assert_allclose(np.concatenate(stepped), expected, atol=1e-3)


def test_unequal_weights_add_up_to_their_effective_size():
    found = effective_weights(np.array([1.0, 3, 5, 5, 0]), np.array([0, 0, 1, 1, 2]))
    assert found == pytest.approx([0.4, 1.2, 1, 1, 0])
