"""The corrections: what labels teach about the errors that remain after calibration.

There are two ridge regressions. The "process" is a Gaussian process on the embedding, and the
"table" has one entry for each class that the black box can answer. Each estimates two things: the
one-hot label minus the calibrated probabilities `q`, and that residual at the black box's answer
alone, which finds the regions where it guesses. Where labels show nothing, both shrink to 0.
"""

import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from dirwrap.wrapper.auto.arithmetic import Matrix, Scalar, Spectrum, Vector, squared_lengths
from dirwrap.wrapper.auto.kernel import Kernel
from dirwrap.wrapper.auto.ridge import Features, Fold, Ridge, Totals, categories

_AXES = 128
# With few classes, the process also predicts the label directly, which can overrule a student that
# was misled. With many classes, each has too few labels for that to be worth the time.
_FEW_CLASSES = 64


def prior_weights(num_classes: int) -> np.ndarray:
    """The head's weight for each result of `as_logits`, before labels move it.

    The first two are forms of the same correction, and together make one Newton step.
    """
    return np.array([0.5, 0.25] + [0] * (3 + (num_classes <= _FEW_CLASSES)), np.float32)


class CalibratedRows(NamedTuple):
    """Labelled rows as the regressions see them. `top` is as in `Opinions`."""

    x: np.ndarray
    top: np.ndarray
    q: np.ndarray
    labels: np.ndarray


class Corrections(NamedTuple):
    """The fitted regressions. Their columns are those of `_targets`.

    Attributes:
        weights: The process's, on the kernel's features.
        table: It has a row for each of the black box's classes.
        noise: The variance of a label round `q`, summed over the classes.
        spectrum, penalty: They give the process's variance.
        missed: The part of a usual row's prior variance that the features miss. No number of
            labels would explain it, so it counts as noise.
        table_variances: `[C]`; the posterior variance of each row of the table.
    """

    weights: Matrix
    table: Matrix
    noise: Scalar
    spectrum: Spectrum
    penalty: Scalar
    missed: Scalar
    table_variances: Vector

    def __call__(
        self, kernel: Kernel, x: Matrix, top: Matrix, q: Matrix
    ) -> tuple[tuple[Matrix, ...], Vector]:
        """The corrections to the logits, and their variance as a share of one label's."""
        features, answers = kernel(x), _class_numbers(top)
        along, squares = features @ self.spectrum.axes, kernel.variance(x) - self.missed
        variance = self.spectrum.leverage(along, squares, self.penalty)
        logits = as_logits(features @ self.weights, self.table[answers], top, q, self.noise)
        return logits, variance + self.table_variances[answers]


def as_logits(
    process: Matrix, table: Matrix, top: Matrix, q: Matrix, noise: Scalar
) -> tuple[Matrix, ...]:
    """Turn the regressions' estimates, which are changes of probability, into changes of logit."""
    xp, (classes, doubt, labels) = q.__array_namespace__(), _targets(q.shape[1])

    def logarithm(probability: Matrix) -> Matrix:
        # A least-squares probability can be negative, so this is arcsinh, which acts as a logarithm
        # but passes through 0. Written out it is twice as fast, and its rounding does no harm.
        scaled = 1.5 * q.shape[1] * probability
        return xp.copysign(xp.log(abs(scaled) + xp.sqrt(scaled**2 + 1)), scaled)

    before = logarithm(q)
    # Near even odds, a logit changes four times as fast as its probability.
    logits = (
        process[:, classes] / noise,
        logarithm(q + process[:, classes]) - before,
        4 * process[:, doubt] * top,
        (logarithm(q + table[:, classes]) - before) * top.sum(axis=1, keepdims=True),
        4 * table[:, doubt] * top,
    )
    if q.shape[1] > _FEW_CLASSES:
        return logits
    return *logits, logarithm(process[:, labels] + 1 / q.shape[1])


def fit_corrections(
    kernel: Kernel,
    sample: CalibratedRows,
    sample_folds: np.ndarray,
    pieces: Iterable[tuple[int, CalibratedRows]],
) -> tuple[Corrections, tuple[np.ndarray, ...]]:
    """Fit to all labelled rows, and correct the sample as if each of its rows had been left out.

    Args:
        kernel: The process's features.
        sample: Some of the rows, in random order.
        sample_folds: The fold that is left out with each of them, or -1 for the row alone.
        pieces: All labelled rows, a few at a time, as pairs of a fold and its rows.
    """
    by_fold: dict[int, list[Totals]] = {}
    for fold, rows in pieces:
        totals = [Totals.of(*problem) for problem in _problems(kernel, rows)]
        earlier = by_fold.get(fold)
        by_fold[fold] = list(map(Totals.plus, earlier, totals)) if earlier else totals

    def ridge(index: int, problem: tuple[Features, np.ndarray], precision: Matrix) -> Ridge:
        total = functools.reduce(Totals.plus, (totals[index] for totals in by_fold.values()))
        folds = [
            Fold(totals[index], np.flatnonzero(sample_folds == fold))
            for fold, totals in by_fold.items()
            if fold >= 0
        ]
        return Ridge(total, *problem, folds, precision)

    process, table = map(ridge, range(2), _problems(kernel, sample), (kernel.precision(), None))
    num_classes = sample.q.shape[1]
    targets = _targets(num_classes)[: 2 + (num_classes <= _FEW_CLASSES)]
    fits = [list(map(process.fit, targets)), list(map(table.fit, targets[:2]))]
    weights = [np.hstack([one.weights for one in fit]) for fit in fits]
    left_out = [np.hstack([one.left_out for one in fit]) for fit in fits]
    penalty, table_penalty = (min(one.penalty for one in fit[:2]) for fit in fits)
    # The limit keeps the step finite where every row is nearly certain.
    noise = np.float32(max(np.sum(sample.q * (1 - sample.q), axis=1).mean(), 0.05))
    corrections = Corrections(
        weights=weights[0],
        table=weights[1],
        noise=noise,
        spectrum=_spectrum(process, len(sample.labels)),
        penalty=penalty,
        missed=np.mean(kernel.variance(sample.x) - squared_lengths(process.rotated)),
        table_variances=1 / (table.eigenvalues + table_penalty),
    )
    return corrections, as_logits(left_out[0], left_out[1], sample.top, sample.q, noise)


def _class_numbers(top: Matrix) -> Vector:
    return (top @ top.__array_namespace__().arange(top.shape[1], dtype=top.dtype)).astype("int32")


def _targets(num_classes: int) -> tuple[slice, slice, slice]:
    """Which target columns hold the residuals, the residual at the answer, and the label itself."""
    return slice(num_classes), slice(num_classes, num_classes + 1), slice(num_classes + 1, None)


def _problems(kernel: Kernel, rows: CalibratedRows) -> list[tuple[Features, np.ndarray]]:
    """The features and targets of the process, and those of the table."""
    num_classes = rows.q.shape[1]
    truth = rows.labels[:, None] == np.arange(num_classes)
    residuals = truth - rows.q
    doubt = np.einsum("nc,nc->n", residuals, rows.top)
    classes = categories(_class_numbers(rows.top), num_classes) * rows.top.max(axis=1)[:, None]
    targets = both = np.column_stack([residuals, doubt])
    if num_classes <= _FEW_CLASSES:
        targets = np.hstack([both, truth - np.float32(1 / num_classes)])
    return [(kernel(rows.x), targets), (classes.tocsr(), both)]


def _spectrum(process: Ridge, num_rows: int) -> Spectrum:
    eigenvalues, basis = process.eigenvalues[::-1], process.basis[:, ::-1]
    rank = Spectrum.rank(_AXES, num_rows)
    # The part of a row that the kept axes miss lies mostly along the next largest ones, so the
    # other eigenvalues are averaged with weights equal to themselves.
    others = eigenvalues[rank:]
    return Spectrum(basis[:, :rank], eigenvalues[:rank], others @ others / (others.sum() + 1e-9))
