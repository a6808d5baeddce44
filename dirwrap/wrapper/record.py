"""The record of a fit: what stays on the host while the model goes to a device."""

import dataclasses
import functools
import hashlib
from typing import NamedTuple

import jax
import numpy as np

from dirwrap.rows.batch import take
from dirwrap.rows.memory import Memory
from dirwrap.wrapper.reference import Reference


class HeldOut(NamedTuple):
    """How the wrapper did on labelled rows that it was not fitted to, one value a row.

    A row is held out together with its group, and a set of copies appears once.

    Attributes:
        rows: Positions in the data given to `fit`.
        uncertainty: The wrapper's.
        black_box_uncertainty: One minus the black box's confidence.
        prediction_correct, suggestion_correct: Whether the black box's class is right, and
            whether the wrapper's own is.
        tied: Whether other rows have the same inputs, and so the same real score.
        random: Whether the row is from a random sample, and so can stand for new rows.
    """

    rows: np.ndarray
    uncertainty: np.ndarray
    black_box_uncertainty: np.ndarray
    prediction_correct: np.ndarray
    suggestion_correct: np.ndarray
    tied: np.ndarray
    random: np.ndarray

    def correct(self, answer: str) -> np.ndarray:
        """Whether that kind of answer, `"prediction"` or `"suggestion"`, is right."""
        return getattr(self, f"{answer}_correct")

    def typical(self) -> "HeldOut":
        """The random rows, or all rows if those are too few to say anything."""
        return take(self, self.random) if self.random.sum() >= 30 else self


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """To JAX this is one static value, so no transformation can round or drop its arrays.

    Attributes:
        label_counts: `[C]`; the number of training labels of each class.
        held_out: An estimate of the wrapper's quality.
        memory: What lets it recognise its training rows.
        reference: What `monitor` compares new rows with.
    """

    label_counts: np.ndarray
    held_out: HeldOut
    memory: Memory
    reference: Reference | None = None

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Record) and self._digest == other._digest)

    def __hash__(self) -> int:
        return hash(self._digest)

    @functools.cached_property
    def _digest(self) -> bytes:
        digest = hashlib.sha256()
        for leaf in jax.tree.leaves(
            (self.label_counts, self.held_out, self.memory, self.reference)
        ):
            digest.update(np.asarray(leaf).tobytes())
        return digest.digest()
