"""Find the rows of a table that are copies of each other.

Equal rows need not be copies: in a table of ages and confidences, different people often match. So
equal or nearly equal features make two rows copies only if the features say enough to identify a
row. Otherwise the labels decide, because copies share their label and chance matches often do not.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special

from dirwrap.rows import neighbours
from dirwrap.rows.batch import Batch, Output, take
from dirwrap.rows.scaling import fit_scaler

SAMPLE_ROWS = 1024
# Features identify a row if they say as much as this many columns in which no value repeats.
# Two would do if columns were independent, but one-hot and other related columns count twice.
_IDENTIFYING_COLUMNS = 4.5
_CHANCE = 1e-3
_ROWS_AT_ONCE = 4096


class Ruler(NamedTuple):
    """How to measure the distance between rows whose features identify them.

    Attributes:
        centre, projection: They turn `D` features into a sketch: a random projection on at most 64
            axes, which roughly keeps the distances between standardised rows.
        dimensions: How many dimensions the rows fill. It decides how close a near copy has to be.
    """

    centre: np.ndarray
    projection: np.ndarray
    dimensions: float

    def sketch(self, features: np.ndarray) -> np.ndarray:
        return np.concatenate([(part - self.centre) @ self.projection for part in _parts(features)])


class Signatures(NamedTuple):
    """A hash of each row's features, to find equal rows, and a sketch, to find near copies.

    Without a ruler, the sketches have no columns.
    """

    hashes: np.ndarray
    sketches: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, ruler: Ruler | None) -> "Signatures":
        sketches = features[:, :0] if ruler is None else ruler.sketch(features)
        return cls(hash_rows(features), sketches)


class Copies(NamedTuple):
    """`originals[i]` is the position of the first row of which row `i` is a copy, or else `i`."""

    originals: np.ndarray
    signatures: Signatures
    ruler: Ruler | None

    def among(self, rows: np.ndarray) -> "Copies":
        """The copies among some of the rows, with positions counted within those rows."""
        return Copies(first_equal(self.originals[rows]), take(self.signatures, rows), self.ruler)


def find_copies(batch: Batch, output: Output) -> Copies:
    """Find the copies among labelled rows. `output` is theirs, in the user's classes."""
    ruler = fit_ruler(batch.features)
    signatures = Signatures.of(batch.features, ruler)
    alike = (
        alike_by_labels(batch, output) if ruler is None else alike_by_features(signatures, ruler)
    )
    return Copies(linked(alike, first_equal(batch.ids, missing=0)), signatures, ruler)


def is_distinct(features: np.ndarray) -> np.ndarray:
    """Whether each row is the first of its copies, as far as its features alone can tell."""
    if (ruler := fit_ruler(features)) is None:
        return np.ones(len(features), bool)
    return is_first(alike_by_features(Signatures.of(features, ruler), ruler))


def fit_ruler(features: np.ndarray) -> Ruler | None:
    """A ruler for these features, or `None` if they say too little to identify a row."""
    if not features.size:
        return None
    rng = np.random.default_rng(0)
    sample = features[rng.permutation(len(features))[:SAMPLE_ROWS]]
    columns = effective_columns(sample)
    if columns < _IDENTIFYING_COLUMNS:
        return None
    centre, scale = fit_scaler(sample)[:2]
    width = min(len(scale), neighbours.SKETCH_WIDTH)
    axes = np.linalg.qr(rng.standard_normal((len(scale), width)))[0].astype(np.float32)
    ruler = Ruler(centre, scale[:, None] * axes, 0.0)
    distinct = sample[np.unique(hash_rows(sample), return_index=True)[1]]
    # Rows with few continuous columns lie in thin sheets. The distances between neighbours then
    # overstate the dimensions, so the number of columns caps them.
    return ruler._replace(
        dimensions=min(neighbours.count_dimensions(ruler.sketch(distinct)), columns)
    )


def effective_columns(sample: np.ndarray) -> float:
    """The columns' total entropy, in units of a column in which no value repeats."""
    ranked = np.sort(sample.T, axis=1)
    starts = np.ones(ranked.shape, bool)
    starts[:, 1:] = ranked[:, 1:] != ranked[:, :-1]
    entropy = special.entr(np.diff(np.flatnonzero(starts), append=ranked.size) / len(sample)).sum()
    return entropy / np.log(max(len(sample), 2))


def alike_by_features(signatures: Signatures, ruler: Ruler) -> np.ndarray:
    """For each row, the position of the first row with equal or nearly equal features."""
    equal = first_equal(signatures.hashes)
    distinct = np.flatnonzero(is_first(equal))
    pairs = distinct[neighbours.near_pairs(signatures.sketches[distinct], ruler.dimensions)]
    return _components(len(equal), np.hstack([pairs, [np.arange(len(equal)), equal]]))


def alike_by_labels(batch: Batch, output: Output) -> np.ndarray:
    """For each row, the position of the first equal row if equal rows are copies, or else its own.

    Sort the rows by their values. If rows are equal only by chance, their labels differ about as
    often as those of a row and of the next different row. Copies differ far less often.
    """
    values = np.column_stack([output.predicted, batch.features, output.confidence_or_one()])
    equal = first_equal(hash_rows(values))
    if is_first(equal).all():
        return equal
    # The table may be sorted by label, so equal rows are shuffled.
    shuffled = np.random.default_rng(0).permutation(batch.size)
    order = shuffled[np.lexsort(values[shuffled].T[::-1])]
    labels, predicted = batch.labels[order], output.predicted[order]
    starts = np.flatnonzero(np.diff(equal[order], prepend=-1))
    rows, others = starts[:-1], starts[1:]
    comparable = (others - rows > 1) & (predicted[rows] == predicted[others])
    rows, others = rows[comparable], others[comparable]
    with_equal, with_other = (np.sum(labels[rows] != labels[i]) for i in (rows + 1, others))
    # Even without copies, different rows disagree a little more than equal ones. So the difference
    # must be large as well as significant.
    sure = special.bdtr(with_equal, with_equal + with_other, 0.5) < _CHANCE
    return equal if sure and 4 * with_equal < with_other else np.arange(batch.size)


def hash_rows(values: np.ndarray) -> np.ndarray:
    """A 64-bit hash of each row of `[N, D]` numbers, as float32. Saved wrappers hold these."""
    weights = scramble(np.arange(1, values.shape[1] + 1)) | np.uint64(1)
    # Adding zero gives -0.0 the bits of 0.0.
    words = (np.add(part, 0, dtype=np.float32).view(np.uint32) for part in _parts(values))
    return np.concatenate([np.einsum("nd,d->n", part, weights) for part in words])


def scramble(numbers: np.ndarray) -> np.ndarray:
    """Mix the bits of each whole number, by the last steps of SplitMix64 (Steele et al. 2014)."""
    bits = numbers.astype(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1):
        bits = (bits ^ bits >> np.uint64(shift)) * np.uint64(factor)
    return bits


def first_equal(keys: np.ndarray, *, missing: int | None = None) -> np.ndarray:
    """For each key, the position of the first equal one. A `missing` key equals only itself."""
    _, first, kind = np.unique(keys, return_index=True, return_inverse=True)
    if missing is None:
        return first[kind]
    return np.where(keys == missing, np.arange(len(keys)), first[kind])


def first_by(keys: np.ndarray, priority: np.ndarray, *, missing: int | None = None) -> np.ndarray:
    """Like `first_equal`, but the first of equal keys is the one with the lowest `priority`."""
    order = np.argsort(priority, kind="stable")
    firsts = np.empty_like(order)
    firsts[order] = order[first_equal(keys[order], missing=missing)]
    return firsts


def is_first(firsts: np.ndarray) -> np.ndarray:
    """Whether each row is the first of its kind, given the result of `first_equal`."""
    return firsts == np.arange(len(firsts))


def is_disputed(originals: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Whether each row is in a set of copies whose labels differ."""
    return np.isin(originals, originals[labels != labels[originals]])


def linked(firsts: np.ndarray, other_firsts: np.ndarray) -> np.ndarray:
    """Merge two results of `first_equal`, so that rows joined by either have the same first row."""
    rows = np.arange(len(firsts))
    return _components(len(rows), np.hstack([[rows, firsts], [rows, other_firsts]]))


def _components(size: int, pairs: np.ndarray) -> np.ndarray:
    """For each row, the first row that a chain of `[2, pairs]` connects it to."""
    pairs = pairs[:, pairs[0] != pairs[1]]
    if not pairs.size:
        return np.arange(size)
    graph = sparse.coo_array((np.ones(pairs.shape[1], bool), tuple(pairs)), (size, size))
    return first_equal(sparse.csgraph.connected_components(graph, directed=False)[1])


def _parts(values: np.ndarray) -> list[np.ndarray]:
    return np.array_split(values, len(values) // _ROWS_AT_ONCE + 1)
