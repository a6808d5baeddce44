"""From a typed result to the plain values that JSON and the reports take."""

import dataclasses
from typing import Any

_JSON_KEYS = {"name": "class"}  # Python does not allow a field of that name


@dataclasses.dataclass(frozen=True)
class Result:
    """Figures on a table. `source` is the table's name, and `notes` are remarks on its data."""

    source: str
    notes: tuple[str, ...]

    def to_dict(self) -> dict[str, Any]:
        """The figures as `--json` prints them, without the optional parts that are `None`."""
        return {key: value for key, value in _plain(self).items() if key not in ("source", "notes")}


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        # A field that is too large for `repr` holds data for plots.
        fields = (field for field in dataclasses.fields(value) if field.repr)
        return {
            _JSON_KEYS.get(field.name, field.name): _plain(part)
            for field in fields
            if (part := getattr(value, field.name)) is not None or field.default is not None
        }
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    return [_plain(part) for part in value] if isinstance(value, list) else value
