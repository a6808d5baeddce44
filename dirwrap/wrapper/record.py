"""The record of a fit: what stays on the host while the model goes to a device."""

import dataclasses
import functools
import hashlib
from typing import Any, NamedTuple

import jax
import numpy as np

from dirwrap.rows.batch import take
from dirwrap.rows.memory import Memory
from dirwrap.wrapper.reference import Reference

_RUN = 20  # a saved flag could belong to any of at least this many rows


class HeldOut(NamedTuple):
    """How the wrapper did on labelled rows that it was not fitted to, one value a row.

    A row is held out together with its group, and a set of copies appears once. A wrapper that was
    loaded from a file has the `anonymous` form.

    Attributes:
        uncertainty: The score that the wrapper rejects by.
        black_box_uncertainty: One minus the black box's confidence.
        prediction_correct, suggestion_correct: Whether the black box's class is right, and
            whether the wrapper's own is.
        random: Whether the row is from a random sample, and so can stand for new rows.
        rows: Positions in the data given to `fit`.
        tied: Whether other rows have the same inputs, and so the same real score.
        mean: `[N, C]`; the wrapper's class probabilities.
    """

    uncertainty: np.ndarray
    black_box_uncertainty: np.ndarray
    prediction_correct: np.ndarray
    suggestion_correct: np.ndarray
    random: np.ndarray
    rows: Any = None
    tied: Any = None
    mean: Any = None

    def correct(self, answer: str) -> np.ndarray:
        """Whether that kind of answer, `"prediction"` or `"suggestion"`, is right."""
        return getattr(self, f"{answer}_correct")

    def typical(self) -> "HeldOut":
        """The random rows, or all rows if those are too few to say anything."""
        return take(self, self.random) if self.random.sum() >= 30 else self

    def anonymous(self) -> "HeldOut":
        """A form that gives nearly the same rejection curves, but reveals no row's label.

        The rows are sorted by uncertainty, and the flags that say right or wrong are shuffled
        within each run of about 20 neighbours. The same is done for the black box's uncertainty.
        """
        if self.rows is None:
            return self
        order = np.argsort(self.uncertainty, kind="stable")
        flags = self.prediction_correct + 2 * self.suggestion_correct + 4 * self.random
        flags = _deal(flags[order], self.uncertainty[order])
        right, suggested, random = (flags & bit > 0 for bit in (1, 2, 4))
        own_order = np.argsort(self.black_box_uncertainty, kind="stable")
        theirs = self.black_box_uncertainty[own_order]
        their_flags = _deal((self.prediction_correct + 4 * self.random)[own_order], theirs)
        # The two uncertainties together would identify a row, so they are paired only by the flags.
        doubt = np.empty_like(theirs)
        doubt[np.argsort(flags & 5, kind="stable")] = theirs[np.argsort(their_flags, kind="stable")]
        return HeldOut(self.uncertainty[order], doubt, right, suggested, random)


def _deal(flags: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Shuffle the flags of rising `values` within runs, in a way that forgets their order.

    A run has at least `_RUN` rows if there are that many, and splits no tie.
    """
    starts = [0]
    for start in (np.flatnonzero(np.diff(values)) + 1).tolist():
        if min(start - starts[-1], len(values) - start) >= _RUN:
            starts.append(start)
    runs = np.searchsorted(starts, np.arange(len(values)), side="right")
    shuffle = np.random.default_rng(0).random(len(values))
    return flags[np.lexsort((flags, runs))][np.lexsort((shuffle, runs))]


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """What is known of a fit. JAX treats it as one static value, and so never rounds its arrays.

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
