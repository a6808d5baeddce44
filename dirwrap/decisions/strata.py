"""Strata: the classes, or a column's values, within each of which a promise holds."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.decisions.thresholds import Sample
from dirwrap.rows.batch import hash_names

BY_CLASS = ("answer", "label")


class Strata(NamedTuple):
    """A division of `N` rows.

    Attributes:
        per: `"answer"`, `"label"` or the name of a column. `None` keeps all rows together.
        codes: `[N]`; each row's position in `names`, or -1 for a row without an answer.
        names: Class numbers as text, or the column's values.
    """

    per: str | None
    codes: np.ndarray
    names: Sequence[str]

    def among(self, rows: np.ndarray) -> "Strata":
        return self._replace(codes=self.codes[rows])

    def look_up(self, values: Mapping[str, float], default: float) -> np.ndarray:
        """Each row's entry in `values`. Names match even if a spreadsheet has turned 007 into 7."""
        known = dict(zip(hash_names(values).tolist(), values.values(), strict=True))
        found = [known.get(name, default) for name in hash_names(self.names).tolist()]
        return np.array([*found, default])[self.codes]

    def titles(self, classes: Sequence[str]) -> Sequence[str]:
        """The names to show to the user, given the names of the classes."""
        return classes if self.per in BY_CLASS else [name or "(empty)" for name in self.names]


@dataclasses.dataclass(frozen=True)
class Acceptance:
    """What a wrapper does with the rows of one class or value.

    Attributes:
        name: The class or value.
        rows, accepted, errors: How many rows it has, how many are accepted, and how many of those
            are wrong.
        coverage: `accepted / rows`.
        risk: `errors / accepted`, or NaN if none is accepted.
    """

    name: str
    rows: int
    accepted: int
    errors: int
    coverage: float
    risk: float


def column_strata(per: str, codes: np.ndarray, names: Sequence[str]) -> Strata:
    """Divide rows by a column's values, merging different spellings of the same value."""
    _, first, merged = np.unique(hash_names(names), return_index=True, return_inverse=True)
    order = np.argsort(first)
    return Strata(per, np.argsort(order)[merged][codes], [str(names[i]) for i in first[order]])


def read_per(per: Values, size: int) -> str | Strata | None:
    """Check the argument `per` of `certify` or `decide`. An array of values becomes `Strata`."""
    if per is None or isinstance(per, str):
        _checks.one_of("per", per, (None, *BY_CLASS))
        return per
    if np.shape(per) != (size,):
        raise InputError(f"per has shape {np.shape(per)}; give one value for each of {size} rows.")
    names, codes = np.unique(_checks.as_array(per).astype(str), return_inverse=True)
    name = getattr(per, "name", None)  # a pandas Series carries its column's name
    return column_strata("per" if name in (None, *BY_CLASS) else str(name), codes, names.tolist())


def strata_for(
    per: str | None, answers: np.ndarray, labels: np.ndarray, count: int, column: Strata | None
) -> Strata:
    """The division that `per` names, among `count` classes. `column` is read if it names one."""
    if per is None:
        return Strata(None, np.zeros(len(answers), int), ["0"])
    if per in BY_CLASS:
        return Strata(per, answers if per == "answer" else labels, list(map(str, range(count))))
    if column is None:
        raise InputError(f"The wrapper decides by each row's {per!r}; give those values as per=.")
    return column


def share_delta(
    samples: Mapping[int, list[Sample]], risk: float, delta: float
) -> tuple[list[int], float]:
    """The strata that have enough rows to pass at all, and the equal share of `delta` for each.

    The choice depends only on their sizes, and not on their errors, so the tests stay valid.
    """
    sizes = {code: min(sample.size for sample in own) for code, own in samples.items()}
    largest = sorted(sizes, key=lambda code: -sizes[code])
    count = sum(
        sizes[code] >= fewest_rows(risk, delta / rank) for rank, code in enumerate(largest, 1)
    )
    return sorted(largest[:count]), delta / max(count, 1)


def fewest_rows(risk: float, delta: float) -> int:
    """How many rows without an error it takes to show that the error rate is at most `risk`."""
    return int(np.ceil(np.log(delta) / np.log1p(-risk)))


def count_acceptance(
    accepted: np.ndarray, correct: np.ndarray, codes: np.ndarray, names: Sequence[str]
) -> list[Acceptance]:
    """An `Acceptance` for each of the `names` that has rows. Code -1 means the last name."""
    counts = (
        np.bincount(codes[rows] % len(names), minlength=len(names)).tolist()
        for rows in (slice(None), accepted, accepted & ~correct)
    )
    return [
        Acceptance(name, rows, kept, errors, kept / rows, errors / kept if kept else np.nan)
        for name, rows, kept, errors in zip(names, *counts, strict=True)
        if rows
    ]
