"""What a wrapper keeps of its training rows, so as to know them again.

It is too little to rebuild a row from, it is in no order, and it ties no row to a label.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from flax import struct

from dirwrap.rows.batch import Mark, join, take
from dirwrap.rows.copies import (
    SAMPLE_ROWS,
    Ruler,
    Signatures,
    alike_by_features,
    effective_columns,
    first_equal,
    scramble,
)
from dirwrap.rows.labelled import Labelled
from dirwrap.rows.overlap import count_kinds, first_of_each, overlaps
from dirwrap.rows.scaling import fit_scaler

_MOSTLY_DISTINCT = 0.9
# A hash is only as long as telling rows apart needs, so trying every possible row finds mostly
# wrong ones. Beside a confidence, a few bits do.
_SPARE_HASH_BITS = 18
_TRACE_BITS = 6
_SKETCH_SHARE = 1 / 3  # of the dimensions that the rows spread over
_NARROWEST_SKETCH = 8  # a narrower one cannot tell a near copy from a stranger
_CROWD = 10  # labels are kept only if this many rows share every trace


class Recognition(NamedTuple):
    """What `N` rows have to do with a wrapper's training rows.

    Attributes:
        trained: `[N]`; whether the row is one of them.
        sought: `[N]`; whether it is one that was not chosen at random.
        related: `[N]`; whether it is one of them, or a copy or group mate of one.
        confused: Whether still others are among these rows, which cannot be picked out.
    """

    trained: np.ndarray
    sought: np.ndarray
    related: np.ndarray
    confused: bool


class Traces(NamedTuple):
    """What `N` rows say, for want of features that identify them."""

    features: np.ndarray  # short hashes
    outcomes: np.ndarray  # hashes of the predicted class, and of the label if `Memory` has those
    confidence: np.ndarray

    def keys(self) -> Iterator[np.ndarray]:
        """Ever coarser summaries, one of which survives the way that the table was saved again."""
        for features, decimals in (self.features, 6), (self.features, 4), (0, 4), (0, 2):
            # The offset keeps a confidence such as 0.125 from rounding either way.
            digits = np.floor(self.confidence.astype(float) * 10**decimals + 0.4937)
            yield scramble(self.outcomes + scramble(digits)) + features


class Memory(struct.PyTreeNode):
    """Each array has one entry for each training row.

    Attributes:
        ids, groups, order: As in `Batch`.
        random: Whether the row was part of a random sample.
        ruler, signatures: If the features identify a row.
        traces: If they do not.
        has_labels: Whether the traces hold labels, which they do only where they identify no row.
    """

    ids: np.ndarray
    groups: np.ndarray
    order: np.ndarray
    random: np.ndarray
    ruler: Ruler | None = None
    signatures: Signatures | None = None
    traces: Traces | None = None
    has_labels: bool = struct.field(pytree_node=False, default=False)

    def recognise(self, rows: Labelled) -> Recognition:
        """Find the training rows among `rows`, by name if they have one, and then by content."""
        pairing = Pairing(self, rows)
        for old, new in (self.order, rows.batch.order), (self.ids, rows.batch.ids):
            pairing.by_name(old, new)
        related, confused = self._by_content(pairing, rows)
        related |= pairing.trained | np.isin(rows.batch.groups, self.groups[self.groups > 0])
        originals = rows.copies.originals
        related = np.isin(originals, originals[related]) if related.any() else related
        return Recognition(pairing.trained, pairing.sought, related, confused)

    def _by_content(self, pairing: "Pairing", rows: Labelled) -> tuple[np.ndarray, bool]:
        if self.ruler is None or self.signatures is None:
            return np.zeros(rows.batch.size, bool), not pairing.by_traces(self._traces(rows))
        both = join([self.signatures, _signatures(rows, self.ruler, len(self.ids))])
        old, new = np.split(alike_by_features(both, self.ruler), [len(self.ids)])
        pairing.by_keys(old, new, identifying=True)
        return new < len(self.ids), False

    def _traces(self, rows: Labelled) -> Traces:
        return _traces(rows, self.has_labels)


def remember(rows: Labelled) -> Memory:
    """The memory of these training rows."""
    memory = Memory(rows.batch.ids, rows.batch.groups, rows.batch.order, rows.random)
    if rows.copies.ruler is None or not rows.batch.size:
        bare = _traces(rows, has_labels=False)
        kinds = first_equal(scramble(bare.confidence.view(np.uint32)) + bare.features)
        has_labels = bool((np.bincount(kinds)[kinds] >= _CROWD).all())
        traces = _traces(rows, has_labels)
        memory = memory.replace(traces=traces, has_labels=has_labels)
        return take(memory, np.lexsort((memory.ids, memory.order, next(traces.keys()))))
    ruler = _narrowed(rows.copies.ruler, rows.batch.features)
    hashes, sketches = _signatures(rows, ruler, rows.batch.size)
    signatures = Signatures(hashes, sketches.clip(-6e4, 6e4).astype(np.float16))
    return take(memory.replace(signatures=signatures), np.argsort(hashes)).replace(ruler=ruler)


def _narrowed(ruler: Ruler, features: np.ndarray) -> Ruler:
    """A ruler whose sketches leave most of a row unknown."""
    sample = features[:: len(features) // SAMPLE_ROWS + 1]
    scaled = fit_scaler(sample)(sample)
    # The participation ratio counts the directions in which the rows really vary.
    spread = np.square(scaled).sum() ** 2 / (np.square(scaled @ scaled.T).sum() + 1e-9)
    width = int(_SKETCH_SHARE * min(spread, effective_columns(sample)))
    projection = ruler.projection[:, : width if width >= _NARROWEST_SKETCH else 0]
    return Ruler(ruler.centre, projection, float(min(ruler.dimensions, projection.shape[1])))


def _signatures(rows: Labelled, ruler: Ruler, num_remembered: int) -> Signatures:
    bits = num_remembered.bit_length() + _SPARE_HASH_BITS
    return Signatures(_short_hashes(rows, bits), ruler.sketch(rows.batch.features))


def _traces(rows: Labelled, has_labels: bool) -> Traces:
    labels = rows.batch.labels.astype(np.uint64) * has_labels
    outcomes = scramble(scramble(rows.output.predicted + 1) + labels)
    confidence = rows.output.confidence_or_one().astype(np.float32)
    return Traces(_short_hashes(rows, _TRACE_BITS), outcomes, confidence)


def _short_hashes(rows: Labelled, bits: int) -> np.ndarray:
    return scramble(rows.copies.signatures.hashes) >> np.uint64(64 - bits)


class Pairing:
    """Pairs training rows with new ones, step by step. Each step sees what the last ones left."""

    def __init__(self, memory: Memory, rows: Labelled) -> None:
        self._memory, self._labels = memory, rows.batch.labels
        self._unfound = np.ones(len(memory.ids), bool)
        self.trained, self.sought = np.zeros((2, rows.batch.size), bool)
        # Of two equal rows, one in the uniform sample is the likelier to have been labelled since.
        shuffle = np.random.default_rng(0).random(rows.batch.size)
        self._priority = (rows.batch.marks == Mark.UNIFORM) + shuffle

    def by_name(self, old: np.ndarray, new: np.ndarray) -> None:
        """Rows with the same name, other than 0, are the same row."""
        named = old > 0
        self.trained |= np.isin(new, old[named])
        self.sought |= np.isin(new, old[named & ~self._memory.random])
        self._unfound &= ~np.isin(old, new[new > 0])

    def by_traces(self, traces: Traces) -> bool:
        """Pair rows by their traces, and say whether that has accounted for all the overlap."""
        assert self._memory.traces is not None
        levels = list(zip(self._memory.traces.keys(), traces.keys(), strict=True))
        if not all(self.by_keys(old, new, identifying=False) for old, new in levels):
            return False
        # Rounding leaves a few training rows unpaired, and they must not pass for fresh ones.
        left, unfound = np.count_nonzero(~self.trained), np.count_nonzero(self._unfound)
        if 0 < left <= unfound < self.trained.sum():
            return False
        # The table may hold the training rows more than once.
        return not (self.trained.any() and self._overlap(*levels[1]))

    def by_keys(self, old: np.ndarray, new: np.ndarray, *, identifying: bool) -> bool:
        """If more keys match than chance explains, pair their rows. Fail if that is a guess."""
        if not self._overlap(old[self._unfound], new):
            return True
        olds, news = np.flatnonzero(self._unfound), np.flatnonzero(~self.trained)
        old_kinds, new_kinds, (before, now) = count_kinds(old[olds], new[news])
        contained = (now >= before).all()
        if not (identifying or contained or np.mean(before[old_kinds] == 1) > _MOSTLY_DISTINCT):
            return False
        # Rows with one key can stand in for each other only if they share their label too.
        guesses = before[now > before].sum()
        if not (identifying or self._memory.has_labels or guesses <= 0.1 * len(self._unfound)):
            return False
        # A canned input also has fresh occurrences, which must stay. So it gives up only its part
        # of the share of training rows that seems to be present.
        quotas = np.ceil(np.mean(now[before > 0] > 0) * before)
        found = first_of_each(new_kinds, quotas, self._priority[news])
        self.trained[news[found]] = True
        self.sought[news] |= found & np.isin(new_kinds, old_kinds[~self._memory.random[olds]])
        self._unfound[olds] = ~first_of_each(old_kinds, now, olds)
        return True

    def _overlap(self, old: np.ndarray, new: np.ndarray) -> bool:
        new, labels = take((new, self._labels), ~self.trained)
        if not len(old) or not len(new):
            return False
        _, kinds, counts = count_kinds(old, new)
        # A stratified split gives both sets the same labels by design. That fixes the count of
        # each label's commonest kind, which therefore tells nothing.
        commonest = first_of_each(labels, np.ones(labels.max() + 1), -counts.sum(axis=0)[kinds])
        telling = np.ones(counts.shape[1], bool)
        telling[kinds[commonest]] = False
        return overlaps(counts, telling)
