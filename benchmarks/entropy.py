"""The entropy of a draw, as a statistic that the sampler can average."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from dirwrap.sampling.elementary import log2
from dirwrap.sampling.gamma import LOG2_E
from dirwrap.sampling.simplex import Draw, softmax_derivative
from dirwrap.sampling.statistics import Statistic, Terms
from dirwrap.sampling.tile import Tile


@dataclasses.dataclass(frozen=True)
class Entropy(Statistic):
    """`-x·log(x)` for each class. Their sum is the entropy."""

    num_terms = 1

    def terms(self, tile: Tile, draw: Draw, operands: Terms) -> Terms:
        return (draw.point * _surprise(tile, draw),)

    def pullback(self, tile: Tile, draw: Draw, cotangents: Terms) -> Array:
        return softmax_derivative(tile, draw.point, cotangents[0] * (_surprise(tile, draw) - 1))


def _surprise(tile: Tile, draw: Draw) -> Array:
    """`-log(x)`, kept finite where `x` is 0. It takes one logarithm a draw, and not one a class."""
    log_total = tile.stage(lambda: log2(draw.total))
    return jnp.minimum(log_total + (draw.largest - draw.log_gamma), 200) * (1 / LOG2_E)
