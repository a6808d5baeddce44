"""The trained networks, which set the Dirichlet layer's parameters row by row."""

import math
from typing import ClassVar, Literal, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dirwrap.sampling.api import PAPER_LOG_FLOOR
from dirwrap.wrapper.experts import Evidence

MethodName = Literal["auto", "paper"]

_SMALLEST_PROBABILITY = 1e-9
# Among a hundred labels, some expert often looks right by chance, and its doubt most easily. So
# below `_ENOUGH_ROWS`, the precision of these weights' prior rises at these rates.
_ENOUGH_ROWS = 400
_SCEPTICISM = {"class_weights": 3, "doubt_weights": 30}


class LayerParameters(NamedTuple):
    """What a network says of `N` rows."""

    beta: Array  # [N]
    log_floor: Array | None  # broadcasts to [N, C]
    outlier_logit: Array | None = None  # [N]


class Network(nn.Module):
    """All that scoring knows of a method. Calling it gives the `LayerParameters`."""

    method: ClassVar[MethodName]

    log_floor: float | None = PAPER_LOG_FLOOR

    @staticmethod
    def uncertainty(error_probability: Array, entropy: Array) -> Array:
        """The measure by which the method rejects."""
        raise NotImplementedError

    @staticmethod
    def largest_uncertainty(num_classes: int) -> float:
        """That measure's upper limit, which a row without an answer is given."""
        raise NotImplementedError


class PaperNetwork(Network):
    """Mena et al.'s: a constant floor, and β from a small ReLU network on the embedding alone."""

    method: ClassVar[MethodName] = "paper"

    @staticmethod
    def uncertainty(error_probability: Array, entropy: Array) -> Array:
        return entropy

    @staticmethod
    def largest_uncertainty(num_classes: int) -> float:
        return float(np.log(num_classes, dtype=np.float32))

    @nn.compact
    def __call__(self, x: Array, p: Array) -> LayerParameters:
        # Rows of unit length, like most embeddings, are what the authors' learning rate suits.
        x = x / math.sqrt(x.shape[1])
        for _ in range(4):
            x = nn.relu(nn.Dense(40)(x))
        # Beyond 0.1 the floor is never reached, and β has no gradient.
        start = nn.initializers.constant(math.log(0.01))
        logit = nn.Dense(1, kernel_init=nn.initializers.zeros, bias_init=start)(x)[:, 0]
        floor = None if self.log_floor is None else jnp.float32(self.log_floor)
        return LayerParameters(nn.sigmoid(logit), floor)


class AutoNetwork(Network):
    """Weighs the experts' evidence into β, and into the point `q` where a floored draw lands.

    With every parameter at zero, `q` is the black box's output. All classes share the parameters,
    so there are few enough to learn from a hundred labels.
    """

    method: ClassVar[MethodName] = "auto"

    log_floor: float = PAPER_LOG_FLOOR
    detects_outliers: bool = False

    @staticmethod
    def uncertainty(error_probability: Array, entropy: Array) -> Array:
        return error_probability

    @staticmethod
    def largest_uncertainty(num_classes: int) -> float:
        return 1.0

    @staticmethod
    def flatten(log_q: Array, outlier_logit: Array) -> Array:
        """Make an outlier's `q` uniform. Without this, the outliers' loss would blur every row."""
        return jnp.logaddexp(
            nn.log_sigmoid(-outlier_logit)[:, None] + log_q,
            nn.log_sigmoid(outlier_logit)[:, None] - math.log(log_q.shape[1]),
        )

    @staticmethod
    def prior(params: dict[str, Array], num_rows: int) -> Array:
        """Minus the log density of a normal prior that is centred on the black box."""
        shortfall = max(_ENOUGH_ROWS / num_rows - 1, 0)
        terms = [
            (1 + shortfall * _SCEPTICISM.get(name, 0)) * jnp.square(value).sum() / 2
            for name, value in params.items()
        ]
        return jnp.stack(terms).sum()

    @nn.compact
    def __call__(self, evidence: Evidence, p: Array) -> LayerParameters:
        def number(name: str) -> Array:
            return self.param(name, nn.initializers.zeros, (), jnp.float32)

        def weigh(name: str, opinions: Array) -> Array:
            # Left-out predictions from noise lean against the truth. A negative weight would
            # exploit that, and fail on new rows.
            start = nn.initializers.constant(0.1)
            weights = self.param(name, start, opinions.shape[1:2], jnp.float32)
            return jnp.tensordot(opinions, jnp.abs(weights), (1, 0))

        top = p == p.max(axis=1, keepdims=True)
        logits = (
            jnp.exp(2 * number("log_sharpness")) * jnp.log(p + _SMALLEST_PROBABILITY)
            + 2 * number("lead") * p
            + weigh("class_weights", evidence.classes)
            - weigh("doubt_weights", evidence.doubt)[:, None] * top
        )
        trust = math.log(1e-3) + 2 * number("trust") - weigh("beta_weights", evidence.doubt)
        log_q, outlier = jax.nn.log_softmax(logits), None
        if self.detects_outliers:
            # New outliers may not resemble the known ones, but they resemble no class either.
            best_class = evidence.classes[:, : evidence.outlier.shape[1]].max(axis=2)
            votes = weigh("outlier_weights", jnp.hstack([2 * evidence.outlier - 1, -best_class]))
            outlier = 4 * (number("outlier_bias") + votes)
            log_q = self.flatten(log_q, outlier)
        log_floor = self.log_floor + math.log(p.shape[1]) + log_q
        return LayerParameters(nn.sigmoid(trust), log_floor, outlier)
