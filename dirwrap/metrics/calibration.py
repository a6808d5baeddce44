"""How well confidences match accuracy."""

import functools

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.metrics.inputs import checked, checked_rows, each_entry, library, metric


def confidence_bins(confidence: Values, *, num_bins: int = 10) -> Values:
    """Sort confidences into bins of equal width.

    A bin includes its lower edge, and the last bin also includes 1.

    Args:
        confidence: Numbers from 0 to 1, in any shape.
        num_bins: The number of bins. Static under `jit`.

    Returns:
        Bin numbers from 0 to `num_bins - 1`, in the shape of `confidence`.

    Example:
        >>> print(confidence_bins([0.0, 0.7, 0.95, 1.0]))
        [0 7 9 9]
    """
    return _bins(checked(_checks.fractions, "confidence", confidence), num_bins)


def _bins(confidence: Values, num_bins: int) -> Values:
    if num_bins < 1:
        raise InputError(f"num_bins is {num_bins}; use at least one bin.")
    if confidence.dtype.kind in "biu":
        confidence = confidence.astype(float)
    # Edges in the input's own precision put 0.7 in the same bin as a float32 and as a float64.
    edges = (np.arange(1, num_bins) / num_bins).astype(confidence.dtype)
    return library(confidence).digitize(confidence, edges)


@metric
def ece(
    confidence: Values, correct: Values, *, num_bins: int = 10, weights: Values | None = None
) -> Values:
    """Expected calibration error: `Σ_bins (rows in bin / N) · |accuracy - mean confidence|`.

    Args:
        confidence: `[*batch, N]`; the probability given to the predicted class.
        correct: `[*batch, N]`; whether that class is right.
        num_bins: The number of confidence bins, which have equal widths. Static under `jit`.
        weights: `[*batch, N]`; how much each row counts. A weight of 0 leaves a row out.

    Returns:
        The error, `[*batch]`, or a float if there are no batch axes and no input is traced.

    Example:
        >>> round(ece([0.95, 1.0], [True, False]), 3)
        0.475
    """
    confidence = checked(_checks.fractions, "confidence", confidence)
    xp, confidence, correct, weights = checked_rows("confidence", confidence, correct, weights)
    bins, gaps = _bins(confidence, num_bins), confidence.astype(float) - correct.astype(float)
    if xp is not np:
        gaps = xp.where(_checks.is_fraction(confidence.astype(float)), gaps, np.nan)
    total = correct.shape[-1]
    if weights is not None:
        gaps, total = gaps * weights, weights.sum(axis=-1)
    length = {"minlength" if xp is np else "length": num_bins}
    by_bin = each_entry(xp, functools.partial(xp.bincount, **length), bins, gaps)
    return abs(by_bin).sum(axis=-1) / total
