"""Map the black box's classes to the user's."""

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._jit import full_precision
from dirwrap.rows.batch import Output


def class_weights(
    class_map: Values, *, num_classes: int | None = None, average: bool = False
) -> np.ndarray:
    """Check a class map, and return it as a `[black box's classes, user's classes]` matrix.

    The arguments are those of `map_classes`. With `average`, each column is divided by its sum.
    """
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
    """Turn a black box's predictions into probabilities over your own classes.

    With `W` the `[K, C]` weights of the map, a row `p` becomes `p @ W / sum(p @ W)`. So each of
    your classes gets the sum of the probabilities that map to it. A row whose whole probability is
    on unmapped classes becomes uniform, and a wrapper rejects such rows first.

    Args:
        predictions: `[N, K]` probabilities or `[N]` class numbers, as the black box gave them.
        class_map: Either `[K]` numbers, which give your class for each of the black box's, or -1
            for none; or `[K, C]` weights, with which one class may contribute to several.
        num_classes: `C`. It is needed only if nothing maps to your last classes.
        average: Take the mean of the probabilities that map to a class instead of their sum, as
            Mena et al. do.

    Returns:
        `[N, C]` probabilities, whose rows sum to 1.

    Example:
        >>> print(map_classes([[0.1, 0.2, 0.5, 0.2], [0, 0, 1, 0]], [0, 0, -1, 1]))
        [[0.6 0.4]
         [0.5 0.5]]
    """
    weights = class_weights(class_map, num_classes=num_classes, average=average)
    return apply_weights(_checks.predictions(predictions, len(weights)), weights)


def apply_weights(p: Values, weights: Values) -> Values:
    """Map probabilities by a matrix of weights, without checks, in NumPy or JAX."""
    with full_precision():  # Under a caller's own `jit`, a GPU would otherwise round this product.
        mapped = p @ weights
    mapped = mapped + (mapped.sum(axis=1, keepdims=True) == 0).astype(mapped.dtype)
    return mapped / mapped.sum(axis=1, keepdims=True)


def map_output(output: Output, class_map: np.ndarray | None) -> Output:
    """The black box's output in the user's classes. An answer that maps to none becomes -1."""
    if class_map is None:
        return output
    weights = np.asarray(class_map)
    if output.probabilities is not None:
        p, rows = apply_weights(output.probabilities, weights), np.arange(len(output.predicted))
        predicted = Output.of(p).predicted if output.stated is None else output.stated
        if output.stated is None:
            # Where the answer was the most probable class, it becomes the most probable after
            # mapping. Where it was not, as under a cut-off, it becomes the class that it maps to.
            own = output.probabilities[rows, output.predicted] < output.probabilities.max(axis=1)
            reached = p[own] * (weights[output.predicted[own]] > 0)
            predicted[own] = np.where(reached.any(axis=1), reached.argmax(axis=1), -1)
        predicted = np.where(output.predicted < 0, -1, predicted)
        return Output(predicted, p[rows, predicted], p)
    if (np.count_nonzero(weights, axis=1) > 1).any():
        raise InputError(
            "The class map splits a class, which takes probabilities; give it one label."
        )
    # Without probabilities, the answer keeps its confidence, even if other classes map with it.
    targets = np.where(weights.any(axis=1), weights.argmax(axis=1), -1)
    return output._replace(predicted=np.r_[targets, -1][output.predicted])
