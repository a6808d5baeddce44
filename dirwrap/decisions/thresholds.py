"""Choose a threshold, with or without a certificate. It rejects `uncertainty >= threshold`."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.decisions.boundary import loosest_boundary
from dirwrap.metrics.counting import risk_coverage

_FALLBACK_SHARE = 0.1  # the share of delta that tests all thresholds, in case `start` fails
_RISK_STEPS = 1000
_MOST_LABELS = 10**6


class Certificate(NamedTuple):
    """The result of `certify_threshold`.

    Attributes:
        threshold: Rows with a lower uncertainty are accepted. It is minus infinity if nothing could
            be certified.
        coverage: The share of the given rows that the threshold accepts.
        lowest_risk: After a failure, about the lowest `max_risk` that these rows would certify, if
            there is one. Otherwise `None`.
        labels_needed: After a failure, about how many rows like these would certify the request, if
            a million would do. Otherwise `None`.
    """

    threshold: float
    coverage: float
    lowest_risk: float | None = None
    labels_needed: int | None = None


class Sample(NamedTuple):
    """Rows on which a threshold must pass.

    Each counts as `weight` of an independent row, which is less than 1 if rows come in groups.
    """

    uncertainty: np.ndarray
    correct: np.ndarray
    weight: float = 1.0

    def tally(self, levels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """How many rows, and how many errors, have an uncertainty of at most each of `levels`."""
        own_levels, *counts = risk_coverage(self.uncertainty, self.correct)
        reached = np.searchsorted(own_levels, levels, side="right")
        accepted, errors = self.rounded(*(np.r_[0, count][reached] for count in counts))
        return accepted, np.minimum(errors, accepted)

    def rounded(self, rows: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turn counts into independent rows. For safety, round rows down and errors up."""
        # Without the margin, the rounding error in a weight such as 0.1 could cost a whole row.
        down, up = np.floor(self.weight * rows + 1e-6), np.ceil(self.weight * errors - 1e-6)
        return down.astype(int), up.astype(int)

    @property
    def size(self) -> int:
        """The number of independent rows that the sample is worth."""
        return int(self.weight * len(self.correct) + 1e-6)


def certify_threshold(
    uncertainty: Values,
    correct: Values,
    *,
    max_risk: float,
    delta: float = 0.05,
    start: float | None = None,
) -> Certificate:
    """Find a high threshold with `P(error rate among accepted rows > max_risk) ≤ delta`.

    Each threshold has the exact p-value `P(Binomial(accepted, max_risk) ≤ errors)`. All thresholds
    are tested at once, at levels for which the chance of any wrong pass is computed exactly, and
    the highest that passes is taken. Rows with equal uncertainty are never separated, and the error
    rate need not rise with the uncertainty.

    Args:
        uncertainty: `[N]`, for rows drawn at random that played no part in fitting the model that
            gave it.
        correct: `[N]`; whether each row's prediction is right.
        max_risk: The highest acceptable error rate among accepted rows.
        delta: The chance, over the draw of these rows, that the promise is broken.
        start: A threshold that is expected to pass, chosen without looking at these rows. It and
            the thresholds above it are then tested in turn, each at `0.9·delta`, until one fails.
            The test of all thresholds keeps the other tenth. A good start accepts more rows than no
            start, and a bad one fewer. The promise holds either way.

    Returns:
        A `Certificate` with the threshold and its coverage. If nothing passes, it says what would.

    References:
        Geifman and El-Yaniv, "Selective Classification for Deep Neural Networks" (2017), pose the
            problem.

    Example:
        >>> certify_threshold(np.arange(200), np.ones(200), max_risk=0.05).coverage
        1.0
        >>> certify_threshold(np.arange(40), np.ones(40), max_risk=0.05)
        Certificate(threshold=-inf, coverage=0.0, lowest_risk=0.073, labels_needed=59)
    """
    return certify_samples([Sample(uncertainty, correct)], max_risk, delta, start)


def certify_samples(
    samples: Sequence[Sample],
    max_risk: float,
    delta: float,
    start: float | None,
    *,
    explain: bool = True,
) -> Certificate:
    """Like `certify_threshold`, but the threshold must pass on every one of several samples.

    The first sample must contain the rows of all the others, and the coverage is measured on it.
    The promise holds if any one sample is a fair test, so each is tested with the whole of `delta`.
    With `explain=False`, a failure skips the costly search for what would pass.
    """
    check_risk(max_risk, delta)
    if start is not None and math.isnan(start):
        raise InputError("start is nan; give a threshold, or None.")
    levels, accepted, _ = risk_coverage(*samples[0][:2])
    total = int(accepted[-1])
    # No threshold accepts an infinite uncertainty.
    counts = [(*sample.tally(levels[levels < np.inf]), sample.size) for sample in samples]
    start = None if start is None else _float32(start)
    first = None if start is None else int(np.searchsorted(levels, start))

    def certified(risk: float, rows: int = total) -> int:
        """How many of the lowest levels could be accepted, if `rows` rows had these rates."""
        passes = [_passes(*_rescale(*one, rows, total), risk, delta, first) for one in counts]
        return int(np.flatnonzero(np.all(passes, axis=0)).max(initial=-1)) + 1

    if kept := certified(float(max_risk)):
        # If only the start itself passed, no lower threshold has been tested, so use it exactly.
        threshold = start if start is not None and kept == first else cut(levels, kept)
        return Certificate(threshold, float(accepted[kept - 1] / total))
    if not explain:
        return Certificate(-math.inf, 0.0)
    labels_needed = _least(lambda rows: certified(float(max_risk), rows), total, _MOST_LABELS)
    return Certificate(-math.inf, 0.0, lowest_risk(certified, max_risk), labels_needed)


def lowest_risk(passes: Callable[[float], object], failing: float) -> float | None:
    """About the lowest risk above `failing` at which `passes` is true, if there is one."""
    step = _least(
        lambda step: passes(step / _RISK_STEPS), int(failing * _RISK_STEPS), _RISK_STEPS - 1
    )
    return step and step / _RISK_STEPS


def check_risk(max_risk: float | None, delta: float, sets: float | None = None) -> None:
    """Raise `InputError` unless something is to be certified, and each share lies in (0, 1)."""
    if max_risk is None and sets is None:
        raise InputError("There is nothing to certify; give --max-risk, --sets or both.")
    terms = ("max_risk", max_risk, 0.05), ("delta", delta, 0.05), ("sets", sets, 0.9)
    for name, value, usual in terms:
        if value is not None and not 0 < value < 1:
            raise InputError(f"{name} is {value}; use a number between 0 and 1, such as {usual}.")


def fraction_threshold(uncertainty: Values, fraction: float) -> float:
    """Find the threshold that rejects a given share of rows. It promises no error rate.

    Args:
        uncertainty: `[N]`. Rows with equal values are all rejected, or all accepted.
        fraction: The share to reject, from 0 to 1.

    Returns:
        The threshold for which `uncertainty >= threshold` holds for the nearest possible share.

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
    return cut(levels, int(np.abs(rejected - fraction * len(uncertainty)).argmin()))


def _rescale(
    accepted: np.ndarray, errors: np.ndarray, size: int, rows: int, total: int
) -> tuple[np.ndarray, np.ndarray, int]:
    """A sample's counts, had there been `rows` labelled rows in place of `total`."""
    # Add half an error, so that extrapolating to more labels never assumes zero risk.
    doubt = 0.5 * errors.any()
    accepted, errors = accepted * rows // total, ((errors + doubt) * rows // total).astype(int)
    return accepted, np.minimum(errors, accepted), size * rows // total


def _passes(
    accepted: np.ndarray,
    errors: np.ndarray,
    rows: int,
    risk: float,
    delta: float,
    first: int | None,
) -> np.ndarray:
    """Whether each level passes. Given a start, `first` is the number of levels that it accepts."""
    passes, joint_delta = np.zeros(len(accepted), bool), delta
    if first is not None:
        joint_delta = _FALLBACK_SHARE * delta
    if first:
        chances = special.bdtr(errors[first - 1 :], accepted[first - 1 :], risk)
        passes[first - 1 :] = np.logical_and.accumulate(chances <= delta - joint_delta)
    # Computing the boundary is costly, so skip it if no level would pass even as the only test.
    hopeful = errors < risk * accepted
    best = hopeful & (np.diff(errors, append=-1) != 0)  # the last level before each further error
    if special.bdtr(errors[best], accepted[best], risk).min(initial=1) <= joint_delta:
        boundary = loosest_boundary(rows, risk, float(joint_delta))
        passes[hopeful] |= boundary.passes(accepted[hopeful], errors[hopeful])
    return passes


def cut(levels: np.ndarray, kept: int) -> float:
    """A threshold that accepts the `kept` lowest of the distinct, rising `levels`."""
    if kept in (0, len(levels)):
        return math.inf if kept else -math.inf
    below, above = float(levels[kept - 1]), float(levels[kept])
    # With the threshold midway between two levels, a rounding error in a later score cannot move a
    # whole set of tied rows to the other side.
    middle = _float32(below / 2 + above / 2)
    return middle if below < middle <= above else above


def _float32(threshold: float) -> float:
    """Round a threshold, so that it decides alike on float32 and float64 uncertainties."""
    with np.errstate(over="ignore"):
        return float(np.float32(threshold))


def _least(passes: Callable[[int], object], failing: int, most: int) -> int | None:
    """To within 3%, the least number in `(failing, most]` for which `passes` is true, if any."""
    while failing < most and not passes(passing := min(2 * failing + 1, most)):
        failing = passing
    if failing >= most:
        return None
    while passing - failing > max(failing // 32, 1):
        middle = (failing + passing) // 2
        failing, passing = (failing, middle) if passes(middle) else (middle, passing)
    return passing
