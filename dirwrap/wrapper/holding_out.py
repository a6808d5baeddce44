"""Keep a row's label out of its own held-out score, despite copies, groups and ties."""

from typing import NamedTuple

import numpy as np

from dirwrap._checks import Values
from dirwrap.rows.copies import first_equal, hash_rows, is_disputed, is_first
from dirwrap.wrapper.inputs import Inputs
from dirwrap.wrapper.scoring import Scores

_FOLDS = 10  # each takes an eigendecomposition, and fewer would leave out more of the data


class TrainingRows(NamedTuple):
    """The examples to train on.

    Attributes:
        rows: Their positions, in random order.
        groups: Rows with the same number must be held out together.
        folds: A few sets of whole groups, numbered from 0, and -1 for a row that stands alone.
    """

    rows: np.ndarray
    groups: np.ndarray
    folds: np.ndarray


def training_rows(
    rng: np.random.Generator, originals: np.ndarray, groups: np.ndarray, labels: np.ndarray
) -> TrainingRows:
    """Keep one of each set of copies, and divide the groups among folds.

    Copies whose labels differ were labelled separately, so each carries information. They are all
    kept, and are held out together.

    Args:
        rng: Shuffles the rows.
        originals: For each row, the position of the first of its copies.
        groups: For each row, the position of the first row of its group.
        labels: The rows' labels.
    """
    disputed = is_disputed(originals, labels)
    # A standard message that many customers send must not merge them all into one group. So its
    # copies are kept only within the group of the first copy.
    ungrouped = np.bincount(groups)[groups] == 1
    at_home = ungrouped | (groups == groups[originals])
    rows = rng.permutation(np.flatnonzero(is_first(originals) | (disputed & at_home)))
    groups = groups[originals[rows]]
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    # Dealing the groups out from the largest down keeps the folds of similar size.
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    return TrainingRows(rows, groups, np.where(sizes > 1, ranks % _FOLDS, -1)[group])


def repeats_an_input(inputs: Inputs) -> np.ndarray:
    """Whether another row has the same inputs, so that every model gives the two one score."""
    firsts = first_equal(hash_rows(np.column_stack(inputs)))
    return np.bincount(firsts)[firsts] > 1


def snap(left_out: Scores, tied: np.ndarray, real: Scores) -> Scores:
    """Move each `tied` row's left-out score to the nearest of the model's `real` scores.

    Rows with equal inputs share one real score, but leaving a row out nudges its score away from
    its own label. That would sort the tie by correctness, and suggest a threshold inside the tie,
    where no threshold can separate new rows.
    """

    def nearest(name: str) -> Values:
        values, levels = np.array(getattr(left_out, name)), np.unique(getattr(real, name))
        values[tied] = levels[np.searchsorted((levels[:-1] + levels[1:]) / 2, values[tied])]
        return values

    return left_out._replace(
        **{name: nearest(name) for name in ("uncertainty", "error_probability")}
    )
