"""All that wrappers of older formats need. docs/architecture.md says how the formats differ."""

import math
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import Array

from dirwrap.rows.labelled import Labelled
from dirwrap.rows.memory import Memory, Pairing, Recognition, Traces
from dirwrap.wrapper.dirichlet import Layer
from dirwrap.wrapper.model import MethodName, Model


class Format2Model(Model):
    """The `"auto"` of formats 1 and 2: three ridge regressions set β, and the floor's place.

    Attributes:
        params: The weights of the regressions' opinions.
        experts: The landmarks, and the weights on the output, the embedding and the landmarks.
        defers: `[C]`; rows predicted as these classes keep the black box's output.
        flattens_outliers: Format 1 left an outlier's floor as it was.
    """

    method: ClassVar[MethodName] = "auto"

    params: dict[str, Any]
    experts: dict[str, Any]
    defers: Any
    log_floor: float = struct.field(pytree_node=False)
    detects_outliers: bool = struct.field(pytree_node=False)
    flattens_outliers: bool = struct.field(pytree_node=False, default=False)

    def __call__(self, features: Array, p: Array, unmapped: Array) -> Layer:
        def weigh(name: str, opinions: Array) -> Array:
            return jnp.tensordot(opinions, jnp.abs(self.params[f"{name}_weights"]), (1, 0))

        estimates = self._estimates(self.scaler(features), jnp.hstack([p, unmapped]))
        share, correction = jnp.split(estimates[..., :-2], 2, axis=-1)
        log_ratio = jnp.log(jax.nn.softplus(2 + 2 * self.num_classes * share) / 2 + 0.02)
        doubt, outlier = 4 * estimates[..., -2], None
        logits = (
            jnp.exp(2 * self.params["log_sharpness"]) * jnp.log(p + 1e-9)
            + 2 * self.params["lead"] * p
            + weigh("class", jnp.concatenate([log_ratio, 4 * correction], axis=1))
            - jnp.where(p == p.max(axis=1, keepdims=True), weigh("doubt", doubt)[:, None], 0)
        )
        log_q, log_classes = jax.nn.log_softmax(logits), math.log(self.num_classes)
        if self.detects_outliers:
            votes = jnp.hstack([1 - 2 * estimates[..., -1], -log_ratio.max(axis=2)])
            outlier = 4 * (self.params["outlier_bias"] + weigh("outlier", votes))
            if self.flattens_outliers:
                inside, outside = (jax.nn.log_sigmoid(x)[:, None] for x in (-outlier, outlier))
                log_q = jnp.logaddexp(inside + log_q, outside - log_classes)
        beta = jax.nn.sigmoid(math.log(1e-3) + 2 * self.params["trust"] - weigh("beta", doubt))
        # At β = 1 no draw reaches the floor.
        beta = jnp.where(jnp.asarray(self.defers)[p.argmax(axis=1)], 1.0, beta)
        return Layer(beta, p, self.log_floor + log_classes + log_q, outlier)

    def _estimates(self, x: Array, outputs: Array) -> Array:
        landmarks, width = self.experts["landmarks"], max(x.shape[1], 1)
        ones, their_ones = (jnp.ones(len(rows), x.dtype) for rows in (x, landmarks))
        left = jnp.column_stack([x, jnp.square(x).sum(axis=1), ones])
        right = jnp.column_stack([2 * landmarks, -their_ones, -jnp.square(landmarks).sum(axis=1)])
        features = {
            "output": jnp.sqrt(outputs),
            "linear": jnp.column_stack([x / math.sqrt(width), ones]),
            "radial": jnp.exp(left @ right.T / width),
        }
        return jnp.stack([one @ self.experts[name] for name, one in features.items()], axis=1)

    @property
    def num_unmapped(self) -> int:
        return len(self.experts["output"]) - self.num_classes


class Format2Memory(Memory):
    """What formats 1 and 2 remember of their training rows: a hash of each, unless rows repeated.

    The traces are rebuilt from the held-out rows. They can show that a table repeats the training
    rows. They cannot pick those rows out, since not every training row was held out.
    """

    fingerprints: Any = None

    def recognise(self, rows: Labelled) -> Recognition:
        # Mapping the classes by another route can round a confidence to the neighbouring hash.
        confidence = rows.output.confidence_or_one()
        lower, upper = (_fingerprints(rows, confidence * (1 + error)) for error in (-1e-6, 1e-6))
        keys = np.where(np.isin(lower, self.fingerprints), lower, upper)
        pairing = Pairing(Memory(**_anonymous(len(self.fingerprints))), rows)
        pairing.by_keys(self.fingerprints, keys, identifying=True)
        related = np.isin(keys, self.fingerprints)
        rest = super().recognise(rows.among(~related))
        confused = rest.confused or bool(rest.trained.any())
        return Recognition(pairing.trained, pairing.sought, related, confused)

    def _traces(self, rows: Labelled) -> Traces:
        correct = rows.output.predicted == rows.batch.labels
        return _held_out_traces(rows.output.confidence_or_one(), correct)


CLASSES = Format2Model, Format2Memory


def migrate(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Bring a file's contents to the newest format, in place."""
    if header["version"] > 2:
        return
    model = {"answer": header["answer"], "num_classes": len(arrays["label_counts"])}
    header["model"] = model | header["network"] | {"class": "Format2Model"}
    if header["method"] == "paper":
        header["model"] = model | {
            "class": "PaperModel",
            "log_floor": header["network"]["log_floor"],
        }
        del arrays["model/defers"]  # all false
    header["memory"] = {"class": "Format2Memory", "has_labels": True}
    header["promise"] = None
    schema = header["metadata"].get("schema", {})
    if schema.get("encoder"):
        schema["encoder_pin"] = _format_2_pin(schema["encoder"])
    if schema.get("output") == "logits":
        schema |= {"output": "probabilities", "scale": "logits"}

    correct = arrays["held_out/prediction_correct"]
    arrays["held_out/random"] = np.ones(len(correct), bool)
    traces = _held_out_traces(1 - arrays["held_out/black_box_uncertainty"], correct)
    memory = _anonymous(len(correct)) | {"fingerprints": arrays.pop("seen")}
    memory |= {f"traces/{name}": array for name, array in traces._asdict().items()}
    arrays |= {f"memory/{name}": array for name, array in memory.items()}


def _format_2_pin(model: str) -> dict[str, Any]:
    """Formats 1 and 2 kept only the encoder's name, and ignored its settings."""
    recipe = {
        "prompt": "",
        "lower_case": False,
        "max_tokens": 256,
        "cut_side": "right",
        "first_position": 0,
        "output": None,
        "pooling": "mean",
        "pools_prompt": True,
        "dimensions": None,
    }
    return {"model": model, "revision": None, "digests": {}, "recipe": recipe}


def _anonymous(size: int) -> dict[str, Any]:
    names = dict.fromkeys(("ids", "groups", "order"), np.zeros(size, np.uint64))
    return names | {"random": np.ones(size, bool)}


def _held_out_traces(confidence: np.ndarray, correct: np.ndarray) -> Traces:
    return Traces(np.zeros(len(correct), np.uint64), correct.astype(np.uint64), confidence)


def _fingerprints(rows: Labelled, confidence: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row, from a few of its values less their last digits."""
    x = rows.batch.features
    values = np.column_stack([x[:, :: x.shape[1] // 32 + 1], confidence])
    digits = (values.astype(np.float32, order="C").view(np.uint32) + 2**5) >> 6
    powers = np.cumprod(np.full(values.shape[1], 0x9E3779B97F4A7C15, np.uint64))
    return digits @ powers
