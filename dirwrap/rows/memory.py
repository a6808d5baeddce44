"""What a wrapper keeps of its training rows, so that `certify` can recognise them.

The memory holds too little to rebuild a row from. It does not keep the table's order, and it ties
no row to a label.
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
# A hash is only as long as is needed to tell rows apart, so someone who tries every possible row
# finds mostly false matches. Where a confidence is kept as well, a few bits are enough.
_SPARE_HASH_BITS = 18
_TRACE_BITS = 6
_SKETCH_SHARE = 1 / 3  # a sketch keeps this share of the dimensions that the rows spread over
_NARROWEST_SKETCH = 8  # a narrower sketch cannot tell a near copy from an unrelated row
_CROWD = 10  # labels are kept only if every row looks the same as this many rows or more


class Recognition(NamedTuple):
    """How `N` rows relate to a wrapper's training rows.

    Attributes:
        trained: `[N]`; whether the row is a training row.
        sought: `[N]`; whether it is a training row that was not chosen at random.
        related: `[N]`; whether it is a training row, or a copy or group mate of one.
        confused: Whether these rows include further training rows that cannot be picked out.
    """

    trained: np.ndarray
    sought: np.ndarray
    related: np.ndarray
    confused: bool


class Traces(NamedTuple):
    """What is known of `N` rows whose features are too few to identify them."""

    features: np.ndarray  # short hashes
    outcomes: np.ndarray  # hashes of the predicted class, and of the label if `Memory` has those
    confidence: np.ndarray

    def keys(self) -> Iterator[np.ndarray]:
        """Ever coarser keys, so that one still matches after the table is saved with rounding."""
        for features, decimals in (self.features, 6), (self.features, 4), (0, 4), (0, 2):
            # The offset keeps a confidence such as 0.125 from rounding either way.
            digits = np.floor(self.confidence.astype(float) * 10**decimals + 0.4937)
            yield scramble(self.outcomes + scramble(digits)) + features


class Memory(struct.PyTreeNode):
    """A wrapper's record of its training rows. Each array has one entry for each of them.

    Attributes:
        ids, groups, order: The rows' hashed names, hashed groups and places in the random order.
        random: Whether the row was part of a random sample.
        ruler, signatures: Present if the features identify a row.
        traces: Present if they do not.
        has_labels: Whether the traces include labels. They do only if no row can be singled out.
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
    # The rows are sorted by a hash, to hide the table's order. These columns break its ties.
    columns = rows.batch.ids, rows.batch.groups, rows.batch.order, rows.random
    memory = Memory(*columns)
    if rows.copies.ruler is None or not rows.batch.size:
        bare = _traces(rows, has_labels=False)
        kinds = first_equal(scramble(bare.confidence.view(np.uint32)) + bare.features)
        has_labels = bool((np.bincount(kinds)[kinds] >= _CROWD).all())
        traces = _traces(rows, has_labels)
        memory = memory.replace(traces=traces, has_labels=has_labels)
        return take(memory, np.lexsort((*columns, *traces, next(traces.keys()))))
    ruler = _narrowed(rows.copies.ruler, rows.batch.features)
    hashes, sketches = _signatures(rows, ruler, rows.batch.size)
    signatures = Signatures(hashes, sketches.clip(-6e4, 6e4).astype(np.float16))
    memory = memory.replace(signatures=signatures)
    return take(memory, np.lexsort((*columns, hashes))).replace(ruler=ruler)


def _narrowed(ruler: Ruler, features: np.ndarray) -> Ruler:
    """A ruler with so few axes that a row cannot be rebuilt from its sketch."""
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
    """Matches training rows with a table's rows in steps, each on the rows still unmatched."""

    def __init__(self, memory: Memory, rows: Labelled) -> None:
        self._memory, self._labels = memory, rows.batch.labels
        self._unfound = np.ones(len(memory.ids), bool)
        self.trained, self.sought = np.zeros((2, rows.batch.size), bool)
        # Among equal rows, match those of the uniform sample last, since they are the likeliest to
        # have been labelled after the fit.
        shuffle = np.random.default_rng(0).random(rows.batch.size)
        self._priority = (rows.batch.marks == Mark.UNIFORM) + shuffle

    def by_name(self, old: np.ndarray, new: np.ndarray) -> None:
        """Rows with the same name, other than 0, are the same row."""
        named = old > 0
        self.trained |= np.isin(new, old[named])
        self.sought |= np.isin(new, old[named & ~self._memory.random])
        self._unfound &= ~np.isin(old, new[new > 0])

    def by_traces(self, traces: Traces) -> bool:
        """Match rows by their traces, and return whether that accounts for all the overlap."""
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
        """Match rows by key, if more keys are shared than chance explains.

        Returns `False` if the tables overlap but the matching would be a guess. `identifying` says
        that rows with the same key are certainly copies.
        """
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
        # A canned input also has fresh occurrences, which must not count as trained on. So each key
        # matches at most its training count, times the share of training keys that are present.
        quotas = np.ceil(np.mean(now[before > 0] > 0) * before)
        found = first_of_each(new_kinds, quotas, self._priority[news])
        self.trained[news[found]] = True
        self.sought[news] |= found & np.isin(new_kinds, old_kinds[~self._memory.random[olds]])
        self._unfound[olds] = ~first_of_each(old_kinds, now, olds)
        return True

    def _overlap(self, old: np.ndarray, new: np.ndarray) -> bool:
        """Whether the unmatched rows share more keys with `old` than chance explains."""
        new, labels = take((new, self._labels), ~self.trained)
        if not len(old) or not len(new):
            return False
        _, kinds, counts = count_kinds(old, new)
        # A stratified split gives both tables the same label counts by design. That nearly fixes
        # the count of each label's commonest key, so those keys are no evidence of overlap.
        commonest = first_of_each(labels, np.ones(labels.max() + 1), -counts.sum(axis=0)[kinds])
        telling = np.ones(counts.shape[1], bool)
        telling[kinds[commonest]] = False
        return overlaps(counts, telling)
