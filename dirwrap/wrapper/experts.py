"""The frozen half of the default network: three regressions that second-guess the black box.

One reads the black box's output, one is linear in the embedding, and one has a radial basis
kernel on it. Each shrinks towards saying nothing, which leaves the black box as it is.
"""

import functools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dirwrap._jit import wide_jit
from dirwrap._mesh import split_rows
from dirwrap.wrapper import layer, ridge
from dirwrap.wrapper.inputs import Examples

NUM_LANDMARKS = 1024
_JITTER = 1e-3


class Evidence(NamedTuple):
    """The experts' opinions of `N` rows."""

    classes: Array  # [N, 6, C]: for or against each class; 0 is no opinion
    doubt: Array  # [N, 3]: how far the black box's confidence exceeds its accuracy
    outlier: Array  # [N, 3]: about 1 out of distribution


class Experts(NamedTuple):
    """Maps scaled embeddings, and probabilities after and before a class map, to `Evidence`."""

    landmarks: Array
    output: Array
    linear: Array
    radial: Array

    def __call__(self, x: Array, p: Array, unmapped: Array) -> Evidence:
        weights = (self.output, self.linear, self.radial)
        features = _features(self.landmarks, x, p, unmapped)
        return _evidence([f @ w for f, w in zip(features, weights, strict=True)])


def fit_experts(
    sample: Examples, sample_folds: np.ndarray, chunks: Iterable[tuple[int, Examples, Array]]
) -> tuple[Experts, Evidence]:
    """Fit to all rows, and give the evidence on `sample` as if each of its rows had been left out.

    Args:
        sample: Some of the rows, in random order, with scaled embeddings.
        sample_folds: The fold that is left out with each of them, or -1 for the row alone.
        chunks: All rows, in pieces. Each comes after its fold, and before a mask of its real rows.
    """
    landmarks, whitening = _nystroem(sample.features)
    totals: dict[int, list[ridge.Moments]] = {}
    for fold, chunk, mask in chunks:
        # Waiting for each piece stops queued ones from filling the memory.
        part = jax.block_until_ready(_moments(landmarks, whitening, chunk, mask))
        totals[fold] = _add(totals[fold], part) if fold in totals else part
    members = {fold: np.flatnonzero(sample_folds == fold) for fold in totals if fold >= 0}
    # A power of two lets fits of similar size share one compilation.
    length = 1 << max(map(len, members.values()), default=0).bit_length()
    beyond = len(sample_folds)
    folds = [
        (totals[fold], np.pad(rows, (0, length - len(rows)), constant_values=beyond))
        for fold, rows in members.items()
    ]
    return _solve(landmarks, whitening, functools.reduce(_add, totals.values()), sample, folds)


def _features(landmarks: Array, x: Array, p: Array, unmapped: Array) -> tuple[Array, Array, Array]:
    linear = jnp.column_stack([x / math.sqrt(max(x.shape[1], 1)), jnp.ones(len(x), x.dtype)])
    return jnp.sqrt(jnp.hstack([p, unmapped])), linear, _kernel(x, landmarks)


def _kernel(x: Array, landmarks: Array) -> Array:
    """`exp(-‖x - landmark‖² / D)`."""
    # As one product. Given the squares as separate terms, XLA recomputes them for every tile.
    left = jnp.column_stack([x, jnp.square(x).sum(axis=1), jnp.ones_like(x, shape=len(x))])
    ones = jnp.ones_like(x, shape=len(landmarks))
    right = jnp.column_stack([2 * landmarks, -ones, -jnp.square(landmarks).sum(axis=1)])
    return jnp.exp(left @ right.T / max(x.shape[1], 1))


def _problem(
    landmarks: Array, whitening: Array, examples: Examples
) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    """Each expert's features, and the targets that they share."""
    x, p, unmapped, _, labels, in_distribution = examples
    output, linear, radial = _features(landmarks, x, p, unmapped)
    truth = layer.targets(labels, in_distribution, p.shape[1])
    doubt = jnp.take_along_axis(p - truth, p.argmax(axis=1, keepdims=True), axis=1)
    # Far from every landmark the kernel says 0, which must mean an outlier.
    inlier = in_distribution[:, None].astype(jnp.float32)
    return (output, linear, radial @ whitening), (truth - 1 / p.shape[1], truth - p, doubt, inlier)


def _evidence(outputs: Sequence[Array]) -> Evidence:
    """Read each expert's estimates of the targets of `_problem`, which stand side by side."""
    stacked = jnp.stack(outputs, axis=1)
    share, correction = jnp.split(stacked[..., :-2], 2, axis=-1)
    # A least-squares probability can be negative, so its logarithm needs a soft lower limit.
    log_ratio = jnp.log(jax.nn.softplus(2 + 2 * share.shape[-1] * share) / 2 + 0.02)
    classes = jnp.concatenate([log_ratio, 4 * correction], axis=1)
    return Evidence(classes, 4 * stacked[..., -2], 1 - stacked[..., -1])


@wide_jit()
def _nystroem(x: Array) -> tuple[Array, Array]:
    """Landmarks, and the matrix that turns similarities to them into features of the kernel."""
    landmarks = x[: NUM_LANDMARKS if x.shape[1] else 1]
    identity = jnp.eye(len(landmarks), dtype=x.dtype)
    factor = jnp.linalg.cholesky(_kernel(landmarks, landmarks) + _JITTER * identity)
    return landmarks, jax.scipy.linalg.solve_triangular(factor, identity, lower=True).T


@wide_jit()
def _moments(
    landmarks: Array, whitening: Array, chunk: Examples, mask: Array
) -> list[ridge.Moments]:
    features, targets = _problem(landmarks, whitening, split_rows(chunk))
    return [ridge.moments(f * mask[:, None], targets) for f in features]


@jax.jit
def _add(first: list[ridge.Moments], second: list[ridge.Moments]) -> list[ridge.Moments]:
    return jax.tree.map(jnp.add, first, second)


@wide_jit()
def _solve(
    landmarks: Array,
    whitening: Array,
    moments: list[ridge.Moments],
    sample: Examples,
    folds: list[tuple[list[ridge.Moments], np.ndarray]],
) -> tuple[Experts, Evidence]:
    features, targets = _problem(landmarks, whitening, sample)
    own_folds: Sequence[ridge.Folds | None] = [None] * len(features)
    if folds:
        fold_moments, rows = jax.tree.map(lambda *parts: jnp.stack(parts), *folds)
        own_folds = [ridge.Folds(one, rows) for one in fold_moments]
    experts = zip(moments, features, own_folds, strict=True)
    fits = [ridge.solve(m, f, targets, own) for m, f, own in experts]
    output, linear, radial = (jnp.hstack([one.weights for one in fit]) for fit in fits)
    left_out = [jnp.hstack([one.left_out for one in fit]) for fit in fits]
    return Experts(landmarks, output, linear, whitening @ radial), _evidence(left_out)
