"""Choose the rows that may test a threshold, and keep them out of training.

A table cannot say whether its repeated rows will recur, as a canned message does, or not, as in an
export that was joined twice. So a threshold is tested on two samples, one of which is a fair test
in each case. docs/certification.md gives the argument.
"""

from typing import NamedTuple

import numpy as np

from dirwrap._checks import CertificationError
from dirwrap.decisions.thresholds import Sample
from dirwrap.rows.batch import Batch, Mark
from dirwrap.rows.copies import first_equal, is_disputed, is_first
from dirwrap.rows.labelled import Labelled
from dirwrap.rows.memory import Recognition
from dirwrap.rows.provenance import in_reserve, is_directed
from dirwrap.rows.sizes import effective_size

# More certifying rows than this add little coverage, so further labels are better spent on
# training.
_AMPLE_CERTIFYING_ROWS = 2000
_LABELS_PER_CLASS = 3  # with fewer training labels a class, the wrapper learns little from them
_MOST_CERTIFYING_ROWS = 10_000
_DRAW_AGAIN = "label rows from dirwrap next --strategy uniform"
_FIT_AGAIN = "or run dirwrap fit --max-risk on this table, which keeps rows apart itself"


class Witnesses(NamedTuple):
    """The rows that test a threshold, as positions among a table's labelled rows.

    Attributes:
        rows: All the randomly chosen rows that were not trained on.
        weight: How much of an independent row each is worth. It is 1 unless they form groups.
        distinct: Those of `rows` that have no copy or group mate in training, with only one row
            kept from each set of copies and from each group.
    """

    rows: np.ndarray
    weight: float
    distinct: np.ndarray

    def samples(self, uncertainty: np.ndarray, correct: np.ndarray) -> list[Sample]:
        """The one or two samples to test, from arrays with an entry for each of `self.rows`."""
        everyone = Sample(uncertainty, correct, self.weight)
        if len(self.distinct) == len(self.rows):
            return [everyone]
        is_distinct = np.isin(self.rows, self.distinct)
        return [everyone, Sample(uncertainty[is_distinct], correct[is_distinct])]


def may_train(rows: Labelled) -> np.ndarray:
    """Whether each labelled row may be trained on.

    A row may not if `next` chose it for a purpose from the reserve, which is the half of the table
    that later uniform samples come from. Training on it would leave a gap in those samples.
    """
    return rows.random | ~in_reserve(rows.batch.order) | ~is_directed(rows.batch.marks)


def may_teach(table: Batch, rows: Labelled, witnesses: Witnesses | None) -> np.ndarray:
    """Which unlabelled rows of `table` the default method's student may learn from.

    Rows that will test a threshold, now or once they are labelled, are left out, with their group
    mates. Other rows are safe to use, because scoring removes a row's own effect on the student. It
    cannot remove the effect of a row's group mates, so grouped rows in the reserve stay out too.
    """
    testing = (table.marks == Mark.UNIFORM) & (table.labels < 0)
    if witnesses is not None:
        testing[rows.positions[witnesses.rows]] = True
    testing |= in_reserve(table.order) & (table.groups > 0)
    for names in table.ids, table.groups:
        testing |= np.isin(names, names[testing & (names > 0)])
    return (table.labels < 0) & ~testing


def count_certifying(num_labels: int, num_classes: int) -> int:
    """How many labels should certify: two thirds if there are few, and half if there are many.

    The student learns without labels, so a few more help a wrapper less than a certificate.
    """
    wanted = max(
        num_labels / 3, num_labels - _AMPLE_CERTIFYING_ROWS, _LABELS_PER_CLASS * num_classes
    )
    return num_labels - int(min(wanted, num_labels / 2))


def set_aside(
    rng: np.random.Generator, rows: Labelled, num_classes: int
) -> tuple[np.ndarray, Witnesses]:
    """Divide a table's labelled rows into a mask of rows to train on, and the rows that certify.

    Each random row draws a time between 0 and 1, which its group shares, and the earliest certify.
    """
    _require_random_rows(rows)
    originals, groups, size = rows.copies.originals, rows.group_firsts(), rows.batch.size
    # A set of copies, or a group, takes the time of its first random row in the table. Taking the
    # earliest of its rows' times would make large ones likelier to certify.
    random = np.flatnonzero(rows.random)
    leads = is_first(first_equal(originals[random]))
    times = np.empty(len(random))
    # The first row of each set of copies draws before any copy does, so that a doubled table is
    # divided in the same way as the plain one.
    times[leads] = (np.argsort(rng.permutation(leads.sum())) + 0.5) / leads.sum()
    times[~leads] = rng.random(np.count_nonzero(~leads))
    times = times[first_equal(groups[random])]
    wanted = count_certifying(int(np.sum(is_first(originals) & may_train(rows))), num_classes)
    end = np.unique(np.sort(times[leads])[: max(wanted, 1)])[:_MOST_CERTIFYING_ROWS][-1]
    aside = np.isin(np.arange(size), random[times <= end])

    # When the first row of a set certifies, its copies leave training too. A canned input, which
    # has very many copies, is the exception: it is worth learning, and it would count only once
    # among the distinct rows.
    canned = np.bincount(originals)[originals] > np.sqrt(size)
    train = may_train(rows) & ~np.isin(groups, groups[aside])
    train &= canned | ~np.isin(originals, originals[random[leads & (times <= end)]])
    return train, _witnesses(rows, aside, np.isin(originals, originals[train]))


def find_witnesses(rows: Labelled, known: Recognition) -> Witnesses:
    """The rows of a table that can test a wrapper. `known` says which of them it has seen."""
    _require_random_rows(rows)
    if known.confused:
        raise CertificationError(
            "These rows repeat the wrapper's training rows, and nothing tells which are new; "
            f"certify on fresh rows alone, {_FIT_AGAIN}."
        )
    usable, order = rows.random & ~known.trained, rows.batch.order
    # If the uniform sample holds rows that were chosen as hard and then trained on, skipping them
    # would leave a sample of easier rows. So the sample ends just before the first of them.
    if (gaps := rows.random & known.sought & (rows.batch.marks == Mark.UNIFORM)).any():
        if (in_reserve(order) | (order == 0))[gaps].any():
            raise CertificationError(
                f"The wrapper was trained on {gaps.sum():,} rows of the uniform sample, which had "
                f"not been labelled at random; certify on fresh rows alone, {_FIT_AGAIN}."
            )
        usable &= order < order[gaps].min()
    return _witnesses(rows, usable, known.related)


def _require_random_rows(rows: Labelled) -> None:
    if rows.random.any():
        return
    if not rows.batch.size:
        raise CertificationError("No row has a label; certify on fresh rows, drawn at random.")
    cause = f"Every labelled row was chosen actively, which would void a certificate; {_DRAW_AGAIN}"
    if (rows.batch.marks == Mark.FOREIGN).any():
        cause += ", after renaming chosen_by if that column is your own"
    raise CertificationError(". ".join(rows.doubts or [cause]) + ".")


def _witnesses(rows: Labelled, usable: np.ndarray, related: np.ndarray) -> Witnesses:
    """From masks of the rows that may certify, and of those related to a training row."""
    if not (usable & ~related).any():
        raise CertificationError(
            "Every random labelled row is one of the wrapper's training rows, or a copy or group "
            "mate of one; certify on fresh rows."
        )
    groups = rows.group_firsts()
    originals, labels = rows.copies.originals, rows.batch.labels
    distinct, rng = np.flatnonzero(usable & ~related), np.random.default_rng(0)
    # The first copy represents its set, as in training. But the table may be sorted by label, so a
    # random row represents a group, or a set of copies whose labels disagree.
    disputed = is_disputed(originals, labels)[distinct]
    distinct[disputed] = rng.permutation(distinct[disputed])
    distinct = rng.permutation(distinct[is_first(first_equal(originals[distinct]))])
    distinct = distinct[is_first(first_equal(groups[distinct]))]
    # Kish's effective sample size supposes the worst: that a group's rows are all wrong together.
    weight = effective_size(groups[usable]) / usable.sum()
    return Witnesses(np.flatnonzero(usable), weight, distinct)
