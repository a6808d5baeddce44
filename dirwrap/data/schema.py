"""Which columns and classes a table has. It is worked out once, and saved with the wrapper."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from dirwrap.data import cells
from dirwrap.data.header import Header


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
    probability: str = ""
    unlabelled: str = ""  # not a column, but a label that means "unknown"

    def is_header(self, key: str) -> bool:
        """Whether a cell with this key looks like one of these names."""
        names, prefixes = self._keys
        return key in names or key.startswith(prefixes)

    def has_role(self, name: str) -> bool:
        """Whether a column of this name is read as something other than one class's number."""
        return cells.key(name) in self._keys[0]

    def suffixes(self, header: Header) -> list[str]:
        """The classes that have a column under `prob_prefix`."""
        found = header.suffixes(self.prob_prefix)
        return [name for name in found if not self.has_role(self.prob_prefix + name)]

    @functools.cached_property
    def _keys(self) -> tuple[tuple[str, ...], ...]:
        names: tuple[str, ...] = (
            self.label,
            self.prediction,
            self.confidence,
            self.text,
            self.probability,
        )
        names += (self.id, self.group)
        prefixes = (self.prob_prefix, self.emb_prefix)
        return tuple(tuple(filter(None, map(cells.key, kind))) for kind in (names, prefixes))


@dataclasses.dataclass(frozen=True)
class Schema:
    """How to read a table's rows.

    Attributes:
        classes: The user's classes, in the order of their numbers.
        box_classes: The black box's, which differ only under a class map.
        output: The layout of the black box's output: "class", "confidence", "probability" of one
            of two classes, "probabilities" in a column each or in a "list", "ranked" classes, or
            "stated and ranked" if the answer stands apart from those.
        scale: Its numbers are "plain" probabilities, "log" ones, "logits" or "counts".
        class_columns: The column of each of `box_classes`, if `prob_prefix` does not find it.
        positive, cutoff: The class of a lone probability, and where it becomes the answer.
        needs_prediction: Whether the numbers alone do not give the answer.
        predicts_user_classes: Whether the answer is already mapped, though the numbers are not.
        encodings: How to make numbers of features that the user named.
        features: The columns that make up the embedding, unless there is an `encoder` of text.
        encoder_pin: All that it takes to embed a text with that encoder as it was done in training.
    """

    columns: Columns
    classes: Sequence[str]
    box_classes: Sequence[str]
    output: str
    scale: str = "plain"
    class_columns: Sequence[str] = ()
    positive: str | None = None
    cutoff: float | None = None
    needs_prediction: bool = False
    predicts_user_classes: bool = False
    features: Sequence[str] = ()
    encodings: Mapping[str, Mapping[str, Any]] | None = None
    encoder: str | None = None
    encoder_pin: Mapping[str, Any] | None = None
