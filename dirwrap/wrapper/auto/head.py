"""The model's last layer, or head: a few weights that combine every opinion into probabilities.

All classes share these weights, so even thirty labels say something about them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from dirwrap.wrapper.auto.arithmetic import (
    BARE_DOUBT,
    Matrix,
    Scalar,
    Vector,
    gives_bare_classes,
    log_probability,
    softmax,
)
from dirwrap.wrapper.auto.optimising import most_probable

SEGMENTS = 4
_CORRECTION_DEVIATION = 0.3
_LARGEST_LOGIT = np.float32(21)  # beyond that of any float32 probability under 1


class Opinions(NamedTuple):
    """What the black box, the student and the centroids say of `N` rows.

    Attributes:
        top: `[N, C]`; one-hot at the black box's most probable class, or 0 if it has none.
        segments: `[N, SEGMENTS]`; the logit of that class's probability, cut into parts that add
            up to it. A slope for each part makes a piecewise linear calibration.
        others: `[N, C]`; the logarithm of each other class's share of the remaining probability.
        student: `[N, C]`; the student's logits, without its class bias.
        centroids: `[N, C]`; the row's projection onto each class's centroid.
    """

    top: Matrix
    segments: Matrix
    others: Matrix
    student: Matrix
    centroids: Matrix


class Head(NamedTuple):
    """The weights. Given the black box's output alone, any values keep its ranking of the rows.

    Attributes:
        slopes: `[SEGMENTS]`; they calibrate the black box's confidence.
        answer_bias: Added to the logit of the black box's answer.
        spread: Sharpens or flattens its probabilities of the other classes.
        box_weight, student_weight: The weights of the black box's logits and of the student's.
        class_bias: `[C]`; a multiple of the student's.
        correction_weights: One for each of the corrections that labels have taught.
        centroid_odds: The weight of the centroids' probabilities, where the rest has a weight of 1.
        centroid_sharpness: Turns projections onto the centroids into logits.
    """

    slopes: Vector
    answer_bias: Scalar
    spread: Scalar
    box_weight: Scalar
    student_weight: Scalar
    class_bias: Vector
    correction_weights: Vector
    centroid_odds: Scalar
    centroid_sharpness: Scalar

    def __call__(self, opinions: Opinions, corrections: tuple[Matrix, ...] = ()) -> Matrix:
        """The probabilities `q`."""
        main = softmax(self.logits(opinions, corrections))
        second = softmax(self.centroid_sharpness * opinions.centroids)
        return (main + self.centroid_odds * second) / (1 + self.centroid_odds)

    def logits(self, opinions: Opinions, corrections: tuple[Matrix, ...] = ()) -> Matrix:
        """The main model's logits, which combine everything but the centroids."""
        top, segments, others, student, _ = opinions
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
    """How far a head is from the centre of its prior, in standard deviations.

    `sharpness` scales every opinion at once, and `slope` every segment. The other fields move the
    `Head`'s field of the same name.
    """

    slopes: Vector
    correction_weights: Vector
    sharpness: Scalar = np.float32(0)
    slope: Scalar = np.float32(0)
    answer_bias: Scalar = np.float32(0)
    spread: Scalar = np.float32(0)
    student_weight: Scalar = np.float32(0)
    class_bias: Scalar = np.float32(0)
    centroid_odds: Scalar = np.float32(0)
    centroid_sharpness: Scalar = np.float32(0)


def fit_edges(p: np.ndarray) -> np.ndarray:
    """`[SEGMENTS + 1]` logits that divide the rows' confidences into equally full segments."""
    if gives_bare_classes(p):
        return np.r_[np.zeros(SEGMENTS), np.log(1 / BARE_DOUBT - 1)].astype(np.float32)
    inner = np.quantile(_split(p)[1], np.arange(1, SEGMENTS) / SEGMENTS)
    return np.r_[-_LARGEST_LOGIT, inner, _LARGEST_LOGIT].astype(np.float32)


def read_opinions(edges: Vector, p: Matrix, student: Matrix, centroids: Matrix) -> Opinions:
    xp = p.__array_namespace__()
    top, logit, rest = _split(p)
    lower, upper = edges[None, :-1], edges[None, 1:]
    segments = logit[:, None].clip(lower, upper) - xp.zeros_like(lower).clip(lower, upper)
    # The small constant lets labels bring back a class to which the black box gives nothing.
    others = xp.log(p * (1 - top) / (rest[:, None] + 1e-30) + 1e-3 / p.shape[1])
    return Opinions(top, segments, others, student, centroids)


def fit_head(
    centre: Head, opinions: Opinions, corrections: tuple[np.ndarray, ...], labels: np.ndarray
) -> Head:
    """The most probable head given these labelled rows, under a prior that peaks at `centre`."""
    weights = centre.correction_weights
    start = Deviations(np.zeros(SEGMENTS, np.float32), np.zeros_like(weights))
    # A regression on pure noise gives left-out predictions that lean against the truth. A negative
    # weight would exploit that and then fail on new rows, so the weights are bounded at 0.
    lowest = jax.tree.map(lambda leaf: np.full_like(leaf, -np.inf), start)
    lowest = lowest._replace(correction_weights=np.arcsinh(-weights / _CORRECTION_DEVIATION))
    rows = opinions, corrections, labels
    if centre.centroid_odds > 0:
        # The centroids can half explain a fault that the main model could mend, such as a class
        # that is never predicted, and so trap the search. The main model is fitted alone first.
        alone = centre._replace(centroid_odds=np.float32(0))
        start = most_probable(_losses, start, lowest, alone, rows)
    return _deviate(centre, most_probable(_losses, start, lowest, centre, rows))


def _deviate(centre: Head, deviations: Deviations) -> Head:
    """The prior on the head, as a map from standard normal numbers.

    Factors are log-normal. One deviation doubles the sharpness of everything, nearly triples that
    of the black box, which may be far too sure, and changes each smaller part by about half. It
    quadruples the centroids' odds. A correction's weight has heavy tails, so that a few labels
    hardly move it and many may move it far.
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
        centroid_odds=centre.centroid_odds * 4 ** deviations.centroid_odds.clip(-10, 10),
        centroid_sharpness=centre.centroid_sharpness * factor(deviations.centroid_sharpness / 2),
    )


def _losses(
    deviations: Deviations,
    centre: Head,
    opinions: Opinions,
    corrections: tuple[Array, ...],
    labels: Array,
) -> Array:
    """`-log q[label]`, worked out in logarithms so that a very unlikely label keeps a gradient."""
    head = _deviate(centre, deviations)
    main, second = (
        jnp.take_along_axis(logits, labels[:, None], axis=1)[:, 0] - jax.nn.logsumexp(logits, 1)
        for logits in (
            head.logits(opinions, corrections),
            head.centroid_sharpness * opinions.centroids,
        )
    )
    odds = head.centroid_odds
    return jnp.log1p(odds) - jnp.logaddexp(main, jnp.log(odds + 1e-30) + second)


def _split(p: Matrix) -> tuple[Matrix, Vector, Vector]:
    """The most probable class as a one-hot row, its logit, and the others' total probability."""
    xp, confidence = p.__array_namespace__(), p.max(axis=1)
    # XLA's argmax is several times slower than two plain reductions.
    classes = xp.arange(p.shape[1], dtype=p.dtype)[None]
    first = xp.where(p == confidence[:, None], classes, xp.inf).min(axis=1)
    top = (xp.where(p.min(axis=1) < confidence, first, -1)[:, None] == classes).astype(p.dtype)
    # Subtracting the confidence from 1 would round very confident rows into a tie.
    rest = (p * (1 - top)).sum(axis=1)
    return top, log_probability(confidence) - log_probability(rest), rest
