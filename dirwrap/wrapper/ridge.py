"""Ridge regression that tunes itself, and tests itself, by exact leave-one-out.

One eigendecomposition serves every penalty and every left-out row, which makes this far cheaper
than cross-validating an iterative fit. Rows that give each other's labels away are left out
together, in a few folds, each of which takes one more decomposition.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# These suit features whose rows have a length of about 1.
_PENALTIES = np.logspace(-2, 5, 15, dtype=np.float32)
_SMALLEST_RELATIVE_PENALTY = 1e-6  # float32 cannot resolve smaller eigenvalues
_TUNING_ENTRIES = 2**19  # the penalty is chosen on about this many targets


class Moments(NamedTuple):
    """`XᵀX`, and `XᵀY` for each target. Those of two sets of rows add up."""

    gram: Array
    cross: tuple[Array, ...]


class Folds(NamedTuple):
    """Sets of rows to leave out together. Every array has the folds on its first axis."""

    moments: Moments
    rows: Array  # rising positions in the features given to `solve`, padded with one beyond them


class Regression(NamedTuple):
    """The weights for one target, and what they predict for rows that they had not seen."""

    weights: Array
    left_out: Array


def moments(features: Array, targets: Sequence[Array]) -> Moments:
    """Summarise `[N, D]` features and `[N, K]` targets."""
    # On a CPU, XLA's product is twice as fast once the transpose has really been made.
    columns = jax.lax.optimization_barrier(features.T)
    return Moments(columns @ features, tuple(columns @ target for target in targets))


def solve(
    moments: Moments, features: Array, targets: Sequence[Array], folds: Folds | None = None
) -> list[Regression]:
    """Fit each target with its own penalty.

    `features` and `targets` are some or all of the rows behind `moments`, in random order.
    """
    eigenvalues, basis = jnp.linalg.eigh(moments.gram)
    penalties = jnp.maximum(_PENALTIES, _SMALLEST_RELATIVE_PENALTY * eigenvalues[-1])
    inverses = _inverses(eigenvalues, penalties)
    rotated = features @ basis
    leverages = inverses @ jnp.square(rotated).T

    def without(fold: Folds) -> tuple[Array, Array, list[Array]]:
        rest = jax.tree.map(jnp.subtract, moments, fold.moments)
        eigenvalues, basis = jnp.linalg.eigh(rest.gram)
        rotated = features.at[fold.rows].get(mode="clip") @ basis
        return rotated, _inverses(eigenvalues, penalties), [basis.T @ one for one in rest.cross]

    if folds is not None:
        fold_features, fold_inverses, fold_crosses = jax.lax.map(without, folds)

    def regress(index: int) -> Regression:
        cross, target = basis.T @ moments.cross[index], targets[index]

        def left_out(choice: Array, rows: slice) -> Array:
            fitted = rotated[rows] @ (inverses[choice][:, None] * cross)
            leverage = leverages[choice][rows, None]
            alone = (fitted - leverage * target[rows]) / (1 - leverage)
            if folds is None:
                return alone
            weights = fold_inverses[:, choice, :, None] * fold_crosses[index]
            together = fold_features[:, rows] @ weights
            return alone.at[folds.rows[:, rows]].set(together, mode="drop")

        some = slice(_TUNING_ENTRIES // target.shape[1] + 1)
        trials = jax.vmap(lambda choice: left_out(choice, some))(jnp.arange(len(penalties)))
        best = jnp.nanargmin(jnp.square(trials - target[None, some]).sum(axis=(1, 2)))
        return Regression(basis @ (inverses[best][:, None] * cross), left_out(best, slice(None)))

    return [regress(index) for index in range(len(targets))]


def _inverses(eigenvalues: Array, penalties: Array) -> Array:
    return 1 / (jnp.maximum(eigenvalues, 0)[None] + penalties[:, None])
