"""Conformal prediction sets: the likeliest class, and every other with a high enough probability.

These are the least ambiguous sets of Sadinle, Lei and Wasserman (2019). Their cutoff is chosen so
that the coverage holds with probability `1 - delta` over the labelled sample (Vovk 2012).
"""

from collections.abc import Mapping

import numpy as np
from scipy import special

from dirwrap.decisions.strata import Strata, share_delta, strata_for
from dirwrap.decisions.thresholds import Sample
from dirwrap.wrapper.policy import SetPromise
from dirwrap.wrapper.reference import chance_of

# The cutoff is lowered by this share, so that a class tied with it stays in the set after rounding.
_ROUNDING = 1e-4
_ABOVE_ALL = 2.0


def conformity(q: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The highest cutoff at which each row's set holds its label."""
    return np.where(q.argmax(axis=1) == labels, _ABOVE_ALL, chance_of(q, labels))


def find_cutoffs(
    samples: Mapping[int, list[Sample]], coverage: float, delta: float
) -> dict[int, float]:
    """A cutoff for each stratum that has enough rows.

    The `uncertainty` field of each sample holds its rows' `conformity`.
    """
    codes, delta = share_delta(samples, 1 - coverage, delta)
    return {
        code: (1 - _ROUNDING) * min(_cutoff(one, 1 - coverage, delta) for one in samples[code])
        for code in codes
    }


def prediction_sets(
    promise: SetPromise, q: np.ndarray, answers: np.ndarray, column: Strata | None
) -> np.ndarray:
    """`[N, C]`; whether each class is in each row's set."""
    count = q.shape[1]
    strata = strata_for(promise.per, answers, np.arange(count), count, column)
    cutoffs = strata.look_up(promise.cutoffs, 0.0)
    sets = q >= (cutoffs if promise.per == "label" else cutoffs[:, None])
    sets[np.arange(len(q)), q.argmax(axis=1)] = True
    return sets


def _cutoff(sample: Sample, risk: float, delta: float) -> float:
    """The highest cutoff at which the binomial test shows that sets miss at most a share `risk`."""
    chances = special.bdtr(np.arange(int(sample.size * risk) + 1), sample.size, risk)
    misses = max(int(np.sum(chances <= delta)) - 1, 0)
    return float(np.sort(sample.uncertainty)[int(misses / sample.weight)])
