"""The uncertainties that a black box's probabilities give without any wrapper."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.metrics.inputs import library


class BlackBoxScores(NamedTuple):
    """One value a row in each field. Higher always means less certain."""

    entropy: Values
    softmax_response: Values
    least_confidence: Values
    margin: Values
    ratio: Values


def black_box_scores(predictions: Values) -> BlackBoxScores:
    """Five usual measures of uncertainty, from the black box's probabilities alone.

    With `p₁ ≥ p₂` the two largest probabilities of a row, they are:

    - `entropy`: `-Σ p·log p`.
    - `softmax_response`: `1 - p₁`.
    - `least_confidence`: `(1 - p₁)·C / (C - 1)`.
    - `margin`: `1 - (p₁ - p₂)`.
    - `ratio`: `p₂ / p₁`.

    Args:
        predictions: `[*batch, C]` probabilities. A row that is not a distribution raises an
            error, or under a JAX transformation, gets NaN.

    Returns:
        The five measures, each `[*batch]`. Higher always means less certain.

    Example:
        >>> scores = black_box_scores([[0.5, 0.5, 0.0], [1.0, 0.0, 0.0]])
        >>> print(scores.entropy.round(3), scores.margin)
        [0.693 0.   ] [1. 0.]
    """
    xp = library(predictions)
    p, first, second, rest = (_split_on_host if xp is np else _split_traced)(predictions)
    num_classes = p.shape[-1]
    return BlackBoxScores(
        entropy=0 - (p * xp.log(xp.where(p > 0, p, 1))).sum(axis=-1),  # a plain minus gives -0.0
        softmax_response=rest,
        least_confidence=rest * num_classes / (num_classes - 1),
        margin=rest + second,
        ratio=second / first,
    )


def _split_on_host(predictions: Values) -> tuple[np.ndarray, ...]:
    """The probabilities, their largest, their second largest, and the sum of all but the largest.

    That sum is not `1 - p₁`, which would round every very confident row to zero, and tie them.
    """
    p = _checks.numbers("predictions", predictions, ndim=2 if np.ndim(predictions) == 2 else None)
    # A vector is one row's probabilities only if it could not be the rows' classes instead.
    is_one_row = p.ndim == 1 and p.dtype.kind == "f" and _checks.sums_to_one(p)
    rows = p.reshape(math.prod(p.shape[:-1]), p.shape[-1]) if p.ndim > 2 or is_one_row else p
    p = np.partition(_checks.probabilities("predictions", rows).reshape(p.shape), -2, axis=-1)
    return p, p[..., -1], p[..., -2], p[..., :-1].sum(axis=-1)


def _split_traced(p: jax.Array) -> tuple[jax.Array, ...]:
    """Like `_split_on_host`, but without sorting, which is slow in XLA."""
    if not p.ndim or p.shape[-1] < 2:
        raise InputError(f"predictions has shape {p.shape}; put two or more classes last.")
    p = p if p.dtype == np.float64 else p.astype(jnp.float32)
    valid = _checks.sums_to_one(p) & (p.min(axis=-1) >= -1e-6)
    p = jnp.where(p < 0, 0, p) / jnp.where(valid, p.sum(axis=-1), jnp.nan)[..., None]
    others = jnp.where(jax.nn.one_hot(p.argmax(axis=-1), p.shape[-1], dtype=bool), 0, p)
    return p, p.max(axis=-1), others.max(axis=-1), others.sum(axis=-1)
