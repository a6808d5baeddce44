"""From the black box's classes to the user's."""

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._jit import full_precision
from dirwrap.rows.batch import Output


def class_weights(
    class_map: Values, *, num_classes: int | None = None, average: bool = False
) -> np.ndarray:
    """Check a class map, and return it as a `[black box's classes, user's classes]` matrix."""
    if np.ndim(class_map) == 1:
        target = _checks.classes("class_map", class_map, num_classes, unknown=True)
        weights = target[:, None] == np.arange(num_classes or target.max(initial=0) + 1)
    else:
        weights = _checks.numbers("class_map", class_map, ndim=2)
        _checks.require("class_map", weights, weights >= 0, "weights are not negative")
    if weights.shape[1] < 2 or num_classes not in (None, weights.shape[1]):
        wanted = num_classes or "two or more"
        raise InputError(f"class_map leads to {weights.shape[1]} classes; make it {wanted}.")
    weights = weights.astype(np.float32)
    return weights / np.maximum(weights.sum(axis=0), 1) if average else weights


def map_classes(
    predictions: Values, class_map: Values, *, num_classes: int | None = None, average: bool = False
) -> np.ndarray:
    """Probabilities over the user's classes, `[N, C]`.

    A class gets the sum of the probabilities that map to it, and each row is renormalised. A row
    with all its mass on unmapped classes becomes uniform, which a wrapper rejects first.

    Args:
        predictions: `[N, K]` probabilities or `[N]` classes, as the black box gave them.
        class_map: `[K]`, the user's class for each of the black box's, or -1 for none. Or
            `[K, C]` weights, where one class may feed several.
        num_classes: `C`, if the last classes have nothing that maps to them.
        average: Take the mean in place of the sum, as Mena et al. do.

    Example:
        >>> print(map_classes([[0.1, 0.2, 0.5, 0.2], [0, 0, 1, 0]], [0, 0, -1, 1]))
        [[0.6 0.4]
         [0.5 0.5]]
    """
    weights = class_weights(class_map, num_classes=num_classes, average=average)
    return apply_weights(_checks.predictions(predictions, len(weights)), weights)


def apply_weights(p: Values, weights: Values) -> Values:
    """The arithmetic of `map_classes`, on NumPy or JAX arrays."""
    with full_precision():  # a caller's own `jit` traces this outside any `wide_jit`
        mapped = p @ weights
    mapped = mapped + (mapped.sum(axis=1, keepdims=True) == 0).astype(mapped.dtype)
    return mapped / mapped.sum(axis=1, keepdims=True)


def map_output(output: Output, class_map: np.ndarray | None) -> Output:
    """The black box's output in the user's classes, where -1 is one that maps to none of them."""
    if class_map is None:
        return output
    weights = np.asarray(class_map)
    if output.probabilities is not None:
        p, rows = apply_weights(output.probabilities, weights), np.arange(len(output.predicted))
        predicted = Output.of(p).predicted if output.stated is None else output.stated
        if output.stated is None:
            # Summing may change which class leads, but not an answer that never followed the lead.
            own = output.probabilities[rows, output.predicted] < output.probabilities.max(axis=1)
            reached = p[own] * (weights[output.predicted[own]] > 0)
            predicted[own] = np.where(reached.any(axis=1), reached.argmax(axis=1), -1)
        predicted = np.where(output.predicted < 0, -1, predicted)
        return Output(predicted, p[rows, predicted], p)
    if (np.count_nonzero(weights, axis=1) > 1).any():
        raise InputError(
            "The class map splits a class, which takes probabilities; give it one label."
        )
    # A lone confidence stays with its class, whichever others map to the same one.
    targets = np.where(weights.any(axis=1), weights.argmax(axis=1), -1)
    return output._replace(predicted=np.r_[targets, -1][output.predicted])
