"""What a model reads of a row."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from dirwrap._checks import Values
from dirwrap.rows.batch import Batch
from dirwrap.rows.class_map import apply_weights, map_output


class Inputs(NamedTuple):
    """A model's arguments, as NumPy or JAX arrays."""

    features: Any
    p: Any  # probabilities over the user's classes
    unmapped: Any  # the black box's own probabilities, or no columns if they go unread
    predicted: Any  # its answer, or -1 for none


class Examples(NamedTuple):
    """`Inputs` with their targets. An out-of-distribution row's label is not read."""

    features: Any
    p: Any
    unmapped: Any
    predicted: Any
    labels: Any
    in_distribution: Any


def batch_inputs(
    batch: Batch, class_map: np.ndarray | None, num_classes: int, reads_unmapped: bool
) -> Inputs:
    """Apply the class map to checked rows."""
    output, unmapped = batch.output, np.zeros((batch.size, 0), np.float32)
    if reads_unmapped and class_map is not None:
        output = output._replace(
            probabilities=(unmapped := output.as_probabilities(len(class_map)))
        )
    output = map_output(output, class_map)
    predicted = output.predicted.astype(np.int32)
    return Inputs(batch.features, output.as_probabilities(num_classes), unmapped, predicted)


def black_box_doubt(p: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """One minus the probability of the black box's answer, or 1 if it gave none."""
    # Subtracting the confidence from 1 would round very confident rows into a tie.
    others = p.sum(axis=1, where=np.arange(p.shape[1]) != predicted[:, None])
    return np.where(predicted < 0, 1, others)


def traced_inputs(
    embeddings: Values | None, given: Array, class_map: Values | None, reads_unmapped: bool
) -> Inputs:
    """`batch_inputs` under a JAX transformation. `given` is the black box's own probabilities."""
    p = given if class_map is None else apply_weights(given, class_map)
    features = jnp.asarray(p[:, :0] if embeddings is None else embeddings, jnp.float32)
    predicted = jnp.where(p.min(axis=1) < p.max(axis=1), p.argmax(axis=1), -1)
    return Inputs(features, p, given if reads_unmapped else given[:, :0], predicted)
