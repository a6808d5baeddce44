"""Test a wrapper's promises on a table's labels, for `evaluate` and `monitor`."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dirwrap._checks import CertificationError
from dirwrap._names import printable
from dirwrap.decisions.deciding import rule
from dirwrap.decisions.samples import find_witnesses
from dirwrap.decisions.strata import Strata
from dirwrap.decisions.trial import Trial
from dirwrap.decisions.verdicts import Status, Test, Verdict, judge
from dirwrap.rows.labelled import Labelled
from dirwrap.rows.memory import Recognition
from dirwrap.wrapper.inputs import Inputs
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.scoring import Scores
from dirwrap.wrapper.summarising import independent_units

_VERDICTS = {
    "holds": "It holds on these rows",
    "unclear": "These rows fall short of it, but chance could explain that",
    "broken": "It does not hold on these rows",
}
_FIT_TO_TEST = "that have a label, were chosen at random, and are new to the wrapper"


@dataclass(frozen=True)
class PromiseCheck:
    """A wrapper's certificate, and how it fares on the random rows that are new to the wrapper.

    Attributes:
        max_risk: The highest error rate among accepted rows that was promised.
        delta: The chance that was allowed for the promise to be false.
        rows: How many rows it was certified on.
        status: `"holds"` if the error among accepted rows is at most `max_risk`, `"broken"` if it
            is higher than chance explains, and `"unclear"` in between. `"untested"` means that no
            accepted row is both random and new.
        accepted, errors: How many accepted rows tested it, and how many of those are wrong.
        per: `"answer"`, `"label"` or a column, if the promise holds for each of its values.
        worst: With `per`, the class or value that did worst. The counts are then for it alone.
    """

    max_risk: float
    delta: float
    rows: int
    status: Status = "untested"
    accepted: int = 0
    errors: int = 0
    per: str | None = None
    worst: str | None = None

    def describe(self) -> tuple[str, str]:
        """A sentence on the promise, and one on whether it holds."""
        promise = (
            f"The certificate promises at most {100 * self.max_risk:g}% errors among accepted "
            f"rows{for_each(self.per)}, {_basis(self.delta, self.rows)}."
        )
        if self.status == "untested":
            return promise, f"These rows cannot test it. That takes accepted rows {_FIT_TO_TEST}."
        return promise, (
            f"{_VERDICTS[self.status]}: {_worst(self.worst)}{self.errors:,} of the "
            f"{self.accepted:,} accepted rows that can test it are wrong "
            f"({self.errors / self.accepted:.1%})."
        )


@dataclass(frozen=True)
class SetCheck:
    """The promise of a wrapper's prediction sets, and how it fares on random, new rows.

    Attributes:
        coverage: The share of the sets that was promised to hold the label.
        delta: The chance that was allowed for the promise to be false.
        rows: How many rows it was certified on.
        status: `"holds"` if at least that share holds the label, `"broken"` if fewer do than chance
            explains, and `"unclear"` in between. `"untested"` means that no row is random and new.
        tested, missed: How many rows tested it, and how many of their sets lack the label.
        per: `"answer"`, `"label"` or a column, if the promise holds for each of its values.
        worst: With `per`, the class or value that did worst. The counts are then for it alone.
        size: The mean number of classes in the sets of all the rows that can test it.
    """

    coverage: float
    delta: float
    rows: int
    status: Status = "untested"
    tested: int = 0
    missed: int = 0
    per: str | None = None
    worst: str | None = None
    size: float | None = None

    def describe(self) -> tuple[str, str]:
        """A sentence on the promise, and one on whether it holds."""
        promise = (
            f"The sets promise to hold the label of {100 * self.coverage:g}% of "
            f"rows{for_each(self.per)}, {_basis(self.delta, self.rows)}."
        )
        if self.status == "untested":
            return promise, f"These rows cannot test it. That takes rows {_FIT_TO_TEST}."
        return promise, (
            f"{_VERDICTS[self.status]}: {_worst(self.worst)}"
            f"{1 - self.missed / self.tested:.1%} of {self.tested:,} sets hold the label. A set "
            f"has {self.size:.2f} classes on average."
        )


def for_each(per: str | None) -> str:
    """Words such as " for each answer", which end a sentence on a promise that has a `per`."""
    if per is None:
        return ""
    kinds = {"answer": "answer", "label": "true class"}
    return f" for each {kinds.get(per) or 'value of ' + printable(per)}"


def check_promises(
    wrapper: Wrapper,
    rows: Labelled,
    known: Recognition | None,
    column: Strata | None,
    classes: Sequence[str],
    test: Test,
    *,
    level: float | None = None,
    scored: tuple[Inputs, Scores] | None = None,
) -> tuple[PromiseCheck | None, SetCheck | None]:
    """Test the wrapper's certificate and its sets, where it has them.

    Args:
        wrapper: The wrapper.
        rows: The table's labelled rows.
        known: Which of them the wrapper was trained on, or `None` if there are no such rows.
        column: The whole table's values in the column that the wrapper decides by, if any.
        classes: The names of the classes.
        test: The statistical test, which is valid either for one look at the labels or for many.
        level: The chance of calling either promise broken while both hold. By default each promise
            is tested at its own `delta`.
        scored: The inputs and the scores of `rows`, if the caller already has them.

    Returns:
        The checks of the certificate and of the sets. Each is `None` if there is no such promise.
    """
    promise, sets = wrapper.promise, wrapper.sets
    risk_check = promise and PromiseCheck(
        promise.max_risk, promise.delta, promise.rows, per=promise.per
    )
    set_check = sets and SetCheck(sets.coverage, sets.delta, sets.rows, per=sets.per)
    if known is None or not (promise or sets):
        return risk_check, set_check
    try:
        witnesses = find_witnesses(rows, known)
    except CertificationError:
        return risk_check, set_check
    # A row that an export has repeated is one piece of evidence against a promise, not several.
    units = independent_units(rows.copies.originals, rows.batch.groups)[witnesses.rows]
    trial = Trial.of(wrapper, rows, witnesses, column, scored)._replace(units=units)
    rulings = rule(wrapper, trial.inputs, trial.scores, trial.column)

    def verdict(
        per: str | None, delta: float, risk: float, skipped: np.ndarray, right: np.ndarray
    ) -> tuple[Verdict, str | None]:
        found = judge(trial.samples(per, skipped, right), risk, delta, test)
        named = per is not None and found.status != "untested"
        return found, trial.strata(per).titles(classes)[found.code] if named else None

    # The level is shared between the two promises, and then among the classes or values of each.
    share = level and level / (bool(promise) + bool(sets))
    if promise and risk_check and rulings.rejected is not None:
        delta = (share or promise.delta) / max(len(promise.thresholds), 1)
        found, worst = verdict(
            promise.per, delta, promise.max_risk, rulings.rejected, trial.correct
        )
        risk_check = replace(
            risk_check, status=found.status, accepted=found.rows, errors=found.errors, worst=worst
        )
    if sets and set_check and rulings.sets is not None:
        held = rulings.sets[np.arange(len(trial.labels)), trial.labels]
        delta = (share or sets.delta) / len(sets.cutoffs)
        found, worst = verdict(sets.per, delta, 1 - sets.coverage, np.zeros_like(held), held)
        set_check = replace(
            set_check,
            status=found.status,
            tested=found.rows,
            missed=found.errors,
            worst=worst,
            size=float(rulings.sets.sum(axis=1).mean()),
        )
    return risk_check, set_check


def present(*checks: PromiseCheck | SetCheck | None) -> list[PromiseCheck | SetCheck]:
    """The checks of the promises that a wrapper has."""
    return [check for check in checks if check]


def is_broken(*checks: PromiseCheck | SetCheck | None) -> bool:
    """Whether the labels show any of these promises to be broken."""
    return any(check.status == "broken" for check in present(*checks))


def _basis(delta: float, rows: int) -> str:
    return f"with probability {100 * (1 - delta):g}%, based on {rows:,} rows"


def _worst(name: str | None) -> str:
    return "" if name is None else f"for {name!r}, which did worst, "
