"""Find a table's values by a column's name, or else by a JMESPath expression."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jmespath
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data.header import Header
from dirwrap.data.values import as_python


class Fields(Header):
    """A `Header` that also finds nested values, such as `response.choices[0].text`."""

    def __contains__(self, name: str) -> bool:
        return super().__contains__(name) or bool(self._roots(name))

    def column(self, name: str, remedy: str = "add it") -> pd.Series:
        if super().__contains__(name) or not (roots := self._roots(name)):
            return super().column(name, remedy)
        columns = [map(as_python, Header.column(self, root).tolist()) for root in roots]
        records = (dict(zip(roots, row, strict=True)) for row in zip(*columns, strict=True))
        values = [_search(name, record) for record in records]
        return pd.Series(values, self.frame.index, object, name)

    def columns(self, names: Iterable[str], remedy: str = "add it") -> pd.DataFrame:
        names = list(names)
        if all(Header.__contains__(self, name) or name not in self for name in names):
            return super().columns(names, remedy)
        values = {name: self.column(name, remedy).to_numpy(object) for name in names}
        return pd.DataFrame(values, self.frame.index, dtype=object)

    def require(self, name: str, remedy: str = "add it") -> None:
        """Raise the error that `column` would if there is no such value, without reading it."""
        if name not in self:
            self.position(name, remedy)

    def _roots(self, name: str) -> list[str]:
        """The table's columns that an expression mentions."""
        return [field for field in _parse(name)[1] if Header.__contains__(self, field)]


def _search(expression: str, record: dict[str, Any]) -> Any:
    try:
        return _parse(expression)[0].search(record)
    except jmespath.exceptions.JMESPathTypeError:
        return None  # For example, `keys(scores)` has no value in a row whose call failed.
    except jmespath.exceptions.JMESPathError as error:
        raise InputError(f"{expression!r} cannot be used ({error}); correct it.") from None


@functools.lru_cache(maxsize=64)
def _parse(expression: str) -> tuple[Any, tuple[str, ...]]:
    """The compiled expression and the field names in it, or no names if it does not compile."""

    def names(node: Any) -> Iterator[str]:
        if isinstance(node, dict):
            if node["type"] == "field":
                yield node["value"]
            for child in node["children"]:
                yield from names(child)

    try:
        compiled = jmespath.compile(expression)
    except jmespath.exceptions.JMESPathError:
        return None, ()
    return compiled, tuple(dict.fromkeys(names(compiled.parsed)))
