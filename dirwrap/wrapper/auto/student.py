"""The student: a small classifier that is fitted to the black box's own outputs, with no label.

It has one centroid for each class. A centroid averages the black box over many rows, so the black
box's mistakes on single rows cancel. Where the two disagree, one of them is likely to be wrong.
"""

from typing import NamedTuple

import jax
import numpy as np

from dirwrap.rows.sizes import kish_size
from dirwrap.wrapper.auto.arithmetic import (
    BARE_DOUBT,
    Matrix,
    Scalar,
    Spectrum,
    Vector,
    gives_bare_classes,
    log_probability,
    nearest,
    project_without,
    softmax,
    squared_lengths,
)
from dirwrap.wrapper.auto.roster import Roster, fit_roster

_AXES = 64
# Distances are measured against the covariance plus this many of its mean eigenvalues. That damps
# the few widest directions, which in text are topics, and does not amplify the narrow, noisy ones.
_SMOOTHING = 3.0
_NOVELTY_SMOOTHING = 0.1  # the same for novelty, which has to notice the narrow directions
# The rounds learn from the black box, then from it without its class bias, then from both opinions.
_ROUNDS = 3
_TRUST = 2.0  # the odds on a perfect student, other things being equal: see `_weigh`
_PAIRED_ROWS = 1024  # so many rows are compared with their nearest neighbours
_FEWEST_ROWS = 3  # the rows of a smaller centroid could be read back from it


class StudentOutput(NamedTuple):
    """What the student says of `N` rows.

    Attributes:
        logits: `[N, C]`, without the class bias.
        memberships: `[N, C]`; the row's own weight in each centroid, which is 0 for a new row.
        novelty: `[N]`; the row's leverage among the fitted rows, which is about 1 for a usual row.
    """

    logits: Matrix
    memberships: Matrix
    novelty: Vector


class Student(NamedTuple):
    """A softmax on each row's projections onto the centroids' directions.

    Attributes:
        spectrum: Of the rows' covariance, scaled to a mean eigenvalue of 1.
        sums: `[D, C]`; each class's weighted sum of rows, times the inverse of the smoothed
            covariance.
        squares: `[C]`; the sums' squared lengths in that metric.
        sharpness, bias: They turn the projections into logits.
        weight, box_weight: The weights of these logits and of the black box's, until labels say
            otherwise.
        balance: `[C]`; the logits that gave each class its share of the rows during training.
        usual_leverage: The mean leverage of the fitted rows.
        roster: Recognises the rows that are in the sums.
    """

    spectrum: Spectrum
    sums: Matrix
    squares: Vector
    sharpness: Scalar
    bias: Vector
    weight: Scalar
    box_weight: Scalar
    balance: Vector
    usual_leverage: Scalar
    roster: Roster | None = None

    def __call__(self, x: Matrix, p: Matrix) -> StudentOutput:
        """Read rows, whether or not the student was fitted to them.

        A fitted row has pulled the centroids towards itself, which would make it look safer than
        a new row. So it is first taken out of them again.
        """
        xp = x.__array_namespace__()
        products, (own_square, leverage) = x @ self.sums, _leverages(self.spectrum, x)
        plain = self.sharpness * products * (self.squares[None] + 1e-6) ** -0.5
        novelty = leverage / self.usual_leverage

        def as_new() -> StudentOutput:
            return StudentOutput(plain, xp.zeros_like(plain), novelty)

        if self.roster is None:
            return as_new()
        fitted = self.roster.holds(x)[:, None]

        def taken_out() -> StudentOutput:
            logits, counted = plain, (fitted & (self.squares > 0)[None]).astype(x.dtype)
            # In training, a row's memberships came from logits that already left it out. Those
            # are what is sought here, so a first guess is refined once.
            for _ in range(2):
                memberships = softmax(self.blend(logits, p) + self.balance[None]) * counted
                projections = project_without(products, self.squares, memberships, own_square)
                logits = self.sharpness * projections
            return StudentOutput(xp.where(fitted, logits, plain), memberships, novelty)

        # Most batches of new rows hold no fitted row, and can skip that work.
        return taken_out() if xp is np else jax.lax.cond(fitted.any(), taken_out, as_new)

    def blend(self, logits: Matrix, p: Matrix) -> Matrix:
        """The logits of the student and the black box together."""
        return self.weight * (logits + self.bias[None]) + self.box_weight * log_probability(p)


def fit_student(
    rng: np.random.Generator, x: np.ndarray, p: np.ndarray, seen: np.ndarray
) -> tuple[Student, np.ndarray]:
    """Self-train on the black box's outputs.

    Args:
        rng: For the random directions of the spectrum and of the roster.
        x, p: Distinct rows, in random order.
        seen: The features of these rows and of their copies, which the roster must know too.

    Returns:
        The student, and the `[N, C]` weight of each row in each of its centroids.
    """
    spectrum = _spectrum(rng, x)
    own_square, leverage = _leverages(spectrum, x)
    zeros = np.zeros(p.shape[1], np.float32)
    student = Student(
        spectrum, x[:0].T @ p[:0], zeros, 0.0, zeros, 0.0, 1.0, zeros, leverage.mean()
    )
    if not x.any():
        return student, np.zeros_like(p)
    neighbours = nearest(x, _PAIRED_ROWS, 1)[:, 0]
    target = memberships = p
    class_shares = p.mean(axis=0)
    for step in range(_ROUNDS):
        memberships = memberships * _has_enough_rows(memberships)
        totals = x.T @ memberships
        sums = spectrum.solve(totals, _SMOOTHING)
        squares = np.einsum("dc,dc->c", sums, totals)
        projections = project_without(x @ sums, squares, memberships, own_square)
        student, q = _imitate(student._replace(sums=sums, squares=squares), projections, target)
        student = _weigh(student, q, target, neighbours)
        if step == 0:
            class_shares = _unbiased_shares(p, q)
            balance, memberships = _balance(p, class_shares)
            target = memberships
        elif step < _ROUNDS - 1:
            blended = softmax(student.blend(student.sharpness * projections, p))
            balance, memberships = _balance(blended, class_shares)
    # A class that the black box never gives has no centroid. With a neutral bias, it stands for
    # the rows that resemble no other class.
    given = _is_given(class_shares)
    bias = np.where(given, student.bias - student.bias[given].mean(), 0)
    return student._replace(bias=bias, balance=balance, roster=fit_roster(rng, seen)), memberships


def _leverages(spectrum: Spectrum, x: Matrix) -> tuple[Vector, Vector]:
    """Each row's squared length in the student's metric, and its leverage with an intercept."""
    along, squares = x @ spectrum.axes, squared_lengths(x)
    novel = 1 + x.shape[1] * spectrum.leverage(along, squares, _NOVELTY_SMOOTHING)
    return spectrum.leverage(along, squares, _SMOOTHING), novel


def _spectrum(rng: np.random.Generator, x: np.ndarray) -> Spectrum:
    """The leading eigenvectors of the covariance, by subspace iteration."""
    width = x.shape[1]
    rank = min(Spectrum.rank(_AXES, len(x)), width)
    x = x[: 64 * _AXES]
    basis = rng.standard_normal((width, min(2 * rank, width)), np.float32)
    for _ in range(3):
        basis = np.linalg.qr(x.T @ (x @ basis))[0]
    along = x @ basis
    eigenvalues, rotation = np.linalg.eigh(along.T @ along * (width / len(x)))
    eigenvalues, axes = eigenvalues[::-1][:rank].clip(0), basis @ rotation[:, ::-1][:, :rank]
    rest = max(width - eigenvalues.sum(), 0) / max(width - rank, 1)
    return Spectrum(axes, eigenvalues, np.float32(rest))


def _imitate(
    student: Student, projections: np.ndarray, target: np.ndarray
) -> tuple[Student, np.ndarray]:
    """Find the sharpness and bias that predict `target` best, by Newton's method.

    Returns the student with those values, and its predictions. The projections leave each row out,
    so an embedding of pure noise gets a sharpness of 0.
    """
    class_shares = target.mean(axis=0)
    sharpness, bias = student.sharpness, log_probability(class_shares)
    wanted, longest_step = np.vdot(target, projections), 0.5 / (projections.std() + 1e-9)
    for _ in range(20):
        shift, q = _balance(softmax(np.float32(sharpness) * projections + bias), class_shares)
        bias, weighted = bias + shift, q * projections
        expected = weighted.sum(axis=1)
        curvature = np.vdot(weighted, projections) - expected @ expected
        step = np.clip((wanted - expected.sum()) / (curvature + 1e-6), -sharpness, longest_step)
        if abs(step) <= 0.02 * sharpness:
            break
        sharpness += step
    return student._replace(sharpness=np.float32(sharpness), bias=bias), q


def _weigh(student: Student, q: np.ndarray, p: np.ndarray, neighbours: np.ndarray) -> Student:
    """Weigh the student's probabilities `q` against the black box's `p`, with no label to ask."""
    class_shares = p.mean(axis=0)

    def information(probabilities: np.ndarray) -> float:
        """How much better they predict `p` than the class shares do, in nats a row."""
        own = np.einsum("nc,nc->n", p, log_probability(probabilities)).mean(dtype=float)
        return max(own - class_shares @ log_probability(class_shares), 0.0)

    explained = information(q) if student.sharpness else 0.0
    share = min(explained / (information(p) + 1e-9), 1.0)
    doubt = BARE_DOUBT if gives_bare_classes(p) else 1 - p.max(axis=1).mean()
    odds = (
        _TRUST
        * np.sqrt(share)  # the student's correlation with the black box
        * np.exp(explained)  # how many classes it tells apart
        * min(doubt / (1 - q.max(axis=1).mean() + 1e-6), 1)  # how much surer the black box is
        * _noise_share(q, p, neighbours)
    )
    # Two opinions say more than one, so the weights add up to more than 1.
    weight, box_weight = ((1 + share) / (1 + odds) * np.array([odds, 1])).astype(np.float32)
    return student._replace(weight=weight, box_weight=box_weight)


def _noise_share(q: np.ndarray, p: np.ndarray, neighbours: np.ndarray) -> float:
    """The share of the black box's disagreement with the student that is noise.

    Disagreement that a row's nearest neighbour does not share is noise, and is worth averaging
    away. Disagreement that it does share may be knowledge that centroids cannot express.
    """
    own, theirs = (
        np.log((p[rows] + 1e-3) / (q[rows] + 1e-3)) for rows in (slice(len(neighbours)), neighbours)
    )
    own, theirs = own - own.mean(axis=0), theirs - theirs.mean(axis=0)
    correlation = np.vdot(own, theirs) / (np.linalg.norm(own) * np.linalg.norm(theirs) + 1e-9)
    return float(np.clip(1 - correlation, 0, 1))


def _unbiased_shares(p: np.ndarray, q: np.ndarray) -> np.ndarray:
    """The classes' likely shares of the rows, given that the black box may favour some classes.

    The black box can misplace no more rows than it gets wrong, and its disagreement with the
    student `q` measures how many those are. So its shares are shrunk towards equal ones, in the
    manner of James and Stein, by the square of that disagreement over their distance from equal.
    """
    shares = p.mean(axis=0)
    equal = (given := _is_given(shares)) / np.float32(given.sum())
    disagreement, distance = (
        np.mean(p.argmax(axis=1) != q.argmax(axis=1)),
        abs(shares - equal).sum(),
    )
    shrinkage = min((2 * disagreement / (distance + 1e-9)) ** 2, 1)
    return shares + np.float32(shrinkage) * (equal - shares)


def _is_given(class_shares: np.ndarray) -> np.ndarray:
    """Whether the black box gives each class more than a trace of probability."""
    return class_shares * len(class_shares) > 1e-3


def _balance(p: np.ndarray, class_shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The logits that move `p` towards these class shares (Sinkhorn's scaling), and the result."""
    factors = np.ones_like(class_shares)
    for _ in range(5):
        found = factors * (1 / (p @ factors) @ p) / len(p)
        factors *= (class_shares + 1e-9) / (found + 1e-9)
    p = p * factors
    return np.log(factors), p / p.sum(axis=1, keepdims=True)


def _has_enough_rows(memberships: np.ndarray) -> np.ndarray:
    """Whether each class's weight is spread over enough rows, by Kish's effective size."""
    return (kish_size(memberships) > _FEWEST_ROWS) & _is_given(memberships.mean(axis=0))
