"""The fitted model of `method="auto"`."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from dirwrap.rows.scaling import Scaler
from dirwrap.sampling.api import DirichletScores
from dirwrap.wrapper.auto.arithmetic import Matrix, Scalar, Vector, softmax
from dirwrap.wrapper.auto.corrections import Corrections
from dirwrap.wrapper.auto.head import Head, Opinions, read_opinions
from dirwrap.wrapper.auto.kernel import Kernel
from dirwrap.wrapper.auto.outliers import Detector, Signs, flatten
from dirwrap.wrapper.auto.student import Student
from dirwrap.wrapper.dirichlet import Layer, plain_summary
from dirwrap.wrapper.model import MethodName, Model


def unit_rows(scaler: Scaler, features: Matrix) -> Matrix:
    """Centred rows, with a mean squared length of 1."""
    return scaler(features) / math.sqrt(max(features.shape[1], 1))


class AutoModel(Model):
    """`Dirichlet(β·q)`, where `q` is the wrapper's own probabilities and β their evidence.

    Attributes:
        student: What all rows teach.
        kernel: The features of the corrections and of the detector.
        edges: They cut the black box's confidence into segments.
        calibration: Combines the black box with the student.
        corrections: What labels teach beyond that, if there were any.
        head: Combines all three.
        shared_variance: Of the heads, on a usual row, as a share of one label's variance.
        detector: If it was fitted with outliers.
    """

    method: ClassVar[MethodName] = "auto"

    student: Student
    kernel: Kernel
    edges: Vector
    calibration: Head
    head: Head
    shared_variance: Scalar
    corrections: Corrections | None = None
    detector: Detector | None = None

    def __call__(self, features: Array, p: Array, unmapped: Array) -> Layer:
        x = self.embed(features)
        opinions, novelty = self.read(x, p)
        q, variance = self.probabilities(x, opinions)
        # A probability that rests on `n` labels has `1/n` of one label's variance.
        beta = 1 / (variance + novelty * self.shared_variance)
        if self.detector is None:
            return Layer(beta, q)
        outputs = jnp.hstack([p, unmapped])
        logit = self.detector(Signs(self.kernel(x), outputs, novelty, opinions.student))
        return Layer(beta, flatten(q, logit), outlier_logit=logit)

    def summarise(self, layer: Layer) -> DirichletScores:
        return plain_summary(layer)

    def embed(self, features: Matrix) -> Matrix:
        return unit_rows(self.scaler, features)

    def read(self, x: Matrix, p: Matrix) -> tuple[Opinions, Vector]:
        """The rows' opinions and novelty, neither of which depends on any label."""
        logits, novelty = self.student(x, p)
        return read_opinions(self.edges, p, logits), novelty

    def probabilities(self, x: Matrix, opinions: Opinions) -> tuple[Matrix, Vector]:
        """`q` for rows in distribution, and the variance of the corrections in it."""
        q = softmax(self.calibration(opinions))
        if self.corrections is None:
            return q, 0.0
        logits, variance = self.corrections(self.kernel, x, opinions.top, q)
        return softmax(self.head(opinions, logits)), variance

    @property
    def num_unmapped(self) -> int:
        return 0 if self.detector is None else len(self.detector.output_weights) - self.num_classes
