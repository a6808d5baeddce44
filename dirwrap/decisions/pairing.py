"""Notice features that do not belong to their rows, as when only one of two files was sorted.

The black box's output follows from its input, so the two are correlated. That correlation is called
the link. Mixing up the rows removes the link, but leaves the distributions of the features and of
the outputs as they were.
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
_LOST = 2 / 3  # the link counts as lost when this share of the correlation is gone
# A shift of this size shows rows of another kind, whose link may well differ without any mix-up.
_OTHER_ROWS = 0.5

_LOSS = "features do not go with the black box's outputs as they did in the wrapper's own table"


class PairingCheck:
    """Samples rows as they pass in batches, and then judges whether their link is lost."""

    def __init__(self, reference: Reference | None) -> None:
        self._reference = reference if reference and len(reference.correlation) else None
        self._rng = np.random.default_rng(0)
        self._kept: list[tuple[np.ndarray, Readings]] = []

    def add(self, inputs: Inputs) -> "PairingCheck":
        """Add a batch. Each row draws a random ticket, and the lowest tickets form the sample."""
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
        """Raise `InputError` if the rows are clearly mixed up, and otherwise return `remarks()`."""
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
    # Ignore a correlation that the reference's own rows did not show clearly, since it may be
    # noise.
    noise = 1 / np.sqrt(reference.link.size)
    usual = np.where(reference.correlation > _STANDARD_ERRORS * noise, reference.correlation, 0)
    if not usual.any():
        return False
    pairs = np.hstack([readings.expected, readings.given])
    pairs = pairs[np.unique(hash_rows(pairs.round(4)), return_index=True)[1]]
    expected, given = np.hsplit(pairs - pairs.mean(axis=0), 2)
    # If the rows were picked for one answer, their outputs vary little, so expect less covariance.
    due = np.sum(usual**2 * np.minimum(given.var(axis=0), 1))
    loss = due - np.mean((expected * given) @ usual)
    variance = np.sum(usual**2 * (1 / len(pairs) + noise**2))
    return bool(loss > max(_LOST * np.sum(usual**2), _STANDARD_ERRORS * np.sqrt(variance)))
