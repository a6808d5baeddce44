"""Small formulas that the parts of the model share. They take NumPy or JAX arrays."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

# Arrays of either library.
Matrix: TypeAlias = Any
Vector: TypeAlias = Any
Scalar: TypeAlias = Any

# A logit this far below the largest has no weight. Lower ones would give subnormal numbers, on
# which a processor is very slow.
_WIDEST_GAP = 60.0
_SMALLEST_PROBABILITY = 1e-9  # stands in for a probability of exactly 0
BARE_DOUBT = 0.2  # an answer that comes with no confidence is assumed to be wrong this often
_SEARCHED_ROWS = 8192


def softmax(logits: Matrix) -> Matrix:
    xp = logits.__array_namespace__()
    odds = xp.exp(xp.maximum(logits - logits.max(axis=1, keepdims=True), -_WIDEST_GAP))
    return odds / odds.sum(axis=1, keepdims=True)


def log_probability(p: Matrix) -> Matrix:
    return p.__array_namespace__().log(p + _SMALLEST_PROBABILITY)


def squared_lengths(rows: Matrix) -> Vector:
    return rows.__array_namespace__().einsum("nd,nd->n", rows, rows)


def project_without(products: Matrix, squares: Vector, weights: Matrix, own: Vector) -> Matrix:
    """Project each row onto each class's sum of rows, after taking that row out of the sum.

    Args:
        products: `[N, C]`; the inner product of each row with each sum.
        squares: `[C]`; the squared length of each sum.
        weights: `[N, C]`; the weight of each row in each sum, which is 0 for a new row.
        own: `[N]`; the squared length of each row.
    """
    others = products - weights * own[:, None]
    remaining = squares[None] - weights * (products + others)
    return others / others.__array_namespace__().sqrt(remaining.clip(0) + 1e-6)


def gives_bare_classes(p: np.ndarray) -> bool:
    """Whether the black box gives no confidence: each row is one-hot, or uniform if unanswered."""
    confidence = p.max(axis=1)
    return bool(np.all((confidence == 1) | (confidence == p.min(axis=1))))


def nearest(x: np.ndarray, num_rows: int, count: int) -> np.ndarray:
    """The `count` nearest neighbours of each of the first `num_rows` rows, among a few thousand."""
    x = x[:_SEARCHED_ROWS]
    distances = squared_lengths(x) / 2 - x[:num_rows] @ x.T
    np.fill_diagonal(distances, np.inf)
    return np.argpartition(distances, count - 1, axis=1)[:, :count]


class Spectrum(NamedTuple):
    """A matrix `XᵀX`, kept as its leading eigenvectors and one eigenvalue for all the others.

    It has at most a third as many eigenvectors as `X` has rows, so no row can be read back.
    """

    axes: Matrix  # [D, R]
    eigenvalues: Vector
    rest: Scalar

    @staticmethod
    def rank(most: int, num_rows: int) -> int:
        """How many vectors, up to `most`, may be kept from that many rows."""
        # Rounding down to two binary digits lets similar tables share one compilation.
        rank = min(most, num_rows // 3)
        return rank & -(1 << max(rank.bit_length() - 2, 0))

    def leverage(self, along: Matrix, squares: Vector, penalty: Scalar) -> Vector:
        """`xᵀ(XᵀX + penalty)⁻¹x` for each row, given `along = x @ axes` and its squared length."""
        across = (squares - squared_lengths(along)).clip(0)
        return along**2 @ (1 / (self.eigenvalues + penalty)) + across / (self.rest + penalty)

    def solve(self, columns: np.ndarray, penalty: float) -> np.ndarray:
        """`(XᵀX + penalty)⁻¹ @ columns`, if the axes are orthonormal."""
        gains = 1 / (self.eigenvalues + penalty) - 1 / (self.rest + penalty)
        return columns / (self.rest + penalty) + (self.axes * gains) @ (self.axes.T @ columns)
