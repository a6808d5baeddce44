"""The columns that `score` adds to a table, and how they are kept apart from the user's own."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells

MEASURES = ("uncertainty", "error_probability", "entropy", "variation_ratio")
EVIDENCE = ("mutual_information", "error_probability_low", "error_probability_high")

# Programs read these by name, so a column of the user's own may never stand in for one.
_ALWAYS_ADDED = {*MEASURES, "beta", "predicted_class", "suggested_class"}
_RESERVED = {*_ALWAYS_ADDED, "rejected", *(f"sampled_{name}" for name in MEASURES)}
# Only some wrappers add these, a group at a time, so a table may have such columns of its own.
_GROUPS = (
    EVIDENCE,
    EVIDENCE[1:],
    ("cheapest_class", "expected_cost"),
    ("prediction_set", "set_size"),
)
_PREFIX = "dirwrap_"


def add_columns(
    frame: pd.DataFrame, added: Mapping[str, Any]
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """The table with the `added` columns in place of those of an earlier scoring, and any notes.

    No column of the user's own is dropped or changed. If one has the name of an `EVIDENCE` column,
    which nobody has asked for, the added column gets a prefix. Any other clash is an error.
    """
    keys = [cells.key(name) for name in frame.columns]
    earlier = _from_earlier_scoring(keys)
    own = {key: place for place, key in enumerate(keys) if place not in earlier}
    renamed = {name: _PREFIX + name for name in EVIDENCE if name in added and name in own}
    added = {renamed.get(name, name): values for name, values in added.items()}
    if clashes := [place for key, place in own.items() if key in _RESERVED or key in added]:
        raise InputError(
            f"The column {frame.columns[clashes[0]]!r} would be overwritten, because score adds "
            "one of that name; rename yours."
        )
    kept = frame.iloc[:, [place for place in range(len(keys)) if place not in earlier]]
    notes = tuple(
        f"the table has its own column {name}, so the wrapper's is named {new_name}."
        for name, new_name in renamed.items()
    )
    return pd.concat([kept, pd.DataFrame(added, frame.index)], axis=1), notes


def _from_earlier_scoring(keys: Sequence[str]) -> set[int]:
    """The positions of the columns that `score` added, if it has scored this table before."""
    if not _ALWAYS_ADDED.issubset(keys):
        return set()
    earlier = {place for place, key in enumerate(keys) if key in _RESERVED}
    # `score` writes `uncertainty` first and `rejected` last. A group of columns is taken for its
    # work only if all of them lie between those two.
    between: dict[str, int] = {}
    for place in range(keys.index("uncertainty"), len(keys)):
        if keys[place] == "rejected":
            break
        between.setdefault(keys[place], place)
    for group in _GROUPS:
        names = [_PREFIX + name if _PREFIX + name in between else name for name in group]
        if all(name in between for name in names):
            earlier.update(between[name] for name in names)
    return earlier
