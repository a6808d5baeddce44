"""The posterior of each group's rank, counted over Monte Carlo draws."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.assessment.distributions import FEW_VARIATES, Beta, Draws, Interval, tails
from dirwrap.assessment.pool import require_count
from dirwrap.sampling.api import sample_beta

_DRAWS_AT_ONCE = 2**19  # this many variates stay in the processor's cache
_SPARE_BITS = 2**29 - 1  # the low bits that are zero in a float64 made from a float32


class Ranks(NamedTuple):
    """`probability[g, r]` is the chance that `r` groups have a lower value than group `g`."""

    probability: np.ndarray

    @property
    def lowest(self) -> np.ndarray:
        """The chance that each group has the lowest value: the least accurate, or least biased."""
        return self.probability[:, 0]

    @property
    def highest(self) -> np.ndarray:
        """The chance that each group has the highest value."""
        return self.probability[:, -1]

    def interval(self, mass: float = 0.95) -> Interval:
        """Each group's range of ranks, where 1 is the lowest. A group left out has rank 0."""
        cumulative = self.probability.cumsum(axis=1)
        ranked = cumulative[:, -1] > 0
        return Interval(*(ranked * (1 + (cumulative < q).sum(axis=1)) for q in tails(mass)))


def rank_groups(
    key: Array, posterior: Beta | Draws, *, among: Values | None = None, num_samples: int = 10_000
) -> Ranks:
    """Estimate how groups rank, for example which class is the least accurate.

    Args:
        key: A JAX random key.
        posterior: The posterior of `[G]` accuracies, recalls or biases. From `assess`, give a
            figure's `.table` or `.population`.
        among: `[G]`; whether to rank each group. Leave out groups without rows, such as classes
            that are never predicted. Their wide prior would make them likely at both ends.
        num_samples: The number of draws, unless the posterior already consists of draws.

    Returns:
        `Ranks`, with each group's chance of every rank, and `.lowest`, `.highest` and `.interval`.

    Example:
        >>> posterior = Beta(np.array([10, 50, 90]), np.array([90, 50, 10]))
        >>> ranks = rank_groups(jax.random.key(0), posterior)
        >>> print(ranks.lowest, ranks.interval(0.95).high)
        [1. 0. 0.] [1 2 3]
    """
    if not isinstance(posterior, Beta | Draws):
        raise InputError(
            f"posterior is a {type(posterior).__name__}; give a Beta, or the .table or .population "
            "of a figure from assess."
        )
    means = _checks.numbers("posterior", posterior.mean, ndim=1)
    among = np.ones(len(means), bool) if among is None else _checks.flags("among", among)
    _checks.same_length(posterior=means, among=among)
    if not (size := int(among.sum())):
        raise InputError("among selects no group; select at least one.")
    counts = np.zeros(size**2, np.int32)
    for draws in _batches(key, posterior.select(among), require_count("num_samples", num_samples)):
        cells = _argsort(draws)
        cells += size * np.arange(size)
        np.add.at(counts, cells.ravel(), np.int32(1))
    probability = np.zeros((len(among), size))
    probability[among] = counts.reshape(size, size).T / counts[:size].sum()
    return Ranks(probability)


def _batches(key: Array, posterior: Beta | Draws, num_samples: int) -> Iterator[np.ndarray]:
    """Float32 joint draws, a few at a time."""
    if isinstance(posterior, Draws):
        yield posterior.values.astype(np.float32)
        return
    if num_samples * len(posterior.a) <= FEW_VARIATES:
        yield posterior.sample(key, num_samples)
        return
    a, b, offset = np.array(posterior, np.float32)
    parts = -(-num_samples * len(a) // _DRAWS_AT_ONCE)
    length = -(-num_samples // parts)
    batches = (sample_beta(k, a, b, length, design="lattice") for k in jax.random.split(key, parts))
    # Asking for the next batch early lets JAX draw it while NumPy sorts this one.
    for part, (draws, _) in enumerate(itertools.pairwise(itertools.chain(batches, [None]))):
        yield np.asarray(draws)[: max(num_samples - part * length, 0)] + offset


def _argsort(draws: np.ndarray) -> np.ndarray:
    """`np.argsort` of float32 rows, but faster: each value carries its index in its spare bits."""
    tagged = draws.astype(np.float64)
    words = tagged.view(np.int64)
    words |= np.arange(draws.shape[1])
    tagged.sort(axis=1)
    words &= _SPARE_BITS
    return words
