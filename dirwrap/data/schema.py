"""Which columns and classes a table has. It is worked out once, and saved with the wrapper."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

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
        encoder_pin: All that it takes to embed a text with that encoder as it was done in training.
    """

    columns: Columns
    classes: Sequence[str]
    box_classes: Sequence[str]
    output: str
    features: Sequence[str] = ()
    encoder: str | None = None
    encoder_pin: Mapping[str, Any] | None = None
