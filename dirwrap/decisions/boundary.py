"""Binomial tests of all thresholds at once, with their joint error computed exactly.

However errors are spread over the scores, the chance that some threshold with a risk above `r`
passes is at most the chance that a run of coin flips with `P(error) = r` crosses the same
boundary. docs/certification.md gives the proof.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

_MOST_CORNERS = 512
_BISECTIONS = 10
_SPREAD = 8  # standard deviations followed; what lies beyond is counted as a crossing
# A test's level grows as this power of its errors, or the many scales of tiny coverage in a large
# sample would use up most of delta.
_TILT = 1 / 3


class Boundary(NamedTuple):
    """A set of rows passes if, at some corner, it has at most `errors` and at least `right`."""

    errors: np.ndarray
    right: np.ndarray

    def passes(self, accepted: np.ndarray, errors: np.ndarray) -> np.ndarray:
        """Test each pair of counts."""
        corner = np.searchsorted(self.errors, errors)
        return accepted - errors >= np.r_[self.right, np.inf][corner]


@functools.lru_cache(maxsize=2048)
def loosest_boundary(rows: int, risk: float, delta: float) -> Boundary:
    """A boundary that `rows` flips with `P(error) = risk` cross with a chance up to `delta`."""
    errors = np.unique((np.linspace(0, np.sqrt(rows * risk), _MOST_CORNERS) ** 2).astype(int))
    shape = (errors + 1.0) ** _TILT

    def boundary(log_level: float) -> Boundary:
        level = np.minimum(np.exp(log_level) * shape, delta)
        flips = np.ceil(special.bdtrin(errors, level, risk))
        reachable = np.logical_and.accumulate(flips <= rows)
        right = np.maximum.accumulate(flips - errors)
        return Boundary(errors[reachable], right[reachable].astype(int))

    # Bonferroni's level is safe, and no test can have more than the whole of delta.
    safe, loose = np.log(delta / shape.sum()), np.log(delta)
    if crossing_probability(boundary(loose), risk) <= delta:
        return boundary(loose)
    for _ in range(_BISECTIONS):
        middle = (safe + loose) / 2
        if crossing_probability(boundary(middle), risk) <= delta:
            safe = middle
        else:
            loose = middle
    return boundary(safe)


def crossing_probability(boundary: Boundary, risk: float) -> float:
    """The chance that flips with `P(error) = risk` pass at some time."""
    flips = boundary.errors + boundary.right
    steps = _binomial_pmfs(np.diff(flips, prepend=0), risk)
    # `alive[i]` is the chance of `fewest + i` errors so far, without having passed.
    alive, fewest = np.ones(1), 0
    for step, allowed, most in zip(steps, boundary.errors, _most(flips, risk), strict=True):
        alive = np.convolve(alive, step)[allowed + 1 - fewest : most + 1 - fewest]
        fewest = allowed + 1
    return float(1 - alive.sum())


def _most(flips: np.ndarray, risk: float) -> np.ndarray:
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
