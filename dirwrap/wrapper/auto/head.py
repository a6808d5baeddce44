"""The dozen weights, shared by all classes, that combine every opinion into logits."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jax.flatten_util import ravel_pytree
from scipy import optimize

from dirwrap._jit import wide_jit
from dirwrap._mesh import to_host
from dirwrap.wrapper.auto.arithmetic import (
    BARE_DOUBT,
    Matrix,
    Scalar,
    Vector,
    gives_bare_classes,
    log_probability,
)

T = TypeVar("T")

SEGMENTS = 4
_CORRECTION_DEVIATION = 0.3
_LARGEST_LOGIT = np.float32(21)  # beyond that of any probability under 1


class Opinions(NamedTuple):
    """What is said of `N` rows before any label is read.

    Attributes:
        top: `[N, C]`; one-hot at the black box's most probable class, or 0 if it has none.
        segments: `[N, SEGMENTS]`; the logit of that probability, cut into parts that add up to it.
        others: `[N, C]`; the logarithm of each other class's share of the rest.
        student: `[N, C]`; its logits, without its bias.
    """

    top: Matrix
    segments: Matrix
    others: Matrix
    student: Matrix


class Head(NamedTuple):
    """The weights. With the black box's output alone, any values keep its order of rows."""

    slopes: Vector  # [SEGMENTS]
    answer_bias: Scalar
    spread: Scalar  # of the other classes
    box_weight: Scalar
    student_weight: Scalar
    class_bias: Vector  # [C]
    correction_weights: Vector

    def __call__(self, opinions: Opinions, corrections: tuple[Matrix, ...] = ()) -> Matrix:
        top, segments, others, student = opinions
        xp = top.__array_namespace__()
        others = self.spread * others
        others -= xp.log((xp.exp(others) * (1 - top)).sum(axis=1, keepdims=True) + 1e-30)
        answer = self.box_weight * (segments @ self.slopes) + self.answer_bias
        logits = xp.where(top > 0, answer[:, None], self.box_weight * others)
        logits += self.student_weight * student + self.class_bias[None]
        for index, correction in enumerate(corrections):
            logits += self.correction_weights[index] * correction
        return logits


class Deviations(NamedTuple):
    """How far a head is from its prior's centre, in standard deviations."""

    sharpness: Scalar
    slope: Scalar
    slopes: Vector
    answer_bias: Scalar
    spread: Scalar
    student_weight: Scalar
    class_bias: Scalar
    correction_weights: Vector


def _deviate(centre: Head, deviations: Deviations) -> Head:
    """The prior on the head, as a map from standard normal numbers.

    Factors are log-normal. One deviation doubles the sharpness of everything, nearly triples that
    of the black box, which may be far too sure, and changes each smaller part by about half. A
    correction's weight has heavy tails: few labels hardly move it, and many may move it far.
    """
    xp = deviations.slopes.__array_namespace__()

    def factor(deviation: Any) -> Any:
        return xp.exp((0.7 * deviations.sharpness + deviation).clip(-10, 4))

    change = _CORRECTION_DEVIATION * xp.sinh(deviations.correction_weights.clip(-5, 5))
    return centre._replace(
        slopes=factor(deviations.slope + deviations.slopes / 2),
        answer_bias=deviations.answer_bias / 2,
        spread=factor(deviations.spread),
        student_weight=centre.student_weight * factor(deviations.student_weight / 2),
        class_bias=centre.class_bias * factor(deviations.class_bias / 2),
        correction_weights=centre.correction_weights + change,
    )


def fit_edges(p: np.ndarray) -> np.ndarray:
    """`[SEGMENTS + 1]` logits that divide the rows' confidences into equal shares."""
    if gives_bare_classes(p):
        return np.r_[np.zeros(SEGMENTS), np.log(1 / BARE_DOUBT - 1)].astype(np.float32)
    inner = np.quantile(_split(p)[1], np.arange(1, SEGMENTS) / SEGMENTS)
    return np.r_[-_LARGEST_LOGIT, inner, _LARGEST_LOGIT].astype(np.float32)


def read_opinions(edges: Vector, p: Matrix, student: Matrix) -> Opinions:
    xp = p.__array_namespace__()
    top, logit, rest = _split(p)
    lower, upper = edges[None, :-1], edges[None, 1:]
    segments = logit[:, None].clip(lower, upper) - xp.zeros_like(lower).clip(lower, upper)
    # The floor lets labels bring back a class to which the black box gives nothing.
    others = xp.log(p * (1 - top) / (rest[:, None] + 1e-30) + 1e-3 / p.shape[1])
    return Opinions(top, segments, others, student)


def fit_head(
    centre: Head, opinions: Opinions, corrections: tuple[np.ndarray, ...], labels: np.ndarray
) -> Head:
    """The most probable head, given the labels of these rows and the best one without any."""
    zero, weights = np.float32(0), centre.correction_weights
    slopes = np.zeros(SEGMENTS, np.float32)
    start = Deviations(zero, zero, slopes, zero, zero, zero, zero, np.zeros_like(weights))
    # Left-out predictions from noise lean against the truth. A negative weight would exploit that,
    # and fail on new rows.
    lowest = jax.tree.map(lambda leaf: np.full_like(leaf, -np.inf), start)
    lowest = lowest._replace(correction_weights=np.arcsinh(-weights / _CORRECTION_DEVIATION))
    rows = opinions, corrections, labels
    return _deviate(centre, most_probable(_misfits, start, lowest, centre, rows))


def most_probable(misfits: Callable[..., Array], start: T, lowest: T, shared: Any, rows: Any) -> T:
    """Minimise the sum of `misfits(parameters, shared, *rows)` under a standard normal prior."""
    size = len(jax.tree.leaves(rows)[0])
    # Lengths are powers of four, so that tables of similar size share one compilation.
    length = 4 ** max(((size - 1).bit_length() + 1) // 2, 4)
    # Beyond a million numbers, the padding would cost more than a compilation.
    if length * max(leaf[0].size for leaf in jax.tree.leaves(rows)) > 2**20:
        length = size
    padded = jax.tree.map(lambda x: np.resize(x, (length, *x.shape[1:])), rows)
    arguments = jax.device_put((start, shared, padded, np.arange(length) < size))

    def objective(flat: np.ndarray) -> tuple[Any, Any]:
        value, gradient = to_host(_gradient(flat.astype(np.float32), *arguments, misfits=misfits))
        return value + flat @ flat / 2, gradient + flat

    leaves, structure = jax.tree.flatten(start)
    bounds = optimize.Bounds(np.hstack(jax.tree.leaves(lowest)), np.inf)
    options = {"maxiter": 60, "ftol": 1e-7}
    found = optimize.minimize(
        objective, np.hstack(leaves), jac=True, bounds=bounds, options=options
    )
    parts = np.split(found.x.astype(np.float32), np.cumsum([np.size(x) for x in leaves])[:-1])
    return jax.tree.unflatten(structure, map(np.reshape, parts, map(np.shape, leaves)))


@wide_jit("misfits")
def _gradient(
    flat: Any, like: Any, shared: Any, rows: Any, real: Array, *, misfits: Callable[..., Array]
) -> tuple[Array, Array]:
    unravel = ravel_pytree(like)[1]
    total = functools.partial(jnp.sum, where=real)
    return jax.value_and_grad(lambda flat: total(misfits(unravel(flat), shared, *rows)))(flat)


def _misfits(
    deviations: Deviations,
    centre: Head,
    opinions: Opinions,
    corrections: tuple[Array, ...],
    labels: Array,
) -> Array:
    logits = _deviate(centre, deviations)(opinions, corrections)
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels)


def _split(p: Matrix) -> tuple[Matrix, Vector, Vector]:
    """The most probable class as a one-hot row, its logit, and the others' total probability."""
    xp, confidence = p.__array_namespace__(), p.max(axis=1)
    # XLA's argmax is several times slower than two plain reductions.
    classes = xp.arange(p.shape[1], dtype=p.dtype)[None]
    first = xp.where(p == confidence[:, None], classes, xp.inf).min(axis=1)
    top = (xp.where(p.min(axis=1) < confidence, first, -1)[:, None] == classes).astype(p.dtype)
    # Summing the others keeps very confident rows apart, which subtracting from 1 would tie.
    rest = (p * (1 - top)).sum(axis=1)
    return top, log_probability(confidence) - log_probability(rest), rest
