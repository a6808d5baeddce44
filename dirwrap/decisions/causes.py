"""Name the likeliest cause of a shift, and correct the wrapper's class probabilities for it.

A wrapper's probabilities stay right if only the mix of inputs changes. They go wrong if the shares
of the true classes change, or if the black box does. The pattern of shifts tells these cases apart.
"""

from collections.abc import Mapping
from typing import Literal

import numpy as np

from dirwrap.decisions.drift import Shift, find_shifts
from dirwrap.wrapper.gauges import Readings
from dirwrap.wrapper.reference import Reference

Cause = Literal[
    "none", "class_shares", "black_box", "mixed_up", "other_features", "other_rows", "unknown"
]

_ROUNDS = 100
_EXPLAINED = 2 / 3  # new class shares are the cause if they explain this much of the squared shifts


def correct_probabilities(
    reference: Reference,
    q: np.ndarray,
    readings: Readings,
    units: np.ndarray,
    shifts: Mapping[str, Shift],
) -> tuple[np.ndarray, Cause]:
    """The best `[N, C]` probabilities for these rows, and the likeliest cause of their shifts."""
    if not any(shift.changed for shift in shifts.values()):
        return q, "none"
    old = np.maximum(reference.class_shares, 1e-9)
    factors = _new_shares(q, old) / old
    # If the classes' shares are all that has changed, then weighting the rows back to the old
    # shares undoes the shifts.
    weights = 1 / (q @ factors)
    undone = find_shifts(reference, readings, units, weights=weights / weights.mean())
    before, after = (sum(one.size**2 for one in found.values()) for found in (shifts, undone))
    if after < (1 - _EXPLAINED) * before:
        return _tilted(q, factors), "class_shares"
    if "inputs" not in shifts:
        return q, "unknown"
    if shifts["inputs"].changed:
        return q, "other_rows"
    # The inputs are as before, so their true classes are too, whatever the black box now says.
    # Scale the probabilities until they add up to the old class shares.
    factors = np.ones(len(old))
    for _ in range(_ROUNDS):
        factors *= old / np.maximum(_shares(q, factors), 1e-12)
        factors = np.clip(factors / factors.max(), 1e-9, 1)
    return _tilted(q, factors), "black_box"


def _new_shares(q: np.ndarray, old: np.ndarray) -> np.ndarray:
    """Estimate the class shares by the expectation-maximisation of Saerens et al. (2002).

    A prior adds as many rows as there are classes, divided in the `old` shares.
    """
    shares, (rows, count) = old, q.shape
    for _ in range(_ROUNDS):
        shares = (rows * _shares(q, shares / old) + count * old) / (rows + count)
    return shares


def _shares(q: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The mean of `_tilted`, without forming it."""
    factors = factors.astype(q.dtype)
    return factors * (1 / (q @ factors) @ q) / len(q)


def _tilted(q: np.ndarray, factors: np.ndarray) -> np.ndarray:
    """The probabilities with each class multiplied by its factor, and normalised again."""
    return q * factors / (q @ factors)[:, None]
