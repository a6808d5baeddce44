"""`Estimate`: the form in which an assessment gives every figure."""

import dataclasses

import numpy as np

from dirwrap.assessment.distributions import Beta, Draws, Measure

_MASS = 0.95


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A figure that the labels leave uncertain.

    Attributes:
        mean: The posterior mean, which is the best single guess.
        low, high: The ends of an interval that holds the true value with 95% probability.
    """

    mean: float
    low: float
    high: float


def estimate(posterior: Draws | Measure) -> Estimate:
    """Summarise the posterior of one figure."""
    return Estimate(float(posterior.mean), *map(float, posterior.interval(_MASS)))


def estimates(posterior: Beta | Measure) -> list[Estimate]:
    """Summarise the posterior of a vector of figures, such as one for each class."""
    columns = np.transpose([posterior.mean, *posterior.interval(_MASS)])
    return [Estimate(*row) for row in columns.tolist()]
