"""Which rows the student was fitted to, kept in a form that holds no row."""

from typing import NamedTuple

import numpy as np

from dirwrap.wrapper.auto.arithmetic import Matrix, Vector

# A row's cell is its place along a few random directions, to a 32nd of a standard deviation. Two
# rows seldom share one, and a row that was embedded or saved again seldom leaves its own.
_DIRECTIONS = 4
_CELLS_PER_DEVIATION = 32
_BITS_PER_ROW = 256  # so about one stranger in 256 is taken for a member


class Roster(NamedTuple):
    """A Bloom filter with one hash: a bit is set for the cell of each member."""

    projection: Matrix  # [D, _DIRECTIONS]
    words: Vector  # uint32; their number is a power of two

    def holds(self, x: Matrix) -> Vector:
        place = self._places(x)
        return (self.words[place >> 5] >> (place & 31)) & 1 == 1

    def _places(self, x: Matrix) -> Vector:
        xp = x.__array_namespace__()
        cells = xp.floor(x @ self.projection).astype("int32").astype("uint32")
        bits = xp.zeros(x.shape[0], "uint32")
        for cell in cells.T:
            bits = (bits ^ cell) * np.uint32(0x9E3779B1)
            bits ^= bits >> 15
        return bits & np.uint32(32 * len(self.words) - 1)


def fit_roster(rng: np.random.Generator, x: np.ndarray) -> Roster | None:
    """The roster of rows with a mean squared length of 1, or `None` if they have few features.

    The cells of so few features would give the rows away, and a row has little pull on the student.
    """
    if x.shape[1] <= _DIRECTIONS:
        return None
    projection = _CELLS_PER_DEVIATION * rng.standard_normal((x.shape[1], _DIRECTIONS), np.float32)
    size = _BITS_PER_ROW // 32 << (len(x) - 1).bit_length()
    roster = Roster(projection, np.zeros(size, np.uint32))
    place = roster._places(x)
    np.bitwise_or.at(roster.words, place >> 5, np.uint32(1) << (place & 31))
    return roster
