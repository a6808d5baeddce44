"""Work out which of a table's labels are a random sample of it.

`dirwrap next` gives each row a place in one fixed random order, and marks the rows that it chooses
in the column `chosen_by`. The uniform sample is the start of that order, and every other choice
works from its end. So the first half of the order, called the reserve, stays out of training
whichever command comes first. The order also shows how far an unfinished sample is complete.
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
# An unfinished sample must be complete for this many rows. Someone who labels only the easy rows
# may complete the first few by chance, and those are then all easy.
_SHORTEST_START = 30
_ROWS_NAMED = 5


class Provenance(NamedTuple):
    """In what sense each of `N` labels is random. Every mask is false for an unlabelled row.

    Attributes:
        random: Whether the row is part of a random sample of the table.
        random_in_class: Whether it is at least random among the rows of its predicted class.
        random_by_output: Whether it is at least random among the rows of its predicted class and
            confidence. That is all that `assess` needs.
        covering: Whether it is part of a sample that could have held any row, though perhaps not
            with an equal chance.
        doubts: Messages on why labels that were meant to be random are not, each with its remedy.
    """

    random: np.ndarray
    random_in_class: np.ndarray
    random_by_output: np.ndarray
    covering: np.ndarray
    doubts: tuple[str, ...]


def in_reserve(order: np.ndarray) -> np.ndarray:
    """Whether each place in the random order is kept for the uniform sample."""
    return (order > 0) & (order < RESERVE_END)


def is_directed(marks: np.ndarray) -> np.ndarray:
    """Whether `next` chose each row for a purpose, and so not as part of the uniform sample."""
    return (marks == Mark.SEARCH) | (marks >= Mark.WRAPPER)


def complete_order(rng: np.random.Generator, order: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Give a place to each row that has none. A group lies wholly in the reserve, or outside it."""
    leaders = first_by(groups, order == 0, missing=0)
    reserved = np.where(order > 0, in_reserve(order), rng.random(len(order)) < 0.5)[leaders]
    places = rng.integers(1, RESERVE_END, len(order)) + RESERVE_END * ~reserved
    return np.where(order > 0, order, places.astype(np.uint64))


def trace_labels(table: Batch) -> Provenance:
    """Judge the labels of a whole table, whose output must already be in the user's classes."""
    labelled, marks = table.labels >= 0, table.marks
    everyone, compare = np.ones(table.size, bool), _Comparer(table)
    doubts: list[str] = []
    random = _finished(table, marks == Mark.UNIFORM, table.order, "uniform", doubts)
    # Each round for accuracy is a sample of its own, so a later one cannot spoil an earlier one.
    surveyed = marks >= Mark.ACCURACY
    turns = marks.astype(np.uint64) * np.uint64(ORDER_END) + table.order
    covering = _finished(table, surveyed, turns, "accuracy", doubts)

    sought = labelled & np.isin(marks, (Mark.SEARCH, Mark.FOREIGN))
    # Rounds for accuracy take the doubtful rows, and so leave the confident ones to a search. After
    # such a round, compare a search's labelled rows only with the other rows that it marked.
    peers = sought | (marks == Mark.SEARCH) if surveyed.any() else everyone
    if compare.differ_within_classes(sought, peers):
        doubts.append(
            f"{sought.sum():,} labels that a search asked for differ in confidence from the other "
            "rows of their classes; label every marked row"
        )
        sought = ~everyone
    random_in_class = sought & ~surveyed.any()

    # Once `next` has chosen rows for a purpose, the rows left outside the reserve are not typical,
    # so unmarked labels can be random only inside it.
    unmarked, placed = labelled & (marks == Mark.NONE), marks[table.order > 0]
    scope = in_reserve(table.order) if is_directed(placed).any() else everyone
    # A search takes random rows of a class, so what it leaves is still random within the class.
    peers = scope if (placed >= Mark.WRAPPER).any() else everyone
    difference = None
    if compare.differ_within_classes(unmarked, peers):
        difference = "confidence"
    else:
        random_in_class |= unmarked & peers
        if compare.differ_in_classes(unmarked, scope):
            difference = "predicted class"
        else:
            random |= unmarked & scope
    if difference:
        doubts.append(
            f"{unmarked.sum():,} labelled rows differ in {difference} from the unlabelled ones, so "
            "they are not a random sample; label rows from dirwrap next --strategy uniform"
        )
    # Once every row has a label, it no longer matters to an assessment which came first.
    lost_rows = _lost_rows(table)
    census = labelled.all() and not lost_rows and (table.order.all() or not marks.any())
    random_in_class |= random | census
    covering |= random | census
    random_by_output = random_in_class | covering | sought
    if lost_rows and (marks >= Mark.WRAPPER).any():
        doubts.append(
            "The table has lost rows that dirwrap next did not mark, or its dirwrap_order, so the "
            "hard rows are too many to assess it; give the whole table"
        )
        random_in_class = random_by_output = covering = ~everyone
    return Provenance(random, random_in_class, random_by_output, covering, tuple(doubts))


def _lost_rows(table: Batch) -> bool:
    """Whether the table seems to have been cut down to its marked rows.

    Those crowd the ends of the random order, whereas a whole table's places are uniform.
    """
    directed = is_directed(table.marks) | (table.marks == Mark.FOREIGN)
    if not directed.any():
        return False
    if not table.order[directed].all():
        return bool((table.marks != Mark.NONE).all())
    # The rows of a group share one half of the order, but their places within it are independent.
    places = np.unique(table.order[table.order > 0] % RESERVE_END) / RESERVE_END
    furthest = np.abs(places - (np.arange(len(places)) + 0.5) / len(places)).max()
    return bool(special.kolmogorov(furthest * np.sqrt(len(places))) < _PLAIN_DIFFERENCE**2)


def _finished(
    table: Batch, marked: np.ndarray, turns: np.ndarray, name: str, doubts: list[str]
) -> np.ndarray:
    """The `marked` rows whose turn comes before that of the first marked row without a label.

    If that leaves out any labelled row, a message is appended to `doubts`.
    """
    missing = marked & (table.labels < 0)
    if not missing.any():
        return marked.copy()
    finished = marked & (turns < turns[missing].min())
    done, size = np.count_nonzero(marked & ~missing), np.count_nonzero(marked)
    if finished.sum() < min(done, _SHORTEST_START) or not table.order[marked].all():
        finished = np.zeros_like(marked)
    if finished.sum() < done:
        numbers = ", ".join(map(str, table.row_numbers[missing][:_ROWS_NAMED]))
        doubts.append(
            f"{missing.sum():,} of the {size:,} rows marked {name} in chosen_by have no label (row "
            f"{numbers}{', ...' * int(missing.sum() > _ROWS_NAMED)}), so {done - finished.sum():,} "
            "labels are not a random sample; label the rest"
        )
    return finished


class _Comparer:
    """Tests whether some rows of a table differ clearly from its other rows."""

    def __init__(self, table: Batch) -> None:
        self._table, self._output = table, table.output

    def differ_within_classes(self, chosen: np.ndarray, scope: np.ndarray) -> bool:
        """Whether `chosen` rows differ in confidence from others of their class in `scope`."""
        if self._output.confidence is None or chosen[scope].all() or not chosen[scope].any():
            return False
        rows = self._independent_rows(scope)
        classes, confidence = self._output.predicted[rows], self._output.confidence[rows]
        order = np.lexsort((confidence, classes))
        _, starts, sizes = np.unique(classes[order], return_index=True, return_counts=True)
        chosen = chosen[rows][order]
        ranks = (np.arange(len(rows)) - np.repeat(starts, sizes) + 0.5) / np.repeat(sizes, sizes)
        shares = np.repeat(np.add.reduceat(chosen, starts, dtype=int) / sizes, sizes)
        return _drifts((chosen - shares)[np.argsort(ranks)])

    def differ_in_classes(self, chosen: np.ndarray, scope: np.ndarray) -> bool:
        """Whether `chosen` rows have other predicted classes than the rest of `scope`."""
        if chosen[scope].all() or not chosen[scope].any():
            return False
        rows = self._independent_rows(scope)
        chosen = chosen[rows]
        _, classes, sizes = np.unique(
            self._output.predicted[rows], return_inverse=True, return_counts=True
        )
        counts, share = np.bincount(classes[chosen], minlength=len(sizes)), chosen.mean()
        tails = np.r_[special.bdtr(counts, sizes, share), special.bdtrc(counts - 1, sizes, share)]
        # With many classes no single one may stand out, so also test for a trend towards rare
        # classes or doubtful rows.
        trends = sizes[classes], self._output.confidence_or_one()[rows]
        return tails.min() < _PLAIN_DIFFERENCE / len(tails) or any(
            _drifts((chosen - share)[np.argsort(trend, kind="stable")]) for trend in trends
        )

    def _independent_rows(self, scope: np.ndarray) -> np.ndarray:
        """One row of each group, shuffled so that the table's own order breaks no tie."""
        rows = np.random.default_rng(0).permutation(self._table.size)
        rows = rows[scope[rows]]
        groups = self._table.groups[rows]
        return rows[is_first(first_equal(groups, missing=0))] if groups.any() else rows


def _drifts(residuals: np.ndarray) -> bool:
    """Kolmogorov's test: whether the running sum strays further than it would in a random order."""
    spread = np.sqrt(np.square(residuals).sum())
    furthest = np.abs(np.cumsum(residuals)).max()
    return bool(spread and special.kolmogorov(furthest / spread) < _PLAIN_DIFFERENCE)
