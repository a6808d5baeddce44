"""How to read a table. A schema is worked out once, and is then saved with the wrapper."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

from dirwrap.data import cells
from dirwrap.data.header import Header


@dataclasses.dataclass(frozen=True)
class Columns:
    """The name under which to look for each kind of column. An empty name ignores that kind.

    The fields mean what those of `Table` do. `unlabelled` is not a column, but the label that means
    "unknown". Saved wrappers hold these fields, so none may be renamed without a migration.
    """

    label: str = "label"
    prediction: str = "prediction"
    confidence: str = "confidence"
    prob_prefix: str = "prob_"
    emb_prefix: str = "emb_"
    text: str = "text"
    id: str = ""
    group: str = ""
    probability: str = ""
    unlabelled: str = ""

    def is_header(self, key: str) -> bool:
        """Whether a cell's `cells.key` is one of these names, or has one of the prefixes."""
        names, prefixes = self._keys
        return key in names or key.startswith(prefixes)

    def has_role(self, name: str) -> bool:
        """Whether this is the name of the label, the prediction, or another single column."""
        return cells.key(name) in self._keys[0]

    def prefixed_classes(self, header: Header) -> list[str]:
        """The classes whose name follows `prob_prefix` in some column's name."""
        found = header.suffixes(self.prob_prefix)
        return [name for name in found if not self.has_role(self.prob_prefix + name)]

    @functools.cached_property
    def _keys(self) -> tuple[tuple[str, ...], ...]:
        """The keys of the names, and those of the prefixes."""
        output = self.prediction, self.confidence, self.probability
        names = (self.label, *output, self.text, self.id, self.group)
        prefixes = (self.prob_prefix, self.emb_prefix)
        return tuple(tuple(filter(None, map(cells.key, kind))) for kind in (names, prefixes))


@dataclasses.dataclass(frozen=True)
class Schema:
    """How to read a table's rows. No field may be renamed without a migration.

    Attributes:
        columns: The names of the columns.
        classes: The user's classes, in the order of their numbers.
        box_classes: The black box's classes, which differ from those only under a class map.
        output: The layout of the black box's output. It is one of:
            "class", an answer alone;
            "confidence", an answer and its probability;
            "probability", the probability of one of two classes;
            "probabilities", a column for each class;
            "list", one column of lists with a number for each class;
            "ranked", the top few classes with their numbers, or the answers of repeated calls;
            "stated and ranked", the top few classes, with the answer in another column.
        scale: What its numbers are: "plain" probabilities, "log" ones, "logits" or "counts".
        class_columns: The column of each of `box_classes`, if `prob_prefix` does not find them.
        positive: In the layout "probability", the class that the probability belongs to.
        cutoff: In that layout, the probability from which `positive` is the answer, if given.
        needs_prediction: Whether the answer can differ from the most probable class, so that a
            table must have the prediction column.
        predicts_user_classes: Whether the prediction column already holds the user's classes,
            although the numbers are for the black box's.
        features: The columns that hold the features. It is empty if there is an `encoder`.
        encodings: How to turn each of those columns into numbers, if the user named them.
        encoder: The name of the model that embeds the text column.
        encoder_pin: That model's version, checksums and settings, from `text.pin_encoder`.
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
