"""Notice features that do not belong to their rows, as when only one of two files was sorted.

The black box's output follows from its input, so the two are correlated. Mixing up the rows leaves
the features and the outputs each as they were, and removes that correlation.
"""

import numpy as np

from dirwrap._checks import InputError
from dirwrap.decisions.drift import find_shifts
from dirwrap.rows.batch import join, take
from dirwrap.rows.copies import hash_rows
from dirwrap.wrapper.gauges import Readings
from dirwrap.wrapper.inputs import Inputs
from dirwrap.wrapper.reference import Reference

_SAMPLE_ROWS = 4096
_STANDARD_ERRORS = 4.0  # chance goes this far once in 30,000 tables
_LOST = 2 / 3  # of the correlation
_OTHER_ROWS = 0.5  # a shift of this size shows rows of another kind, for which no link is known

_LOSS = "features do not go with the black box's outputs as they did in the wrapper's own table"


class PairingCheck:
    """Keeps the readings of a random sample of the passing rows, and judges them at the end."""

    def __init__(self, reference: Reference | None) -> None:
        self._reference = reference if reference and len(reference.correlation) else None
        self._rng = np.random.default_rng(0)
        self._kept: list[tuple[np.ndarray, Readings]] = []

    def add(self, inputs: Inputs) -> "PairingCheck":
        """Let each row draw a ticket, and keep those with the lowest."""
        if self._reference:
            tickets = self._rng.random(len(inputs.p))
            old = self._kept[0][0] if self._kept else tickets[:0]
            bar = np.sort(np.r_[old, tickets])[:_SAMPLE_ROWS][-1]
            tickets, *rows = take(
                (tickets, inputs.features, inputs.p, inputs.predicted), tickets <= bar
            )
            kept = join([*self._kept, (tickets, self._reference.gauges.read(*rows))])
            self._kept = [take(kept, kept[0] <= bar)]
        return self

    @property
    def mixed_up(self) -> bool:
        """Whether the link is lost, though inputs and outputs are each much as they were."""
        if self._reference is None or not self.is_lost:
            return False
        readings = self._kept[0][1]
        units = np.arange(len(readings.inputs))
        shifts = find_shifts(self._reference, readings, units, tolerance=_OTHER_ROWS)
        return not (shifts["inputs"].changed or shifts["outputs"].changed)

    def remarks(self) -> tuple[str, ...]:
        """A note if the link is lost, for whatever reason."""
        return (f"the {_LOSS}; check that they are in the order of their rows.",) * self.is_lost

    def conclude(self, remedy: str = "") -> tuple[str, ...]:
        """Refuse rows that are plainly mixed up, or else give the `remarks`."""
        if self.mixed_up:
            raise InputError(
                f"The {_LOSS}. Was the table sorted, and its embeddings not? Put them in one "
                f"order, or fit again if the black box has been replaced{remedy}."
            )
        return self.remarks()

    @property
    def is_lost(self) -> bool:
        """Whether the features say far less about the outputs than they did."""
        return self._reference is not None and _link_is_lost(self._reference, self._kept[0][1])


def _link_is_lost(reference: Reference, readings: Readings) -> bool:
    """Whether most of the correlation between inputs and outputs is gone, beyond all doubt."""
    # A correlation that the reference's own rows did not show plainly may be none at all.
    noise = 1 / np.sqrt(reference.link.size)
    usual = np.where(reference.correlation > _STANDARD_ERRORS * noise, reference.correlation, 0)
    if not usual.any():
        return False
    pairs = np.hstack([readings.expected, readings.given])
    pairs = pairs[np.unique(hash_rows(pairs.round(4)), return_index=True)[1]]
    expected, given = np.hsplit(pairs - pairs.mean(axis=0), 2)
    # Rows that were picked for one answer have little to correlate, and so little to lose.
    due = np.sum(usual**2 * np.minimum(given.var(axis=0), 1))
    loss = due - np.mean((expected * given) @ usual)
    variance = np.sum(usual**2 * (1 / len(pairs) + noise**2))
    return bool(loss > max(_LOST * np.sum(usual**2), _STANDARD_ERRORS * np.sqrt(variance)))
