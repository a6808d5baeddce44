"""The roster: a Bloom filter that recognises the student's rows, without storing any of them."""

from typing import NamedTuple

import numpy as np

from dirwrap.wrapper.auto.arithmetic import Matrix, Vector

# A row's cell is its position along a few random directions, rounded to a 32nd of a standard
# deviation. Two rows seldom share a cell, and a row that is embedded or saved again seldom moves.
_DIRECTIONS = 4
_CELLS_PER_DEVIATION = 32
_BITS_PER_ROW = 256  # so about one new row in 256 is mistaken for a member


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
    """The roster of these rows, or `None` if they have very few features.

    With so few features, a cell would give its row away. Nor is a roster needed then, since one
    row hardly moves a centroid.
    """
    if x.shape[1] <= _DIRECTIONS:
        return None
    projection = _CELLS_PER_DEVIATION * rng.standard_normal((x.shape[1], _DIRECTIONS), np.float32)
    size = _BITS_PER_ROW // 32 << (len(x) - 1).bit_length()
    roster = Roster(projection, np.zeros(size, np.uint32))
    place = roster._places(x)
    np.bitwise_or.at(roster.words, place >> 5, np.uint32(1) << (place & 31))
    return roster
