"""The Dirichlet that a model gives to each row, and closed forms for the averages of its draws."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dirwrap.sampling.api import DirichletScores, summarise
from dirwrap.wrapper.layer import closed_form


class Layer(NamedTuple):
    """`Dirichlet(beta·centre)` for `N` rows."""

    beta: Array  # [N]
    centre: Array  # [N, C]
    log_floor: Array | None = None  # broadcasts to [N, C]
    outlier_logit: Array | None = None  # [N]


def plain_summary(layer: Layer) -> DirichletScores:
    """The averages without a floor, at any β. All but the variation ratio are exact."""
    beta, q = layer.beta, layer.centre
    entropy, information = _entropy(q), _mutual_information(beta, q)
    return DirichletScores(
        q, entropy, _variation_ratio(beta, q), entropy - information, information
    )


def floored_summary(layer: Layer) -> DirichletScores:
    """The averages at a small β, where a draw lands either on the floor or near one class."""
    beta, p, log_floor, _ = layer
    mean, votes = closed_form(beta, p, log_floor)
    expected = _entropy(p) - _mutual_information(beta, p)
    if log_floor is not None:
        log_floor = jnp.broadcast_to(log_floor, jnp.broadcast_shapes(log_floor.shape, p[:1].shape))
        floored = jnp.exp(beta * jnp.minimum(jax.nn.logsumexp(log_floor, axis=1), 0))
        expected += floored * (_entropy(jax.nn.softmax(log_floor)) - expected)
    return summarise(mean, votes, expected)


def _entropy(p: Array) -> Array:
    return -jnp.sum(p * _log(p), axis=1)


def _mutual_information(beta: Array, p: Array) -> Array:
    """The entropy of the mean of `Dirichlet(β·p)`, less the mean entropy of its draws."""
    alpha = jnp.maximum(beta[:, None] * p, 1e-30)
    return jnp.maximum(jnp.sum(p * _digamma_gap(alpha), axis=1) - _digamma_gap(beta), 0)


def _digamma_gap(x: Array) -> Array:
    """`ψ(x + 1) - log x`, to a relative 1e-4. Subtracting the two would cancel at a large `x`."""
    # Two steps of ψ's recurrence reach its asymptotic series.
    inverse = 1 / (x + 3)
    series = inverse / 2 + inverse**2 * (1 / 12 - inverse**2 * (1 / 120 - inverse**2 / 252))
    return jnp.log1p(3 / x) - series - (2 * x + 3) / ((x + 1) * (x + 2))


def _variation_ratio(beta: Array, p: Array) -> Array:
    """About how often the largest part of a draw is not that of the most probable class.

    At a tiny β, each class wins a share `p` of the draws. A larger β favours the leader, which is
    modelled by raising `p` to a power. The power is the one that a normal approximation gives for a
    close contest between the two most probable classes.
    """
    largest = p.max(axis=1)
    power = jnp.sqrt(1 + 0.64 * beta * jnp.minimum(2 * largest, 1))
    odds = jnp.exp(power[:, None] * (_log(p) - _log(largest)[:, None]))
    return 1 - 1 / jnp.sum(odds, axis=1, where=p > 0)


def _log(p: Array) -> Array:
    return jnp.log(jnp.where(p > 0, p, 1))
