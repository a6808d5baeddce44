"""The Optax loop that both methods share."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from dirwrap._checks import Progress
from dirwrap._jit import wide_jit
from dirwrap._mesh import split_rows
from dirwrap.wrapper.inputs import Examples
from dirwrap.wrapper.layer import wrapper_loss
from dirwrap.wrapper.model import Model


class Recipe(NamedTuple):
    """How to train. It is static under `jit`."""

    epochs: int
    steps_per_epoch: int
    batch_size: int
    learning_rate: float
    num_samples: int | None
    penalty: float
    anneal: bool = False
    prior: Callable[[Any, int], Array] | None = None  # of the parameters and the number of rows

    def optimiser(self) -> optax.GradientTransformation:
        steps = self.epochs * self.steps_per_epoch
        rate = optax.cosine_decay_schedule(self.learning_rate, steps, alpha=float(not self.anneal))
        # One flat vector compiles and runs far faster than a dozen small ones.
        return optax.flatten(optax.adam(rate))


def train(
    rng: np.random.Generator, model: Model, examples: Examples, recipe: Recipe, progress: Progress
) -> Iterator[Model]:
    """Initialise the network, and yield the model after each epoch.

    `examples.features` holds the network's own inputs.
    """
    examples = jax.tree.map(jnp.asarray, examples)
    key, model, state = _start(rng.integers(2**31), model, examples, recipe)
    shape = (recipe.steps_per_epoch, recipe.batch_size)
    for _ in progress(range(recipe.epochs)):
        batches = np.resize(rng.permutation(len(examples.labels)), shape)
        key, model, state = _epoch(key, model, state, examples, batches, recipe)
        yield jax.block_until_ready(model)


@wide_jit("num_samples")
def mean_loss(
    key: Any, model: Model, batch: Examples, *, num_samples: int | None, penalty: float
) -> Array:
    """`wrapper_loss`, plus the cross-entropy of the network's outlier detector if it has one."""
    parameters = model.apply(batch.features, batch.p)
    losses = wrapper_loss(
        key,
        parameters.beta,
        batch.p,
        batch.labels,
        in_distribution=batch.in_distribution,
        log_floor=parameters.log_floor,
        num_samples=num_samples,
        penalty=penalty,
    )
    if parameters.outlier_logit is not None:
        outside = (~batch.in_distribution).astype(jnp.float32)
        losses += optax.sigmoid_binary_cross_entropy(parameters.outlier_logit, outside)
    return losses.mean()


@wide_jit("recipe")
def _start(
    seed: Any, model: Model, examples: Examples, recipe: Recipe
) -> tuple[Array, Model, optax.OptState]:
    key, init_key = jax.random.split(jax.random.key(seed))
    params = model.network.init(init_key, examples.features, examples.p)["params"]
    return key, model.replace(params=params), recipe.optimiser().init(params)


@wide_jit("recipe")
def _epoch(
    key: Array,
    model: Model,
    state: optax.OptState,
    examples: Examples,
    batches: Any,
    recipe: Recipe,
) -> tuple[Array, Model, optax.OptState]:
    num_rows = len(examples.labels)

    def loss(params: Any, key: Array, rows: Array) -> Array:
        batch = split_rows(jax.tree.map(lambda x: x[rows], examples))
        trial = model.replace(params=params)
        misfit = mean_loss(
            key, trial, batch, num_samples=recipe.num_samples, penalty=recipe.penalty
        )
        return misfit + (recipe.prior(params, num_rows) / num_rows if recipe.prior else 0)

    def step(carry: tuple, rows: Array) -> tuple[tuple, None]:
        key, params, state = carry
        key, draw_key = jax.random.split(key)
        updates, state = recipe.optimiser().update(
            jax.grad(loss)(params, draw_key, rows), state, params
        )
        return (key, optax.apply_updates(params, updates), state), None

    (key, params, state), _ = jax.lax.scan(step, (key, model.params, state), batches)
    return key, model.replace(params=params), state
