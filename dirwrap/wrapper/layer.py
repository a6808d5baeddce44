"""The Dirichlet layer `softmax(max(log Gamma(β·p), log_floor))`: its closed form, and its loss."""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dirwrap._checks import InputError
from dirwrap._jit import jit_full_precision
from dirwrap._mesh import rows_follow
from dirwrap.sampling.api import PAPER_LOG_FLOOR, dirichlet_mean
from dirwrap.sampling.request import Design, result_dtype
from dirwrap.sampling.traced import fused_sum

# Keeps the loss finite where neither the black box nor a single draw gives the label any mass.
_SMALLEST_MEAN = 1e-12
# The height to which `_floor_from_draws` raises the floor. Up to here, the tail of a log-gamma
# variate is exponential to within the sampler's own error.
_LIFTED_LOG_FLOOR = -12.0


def closed_form(beta: Array, p: Array, log_floor: Array | None) -> tuple[Array, Array]:
    """An approximation, for small β, to each class's mean and its share of the votes, `[N, C]`.

    With probability about `w = exp(β·logsumexp(log_floor))`, all of a draw's variates lie on the
    floor, and the draw is `softmax(log_floor)`. Otherwise, because β is small, one class takes
    nearly all of the draw, and that class is chosen with the probabilities `p`.
    """
    if log_floor is None:
        return p, p
    log_floor = _floor_rows(log_floor, p)
    log_weight, on_floor = _floor_in_closed_form(beta, log_floor)
    highest = (log_floor == log_floor.max(axis=1, keepdims=True)).astype(on_floor.dtype)
    votes = highest / highest.sum(axis=1, keepdims=True)
    return _mix(log_weight, on_floor, p), _mix(log_weight, votes, p)


def _mix(log_weight: Array, near_floor: Array, p: Array) -> Array:
    """The mean `w·near_floor + (1 - w)·p`, where `w = exp(log_weight)`."""
    return jnp.exp(log_weight) * near_floor - jnp.expm1(log_weight) * p


def _floor_in_closed_form(beta: Array, log_floor: Array) -> tuple[Array, Array]:
    """For `_mix`, the log-probability that a draw lies on the floor, and the draw in that case."""
    height = jax.nn.logsumexp(log_floor, axis=1, keepdims=True)
    return beta[:, None] * jnp.minimum(height, 0), jax.nn.softmax(log_floor)


def _floor_rows(log_floor: Array, p: Array) -> Array:
    """The floor as `[N, C]`, or as `[1, C]` if all rows share it.

    XLA would spend seconds on constant folding if a shared floor were repeated `N` times.
    """
    return jnp.broadcast_to(log_floor, jnp.broadcast_shapes(log_floor.shape, (1, p.shape[1])))


def _floor_from_draws(
    key: Array, beta: Array, p: Array, log_floor: Array, num_samples: int, design: Design
) -> tuple[Array, Array]:
    """For `_mix`, the log-probability that a draw nears the floor, and the mean of such draws.

    The lower tail of a log-gamma variate is exponential, and so has no memory. With probability
    `exp(-β·lift)`, all of a row's variates are `lift` lower than a fresh set would be, which is the
    same as raising the floor by `lift`. Otherwise they are far above the floor, and the mean is
    `p`. Only the first case needs draws. Many of those reach the raised floor, even at a β for
    which plain draws would all miss the real one.
    """
    height = jax.nn.logsumexp(jax.lax.stop_gradient(log_floor), axis=1, keepdims=True)
    lift = jnp.clip(_LIFTED_LOG_FLOOR - height, 0, float(jnp.finfo(jnp.float32).max))
    lifted = dirichlet_mean(
        key, beta[:, None] * p, num_samples, log_floor=log_floor + lift, design=design
    )
    return -beta[:, None] * lift, lifted


@jit_full_precision("num_samples", "design", "num_classes")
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
    """The loss of each row, for training a network that predicts the concentration β.

    The loss is `-log mean[label] + penalty·β`, where `mean` is the mean draw of the floored
    `Dirichlet(β·p)` and `p` is the black box's prediction. A small β moves the mean from `p`
    towards `softmax(log_floor)`, so the loss rewards a small β where the black box is wrong.
    A soft label takes the cross-entropy `-Σ label·log(mean)` as its first term, and a row that is
    out of distribution takes `KL(uniform ‖ mean)`. The loss has first and second derivatives, in
    both forward and reverse mode.

    This is Eq. 7 to 9 of Mena et al. (2020). As in the authors' code, the penalty is taken row by
    row, and the factor `1/C` of Eq. 7 is dropped.

    Args:
        key: A JAX random key. The closed form ignores it.
        beta: `[*batch]`; positive. Start a network between 1e-4 and 1e-1, where β has an effect.
        predictions: `[*batch, C]` probabilities, or `[*batch]` classes together with `num_classes`.
        labels: `[*batch]` classes, or `[*batch, C]` probabilities. A class out of range, or
            probabilities that are negative or all 0, give NaN unless the row is out of
            distribution.
        in_distribution: `[*batch]` booleans, which are false for outliers. `None` means that no row
            is an outlier.
        log_floor: The lower limit on the log-gamma variates behind a draw. It broadcasts to
            `[*batch, C]`, and may be learned. With `None` there is no floor, and the mean is `p`.
        num_samples: The number of draws, or `None` for a closed form that is accurate for a small
            β. Static under `jit`.
        design: `"lattice"`, or `"independent"` for noisier, independent draws. Static under `jit`.
        penalty: The weight of the penalty on β, which the paper calls λ.
        num_classes: The number of classes, needed only if `predictions` holds classes. Static under
            `jit`.

    Returns:
        The losses, `[*batch]`, in float64 if `beta` is, and otherwise in float32.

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
    is_soft = labels.shape == p.shape
    is_usual = None if in_distribution is None else jnp.asarray(in_distribution, bool)
    for name, array in {"beta": beta, "labels": labels, "in_distribution": is_usual}.items():
        if array is not None and array.shape != batch and not (name == "labels" and is_soft):
            raise InputError(f"{name} has shape {array.shape}; give one value a row, {batch}.")

    floor = None if log_floor is None else jnp.asarray(log_floor, dtype)
    if floor is not None and floor.ndim > 1:
        floor = jnp.broadcast_to(floor, p.shape).reshape(-1, classes)
    beta, p = beta.ravel().astype(dtype), p.reshape(-1, classes).astype(dtype)
    if floor is None:
        log_weight, near_floor = jnp.full((1, 1), -jnp.inf, dtype), jnp.zeros((1, classes), dtype)
    elif num_samples is None:
        log_weight, near_floor = _floor_in_closed_form(beta, _floor_rows(floor, p))
    else:
        floor = _floor_rows(floor, p)
        log_weight, near_floor = _floor_from_draws(key, beta, p, floor, num_samples, design)

    mean = _mix(log_weight, near_floor, p)  # XLA drops this where only the labels' classes matter
    if is_soft:
        loss = _cross_entropy(labels.reshape(p.shape).astype(dtype), mean)
    else:
        loss = _label_loss(log_weight, near_floor, p, labels.ravel())
    if is_usual is not None:
        outlier_loss = -_row_sums(jnp.log(mean + _SMALLEST_MEAN)) / classes - math.log(classes)
        loss = jnp.where(is_usual.ravel(), loss, outlier_loss)
    return (loss + penalty * beta).reshape(batch)


def _label_loss(log_weight: Array, near_floor: Array, p: Array, labels: Array) -> Array:
    """`-log mean[label]`. It reads one class of each row, and so makes no `[N, C]` array."""
    index = jnp.clip(labels.astype(jnp.int32), 0, p.shape[1] - 1)
    at_label = (jnp.take_along_axis(x, index[:, None], axis=1) for x in (near_floor, p))
    loss = -jnp.log(_mix(log_weight, *at_label)[:, 0] + _SMALLEST_MEAN)
    return jnp.where(index.astype(labels.dtype) == labels, loss, jnp.nan)


def _cross_entropy(target: Array, mean: Array) -> Array:
    """`-Σ target·log(mean)`, or NaN where the target has a negative or NaN entry, or is all 0."""
    is_valid = _row_sums(jnp.where(target >= 0, target, jnp.nan)) > 0
    # An outlier's target may be NaN, which must not reach the gradient.
    terms = jnp.where(target >= 0, target, 0) * jnp.log(mean + _SMALLEST_MEAN)
    return jnp.where(is_valid, -_row_sums(terms), jnp.nan)


def _row_sums(x: Array) -> Array:
    """`x.sum(axis=1)`. For a few classes, this form spares a CPU from storing `x` first."""
    return jax.vmap(fused_sum)(x)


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
