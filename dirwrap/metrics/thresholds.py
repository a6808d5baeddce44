"""Where to cut an uncertainty. A row is rejected when `uncertainty >= threshold`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.metrics.boundary import loosest_boundary
from dirwrap.metrics.rejection import risk_coverage

_FALLBACK_SHARE = 0.1  # of delta, kept for the test of all thresholds in case `start` fails
_SAFE_LEAD = 3.0
_RISK_STEPS = 1000
_MOST_LABELS = 10**6


class Certificate(NamedTuple):
    """A threshold, and the share of the given rows that it accepts.

    When nothing is certified the threshold is minus infinity and the coverage 0. Then
    `lowest_risk` is about the lowest `max_risk` that these rows certify, and `labels_needed` is
    about how many rows like them would certify the request. Each is `None` if there is no such
    value, and both are `None` after a success.
    """

    threshold: float
    coverage: float
    lowest_risk: float | None = None
    labels_needed: int | None = None


def certify_threshold(
    uncertainty: Values,
    correct: Values,
    *,
    max_risk: float,
    delta: float = 0.05,
    start: float | None = None,
) -> Certificate:
    """Find a high threshold with `P(error rate among accepted rows > max_risk) ≤ delta`.

    Each threshold has the exact p-value `P(Binomial(accepted, max_risk) ≤ errors)`. All are
    tested, at levels whose joint error is computed exactly, and the highest that passes is taken.
    Ties are never split, and the error rate need not rise with the uncertainty.

    Args:
        uncertainty: `[N]`, for rows drawn at random that played no part in fitting the score.
        correct: `[N]`; whether the prediction is right.
        max_risk: The highest acceptable error rate among accepted rows.
        delta: The chance, over the draw of these rows, that the promise is broken.
        start: A threshold expected to pass, chosen without looking at these rows. Tests then climb
            from it, each at 0.9·delta, until one fails, and the test of all thresholds keeps the
            other tenth. A good start covers more; a bad one covers less, and is still safe.

    Example:
        >>> certify_threshold(np.arange(200), np.ones(200), max_risk=0.05).coverage
        1.0
        >>> certify_threshold(np.arange(40), np.ones(40), max_risk=0.05)
        Certificate(threshold=-inf, coverage=0.0, lowest_risk=0.073, labels_needed=59)
    """
    for name, value in (("max_risk", max_risk), ("delta", delta)):
        if not 0 < value < 1:
            raise InputError(f"{name} is {value}; use a number between 0 and 1, such as 0.05.")
    if start is not None and math.isnan(start):
        raise InputError("start is nan; give a threshold, or None.")
    levels, accepted, errors = risk_coverage(uncertainty, correct)
    total = int(accepted[-1])
    # No threshold accepts an infinite uncertainty.
    accepted, errors = accepted[levels < np.inf], errors[levels < np.inf]
    start = None if start is None else _float32(start)
    first = None if start is None else int(np.searchsorted(levels, start))
    # Half an error stops a few lucky rows from being scaled up into a flawless thousand.
    doubt = 0.5 * errors.any()

    def certified(risk: float, rows: int = total) -> int:
        """The number of levels certified, had `rows` rows shown the same rates."""
        counts = accepted * rows // total, ((errors + doubt) * rows // total).astype(int)
        if first is None:
            return _highest_passing(*counts, rows, risk, delta)
        return max(
            _climb(*counts, first, risk, (1 - _FALLBACK_SHARE) * delta),
            _highest_passing(*counts, rows, risk, _FALLBACK_SHARE * delta),
        )

    if kept := certified(float(max_risk)):
        # The sequence vouches for no threshold below its start.
        threshold = start if start is not None and kept == first else _cut(levels, kept)
        return Certificate(threshold, float(accepted[kept - 1] / total))
    step = _least(
        lambda step: certified(step / _RISK_STEPS), int(max_risk * _RISK_STEPS), _RISK_STEPS - 1
    )
    labels_needed = _least(lambda rows: certified(float(max_risk), rows), total, _MOST_LABELS)
    return Certificate(-math.inf, 0.0, step and step / _RISK_STEPS, labels_needed)


def promising_start(
    uncertainty: Values, correct: Values, *, max_risk: float, rows: int
) -> float | None:
    """From other rows, a `start` that `rows` rows like them should pass, or `None` if none will."""
    levels, accepted, errors = risk_coverage(uncertainty, correct)
    spread = np.sqrt(max_risk * (1 - max_risk) * accepted * (1 + accepted[-1] / rows))
    # The lead over max_risk, in standard errors of the difference between the two samples.
    (safe,) = np.nonzero(max_risk * accepted - errors >= _SAFE_LEAD * spread)
    return _cut(levels, int(safe[-1]) + 1) if len(safe) else None


def fraction_threshold(uncertainty: Values, fraction: float) -> float:
    """The threshold that rejects as near to `fraction` of `[N]` rows as their ties allow.

    Example:
        >>> fraction_threshold([1, 2, 3, 4], 0.25)
        3.5
    """
    uncertainty = _checks.numbers("uncertainty", uncertainty, ndim=1, infinite=True)
    if not len(uncertainty):
        raise InputError("uncertainty is empty; give at least one row.")
    if not 0 <= fraction <= 1:
        raise InputError(f"fraction is {fraction}; use a number from 0 to 1, such as 0.1.")
    levels, counts = np.unique(uncertainty, return_counts=True)
    rejected = len(uncertainty) - np.r_[0, np.cumsum(counts)]
    return _cut(levels, int(np.abs(rejected - fraction * len(uncertainty)).argmin()))


def _highest_passing(
    accepted: np.ndarray, errors: np.ndarray, rows: int, risk: float, delta: float
) -> int:
    """The number of levels under the highest threshold that passes the joint test."""
    # The boundary is costly, and out of reach of an observed risk that is already too high.
    (hopeful,) = np.nonzero(errors < risk * accepted)
    if not len(hopeful):
        return 0
    passes = loosest_boundary(rows, risk, float(delta)).passes(accepted[hopeful], errors[hopeful])
    return int(hopeful[passes].max(initial=-1)) + 1


def _climb(accepted: np.ndarray, errors: np.ndarray, first: int, risk: float, delta: float) -> int:
    """The number of levels reached by a fixed sequence of tests that begins with `first` levels."""
    if not first:
        return 0
    fails = special.bdtr(errors[first - 1 :], accepted[first - 1 :], risk) > delta
    passed = int(np.argmax(np.r_[fails, True]))
    return first - 1 + passed if passed else 0


def _cut(levels: np.ndarray, kept: int) -> float:
    """A threshold that accepts the `kept` lowest of the distinct, rising `levels`."""
    if kept in (0, len(levels)):
        return math.inf if kept else -math.inf
    below, above = float(levels[kept - 1]), float(levels[kept])
    # Midway, rounding in a later score cannot carry a tie across.
    middle = _float32(below / 2 + above / 2)
    return middle if below < middle <= above else above


def _float32(threshold: float) -> float:
    """Round a threshold, so that it means the same beside float32 and float64 scores."""
    with np.errstate(over="ignore"):
        return float(np.float32(threshold))


def _least(passes: Callable[[int], object], failing: int, most: int) -> int | None:
    """To within 3%, where `passes` turns true between `failing` and `most`."""
    while failing < most and not passes(passing := min(2 * failing + 1, most)):
        failing = passing
    if failing >= most:
        return None
    while passing - failing > max(failing // 32, 1):
        middle = (failing + passing) // 2
        failing, passing = (failing, middle) if passes(middle) else (middle, passing)
    return passing
