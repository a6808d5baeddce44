import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import dirwrap
from dirwrap.wrapper.layer import closed_form
from tests.problems import blind_spot

pytestmark = pytest.mark.optimised

FLOOR = dirwrap.PAPER_LOG_FLOOR


def values_and_slopes(loss, beta):
    """Each row's loss and its derivative in that row's β, from one compiled program."""

    def total(beta):
        losses = loss(beta)
        return losses.sum(), losses

    slopes, values = jax.jit(jax.grad(total, has_aux=True))(beta)
    return values, slopes


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("classes", [2, 30])
def test_closed_form_matches_the_draws(key, classes, learned):
    rng = np.random.default_rng(0)
    beta = np.float32([1e-4, 1e-3, 5e-3, 0.01, 0.03, 0.1])
    p, q = rng.dirichlet(np.full(classes, 0.5), (2, len(beta))).astype(np.float32)
    floor = FLOOR + learned * np.log(classes * q)
    drawn = dirwrap.dirichlet_scores(key, beta[:, None] * p, 100_000, log_floor=floor)
    mean, votes = jax.jit(closed_form)(beta, p, floor)
    np.testing.assert_allclose(mean, drawn.mean, atol=0.01)
    np.testing.assert_allclose(1 - votes.max(axis=1), drawn.variation_ratio, atol=0.03)


def test_closed_form_with_a_thousand_classes():
    mean, _ = jax.jit(closed_form)(jnp.array([0.0115]), np.eye(1, 1000), jnp.float32(FLOOR))
    assert mean[0, 0] == pytest.approx(0.60, abs=0.01)


def test_loss_switches_row_by_row(key):
    beta, p = np.float32([0.01, 0.01]), np.float32([[1, 0, 0], [1, 0, 0]])
    loss = dirwrap.wrapper_loss(
        key,
        beta,
        p,
        np.array([1, -1]),
        in_distribution=np.array([True, False]),
        num_samples=None,
        penalty=2.0,
    )
    w = np.exp(0.01 * (FLOOR + np.log(3)))
    mean = (1 - w) * p[0] + w / 3
    np.testing.assert_allclose(loss - 0.02, [-np.log(mean[1]), -np.log(3 * mean).mean()], rtol=1e-4)


def test_loss_and_gradient_agree_between_draws_and_closed_form(key):
    beta, p = jnp.array([1e-3, 0.01, 0.02]), jnp.array([[0.9, 0.1], [1.0, 0.0], [0.3, 0.7]])

    def run(num_samples):
        def loss(beta):
            return dirwrap.wrapper_loss(key, beta, p, jnp.array([1, 1, 0]), num_samples=num_samples)

        return values_and_slopes(loss, beta)

    (drawn, drawn_slope), (closed, closed_slope) = run(500_000), run(None)
    np.testing.assert_allclose(drawn, closed, atol=0.02)
    np.testing.assert_allclose(drawn_slope, closed_slope, rtol=0.15)


def test_few_draws_find_a_floor_that_is_rarely_reached(key):
    # Plain draws would reach it twice in 10,000, and nearly always give a loss of 18 or more.
    beta, p = jnp.full(50, 0.1), jnp.tile(jnp.array([1 - 1e-8, 1e-8]), (50, 1))

    def loss(beta, num_samples):
        return dirwrap.wrapper_loss(key, beta, p, jnp.ones(50, int), num_samples=num_samples)

    for num_samples, tolerance in (1000, 0.01), (20, 0.03):
        value, slope = values_and_slopes(functools.partial(loss, num_samples=num_samples), beta)
        np.testing.assert_allclose(value, 9.3, rtol=tolerance)
        np.testing.assert_allclose(slope, -FLOOR - np.log(2), rtol=10 * tolerance)


def test_twenty_draws_do_not_inflate_the_loss_of_confident_mistakes(key):
    rng = np.random.default_rng(0)
    p = np.float32(rng.dirichlet([0.3, 0.3], 500))
    arguments = key, np.full(500, 0.1), p, rng.integers(2, size=500)
    drawn, closed = (dirwrap.wrapper_loss(*arguments, num_samples=m).mean() for m in (20, None))
    assert drawn == pytest.approx(float(closed), rel=0.01)


@pytest.mark.parametrize("log_floor", [FLOOR, [-30.0, -np.inf, -28.0], -3.0, -np.inf])
def test_loss_is_that_of_plain_draws_at_any_floor(key, log_floor):
    beta, p = jnp.array([1e-3, 0.02, 0.1, 2.0]), jnp.tile(jnp.array([0.9, 0.09, 0.01]), (4, 1))
    floor = np.broadcast_to(np.float32(log_floor), 3)
    mean = dirwrap.dirichlet_mean(key, beta[:, None] * p, 4_000_000, log_floor=floor)
    options = {"log_floor": floor, "num_samples": 20_000, "penalty": 0.0}
    loss = dirwrap.wrapper_loss(key, beta, p, jnp.full(4, 2), **options)
    np.testing.assert_allclose(jnp.exp(-loss), mean[:, 2], rtol=0.02)


def test_hard_predictions_are_one_hot_rows_and_a_bad_label_is_nan(key):
    beta, labels = np.full(2, 0.01), np.array([1, 3])
    hard = dirwrap.wrapper_loss(
        key, beta, np.array([0, 2]), labels, num_classes=3, num_samples=None
    )
    soft = dirwrap.wrapper_loss(key, beta, np.eye(3)[[0, 2]], labels, num_samples=None)
    np.testing.assert_array_equal(hard, soft)
    np.testing.assert_array_equal(np.isnan(hard), [False, True])
    with pytest.raises(dirwrap.InputError, match=r"beta has shape \(2, 1\)"):
        dirwrap.wrapper_loss(key, beta[:, None], np.eye(2), labels)


def test_loss_trains_a_users_own_encoder(key):
    x, p, labels = blind_spot(256)
    encoder, optimiser = nn.Dense(1), optax.adam(0.1)

    def beta(params):
        return nn.sigmoid(encoder.apply(params, x)[:, 0] - 4)

    @jax.jit
    def step(key, params, state):
        def loss(params):
            return dirwrap.wrapper_loss(key, beta(params), p, labels, num_samples=256).mean()

        gradient = jax.grad(loss)(params)
        with jax.numpy_dtype_promotion("standard"):  # Optax's Adam needs it
            updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(params, updates), state

    params = encoder.init(key, x)
    state = optimiser.init(params)
    for index in range(60):
        params, state = step(jax.random.fold_in(key, index), params, state)
    assert dirwrap.error_auroc(-beta(params), p.argmax(axis=1) == labels) > 0.8


def test_a_soft_label_mixes_the_losses_of_hard_ones(key):
    p, beta = np.float32([0.7, 0.2, 0.1]), np.full((1, 3), 0.01)

    def loss(labels):
        return dirwrap.wrapper_loss(key, beta, np.tile(p, (1, 3, 1)), labels, num_samples=None)[0]

    soft = np.array([[0.5, 0.3, 0.2], [0, 0, 0], [1.5, -0.5, 0]])
    np.testing.assert_allclose(
        loss(soft[None]), [soft[0] @ loss(np.arange(3)[None]), np.nan, np.nan], rtol=1e-6
    )


@pytest.mark.parametrize("soft", [False, True])
def test_an_outliers_missing_label_reaches_neither_loss_nor_gradient(key, soft):
    p, usual = np.float32([[0.7, 0.3], [0.7, 0.3]]), np.array([True, False])
    labels = np.float32([[0, 1], [np.nan, np.nan]]) if soft else np.array([1, -1])

    def by_hand(beta):
        mean, _ = closed_form(beta, p, jnp.float32(FLOOR))
        return -jnp.log(mean[0, 1]) - jnp.log(2 * mean[1]).mean() + 0.01 * beta.sum()

    def loss(beta):
        options = {"in_distribution": usual, "num_samples": None}
        return dirwrap.wrapper_loss(key, beta, p, labels, **options).sum()

    ours, expected = (
        np.hstack(jax.jit(jax.value_and_grad(f))(np.float32([0.01, 0.02]))) for f in (loss, by_hand)
    )
    np.testing.assert_allclose(ours, expected, rtol=1e-4)


@pytest.mark.parametrize("soft", [False, True])
def test_the_closed_form_stores_no_array_of_rows_and_classes(key, soft):
    # Such an array outgrows the cache, and then ten times the rows take far over ten times as long.
    rows = jax.ShapeDtypeStruct((100_000,), jnp.float32)
    p = jax.ShapeDtypeStruct((100_000, 10), jnp.float32)
    loss = jax.jit(functools.partial(dirwrap.wrapper_loss, num_samples=None))
    compiled = loss.lower(key, rows, p, p if soft else rows).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 4 * p.size
