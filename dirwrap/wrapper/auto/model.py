"""The fitted model of `method="auto"`."""

import math
from typing import ClassVar

import jax.numpy as jnp
from jax import Array

from dirwrap.rows.scaling import Scaler
from dirwrap.sampling.api import DirichletScores
from dirwrap.wrapper.auto.arithmetic import Matrix, Scalar, Vector, softmax
from dirwrap.wrapper.auto.centroids import Centroids
from dirwrap.wrapper.auto.corrections import Corrections
from dirwrap.wrapper.auto.head import Head, Opinions, read_opinions
from dirwrap.wrapper.auto.kernel import Kernel
from dirwrap.wrapper.auto.outliers import Detector, Signs, flatten
from dirwrap.wrapper.auto.student import Student, StudentOutput
from dirwrap.wrapper.dirichlet import Layer, plain_summary
from dirwrap.wrapper.model import MethodName, Model


def unit_rows(scaler: Scaler, features: Matrix) -> Matrix:
    """Centred rows, with a mean squared length of 1."""
    return scaler(features) / math.sqrt(max(features.shape[1], 1))


class AutoModel(Model):
    """`Dirichlet(β·q)`, where `q` is the wrapper's own probabilities and β their evidence.

    Attributes:
        student: What the rows teach without their labels.
        centroids: The mean row of each class, which gives a second opinion.
        kernel: The features that the corrections and the outlier detector regress on.
        edges: They cut the black box's confidence into segments, for calibration.
        calibration: Combines the black box with the student. The corrections start from this.
        head: Combines the black box, the student, the corrections and the centroids into `q`.
        shared_variance: The variance that the head's weights leave in a usual row's `q`, as a
            share of one label's variance.
        corrections: What labels teach beyond the calibration, if there were any labels.
        detector: The chance that a row is an outlier, if the model was fitted with outliers.
    """

    method: ClassVar[MethodName] = "auto"

    student: Student
    centroids: Centroids
    kernel: Kernel
    edges: Vector
    calibration: Head
    head: Head
    shared_variance: Scalar
    corrections: Corrections | None = None
    detector: Detector | None = None

    def __call__(self, features: Array, p: Array, unmapped: Array) -> Layer:
        x = self.embed(features)
        opinions, output = self.read(x, p)
        q, variance = self.probabilities(x, opinions)
        # A probability that rests on `n` labels has `1/n` of one label's variance.
        beta = 1 / (variance + output.novelty * self.shared_variance)
        if self.detector is None:
            return Layer(beta, q)
        logit = self.detector(Signs(self.kernel(x), jnp.hstack([p, unmapped]), output))
        return Layer(beta, flatten(q, logit), outlier_logit=logit)

    def summarise(self, layer: Layer) -> DirichletScores:
        return plain_summary(layer)

    def embed(self, features: Matrix) -> Matrix:
        """The user's features, in the units `x` that the model's parts expect."""
        return unit_rows(self.scaler, features)

    def read(self, x: Matrix, p: Matrix) -> tuple[Opinions, StudentOutput]:
        """The opinions that the head combines, and all that the student says of the rows."""
        output = self.student(x, p)
        projections = self.centroids(x, output.memberships)
        return read_opinions(self.edges, p, output.logits, projections), output

    def calibrated(self, opinions: Opinions) -> Matrix:
        """The probabilities whose remaining errors the corrections estimate."""
        return softmax(self.calibration.logits(opinions))

    def probabilities(self, x: Matrix, opinions: Opinions) -> tuple[Matrix, Vector]:
        """`q` for rows that are not outliers, and the variance that the corrections leave in it."""
        if self.corrections is None:
            return self.head(opinions), 0.0
        logits, variance = self.corrections(self.kernel, x, opinions.top, self.calibrated(opinions))
        return self.head(opinions, logits), variance

    @property
    def num_unmapped(self) -> int:
        return 0 if self.detector is None else len(self.detector.output_weights) - self.num_classes
