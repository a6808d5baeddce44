"""`method="paper"`: Mena et al.'s network, and the Optax loop that trains it."""

import math
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from dirwrap._checks import InputError
from dirwrap._jit import jit_full_precision
from dirwrap._mesh import split_rows, to_host
from dirwrap.rows.batch import take
from dirwrap.rows.copies import first_by
from dirwrap.rows.scaling import fit_scaler
from dirwrap.wrapper.dirichlet import Layer
from dirwrap.wrapper.holding_out import TrainingRows
from dirwrap.wrapper.inputs import Examples, Inputs
from dirwrap.wrapper.layer import wrapper_loss
from dirwrap.wrapper.model import MethodName, Model
from dirwrap.wrapper.scoring import score_inputs
from dirwrap.wrapper.training import Options, Trained

# The authors' settings.
_EPOCHS, _BATCH_SIZE = 50, 256
_SCALER_ROWS = 16_384


class Network(nn.Module):
    """β, from a small ReLU network on the scaled embedding."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        # Rows of unit length, like most embeddings, are what the authors' learning rate suits.
        x = x / math.sqrt(x.shape[1])
        for _ in range(4):
            x = nn.relu(nn.Dense(40)(x))
        # Start at β = 0.01. Beyond 0.1 no draw reaches the floor, so β would have no gradient.
        start = nn.initializers.constant(math.log(0.01))
        return nn.sigmoid(nn.Dense(1, kernel_init=nn.initializers.zeros, bias_init=start)(x)[:, 0])


def _network() -> Network:
    # pip allows this pair, and some Colab runtimes have it. Flax would raise an AttributeError.
    flax_version = tuple(map(int, re.findall(r"\d+", flax.__version__)[:3]))
    if jax.__version_info__ >= (0, 11) and flax_version < (0, 12, 7):
        raise InputError(
            f"Flax {flax.__version__} cannot run a network on jax {jax.__version__}; run "
            f"pip install 'flax>=0.12.7' jax=={jax.__version__}"
        )
    return Network()


class PaperModel(Model):
    """`Dirichlet(β·p)` round the black box's output, with a constant floor."""

    method: ClassVar[MethodName] = "paper"

    params: dict[str, Any]
    log_floor: float | None = struct.field(pytree_node=False)

    def __call__(self, features: Array, p: Array, unmapped: Array) -> Layer:
        beta: Any = _network().apply({"params": self.params}, self.scaler(features))
        return Layer(beta, p, None if self.log_floor is None else jnp.float32(self.log_floor))

    def uncertainty(self, error_probability: Array, entropy: Array) -> Array:
        return entropy

    @property
    def largest_uncertainty(self) -> float:
        return float(np.log(self.num_classes, dtype=np.float32))


def train(
    rng: np.random.Generator,
    examples: Examples,
    usable: TrainingRows,
    unlabelled: Inputs,
    options: Options,
) -> Trained:
    """Train on the labelled rows, and keep the epoch that does best on a held-out tenth."""
    ordinary = take(usable, examples.in_distribution[usable.rows])
    outliers = usable.rows[~examples.in_distribution[usable.rows]]
    # Each group takes the shuffled position of one fixed member, so that large groups are not
    # favoured. The last group is never held out, so that there is always something to train on.
    place = first_by(ordinary.groups, ordinary.rows)
    limit = min(np.sort(place)[len(place) // 10] + 1, place.max())
    held = np.r_[ordinary.rows[place < limit], outliers[: len(outliers) // 10]]
    rows = usable.rows[~np.isin(usable.rows, held)]
    # The scaler ignores outliers, which would otherwise squeeze the ordinary rows together.
    scaler = fit_scaler(examples.features[rows[examples.in_distribution[rows]][:_SCALER_ROWS]])
    model = PaperModel(options.answer, examples.p.shape[1], scaler, {}, options.log_floor)
    test = jax.device_put(take(examples, held))
    model = min(
        _epochs(rng, model, take(examples, rows), options),
        key=lambda model: float(_mean_loss(None, model, test, None, options.penalty)),
    )
    scores = score_inputs(model, Inputs(*to_host(test)[:4]))
    return Trained(model, held, scores, np.zeros(len(held), bool))


def _optimiser() -> Any:
    import optax  # only training needs it, and it would slow the start of every command

    # One flat vector of parameters compiles and runs far faster than a dozen small ones.
    return optax.flatten(optax.adam(1e-3))


def _epochs(
    rng: np.random.Generator, model: PaperModel, examples: Examples, options: Options
) -> Iterator[PaperModel]:
    """Initialise the network, and yield the model after each epoch."""
    size, examples = len(examples.labels), jax.device_put(examples)
    key, model, state = _start(rng.integers(2**31), model, examples.features[:1])
    settings = options.num_samples, options.penalty
    for _ in options.progress(range(options.epochs or _EPOCHS)):
        batches = np.resize(rng.permutation(size), (-(-size // _BATCH_SIZE), _BATCH_SIZE))
        key, model, state = _epoch(key, model, state, examples, batches, *settings)
        yield jax.block_until_ready(model)


@jit_full_precision("num_samples", "penalty")
def _mean_loss(
    key: Any, model: PaperModel, batch: Examples, num_samples: int | None, penalty: float
) -> Array:
    layer = model(batch.features, batch.p, batch.unmapped)
    return wrapper_loss(
        key,
        layer.beta,
        batch.p,
        batch.labels,
        in_distribution=batch.in_distribution,
        log_floor=layer.log_floor,
        num_samples=num_samples,
        penalty=penalty,
    ).mean()


@jit_full_precision()
def _start(seed: Any, model: PaperModel, x: Array) -> tuple[Array, PaperModel, Any]:
    key, init_key = jax.random.split(jax.random.key(seed))
    params = _network().init(init_key, x)["params"]
    return key, model.replace(params=params), _optimiser().init(params)


@jit_full_precision("num_samples", "penalty")
def _epoch(
    key: Array,
    model: PaperModel,
    state: Any,
    examples: Examples,
    batches: Any,
    num_samples: int | None,
    penalty: float,
) -> tuple[Array, PaperModel, Any]:
    def loss(params: Any, key: Array, rows: Array) -> Array:
        batch = split_rows(jax.tree.map(lambda x: x[rows], examples))
        return _mean_loss(key, model.replace(params=params), batch, num_samples, penalty)

    def step(carry: tuple, rows: Array) -> tuple[tuple, None]:
        key, params, state = carry
        key, draw_key = jax.random.split(key)
        gradient = jax.grad(loss)(params, draw_key, rows)
        with jax.numpy_dtype_promotion("standard"):  # Adam raises a float to an integer's power
            updates, state = _optimiser().update(gradient, state, params)
        return (key, jax.tree.map(jnp.add, params, updates), state), None

    (key, params, state), _ = jax.lax.scan(step, (key, model.params, state), batches)
    return key, model.replace(params=params), state
