"""A model of which class a row belongs to, given that the black box is wrong about it.

    true class | wrong, predicted c ~ Dirichlet(s · normalise(base_c · pull))

`base_c` blends a few guesses: all classes alike, the often predicted classes, and the runners-up of
the rows predicted as `c`. `pull_t` says how much more often class `t` is missed than the base
expects, whatever was predicted. The blend, the strength `s` and the spread of the pulls are learned
from the labelled mistakes.

A draw of the whole matrix would take `C²` gamma variates. Only its column sums and the cost of each
row are needed, so each of those is drawn from a distribution with the right mean and variance.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from dirwrap.assessment.hierarchy import outlier_log_odds
from dirwrap.assessment.numerics import resample

_RUNNERS_UP = 8
_BLEND_STEPS = 20
_STRENGTHS = np.geomspace(1, 1000, 16)
# The grid of priors for the pulls. Their mean is below 1 if an outlier takes many of the mistakes.
_PULL_SHAPES, _PULL_MEANS = (
    grid.reshape(-1, 1) for grid in np.meshgrid(np.geomspace(1, 64, 9), np.geomspace(0.1, 1, 8))
)
# An outlier among the pulls, such as a class that the black box does not know, is expected to take
# this share of all mistakes.
_OUTLIER_SHARE, _OUTLIER_SHAPE = 0.1, 0.5
_TINY = 1e-12


class RunnersUp(NamedTuple):
    """Each row's `K` likeliest `classes` if its answer is wrong, and their `shares` then."""

    classes: np.ndarray
    shares: np.ndarray

    @classmethod
    def of(cls, probabilities: np.ndarray, predicted: np.ndarray) -> "RunnersUp":
        """From `[N, C]` probabilities. What the `[N, K]` shares leave is for the other classes."""
        others = np.where(np.arange(probabilities.shape[1]) == predicted[:, None], 0, probabilities)
        count = min(_RUNNERS_UP, others.shape[1])
        classes = np.argpartition(others, -count, axis=1)[:, -count:].astype(np.int32)
        total = np.maximum(others.sum(axis=1, keepdims=True), np.finfo(np.float32).tiny)
        return cls(
            classes, (np.take_along_axis(others, classes, axis=1) / total).astype(np.float32)
        )


class Mistakes(NamedTuple):
    """`S` draws of the model, for `R` predicted classes and `C` true ones.

    Attributes:
        base: `[R, C]`; the prior's mean before the pulls.
        counts: `[R, C]`; the weighted counts of labelled mistakes.
        pull: `[S, C]`; the factor on each true class.
        strength: `[S, R]`; the total concentration of each Dirichlet posterior.
        prior_weight: `[S, R]`. The posterior mean is `prior_weight·base·pull + counts / strength`.
        typical: `[R, C]`; that posterior mean, averaged over the draws.
    """

    base: np.ndarray
    counts: sparse.csr_array
    pull: np.ndarray
    strength: np.ndarray
    prior_weight: np.ndarray
    typical: np.ndarray

    def sample_missed(
        self, generator: np.random.Generator, errors: np.ndarray, *, counted: bool
    ) -> np.ndarray:
        """Divide `[S, R]` errors among the true classes, giving `[S, C]`.

        If `counted`, the errors are numbers of rows, and each row adds multinomial noise. Otherwise
        they are rates in the population.
        """
        total, errors = errors.sum(axis=1), errors.astype(np.float32)
        mean = self.pull * ((errors * self.prior_weight) @ self.base)
        mean += (errors / self.strength) @ self.counts + _TINY
        noise = errors * (errors + counted * self.strength) / (self.strength + 1)
        variance = noise @ (self.typical * (1 - self.typical))
        # The draws are scaled to the right total below, which removes some variance. Add it
        # beforehand.
        variance /= np.maximum(1 - mean / mean.sum(axis=1, keepdims=True), 0.1)
        scale = np.maximum(variance / mean, 1e-9 * mean)
        missed = scale * generator.standard_gamma(mean / scale, dtype=np.float32) + _TINY * mean
        return missed * (total / missed.sum(axis=1, dtype=float))[:, None]

    def sample_cost(
        self, generator: np.random.Generator, cost: np.ndarray, errors: np.ndarray | None
    ) -> np.ndarray:
        """`[S, R]` draws of a mistake's mean cost, for each predicted class, from `[R, C]` costs.

        The mean is over so many `errors`, or over the population if that is `None`. The draws are
        Betas over the range of the costs, which is exact for two distinct costs.
        """
        possible = self.base > 0
        low = cost.min(axis=1, where=possible, initial=np.inf)
        span = cost.max(axis=1, where=possible, initial=-np.inf) - low
        unit = np.float32((cost - low[:, None]) / np.where(span > 0, span, 1)[:, None])
        mean = self.prior_weight * (self.pull @ (self.base * unit).T)
        mean = np.clip(mean + (self.counts * unit).sum(axis=1) / self.strength, 1e-6, 1 - 1e-6)
        first, second = ((self.typical * unit**power).sum(axis=1) for power in (1, 2))
        # This is the variance as a share of the largest that the mean allows.
        spread = (second - first**2) / (first * (1 - first) + _TINY) / (self.strength + 1)
        if errors is not None:
            spread = spread * (1 + self.strength / np.maximum(errors, 1))
        strength = 1 / spread.clip(1e-9, 0.999) - 1
        return low + span * generator.beta(strength * mean, strength * (1 - mean))


def expected_mistakes(
    kinds: np.ndarray, chances: np.ndarray, runners_up: RunnersUp, shape: tuple[int, int]
) -> np.ndarray:
    """`[R, C]`; the expected confusions, from each row's runners-up.

    `kinds` holds each row's position among the `R` answers, and `chances` its chance of being
    wrong.
    """
    places = kinds[:, None] * shape[1] + runners_up.classes
    mass = chances[:, None] * runners_up.shares
    listed = np.bincount(places.ravel(), mass.ravel(), np.prod(shape)).reshape(shape)
    rest = np.bincount(kinds, chances, shape[0]) - listed.sum(axis=1)
    return listed + np.maximum(rest, _TINY)[:, None] / shape[1]


def fit_mistakes(
    generator: np.random.Generator,
    classes: np.ndarray,
    guesses: list[np.ndarray],
    counts: sparse.csr_array,
    num_samples: int,
) -> Mistakes:
    """Draw from the model's posterior.

    Args:
        classes: `[R]`; the predicted classes, which are no mistake. `C` stands for no answer.
        guesses: Positive weights that the base may follow, each broadcastable to `[R, C]`.
        counts: `[R, C]`; what the labelled mistakes are worth.
    """
    seen, totals = counts.tocoo(), counts.sum(axis=1)
    base = _blend(np.arange(counts.shape[1]) != classes[:, None], guesses, seen)
    alpha, grid = _STRENGTHS[:, None] * base[seen.coords], _STRENGTHS[:, None]
    log_weights = _log_rising(alpha, seen.data).sum(axis=1) - _log_rising(grid, totals).sum(axis=1)
    # A repeated confusion says more about that pair than about its true class. So it counts towards
    # the pull only as often as it is expected to have come from the prior, which is the expected
    # number of tables in a Chinese restaurant process.
    tables = alpha * (special.digamma(alpha + seen.data) - special.digamma(alpha))
    tables = special.softmax(log_weights) @ tables
    by_row, by_column = map(np.bincount, seen.coords, (tables, tables), counts.shape)
    pull = _sample_pull(generator, by_column, by_row @ base, num_samples)

    prior = _STRENGTHS[resample(generator, log_weights, num_samples), None].astype(np.float32)
    strength = prior + totals.astype(np.float32)
    prior_weight = prior / strength / (pull @ base.T)
    typical = base * (prior_weight.T @ pull) / num_samples
    typical += counts.toarray() * np.mean(1 / strength, axis=0)[:, None]
    return Mistakes(
        base, counts.astype(np.float32), pull, strength, prior_weight, typical.clip(0, 1)
    )


def _blend(possible: np.ndarray, guesses: list[np.ndarray], seen: sparse.coo_array) -> np.ndarray:
    """The mixture of `guesses` that best explains the confusions seen.

    The weights come from expectation-maximisation, with a prior of one confusion for each guess.
    """
    parts = np.stack([guess.astype(np.float32) * possible for guess in guesses])
    parts /= parts.sum(axis=2, keepdims=True)
    likelihood, weights = parts[:, *seen.coords], np.ones(len(parts))
    for _ in range(_BLEND_STEPS):
        weights = 1 + weights * (likelihood / (weights @ likelihood)).sum(axis=1)
    return np.tensordot((weights / weights.sum()).astype(np.float32), parts, axes=1)


def _sample_pull(
    generator: np.random.Generator, found: np.ndarray, expected: np.ndarray, num_samples: int
) -> np.ndarray:
    """Draw the pulls from gamma posteriors, taking `found` as Poisson with mean `pull·expected`."""

    def log_evidence(shape: np.ndarray | float, rate: np.ndarray) -> np.ndarray:
        rising = _log_rising(shape, found)
        return rising + shape * np.log(rate) - (shape + found) * np.log(rate + expected)

    share = (expected + 1 / len(found)) / (expected.sum() + 1)
    outlier_rate = _OUTLIER_SHAPE * np.minimum(share / _OUTLIER_SHARE, 1)
    outlier = log_evidence(_OUTLIER_SHAPE, outlier_rate) + outlier_log_odds(len(found))
    typical = log_evidence(_PULL_SHAPES, rates := _PULL_SHAPES / _PULL_MEANS)
    chosen = resample(generator, np.logaddexp(typical, outlier).sum(axis=1), num_samples)
    is_outlier = (
        generator.random((num_samples, len(found))) < special.expit(outlier - typical)[chosen]
    )
    shape = np.where(is_outlier, _OUTLIER_SHAPE, _PULL_SHAPES[chosen]) + found
    rate = np.where(is_outlier, outlier_rate, rates[chosen]) + expected
    return (generator.standard_gamma(shape) / rate + _TINY).astype(np.float32)


def _log_rising(start: np.ndarray | float, steps: np.ndarray) -> np.ndarray:
    return special.gammaln(start + steps) - special.gammaln(start)
