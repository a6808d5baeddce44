"""The features of a Gaussian process on the embedding: a constant, linear and radial kernel."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from dirwrap.wrapper.auto.arithmetic import Matrix, Spectrum, Vector, nearest, squared_lengths

_MOST_LANDMARKS = 1024
_MOST_WEIGHTS = 2**18  # landmarks times classes, which is what scoring a row costs
_LANDMARKS_PER_FEATURE = 32  # a few features need few landmarks
_ROWS_PER_LANDMARK = 5  # a landmark is the mean of this many neighbours, and so is no one's row
# The three kernels' variances on a usual row, and the radial one's `exp(-_DECAY·distance²)`. Two
# unrelated rows are then 5% alike, and close paraphrases about half.
_CONSTANT, _LINEAR, _RADIAL = 0.1, 0.25, 1.0
_DECAY = 1.5
_JITTER = 1e-2  # keeps float32's rounding from passing for a difference between two landmarks


class Kernel(NamedTuple):
    """Nyström's approximation, for rows with a mean squared length of 1."""

    landmarks: Matrix

    def __call__(self, x: Matrix) -> Matrix:
        """`[N, 1 + D + landmarks]` features."""
        xp = x.__array_namespace__()
        return xp.hstack([xp.ones((x.shape[0], 1), x.dtype), x, self._similarities(x)])

    def variance(self, x: Matrix) -> Vector:
        """The prior variance at each row, of which the features miss a part far from landmarks."""
        return _CONSTANT + _LINEAR * squared_lengths(x) + _RADIAL * (len(self.landmarks) > 0)

    def precision(self) -> np.ndarray:
        """That of the features' weights under the prior."""
        count, width = self.landmarks.shape
        radial = (self._similarities(self.landmarks) + _JITTER * np.eye(count)) / _RADIAL
        return linalg.block_diag(1 / _CONSTANT, np.eye(width) / _LINEAR, radial)

    def _similarities(self, x: Matrix) -> Matrix:
        # As one product. Given the squares as separate terms, XLA recomputes them for every tile.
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
