"""Test all thresholds at once, with an exactly computed chance that any of them passes wrongly.

A boundary says how many right rows a threshold must accept for each number of errors that it
accepts. However the errors are spread over the uncertainties, the chance that some threshold with
an error rate above `r` passes is at most the chance that a run of coin flips with `P(error) = r`
passes at some point. docs/certification.md gives the proof.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

_MOST_CORNERS = 512
_GUESSES, _BISECTIONS = 5, 10
_SPENT = 0.99  # the search stops once a boundary uses this share of delta
# Error counts further than this many standard deviations above their mean are not tracked. They
# count as crossings, which errs on the safe side.
_SPREAD = 8
# A corner's significance level grows as this power of its number of errors. With equal levels, a
# large sample would spend most of delta on thresholds that accept almost nothing.
_TILT = 1 / 3


class Boundary(NamedTuple):
    """A staircase of corners `(errors[i], right[i])`.

    A set of rows passes if, for some `i`, it has at most `errors[i]` wrong rows and at least
    `right[i]` right ones.
    """

    errors: np.ndarray
    right: np.ndarray

    def passes(self, accepted: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Whether each number of `accepted` rows passes with its number of `errors`."""
        corner = np.searchsorted(self.errors, errors)
        return accepted - errors >= np.r_[self.right, np.inf][corner]


@functools.lru_cache(maxsize=2048)
def loosest_boundary(rows: int, risk: float, delta: float) -> Boundary:
    """The easiest boundary that `rows` flips with `P(error) = risk` cross with chance ≤ `delta`.

    Each corner is a binomial test. A search raises the levels of all tests together.
    """
    errors = np.unique((np.linspace(0, np.sqrt(rows * risk), _MOST_CORNERS) ** 2).astype(int))
    shape = (errors + 1.0) ** _TILT

    def boundary(log_level: float) -> Boundary:
        level = np.minimum(np.exp(log_level) * shape, delta)
        flips = np.ceil(special.bdtrin(errors, level, risk))
        reachable = np.logical_and.accumulate(flips <= rows)
        right = np.maximum.accumulate(flips - errors)
        return Boundary(errors[reachable], right[reachable].astype(int))

    # Bonferroni's levels are certainly safe, and no single test can have more than all of delta.
    safe, loose = np.log(delta / shape.sum()), np.log(delta)
    if crossing_probability(boundary(loose), risk) <= delta:
        return boundary(loose)
    guess = safe
    for step in range(_GUESSES + _BISECTIONS):
        level = guess if step < _GUESSES and safe < guess < loose else (safe + loose) / 2
        spent = crossing_probability(boundary(level), risk) / delta
        safe, loose = (level, loose) if spent <= 1 else (safe, level)
        if _SPENT <= spent <= 1:
            break
        # With many rows the chance is nearly proportional to the level, so this guess is close.
        guess = level + np.log((1 + _SPENT) / 2 / max(spent, 1e-9))
    return boundary(safe)


def crossing_probability(boundary: Boundary, risk: float) -> float:
    """The chance that a run of flips with `P(error) = risk` passes the boundary at some point."""
    flips = boundary.errors + boundary.right
    steps = _binomial_pmfs(np.diff(flips, prepend=0), risk)
    # `alive[i]` is the chance of having `fewest + i` errors so far, and of not having passed yet.
    alive, fewest = np.ones(1), 0
    for step, allowed, most in zip(steps, boundary.errors, _most(flips, risk), strict=True):
        alive = np.convolve(alive, step)[allowed + 1 - fewest : most + 1 - fewest]
        fewest = allowed + 1
    return float(1 - alive.sum())


def _most(flips: np.ndarray, risk: float) -> np.ndarray:
    """The largest number of errors that is tracked after each number of flips."""
    mean = flips * risk
    return (mean + _SPREAD * (np.sqrt(mean * (1 - risk)) + 1)).astype(int)


def _binomial_pmfs(flips: np.ndarray, risk: float) -> list[np.ndarray]:
    """For each number of flips, the chances of 0, 1, ... errors."""
    lengths = np.minimum(_most(flips, risk), flips) + 1
    ends = np.cumsum(lengths)
    total = np.repeat(flips, lengths)
    errors = np.arange(len(total)) - np.repeat(ends - lengths, lengths)
    log_ways = -np.log1p(total) - special.betaln(errors + 1, total - errors + 1)
    pmfs = np.exp(log_ways + errors * np.log(risk) + (total - errors) * np.log1p(-risk))
    return np.split(pmfs, ends)[:-1]
