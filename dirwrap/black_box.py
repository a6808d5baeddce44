"""Call a black box, and turn what it returns into the predictions that dirwrap takes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values


def to_predictions(
    names: Iterable[Hashable], classes: Sequence[Hashable], *, confidence: Values | None = None
) -> np.ndarray:
    """Turn class names, with or without confidences, into the predictions that `fit` takes.

    The named class gets the probability `confidence`, and the other classes share `1 - confidence`
    equally. A confidence of about `1 / C` or less is raised to just above that, so that the named
    class stays the most probable.

    Args:
        names: The black box's class for each of `N` rows. True labels can be numbered this way too.
        classes: All `C` classes, in the order in which to number them.
        confidence: `[N]` probabilities that the black box gave to its classes.

    Returns:
        `[N]` class numbers, or with `confidence`, `[N, C]` probabilities.

    Example:
        >>> print(to_predictions(["dog", "cat"], ["cat", "dog", "fox"], confidence=[0.8, 1.0]))
        [[0.1 0.8 0.1]
         [1.  0.  0. ]]
    """
    numbers = {name: number for number, name in enumerate(classes)}
    if len(numbers) != len(classes) or len(classes) < 2:
        raise InputError("classes is too short or has a repeat; list two or more, each once.")
    try:
        predicted = np.array([numbers[name] for name in names], np.int32)
    except KeyError as error:
        raise InputError(f"names has {error}, which is not in classes; add it there.") from None
    if confidence is None:
        return predicted
    confidence = _checks.fractions("confidence", confidence)
    _checks.same_length(names=predicted, confidence=confidence)
    return spread(predicted, confidence, len(classes))


def spread(predicted: np.ndarray, confidence: np.ndarray, num_classes: int) -> np.ndarray:
    """`[N, C]` probabilities from classes and confidences. Class -1 gives a uniform row."""
    # The lower bound still rises with the confidence, so that low confidences keep their order.
    top = np.maximum(confidence, (1 + 1e-3 * (1 + confidence)) / num_classes)
    rest = np.where(predicted < 0, 1 / num_classes, (1 - top) / (num_classes - 1))
    top, rest = (column.astype(np.float32)[:, None] for column in (top, rest))
    return np.where(predicted[:, None] == np.arange(num_classes), top, rest)


class QueryError(RuntimeError):
    """A black box failed during `query`.

    Attributes:
        answers: The answers that it had already given, one for each of the first rows.
    """

    def __init__(self, cause: BaseException, answers: list) -> None:
        super().__init__(
            f"The black box failed at row {len(answers)} ({cause!r}); keep this error's `answers`, "
            "and query the remaining rows."
        )
        self.answers = answers


def query(black_box: Callable[[Any], Values], inputs: Any, *, batch_size: int = 64) -> np.ndarray:
    """Call a black box on batches of inputs, and join its answers.

    Calls may cost money, so each input is sent exactly once, and nothing is retried.

    Args:
        black_box: A function from a batch of inputs to one answer for each, such as a class or a
            row of probabilities.
        inputs: `N` inputs in anything that can be sliced, such as a list or an array.
        batch_size: The most inputs in one call.

    Returns:
        An array with the `N` answers along its first axis.

    Raises:
        QueryError: If a call fails. Its `answers` are those received so far, so none is lost.

    Example:
        >>> print(query(lambda texts: [len(text) % 2 for text in texts], ["a", "bb", "c"]))
        [1 0 1]
    """
    if batch_size < 1:
        raise InputError(f"batch_size is {batch_size}; use 1 or more.")
    answers: list = []
    try:
        for start in range(0, len(inputs), batch_size):
            batch = inputs[start : start + batch_size]
            result = _checks.as_array(black_box(batch))
            if result.shape[:1] != (len(batch),):
                raise InputError(f"{len(batch)} rows got an answer of shape {result.shape}")
            answers.extend(result)
        return np.array(answers)
    except Exception as error:
        raise QueryError(error, answers) from error
