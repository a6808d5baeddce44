"""Find a table's columns by name."""

from collections.abc import Iterable

import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, values


class Header:
    """Finds a table's columns by name, whatever their case and spacing.

    Where a method takes a `remedy`, that is what its error advises if there is no such column.
    """

    def __init__(self, frame: pd.DataFrame) -> None:
        self.frame = frame
        self._positions: dict[str, list[int]] = {}
        for position, name in enumerate(frame.columns.tolist()):
            self._positions.setdefault(cells.key(name), []).append(position)

    def __contains__(self, name: str) -> bool:
        return bool(name) and cells.key(name) in self._positions

    def position(self, name: str, remedy: str = "add it") -> int:
        """The position of the column with this name. There must be exactly one."""
        if name not in self:
            found = listing(map(str, self.frame.columns))
            raise InputError(f"No column is named {name!r}, among {found}; {remedy}.")
        position, *others = self._positions[cells.key(name)]
        if others:
            raise InputError(f"{len(others) + 1} columns are named {name!r}; keep one.")
        return position

    def column(self, name: str, remedy: str = "add it") -> pd.Series:
        """The column with this name."""
        return values.decoded(self.frame.iloc[:, self.position(name, remedy)])

    def columns(self, names: Iterable[str], remedy: str = "add it") -> pd.DataFrame:
        """The columns with these names, in this order."""
        return self.frame.take([self.position(name, remedy) for name in names], axis=1)

    def suffixes(self, prefix: str) -> list[str]:
        """What follows `prefix` in each name that begins with it, sorted in natural order."""
        names = map(cells.spelling, self.frame.columns.tolist())
        start = cells.key(prefix)
        found = [
            name[len(start) :] for name in names if start and cells.key(name).startswith(start)
        ]
        return sorted(found, key=cells.natural_order)


def listing(names: Iterable[str], most: int = 12) -> str:
    """The first few names in quotation marks, and how many more there are, for a message."""
    names = list(names)
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more
