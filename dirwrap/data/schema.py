"""Which columns and classes a table has. It is worked out once, and saved with the wrapper."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence

import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells


@dataclasses.dataclass(frozen=True)
class Columns:
    """The names under which to look for each kind of column. An empty name ignores that kind."""

    label: str = "label"
    prediction: str = "prediction"
    confidence: str = "confidence"
    prob_prefix: str = "prob_"
    emb_prefix: str = "emb_"
    text: str = "text"
    id: str = ""
    group: str = ""

    def is_header(self, key: str) -> bool:
        """Whether a cell with this key looks like one of these names."""
        names, prefixes = self._keys
        return key in names or key.startswith(prefixes)

    @functools.cached_property
    def _keys(self) -> tuple[tuple[str, ...], ...]:
        names = (self.label, self.prediction, self.confidence, self.text)
        prefixes = (self.prob_prefix, self.emb_prefix)
        return tuple(tuple(filter(None, map(cells.key, kind))) for kind in (names, prefixes))


@dataclasses.dataclass(frozen=True)
class Schema:
    """How to read a table's rows.

    Attributes:
        classes: The user's classes, in the order of their numbers.
        box_classes: The black box's, which differ only under a class map.
        output: What the black box gives: "probabilities", "logits", "confidence" or "class".
        features: The columns that make up the embedding, unless there is an `encoder` of text.
    """

    columns: Columns
    classes: Sequence[str]
    box_classes: Sequence[str]
    output: str
    features: Sequence[str] = ()
    encoder: str | None = None


class Header:
    """Finds a table's columns, whatever their case and spacing."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(frame.columns):
            self._positions.setdefault(cells.key(name), []).append(position)

    def __contains__(self, name: str) -> bool:
        return bool(name) and cells.key(name) in self._positions

    def position(self, name: str, remedy: str = "add it") -> int:
        """Where the one column of that name is."""
        if name not in self:
            found = listing(map(str, self.frame.columns))
            raise InputError(f"No column is named {name!r}, among {found}; {remedy}.")
        position, *others = self._positions[cells.key(name)]
        if others:
            raise InputError(f"{len(others) + 1} columns are named {name!r}; keep one.")
        return position

    def column(self, name: str, remedy: str = "add it") -> pd.Series:
        return self.frame.iloc[:, self.position(name, remedy)]

    def columns(self, names: Iterable[str], remedy: str = "add it") -> pd.DataFrame:
        return self.frame.iloc[:, [self.position(name, remedy) for name in names]]

    def suffixes(self, prefix: str) -> list[str]:
        """What follows `prefix` in the names that begin with it, in natural order."""
        names = map(cells.spelling, self.frame.columns)
        start = cells.key(prefix)
        found = [
            name[len(start) :] for name in names if start and cells.key(name).startswith(start)
        ]
        return sorted(found, key=cells.natural_order)


def listing(names: Iterable[str], most: int = 12) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
