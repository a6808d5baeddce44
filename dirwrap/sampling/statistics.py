"""The functions of a draw that a back end can add up, and their derivatives.

A `Summand` is any such function. A `Statistic` is a summand that also knows its derivative in the
draw's variates. `Gradient` turns that derivative into another summand, so the same back ends add up
gradients too. All of them are hashable and hold no arrays, so they can be static under `jit`.
"""

import abc
import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from dirwrap.sampling.simplex import Draw, softmax_derivative
from dirwrap.sampling.tile import Tile

Terms = tuple[Array, ...]


class Summand(abc.ABC):
    """A function of one draw, with a value for each class in each of its terms."""

    @property
    @abc.abstractmethod
    def num_terms(self) -> int:
        """The length of what `terms` returns."""

    @property
    def sloped(self) -> bool:
        """Whether `terms` reads the draw's slopes, which cost a second polynomial."""
        return False

    @abc.abstractmethod
    def terms(self, tile: Tile, draw: Draw, operands: Terms) -> Terms:
        """The terms of a tile of draws. `operands` are the request's, cut to the tile."""

    @property
    def from_scores(self) -> Callable[[Array, Array, Array], Terms] | None:
        """A function from the three sums of `ScoreTerms` to this summand's sums, if there is one.

        The stick-breaking back end computes those three sums without forming any draw, so it can
        serve only summands that have such a function.
        """
        return None


class Statistic(Summand):
    """A summand that can be differentiated."""

    @property
    def num_smooth_terms(self) -> int:
        """How many of the leading terms have a derivative. The others are step functions."""
        return self.num_terms

    @abc.abstractmethod
    def pullback(self, tile: Tile, draw: Draw, cotangents: Terms) -> Array:
        """The gradient of `Σ cotangent · term`, over the smooth terms, in the natural log-gammas.

        It is linear in `cotangents`, so its transpose is the forward-mode derivative.
        """


@dataclasses.dataclass(frozen=True)
class Gradient(Summand):
    """A statistic's pathwise gradient in α and, if asked, in the floor.

    Its operands are the statistic's cotangents.
    """

    statistic: Statistic
    in_floor: bool

    @property
    def num_terms(self) -> int:
        return 1 + self.in_floor

    @property
    def sloped(self) -> bool:
        return True

    def terms(self, tile: Tile, draw: Draw, operands: Terms) -> Terms:
        along = self.statistic.pullback(tile, draw, operands)
        return tuple(along * slope for slope in draw.slopes[: self.num_terms])


@dataclasses.dataclass(frozen=True)
class Point(Statistic):
    """The draw itself."""

    num_terms = 1

    @property
    def from_scores(self) -> Callable[[Array, Array, Array], Terms]:
        return lambda *sums: sums[:1]

    def terms(self, tile: Tile, draw: Draw, operands: Terms) -> Terms:
        return (draw.point,)

    def pullback(self, tile: Tile, draw: Draw, cotangents: Terms) -> Array:
        return softmax_derivative(tile, draw.point, cotangents[0])


@dataclasses.dataclass(frozen=True)
class ScoreTerms(Statistic):
    """Three terms: the draw, `-draw·log(draw)`, and its vote, which tied largest classes share."""

    num_terms = 3
    num_smooth_terms = 2

    @property
    def from_scores(self) -> Callable[[Array, Array, Array], Terms]:
        return lambda *sums: sums

    def terms(self, tile: Tile, draw: Draw, operands: Terms) -> Terms:
        wins = tile.stage(lambda: (draw.variates == draw.largest).astype(jnp.float32))
        return draw.point, draw.point * _surprise(draw), wins * (1 / tile.class_sum(wins))

    def pullback(self, tile: Tile, draw: Draw, cotangents: Terms) -> Array:
        by_point = cotangents[0] + cotangents[1] * (_surprise(draw) - 1)
        return softmax_derivative(tile, draw.point, by_point)


def _surprise(draw: Draw) -> Array:
    """`-log(point)`, kept finite where the point is 0."""
    return jnp.minimum(-draw.log_point, 100)
