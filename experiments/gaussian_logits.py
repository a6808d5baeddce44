"""Kendall and Gal's (2017) aleatoric uncertainty: learned Gaussian noise on fixed logits."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from scipy import special

from experiments.task import Rows

_BATCH_SIZE = 256
_TRAINING_DRAWS = 32
_TEST_DRAWS = 1000


class _NoisyLogits(nn.Module):
    @nn.compact
    def __call__(self, key: Array, x: Array, p: Array, num_draws: int) -> Array:
        """`[num_draws, N, C]` log-probabilities. `log p` is the logits, less a constant a row."""
        for _ in range(4):
            x = nn.relu(nn.Dense(40)(x))
        deviation = nn.softplus(nn.Dense(p.shape[1])(x))
        noise = jax.random.normal(key, (num_draws, *p.shape))
        return nn.log_softmax(jnp.log(p + 1e-30)[None] + deviation[None] * noise)


def uncertainties(train: Rows, test: Rows, seed: int, steps: int) -> dict[str, np.ndarray]:
    """The predictive entropy and the variation ratio of each test row."""
    network, optimiser = _NoisyLogits(), optax.adam(1e-3)

    def loss(params: optax.Params, key: Array, train: Rows) -> Array:
        row_key, noise_key = jax.random.split(key)
        x, p, labels = train.take(jax.random.randint(row_key, (_BATCH_SIZE,), 0, len(train.labels)))
        log_p = network.apply(params, noise_key, x, p, _TRAINING_DRAWS)  # type: ignore[arg-type]
        return -jax.nn.logsumexp(log_p, axis=0)[jnp.arange(_BATCH_SIZE), labels].mean()

    @jax.jit
    def fit_and_draw(key: Array, train: Rows, test: Rows) -> Array:
        def step(carry: tuple, key: Array) -> tuple[tuple, None]:
            params, state = carry
            gradient = jax.grad(loss)(params, key, train)
            with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer's power
                updates, state = optimiser.update(gradient, state)
            return (optax.apply_updates(params, updates), state), None

        init_key, train_key, test_key = jax.random.split(key, 3)
        params = network.init(init_key, init_key, train.embeddings, train.predictions, 1)
        start = params, optimiser.init(params)
        (params, _), _ = jax.lax.scan(step, start, jax.random.split(train_key, steps))
        draws = network.apply(params, test_key, test.embeddings, test.predictions, _TEST_DRAWS)
        return jnp.exp(draws)  # type: ignore[arg-type]

    draws = np.asarray(fit_and_draw(jax.random.key(seed), train, test))
    votes = np.mean(draws == draws.max(axis=2, keepdims=True), axis=0)
    return {
        "Gaussian entropy": special.entr(draws.mean(axis=0)).sum(axis=1),
        "Gaussian variation ratio": 1 - votes.max(axis=1),
    }
