"""From a typed result to the plain values that JSON and the reports take."""

import dataclasses
from typing import Any

_JSON_KEYS = {"name": "class"}  # `class` is a keyword, so no field can have that name


@dataclasses.dataclass(frozen=True)
class Result:
    """What the results that can be printed as JSON, or written as a report, have in common.

    Attributes:
        source: The name of the table.
        notes: Remarks on its data, which the command would print.
    """

    source: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The figures as `--json` prints them, without the optional parts that are `None`."""
        return {key: value for key, value in _plain(self).items() if key not in ("source", "notes")}


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        # The fields that `repr` leaves out hold arrays for plots. An optional field, whose default
        # is `None`, is left out while it is `None`.
        fields = (field for field in dataclasses.fields(value) if field.repr)
        return {
            _JSON_KEYS.get(field.name, field.name): _plain(part)
            for field in fields
            if (part := getattr(value, field.name)) is not None or field.default is not None
        }
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, list) else value
