"""The features of a Gaussian process on the embedding: a constant, linear and radial kernel."""

from typing import NamedTuple

import numpy as np
import scipy

from dirwrap.wrapper.auto.arithmetic import Matrix, Spectrum, Vector, nearest, squared_lengths

_MOST_LANDMARKS = 1024
_MOST_WEIGHTS = 2**18  # limits landmarks times classes, which is the cost of scoring a row
_LANDMARKS_PER_FEATURE = 32  # a few features need few landmarks
_ROWS_PER_LANDMARK = 5  # a landmark is the mean of this many neighbours, so it reveals no row
# The three kernels' variances on a usual row. The radial kernel is `exp(-_DECAY·distance²)`, by
# which two unrelated rows are 5% alike, and close paraphrases about 50%.
_CONSTANT, _LINEAR, _RADIAL = 0.1, 0.25, 1.0
_DECAY = 1.5
_JITTER = 1e-2  # without it, rounding would look like a real difference between close landmarks


class Kernel(NamedTuple):
    """Nyström's approximation: the radial kernel is known by its values at a few landmarks."""

    landmarks: Matrix

    def __call__(self, x: Matrix) -> Matrix:
        """`[N, 1 + D + landmarks]` features."""
        xp = x.__array_namespace__()
        return xp.hstack([xp.ones((x.shape[0], 1), x.dtype), x, self._similarities(x)])

    def variance(self, x: Matrix) -> Vector:
        """The exact prior variance at each row. Far from the landmarks, the features give less."""
        return _CONSTANT + _LINEAR * squared_lengths(x) + _RADIAL * (len(self.landmarks) > 0)

    def precision(self) -> np.ndarray:
        """The inverse covariance of the prior on the features' weights."""
        count, width = self.landmarks.shape
        radial = (self._similarities(self.landmarks) + _JITTER * np.eye(count)) / _RADIAL
        return scipy.linalg.block_diag(1 / _CONSTANT, np.eye(width) / _LINEAR, radial)

    def _similarities(self, x: Matrix) -> Matrix:
        # The squared distances are written as one matrix product. If the squared lengths were
        # separate terms, XLA would compute them again for every tile of the result.
        xp, landmarks = x.__array_namespace__(), self.landmarks
        left = xp.column_stack([x, squared_lengths(x), xp.ones(x.shape[0], x.dtype)])
        ones = xp.ones(len(landmarks), x.dtype)
        right = _DECAY * xp.column_stack([2 * landmarks, -ones, -squared_lengths(landmarks)])
        return xp.exp(xp.maximum(left @ right.T, -20))


def fit_kernel(x: np.ndarray, num_classes: int) -> Kernel:
    """Place landmarks among distinct rows, which come in random order."""
    most = min(_MOST_LANDMARKS, _MOST_WEIGHTS // num_classes, _LANDMARKS_PER_FEATURE * x.shape[1])
    count = Spectrum.rank(most, len(x))
    if not count or len(x) <= _ROWS_PER_LANDMARK or not x.any():
        return Kernel(x[:0])
    members = np.column_stack([np.arange(count), nearest(x, count, _ROWS_PER_LANDMARK - 1)])
    return Kernel(x[members].mean(axis=1))
