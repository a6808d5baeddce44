"""How a wrapper's promises fare on a table's labels, for `evaluate` and `monitor`."""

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
    "unclear": "These rows exceed it, though by no more than chance might",
    "broken": "It does not hold on these rows",
}


@dataclass(frozen=True)
class PromiseCheck:
    """A wrapper's certificate, and how it fares on the random rows that are new to the wrapper.

    Attributes:
        max_risk, delta, rows, per: As in `Promise`.
        status: `"holds"` if the error among accepted rows is at most `max_risk`, `"broken"` if it
            is higher than chance explains, and `"unclear"` in between. `"untested"` means that no
            accepted row is both random and new.
        accepted, errors: The counts behind that status.
        worst: With `per`, the class or value that did worst, whose counts those are.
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
            f"rows{each(self.per)}, {_basis(self.delta, self.rows)}."
        )
        if self.status == "untested":
            return (
                promise,
                "These rows cannot test it: no accepted one is labelled, random and new.",
            )
        return promise, (
            f"{_VERDICTS[self.status]}: {_worst(self.worst)}{self.errors:,} of the "
            f"{self.accepted:,} accepted rows that can test it are wrong "
            f"({self.errors / self.accepted:.1%})."
        )


@dataclass(frozen=True)
class SetCheck:
    """The same for the promise of its prediction sets.

    Attributes:
        coverage, delta, rows, per: As in `SetPromise`.
        status, worst: As in `PromiseCheck`.
        tested, missed: The rows behind that status, and how many of their sets lack the label.
        size: The mean size of the sets of all the rows that can test it.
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
            f"rows{each(self.per)}, {_basis(self.delta, self.rows)}."
        )
        if self.status == "untested":
            return promise, "These rows cannot test it: none is labelled, random and new."
        return promise, (
            f"{_VERDICTS[self.status].replace('exceed', 'fall short of')}: {_worst(self.worst)}"
            f"{1 - self.missed / self.tested:.1%} of {self.tested:,} sets hold the label. A set "
            f"has {self.size:.2f} classes on average."
        )


def each(per: str | None) -> str:
    """Words for `per`, to follow "rows"."""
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
        rows, known: The labelled rows, and what the wrapper knows of them if there are any.
        column, scored: As in `Trial.of`.
        level: The chance of calling either promise broken while both hold. By default each has its
            own `delta`.
    """
    promise, sets = wrapper.promise, wrapper.sets
    first = promise and PromiseCheck(promise.max_risk, promise.delta, promise.rows, per=promise.per)
    second = sets and SetCheck(sets.coverage, sets.delta, sets.rows, per=sets.per)
    if known is None or not (promise or sets):
        return first, second
    try:
        witnesses = find_witnesses(rows, known)
    except CertificationError:
        return first, second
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

    share = level and level / (bool(promise) + bool(sets))
    if promise and first and rulings.rejected is not None:
        delta = (share or promise.delta) / max(len(promise.thresholds), 1)
        found, worst = verdict(
            promise.per, delta, promise.max_risk, rulings.rejected, trial.correct
        )
        first = replace(
            first, status=found.status, accepted=found.rows, errors=found.errors, worst=worst
        )
    if sets and second and rulings.sets is not None:
        held = rulings.sets[np.arange(len(trial.labels)), trial.labels]
        delta, size = (
            (share or sets.delta) / len(sets.cutoffs),
            float(rulings.sets.sum(axis=1).mean()),
        )
        found, worst = verdict(sets.per, delta, 1 - sets.coverage, np.zeros_like(held), held)
        second = replace(
            second,
            status=found.status,
            tested=found.rows,
            missed=found.errors,
            worst=worst,
            size=size,
        )
    return first, second


def present(*checks: PromiseCheck | SetCheck | None) -> list[PromiseCheck | SetCheck]:
    """The checks of the promises that a wrapper has."""
    return [check for check in checks if check]


def is_broken(*checks: PromiseCheck | SetCheck | None) -> bool:
    return any(check.status == "broken" for check in present(*checks))


def _basis(delta: float, rows: int) -> str:
    return f"with probability {100 * (1 - delta):g}%, from {rows:,} rows"


def _worst(name: str | None) -> str:
    return "" if name is None else f"at worst, for {name!r}, "
