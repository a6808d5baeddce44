"""How well confidences match accuracy."""

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values


def confidence_bins(confidence: Values, *, num_bins: int = 10) -> np.ndarray:
    """Each confidence's bin of equal width. Bins include their lower edge, and the last holds 1.

    Example:
        >>> print(confidence_bins([0.0, 0.7, 0.95, 1.0]))
        [0 7 9 9]
    """
    confidence = _checks.fractions("confidence", confidence)
    if num_bins < 1:
        raise InputError(f"num_bins is {num_bins}; use at least one bin.")
    # Edges in the input's own precision put 0.7 in the same bin as a float32 and as a float64.
    edges = (np.arange(1, num_bins) / num_bins).astype(confidence.dtype)
    return np.digitize(confidence, edges)


def ece(confidence: Values, correct: Values, *, num_bins: int = 10) -> float:
    """Expected calibration error: `Σ_bins (rows in bin / N) · |accuracy - mean confidence|`.

    Args:
        confidence: `[N]`; the probability given to the predicted class.
        correct: `[N]`; whether that class is right.
        num_bins: The number of `confidence_bins`.

    Example:
        >>> round(ece([0.95, 1.0], [True, False]), 3)
        0.475
    """
    bins = confidence_bins(confidence, num_bins=num_bins)
    correct = _checks.flags("correct", correct)
    _checks.same_length(confidence=bins, correct=correct)
    if not len(correct):
        raise InputError("confidence and correct are empty; give at least one labelled row.")
    gaps = np.bincount(bins, np.asarray(confidence, np.float64) - correct)
    return float(np.abs(gaps).sum() / len(correct))
