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
from dirwrap.sampling.request import Design, result_dtype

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
    highest = (log_floor == log_floor.max(axis=1, keepdims=True)).astype(w.dtype)
    return (
        unfloored + w * jax.nn.softmax(log_floor),
        unfloored + w * highest / highest.sum(axis=1, keepdims=True),
    )


def _floor_rows(log_floor: Array, p: Array) -> Array:
    """`[N, C]`, or `[1, C]` if all rows share it. XLA would take seconds to fold `N` copies."""
    return jnp.broadcast_to(log_floor, jnp.broadcast_shapes(log_floor.shape, (1, p.shape[1])))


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
    lift = jnp.clip(_LIFTED_LOG_FLOOR - height, 0, float(jnp.finfo(jnp.float32).max))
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
    row by row and Eq. 7's `1/C` is dropped. Soft labels take the cross-entropy,
    `-Σ label·log(mean)`. It has first and second derivatives, in both modes.

    Args:
        key: A JAX random key. The closed form ignores it.
        beta: `[*batch]`; positive. Start a network between 1e-4 and 1e-1, where β has an effect.
        predictions: `[*batch, C]` probabilities, or `[*batch]` classes together with `num_classes`.
        labels: `[*batch]` classes, or `[*batch, C]` probabilities. A class out of range, or
            probabilities that are negative or all 0, give NaN unless the row is out of
            distribution.
        in_distribution: `[*batch]` booleans. `None` means every row.
        log_floor: Broadcasts to `[*batch, C]`, and may be learned. Without a floor the mean is `p`.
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
    beta, predictions, labels = map(jnp.asarray, (beta, predictions, labels))
    dtype = result_dtype(beta)
    is_hard = predictions.shape == beta.shape
    if is_hard and num_classes is None:
        raise InputError(
            f"predictions has shape {predictions.shape}, as beta has; give [rows, classes] "
            "probabilities, or [rows] classes together with num_classes."
        )
    p = jax.nn.one_hot(predictions, num_classes) if is_hard and num_classes else predictions
    batch, classes = p.shape[:-1], p.shape[-1]
    inside = jnp.asarray(jnp.ones(batch) if in_distribution is None else in_distribution, bool)
    is_soft = labels.shape == p.shape
    for name, array in {"beta": beta, "labels": labels, "in_distribution": inside}.items():
        if array.shape != batch and not (name == "labels" and is_soft):
            raise InputError(f"{name} has shape {array.shape}; give one value a row, {batch}.")

    floor = None if log_floor is None else jnp.asarray(log_floor, dtype)
    if floor is not None and floor.ndim > 1:
        floor = jnp.broadcast_to(floor, p.shape).reshape(-1, classes)
    beta, inside = beta.ravel().astype(dtype), inside.ravel()
    p = p.reshape(-1, classes).astype(dtype)
    if num_samples is None or floor is None:
        mean, _ = closed_form(beta, p, floor)
    else:
        mean = _sampled_mean(key, beta, p, floor, num_samples, design)
    labels = labels.reshape(p.shape).astype(dtype) if is_soft else labels.ravel()
    target = targets(labels, inside, classes).astype(dtype)
    cross_entropy = -jnp.sum(target * jnp.log(mean + _SMALLEST_MEAN), axis=1)
    loss = cross_entropy - jnp.where(inside, 0, math.log(classes)) + penalty * beta
    is_valid = (target.min(axis=1) >= 0) & (target.max(axis=1) > 0)
    return jnp.where(is_valid, loss, jnp.nan).reshape(batch)


def targets(labels: Array, in_distribution: Array, num_classes: int) -> Array:
    """What the mean should be: the soft label, one-hot at a hard one, or uniform for an outlier."""
    soft = labels if labels.ndim == 2 else jax.nn.one_hot(labels, num_classes, dtype=jnp.float32)
    return jnp.where(in_distribution[:, None], soft, 1 / num_classes)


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
