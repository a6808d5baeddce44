"""The rows that test a promise, together with a wrapper's scores for them."""

from typing import NamedTuple

import numpy as np

from dirwrap._checks import InputError
from dirwrap.decisions.samples import Witnesses
from dirwrap.decisions.strata import Strata, strata_for
from dirwrap.decisions.thresholds import Sample
from dirwrap.rows.batch import take
from dirwrap.rows.labelled import Labelled
from dirwrap.rows.sizes import effective_size
from dirwrap.wrapper.inputs import Inputs
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.scoring import Scores, inputs_for, judged_answers, score_inputs

_MOST_VALUES = 10_000


class Trial(NamedTuple):
    """Scored rows that test a promise. Every array has an entry for each of `witnesses.rows`.

    Attributes:
        answers: The classes whose correctness the wrapper judges.
        units: Rows of one group have the same number here, and are not independent.
        column: The rows' values in the column that the promise is for, if it is for a column.
    """

    witnesses: Witnesses
    inputs: Inputs
    scores: Scores
    answers: np.ndarray
    labels: np.ndarray
    units: np.ndarray
    column: Strata | None

    @classmethod
    def of(
        cls,
        wrapper: Wrapper,
        rows: Labelled,
        witnesses: Witnesses,
        column: Strata | None,
        scored: tuple[Inputs, Scores] | None = None,
    ) -> "Trial":
        """Score the witnesses among `rows`.

        `column` covers the whole table. `scored` covers all of `rows`, and saves scoring again.
        """
        own = witnesses.rows
        if scored is None:
            inputs = inputs_for(wrapper, take(rows.batch, own))
            scores = score_inputs(wrapper.model, inputs)
        else:
            inputs, scores = take(scored, own)
        answers, labels = judged_answers(wrapper.model, inputs, scores), rows.batch.labels[own]
        column = column and column.among(rows.positions[own])
        return cls(witnesses, inputs, scores, answers, labels, rows.group_firsts()[own], column)

    @property
    def correct(self) -> np.ndarray:
        return self.answers == self.labels

    @property
    def is_distinct(self) -> np.ndarray:
        """Whether each row is one of `witnesses.distinct`."""
        return np.isin(self.witnesses.rows, self.witnesses.distinct)

    def strata(self, per: str | None) -> Strata:
        """The rows divided by answer, label or column, or undivided if `per` is `None`."""
        return strata_for(per, self.answers, self.labels, self.inputs.p.shape[1], self.column)

    def samples(
        self, per: str | None, values: np.ndarray, correct: np.ndarray
    ) -> dict[int, list[Sample]]:
        """The samples to test in each stratum that has rows, by the stratum's code."""
        strata, is_distinct = self.strata(per), self.is_distinct
        if self.column and len(strata.names) > _MOST_VALUES:
            raise InputError(
                f"{per!r} has {len(strata.names):,} values, too many to certify each; name a "
                "column with a few."
            )
        order = np.argsort(strata.codes, kind="stable")
        codes, starts = np.unique(strata.codes[order], return_index=True)
        samples = {}
        for code, own in zip(codes.tolist(), np.split(order, starts[1:]), strict=True):
            # Groups may be larger in a stratum than in the table, so compute its own weight.
            weight = effective_size(self.units[own]) / len(own)
            within = self.witnesses._replace(
                rows=own, weight=weight, distinct=own[is_distinct[own]]
            )
            samples[code] = within.samples(values[own], correct[own])
        samples.pop(-1, None)
        return samples
