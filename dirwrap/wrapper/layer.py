"""The Dirichlet layer `softmax(max(log Gamma(β·p), log_floor))`: its closed form, and its loss."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dirwrap._checks import InputError
from dirwrap._jit import wide_jit
from dirwrap._mesh import rows_follow
from dirwrap.sampling.api import PAPER_LOG_FLOOR, dirichlet_mean
from dirwrap.sampling.request import Design

# Keeps the loss finite where neither the black box nor a single draw gives the label any mass.
_SMALLEST_MEAN = 1e-12
# A floor this low moves a draw that has cleared it by less than the sampler's own error.
_LIFTED_LOG_FLOOR = -12.0


def closed_form(beta: Array, p: Array, log_floor: Array | None) -> tuple[Array, Array]:
    """Each class's mean and share of the votes, `[N, C]`.

    With probability about `w = exp(β·logsumexp(log_floor))` a draw lands on the floor. Otherwise,
    β being small, it lands on the corner of one class, chosen by `p`.
    """
    if log_floor is None:
        return p, p
    log_floor = _floor_rows(log_floor, p)
    log_w = beta[:, None] * jnp.minimum(jax.nn.logsumexp(log_floor, axis=1, keepdims=True), 0)
    unfloored, w = -jnp.expm1(log_w) * p, jnp.exp(log_w)
    highest = log_floor == log_floor.max(axis=1, keepdims=True)
    return (
        unfloored + w * jax.nn.softmax(log_floor),
        unfloored + w * highest / highest.sum(axis=1, keepdims=True),
    )


def _floor_rows(log_floor: Array, p: Array) -> Array:
    """`[N, C]`, or `[1, C]` if all rows share it. XLA would take seconds to fold `N` copies."""
    return jnp.broadcast_to(log_floor, jnp.broadcast_shapes(log_floor.shape, p[:1].shape))


def _sampled_mean(
    key: Array, beta: Array, p: Array, log_floor: Array, num_samples: int, design: Design
) -> Array:
    """The mean draw, with no draws spent on the long way down to the floor.

    Log-gamma variates have exponential lower tails, which have no memory. With probability
    `exp(-β·lift)` all of a row's variates fall by `lift`, and are then distributed as they were
    before, so that the floor seems that much higher. Otherwise they stay far above the floor, where
    the mean is `p`. Only the first case needs draws, and many of those reach the lifted floor, even
    at a β where plain draws would all miss the real one.
    """
    log_floor = _floor_rows(log_floor, p)
    height = jax.nn.logsumexp(jax.lax.stop_gradient(log_floor), axis=1, keepdims=True)
    lift = jnp.clip(_LIFTED_LOG_FLOOR - height, 0, jnp.finfo(jnp.float32).max)
    lifted = dirichlet_mean(
        key, beta[:, None] * p, num_samples, log_floor=log_floor + lift, design=design
    )
    log_falls = -beta[:, None] * lift
    return jnp.exp(log_falls) * lifted - jnp.expm1(log_falls) * p


@wide_jit("num_samples", "design", "num_classes")
@rows_follow("beta")
def wrapper_loss(
    key: Array,
    beta: ArrayLike,
    predictions: ArrayLike,
    labels: ArrayLike,
    *,
    in_distribution: ArrayLike | None = None,
    log_floor: ArrayLike | None = PAPER_LOG_FLOOR,
    num_samples: int | None = 1000,
    design: Design = "lattice",
    penalty: float = 0.01,
    num_classes: int | None = None,
) -> Array:
    """The loss of each row, `-log mean[label] + penalty·β` (Mena et al. 2020, Eq. 7 to 9).

    `mean` is the mean draw of the floored `Dirichlet(β·p)`. An out-of-distribution row takes
    `KL(uniform ‖ mean)` in place of the first term. As in the authors' code, the penalty is taken
    row by row and Eq. 7's `1/C` is dropped.

    Args:
        key: A JAX random key. The closed form ignores it.
        beta: `[N]`; positive. Start a network between 1e-4 and 1e-1, where β has an effect.
        predictions: `[N, C]` probabilities, or `[N]` classes together with `num_classes`.
        labels: `[N]` classes. One out of range gives NaN, unless its row is out of distribution.
        in_distribution: `[N]` booleans. `None` means every row.
        log_floor: Broadcasts to `[N, C]`, and may be learned. Without a floor the mean is `p`.
        num_samples: The number of draws, or `None` for the closed form. Static under `jit`.
        design: `"lattice"`, or `"independent"` for noisier, independent draws. Static under `jit`.
        penalty: The paper's λ.
        num_classes: Static under `jit`.

    Example:
        >>> beta, p = jnp.array([1e-4, 1e-1]), jnp.array([[0.9, 0.1], [0.9, 0.1]])
        >>> loss = wrapper_loss(jax.random.key(0), beta, p, jnp.array([1, 1]), num_samples=None)
        >>> print(loss.round(2))
        [0.7 2.3]
    """
    beta, labels = jnp.asarray(beta, jnp.float32), jnp.asarray(labels)
    p = as_probabilities(predictions, num_classes)
    inside = jnp.ones(len(p), bool) if in_distribution is None else jnp.asarray(in_distribution)
    for name, vector in {"beta": beta, "labels": labels, "in_distribution": inside}.items():
        if vector.shape != (len(p),):
            raise InputError(f"{name} has shape {vector.shape}; give one value a row, ({len(p)},).")

    floor = None if log_floor is None else jnp.asarray(log_floor, jnp.float32)
    if num_samples is None or floor is None:
        mean, _ = closed_form(beta, p, floor)
    else:
        mean = _sampled_mean(key, beta, p, floor, num_samples, design)
    classes = p.shape[1]
    target = targets(labels, inside, classes)
    cross_entropy = -jnp.sum(target * jnp.log(mean + _SMALLEST_MEAN), axis=1)
    loss = cross_entropy - jnp.where(inside, 0, math.log(classes)) + penalty * beta
    return jnp.where(target.any(axis=1), loss, jnp.nan)


def targets(labels: Array, in_distribution: Array, num_classes: int) -> Array:
    """What the mean should be: one-hot at the label, or uniform out of distribution."""
    one_hot = jax.nn.one_hot(labels, num_classes, dtype=jnp.float32)
    return jnp.where(in_distribution[:, None], one_hot, 1 / num_classes)


def as_probabilities(predictions: ArrayLike, num_classes: int | None) -> Array:
    """Float32 `[N, C]`, in which a hard prediction is an exact one-hot row."""
    predictions = jnp.asarray(predictions)
    if predictions.ndim == 2:
        return predictions.astype(jnp.float32)
    if predictions.ndim != 1 or num_classes is None:
        raise InputError(
            f"predictions has shape {predictions.shape}; give [rows, classes] probabilities, or "
            "[rows] classes together with num_classes."
        )
    return jax.nn.one_hot(predictions, num_classes, dtype=jnp.float32)
