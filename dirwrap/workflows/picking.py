"""The four ways in which `next` picks rows. Each gives their positions in the table.

Every row has a place in one fixed random order. The uniform sample is taken from the start of that
order, and every other choice from its end. So the first half, the reserve, stays untouched for
certifying a wrapper, whichever kind of round comes first.

Each function picks until `count` rows of its own kind wait for a label, including the rows that
are still waiting from earlier rounds.
"""

import numpy as np
from jax import Array

from dirwrap._checks import Progress
from dirwrap._keys import host_generator
from dirwrap.assessment import labelling
from dirwrap.assessment.pool import Pool
from dirwrap.assessment.selection import Rule
from dirwrap.data.reader import Reader
from dirwrap.data.table import Table
from dirwrap.rows.batch import Batch, Mark
from dirwrap.rows.provenance import ORDER_END, in_reserve
from dirwrap.workflows.teaching import most_instructive


def uniform_sample(outline: Batch, order: np.ndarray, count: int) -> np.ndarray:
    """The next rows in the random order.

    Rows that already have a label join the sample too. Skipping them would leave it short of the
    weak classes, in which an earlier search has been labelling.
    """
    sampled, unknown = outline.marks == Mark.UNIFORM, outline.labels < 0
    return _take_in_turn(~sampled, order, unknown, count - int(np.sum(sampled & unknown)))


def for_accuracy(outline: Batch, order: np.ndarray, chances: np.ndarray, count: int) -> np.ndarray:
    """Rows drawn in proportion to their `chances`, to estimate accuracy.

    They come from the end of the order, and a row with twice the chance is taken from twice as far
    in. Rows that were picked for a wrapper can join too. They are the hard rows, so skipping them
    would flatter the black box.
    """
    unknown = outline.labels < 0
    free = (outline.marks == Mark.WRAPPER) | (unknown & (outline.marks == Mark.NONE))
    # Allow for the share of rows that already have a uniform label, so that the two samples
    # together follow the chances.
    sampled = np.mean(~unknown & (outline.marks <= Mark.UNIFORM))
    turns = (1 - order / ORDER_END + sampled) / chances
    waiting = int(np.sum(unknown & (outline.marks >= Mark.ACCURACY)))
    return _take_in_turn(free, turns, unknown, count - waiting)


def for_wrapper(
    key: Array,
    reader: Reader,
    table: Table,
    outline: Batch,
    order: np.ndarray,
    count: int,
    progress: Progress,
) -> np.ndarray:
    """The rows whose labels would teach a wrapper most.

    None is in the reserve, because a wrapper does not train on the rows that are kept there.
    """
    unknown = outline.labels < 0
    free = unknown & (outline.marks == Mark.NONE) & ~in_reserve(order)
    wanted = count - int(np.sum(unknown & (outline.marks == Mark.WRAPPER)))
    if wanted <= 0 or not free.any():
        return np.zeros(0, int)
    return most_instructive(key, reader, table, outline, free, wanted, progress)


def for_search(
    key: Array, outline: Batch, order: np.ndarray, pool: Pool, rule: Rule, count: int
) -> np.ndarray:
    """Random rows of the predicted classes that a search for an extreme class asks for."""
    unknown = outline.labels < 0
    wanted = count - int(np.count_nonzero(unknown & (outline.marks == Mark.SEARCH)))
    # The pool lacks the rows without an answer, which are known to be wrong.
    rows = np.flatnonzero(outline.output.predicted >= 0)
    free = np.flatnonzero((unknown & (outline.marks == Mark.NONE))[rows])
    if wanted <= 0 or not len(free):
        return free[:0]
    classes = labelling.pick_classes(host_generator(key), pool, rule, free, wanted)
    # Starting from the end of the order, the search reaches the reserve only if a class runs out.
    free = free[np.argsort(order[rows[free]])[::-1]]
    picks = rows[labelling.pick_rows(pool.predicted, free, classes)]
    # Rows that were picked for a wrapper join the search once it has passed their place in the
    # order. Without them, the search's rows would not be random within their class.
    predicted, reach = outline.output.predicted, np.full(pool.num_classes + 1, ORDER_END, np.uint64)
    np.minimum.at(reach, predicted[picks], order[picks])
    passed = (outline.marks == Mark.WRAPPER) & (order > reach[predicted])
    return np.r_[picks, np.flatnonzero(passed)]


def _take_in_turn(
    free: np.ndarray, turns: np.ndarray, unknown: np.ndarray, wanted: int
) -> np.ndarray:
    """The `free` rows in the order of their `turns`, until `wanted` of them lack a label."""
    rows = np.flatnonzero(free)
    rows = rows[np.argsort(turns[rows])]
    return rows[np.cumsum(unknown[rows]) - unknown[rows] < wanted]
