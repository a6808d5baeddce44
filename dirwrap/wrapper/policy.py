"""What a wrapper promises, and what its decisions cost. All of it is hashable, and plain JSON."""

from typing import Any, NamedTuple

from flax.core import FrozenDict


class Promise(NamedTuple):
    """With probability `1 - delta`, the error among accepted new rows is at most `max_risk`.

    Attributes:
        threshold: The one that was certified, or `None` if there are several.
        max_risk, delta: As they were given to `certify`.
        rows: How many labelled rows it rests on. Copies and groups count once.
        per: `"answer"`, `"label"` or a column, if it holds within each class or value at once.
        thresholds: With `per`, one for each answer's class number, or for each value of the column.
            A row that has none here is rejected.
    """

    threshold: float | None
    max_risk: float
    delta: float
    rows: int
    per: str | None = None
    thresholds: FrozenDict = FrozenDict()


class SetPromise(NamedTuple):
    """With probability `1 - delta`, a share `coverage` of new rows have their label in their set.

    Attributes:
        coverage, delta: As they were given to `certify`.
        rows, per: As in `Promise`.
        cutoffs: A set holds the likeliest class, and every class whose probability reaches its
            cutoff. The keys are class numbers or values, as `per` says, or `"0"` for all rows.
            Where there is none, the cutoff is 0.
    """

    coverage: float
    delta: float
    rows: int
    per: str | None
    cutoffs: FrozenDict


class Costs(NamedTuple):
    """What each answer, or a review, costs.

    Attributes:
        pairs: `(answer, label, cost)`. Any other pair costs 1 if wrong, and 0 if right.
        review: The cost of a review for each label. It is empty if there are no reviews.
    """

    pairs: tuple[tuple[int, int, float], ...]
    review: tuple[float, ...]


_KINDS: dict[str, Any] = {"promise": Promise, "sets": SetPromise, "costs": Costs}


def to_json(
    promise: Promise | None, sets: SetPromise | None, costs: Costs | None
) -> dict[str, Any]:
    """The entries of a saved wrapper's header."""
    parts = zip(_KINDS, (promise, sets, costs), strict=True)
    return {name: part and part._asdict() for name, part in parts}


def from_json(header: dict[str, Any]) -> tuple[Promise | None, SetPromise | None, Costs | None]:
    """The arguments of `to_json` again."""
    promise, sets, costs = (
        kind(**{field: _frozen(value) for field, value in header[name].items()})
        if header.get(name)
        else None
        for name, kind in _KINDS.items()
    )
    return promise, sets, costs


def _frozen(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(_frozen, value))
    return FrozenDict(value) if isinstance(value, dict) else value
