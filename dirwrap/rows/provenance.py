"""Which labels are a random sample of their table.

`next` gives each row a place in one fixed random order. The uniform sample is the start of that
order, and a search works from its end. So the first half, the reserve, stays out of training
whichever command comes first, and a sample that was left unfinished shows where it stops.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from dirwrap.rows.batch import Batch, Mark
from dirwrap.rows.copies import first_by, first_equal, is_first

# A spreadsheet would shorten a number of twelve digits when it saves a CSV file.
ORDER_END = 10**11
RESERVE_END = ORDER_END // 2

_PLAIN_DIFFERENCE = 1e-4  # the chance that one test takes a random sample for a chosen one
# Someone who labels only the easy rows also completes the first few, and those are all easy.
_SHORTEST_START = 30
_ROWS_NAMED = 5


class Provenance(NamedTuple):
    """What each row's label can stand for. A row without a label stands for nothing.

    Attributes:
        random: `[N]`; whether it is part of a random sample of the table.
        random_in_class: `[N]`; whether it is at least random among rows of its predicted class.
        doubts: Why labels that were meant to be random are not, each with its remedy.
    """

    random: np.ndarray
    random_in_class: np.ndarray
    doubts: tuple[str, ...]


def in_reserve(order: np.ndarray) -> np.ndarray:
    """Whether each place in the random order is kept for the uniform sample."""
    return (order > 0) & (order < RESERVE_END)


def complete_order(rng: np.random.Generator, order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give a place to each row that has none. A group lies wholly in the reserve, or outside it."""
    leaders = first_by(groups, order == 0, missing=0)
    reserved = np.where(order > 0, in_reserve(order), rng.random(len(order)) < 0.5)[leaders]
    places = rng.integers(1, RESERVE_END, len(order)) + RESERVE_END * ~reserved
    return np.where(order > 0, order, places.astype(np.uint64))


def trace_labels(table: Batch) -> Provenance:
    """Judge the labels of a whole table, whose output is in the user's classes."""
    labelled = table.labels >= 0
    random, doubt = _finished_sample(table)
    doubts = [doubt] if doubt else []
    compare = _Comparer(table)

    sought = labelled & (table.marks >= Mark.SEARCH)
    random_in_class = random | sought
    if compare.differ_within_classes(sought):
        random_in_class = random.copy()
        doubts.append(
            f"{sought.sum():,} labels that a search asked for differ in confidence from the other "
            "rows of their classes; label every marked row"
        )

    unmarked = labelled & (table.marks == Mark.NONE)
    # Outside the reserve, the search has taken rows of its classes that others could have labelled.
    searched = (table.order[table.marks == Mark.SEARCH] > 0).any()
    scope = in_reserve(table.order) if searched else np.ones(table.size, bool)
    difference = None
    if compare.differ_within_classes(unmarked):
        difference = "confidence"
    else:
        random_in_class |= unmarked
        if compare.differ_in_classes(unmarked, scope):
            difference = "predicted class"
        else:
            random |= unmarked & scope
    if difference:
        doubts.append(
            f"{unmarked.sum():,} labelled rows differ in {difference} from the unlabelled ones, so "
            "they are not a random sample; label rows from dirwrap next --strategy uniform"
        )
    return Provenance(random, random_in_class, tuple(doubts))


def _finished_sample(table: Batch) -> tuple[np.ndarray, str | None]:
    """The part of the uniform sample that is complete, and a doubt if that is not all of it."""
    marked = table.marks == Mark.UNIFORM
    missing = marked & (table.labels < 0)
    if not missing.any():
        return marked, None
    finished = marked & (table.order < table.order[missing].min())
    done, size = np.count_nonzero(marked & ~missing), np.count_nonzero(marked)
    if finished.sum() < min(done, _SHORTEST_START) or not table.order[marked].all():
        finished = np.zeros_like(marked)
    if finished.sum() == done:
        return finished, None
    numbers = ", ".join(map(str, table.row_numbers[missing][:_ROWS_NAMED]))
    return finished, (
        f"{missing.sum():,} of the {size:,} rows marked uniform in chosen_by have no label (row "
        f"{numbers}{', ...' * int(missing.sum() > _ROWS_NAMED)}), so {done - finished.sum():,} "
        "labels are not a random sample; label the rest"
    )


class _Comparer:
    """Tests whether some rows of a table differ plainly from all its others."""

    def __init__(self, table: Batch) -> None:
        self._table, self._output = table, table.output

    def differ_within_classes(self, chosen: np.ndarray) -> bool:
        """In confidence, beside rows of the same predicted class."""
        if self._output.confidence is None or chosen.all() or not chosen.any():
            return False
        rows = self._independent_rows()
        classes, confidence = self._output.predicted[rows], self._output.confidence[rows]
        order = np.lexsort((confidence, classes))
        _, starts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
        chosen = chosen[rows][order]
        ranks = (np.arange(len(rows)) - np.repeat(starts, sizes) + 0.5) / np.repeat(sizes, sizes)
        shares = np.repeat(np.add.reduceat(chosen, starts, dtype=int) / sizes, sizes)
        return _drifts((chosen - shares)[np.argsort(ranks)])

    def differ_in_classes(self, chosen: np.ndarray, scope: np.ndarray) -> bool:
        """In the predicted classes, among the rows in `scope`."""
        if chosen[scope].all() or not chosen[scope].any():
            return False
        rows = self._independent_rows()
        rows = rows[scope[rows]]
        chosen = chosen[rows]
        _, classes, sizes = np.unique(
            self._output.predicted[rows], return_inverse=True, return_counts=True
        )
        counts, share = np.bincount(classes[chosen], minlength=len(sizes)), chosen.mean()
        tails = np.r_[special.bdtr(counts, sizes, share), special.bdtrc(counts - 1, sizes, share)]
        # With many classes no single one may stand out, though rare or doubtful ones are favoured.
        trends = sizes[classes], self._output.confidence_or_one()[rows]
        return tails.min() < _PLAIN_DIFFERENCE / len(tails) or any(
            _drifts((chosen - share)[np.argsort(trend, kind="stable")]) for trend in trends
        )

    def _independent_rows(self) -> np.ndarray:
        """One row of each group, shuffled so that the table's own order breaks no tie."""
        rows = np.random.default_rng(0).permutation(self._table.size)
        groups = self._table.groups[rows]
        return rows[is_first(first_equal(groups, missing=0))] if groups.any() else rows


def _drifts(residuals: np.ndarray) -> bool:
    """Kolmogorov's test: whether the running sum strays further than it would in a random order."""
    spread = np.sqrt(np.square(residuals).sum())
    furthest = np.abs(np.cumsum(residuals)).max()
    return bool(spread and special.kolmogorov(furthest / spread) < _PLAIN_DIFFERENCE)
