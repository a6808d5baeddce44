"""Posteriors that summarise themselves by `.mean` and `.interval(mass)`, in NumPy."""

from typing import NamedTuple

import numpy as np
from jax import Array
from scipy import special

from dirwrap._checks import InputError
from dirwrap._keys import host_generator
from dirwrap.assessment.pool import require_count
from dirwrap.sampling.api import sample_beta
from dirwrap.sampling.request import Design

# NumPy draws this many variates in far less time than it takes to compile the sampler.
FEW_VARIATES = 2**18


class Interval(NamedTuple):
    """An equal-tailed credible interval."""

    low: np.ndarray
    high: np.ndarray


class Beta(NamedTuple):
    """Independent distributions of `offset + x`, where `x ~ Beta(a, b)`. The fields broadcast."""

    a: np.ndarray
    b: np.ndarray
    offset: np.ndarray | float = 0.0

    @property
    def mean(self) -> np.ndarray:
        return self.offset + self.a / (self.a + self.b)

    def interval(self, mass: float = 0.95) -> Interval:
        """The exact interval that leaves `(1 - mass) / 2` on each side."""
        return Interval(*(self.offset + special.betaincinv(self.a, self.b, q) for q in tails(mass)))

    def sample(self, key: Array, num_samples: int, *, design: Design = "independent") -> np.ndarray:
        """Draws, `[num_samples, *batch]`.

        With `design="lattice"` the draws are spread evenly, so that their averages have less error.
        """
        count = require_count("num_samples", num_samples)
        shape = count, *np.broadcast_shapes(np.shape(self.a), np.shape(self.b))
        if design == "independent" and np.prod(shape) <= FEW_VARIATES:
            draws = host_generator(key).beta(self.a, self.b, shape).astype(np.float32)
        else:
            draws = np.asarray(sample_beta(key, self.a, self.b, count, design=design))
        return draws + np.asarray(self.offset, np.float32)

    def select(self, groups: int | np.ndarray) -> "Beta":
        """The posterior of one group, or of some."""
        return Beta(*(field[groups] for field in np.broadcast_arrays(*self)))


class Dirichlet(NamedTuple):
    """One Dirichlet distribution along the last axis of `alpha`, for each row."""

    alpha: np.ndarray

    @property
    def marginals(self) -> Beta:
        return Beta(self.alpha, self.alpha.sum(axis=-1, keepdims=True) - self.alpha)

    @property
    def mean(self) -> np.ndarray:
        return self.marginals.mean

    def interval(self, mass: float = 0.95) -> Interval:
        """Each entry's exact interval."""
        # Most entries of a large matrix share their counts, and a quantile is slow.
        a, b, _ = self.marginals
        pairs, where = np.unique(a + 1j * b, return_inverse=True)
        return Interval(*(end[where] for end in Beta(pairs.real, pairs.imag).interval(mass)))


class Draws(NamedTuple):
    """A posterior known by its draws, `[num_samples, *batch]`."""

    values: np.ndarray

    @property
    def mean(self) -> np.ndarray:
        return self.values.mean(axis=0, dtype=float)

    def interval(self, mass: float = 0.95) -> Interval:
        """The interval that leaves `(1 - mass) / 2` of the draws on each side."""
        return Interval(*np.quantile(self.values, tails(mass), axis=0))

    def select(self, groups: int | np.ndarray) -> "Draws":
        """The posterior of one group, or of some."""
        return Draws(self.values[:, groups])


class Measure(NamedTuple):
    """Two posteriors of one figure, such as accuracy.

    Attributes:
        table: For the table's own rows. Labelling every row would make it certain.
        population: For more rows like them. Even with every label, it keeps a sampling error.
    """

    table: Draws
    population: Draws

    @property
    def mean(self) -> np.ndarray:
        """The table's posterior mean, which is the plain figure once every row has a label."""
        return self.table.mean

    def interval(self, mass: float = 0.95) -> Interval:
        """The shortest interval that contains the intervals of both posteriors."""
        own, other = self.table.interval(mass), self.population.interval(mass)
        return Interval(np.minimum(own.low, other.low), np.maximum(own.high, other.high))

    def select(self, groups: int | np.ndarray) -> "Measure":
        """The posteriors of one group, or of some."""
        return Measure(self.table.select(groups), self.population.select(groups))


def tails(mass: float) -> tuple[float, float]:
    """The probabilities below the two ends of an equal-tailed interval."""
    if not 0 < mass < 1:
        raise InputError(f"mass is {mass}; use a number between 0 and 1, such as 0.95.")
    return (1 - mass) / 2, (1 + mass) / 2
