"""All that wrappers of older formats need. docs/architecture.md says how the formats differ."""

from typing import Any

import numpy as np
from jax import Array

from dirwrap.rows.labelled import Labelled
from dirwrap.rows.memory import Memory, Pairing, Recognition, Traces
from dirwrap.wrapper.networks import AutoNetwork


class Format1Network(AutoNetwork):
    """It left an outlier's `q` as it was."""

    @staticmethod
    def flatten(log_q: Array, outlier_logit: Array) -> Array:
        return log_q


class Format2Memory(Memory):
    """Formats 1 and 2 kept only these hashes, and none if rows often repeated.

    The traces come from the held-out rows. They show that a table repeats the training rows, but
    may not cover them all, so they cannot pick those rows out.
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


CLASSES = Format1Network, Format2Memory


def migrate(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
    """Bring a file's contents to the newest format, in place."""
    if header["version"] > 2:
        return
    # Format 1 lacks this setting. Format 2 has it false where it saved such a wrapper again.
    flattens = header["network"].pop("flattens_outliers", False)
    networks = {"paper": "PaperNetwork", "auto": "AutoNetwork" if flattens else "Format1Network"}
    header["classes"] = {"network": networks[header["method"]], "memory": "Format2Memory"}
    header["promise"] = None
    schema = header["metadata"].get("schema", {})
    if schema.get("encoder"):
        schema["encoder_pin"] = _format_2_pin(schema["encoder"])
    if schema.get("output") == "logits":
        schema |= {"output": "probabilities", "scale": "logits"}

    correct = arrays["held_out/prediction_correct"]
    arrays["held_out/tied"] = np.zeros(len(correct), bool)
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
