"""From what a black box returns to the predictions that dirwrap takes."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values


def to_predictions(
    names: Iterable[Hashable], classes: Sequence[Hashable], *, confidence: Values | None = None
) -> np.ndarray:
    """Class numbers `[N]` from names, or probabilities `[N, C]` if there are confidences.

    The other classes share `1 - confidence` equally. The named class always stays the largest.

    Args:
        names: The black box's class for each row. This also numbers true labels.
        classes: Every class, in the order in which to number them.
        confidence: `[N]`; the probability that the black box gave to its class.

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
    """The arithmetic of `to_predictions`. Class -1, no answer, gives a uniform row."""
    top = np.maximum(confidence, (1 + 1e-3 * (1 + confidence)) / num_classes)
    rest = np.where(predicted < 0, 1 / num_classes, (1 - top) / (num_classes - 1))
    top, rest = (column.astype(np.float32)[:, None] for column in (top, rest))
    return np.where(predicted[:, None] == np.arange(num_classes), top, rest)


class QueryError(RuntimeError):
    """A black box failed. `answers` holds those that it had given, for the first rows."""

    def __init__(self, cause: BaseException, answers: list) -> None:
        super().__init__(
            f"The black box failed at row {len(answers)} ({cause!r}); keep this error's `answers`, "
            "and query the remaining rows."
        )
        self.answers = answers


def query(black_box: Callable[[Any], Values], inputs: Any, *, batch_size: int = 64) -> np.ndarray:
    """Call a black box on slices of `inputs`, exactly once a row, and join its answers.

    Calls cost money, so nothing is retried, and a failure raises a `QueryError` that holds the
    answers so far.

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
