"""`Batch`, the one form in which rows pass from tables and arrays to the models."""

import enum
import hashlib
import re
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap.black_box import spread

T = TypeVar("T")

MAX_FEATURES = 8192
_WHOLE_NUMBER = re.compile(r"0*(\d+)(\.0+)?")


class Mark(enum.IntEnum):
    """How a row was chosen for labelling, as the column `chosen_by` records it."""

    NONE = 0  # not by dirwrap, if at all
    UNIFORM = 1  # as part of a random sample of the table
    SEARCH = 2  # by a search for the least accurate class, or another extreme one
    FOREIGN = 3  # by something that `chosen_by` names but dirwrap does not know
    WRAPPER = 4  # by its features, to teach a wrapper
    ACCURACY = 5  # in a first round for estimating accuracy; the later rounds count up from here


class Output(NamedTuple):
    """What the black box returned for `N` rows.

    Attributes:
        predicted: `[N]` answers. An answer need not be the most probable class, and -1 is none.
        confidence: `[N]` probabilities that the black box gave to its answers, if it gave any.
        probabilities: `[N, C]` probabilities that sum to 1, if it gave numbers for several classes.
        stated: `[N]` answers in the user's classes, if a table gives those beside probabilities
            over the black box's own classes.
    """

    predicted: np.ndarray
    confidence: np.ndarray | None = None
    probabilities: np.ndarray | None = None
    stated: np.ndarray | None = None

    @classmethod
    def of(cls, probabilities: np.ndarray) -> "Output":
        """The output whose answers are the most probable classes. A uniform row has no answer."""
        predicted = probabilities.argmax(axis=1)
        confidence = probabilities[np.arange(len(predicted)), predicted]
        answered = probabilities.min(axis=1) < confidence
        return cls(np.where(answered, predicted, -1), confidence, probabilities)

    def confidence_or_one(self) -> np.ndarray:
        """The confidences, or 1 for every row if the black box gave none."""
        return np.ones(len(self.predicted)) if self.confidence is None else self.confidence

    def as_probabilities(self, num_classes: int) -> np.ndarray:
        """Float32 `[N, C]`. If only the answer has a confidence, other classes share the rest."""
        if self.probabilities is not None:
            return self.probabilities
        return spread(self.predicted, self.confidence_or_one(), num_classes)


class Batch(NamedTuple):
    """`N` rows whose values have been checked. Code that receives a batch need not check it.

    Attributes:
        features: Float32 `[N, D]`, where `D` may be 0.
        output: The black box's output, in its own classes.
        labels: True classes, in the user's numbering, or -1 where unknown.
        ids: Hashes of the rows' identities, or 0 where a row has none.
        groups: Hashes of the names of the groups that they belong to, or 0.
        marks: A `Mark` for each row.
        order: Each row's place in its table's random order, from 1 up, or 0 if it has none.
        row_numbers: The number by which a message should refer to each row.
    """

    features: np.ndarray
    output: Output
    labels: np.ndarray
    ids: np.ndarray
    groups: np.ndarray
    marks: np.ndarray
    order: np.ndarray
    row_numbers: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, output: Output) -> "Batch":
        """A batch of unlabelled rows with no ids, groups or marks."""
        size = len(features)
        nothing, unmarked = np.zeros(size, np.uint64), np.zeros(size, np.int32)
        labels = np.full(size, -1, np.int32)
        return cls(features, output, labels, nothing, nothing, unmarked, nothing, np.arange(size))

    @property
    def size(self) -> int:
        return len(self.labels)


def take(tree: T, rows: np.ndarray | slice) -> T:
    """The given rows of every array in a pytree. A mask that keeps all rows copies nothing."""
    if isinstance(rows, np.ndarray) and rows.dtype == bool and rows.all():
        return tree
    return jax.tree.map(lambda field: field[rows], tree)


def join(trees: Sequence[T]) -> T:
    """Concatenate several pytrees of arrays along their rows."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def from_arrays(
    embeddings: Values | None,
    predictions: Values,
    labels: Values | None = None,
    *,
    num_classes: int | None,
    class_map: np.ndarray | None = None,
    ids: Values | None = None,
    groups: Values | None = None,
    prefix: str = "",
) -> Batch:
    """Check a caller's arrays and make a batch. Errors put `prefix` before an array's name."""
    num_box_classes = num_classes if class_map is None else len(class_map)
    p = _checks.predictions(predictions, num_box_classes, name=f"{prefix}predictions")
    name = f"{prefix}embeddings"
    x = np.zeros((len(p), 0)) if embeddings is None else _checks.numbers(name, embeddings, ndim=2)
    known: dict[str, Any] = {}
    if labels is not None:
        count = (p if class_map is None else class_map).shape[1]
        known["labels"] = _checks.classes("labels", labels, count, unknown=True)
    for field, names in ("ids", ids), ("groups", groups):
        if names is not None:
            if np.ndim(names) != 1:
                raise InputError(f"{field} has shape {np.shape(names)}; give one name a row.")
            known[field] = hash_names(_checks.as_array(names).tolist())
    _checks.same_length(**{name: x, f"{prefix}predictions": p}, **known)
    return Batch.of(as_features(name, x), Output.of(p))._replace(**known)


def as_features(name: str, values: np.ndarray) -> np.ndarray:
    """Finite `[N, D]` numbers as float32. Too many columns, or too large a value, is refused."""
    if values.shape[1] > MAX_FEATURES:
        raise InputError(
            f"{name} has {values.shape[1]} columns; reduce them to {MAX_FEATURES} or fewer."
        )
    if values.dtype.itemsize > 4:
        remedy = "rescale that column to fit in float32"
        _checks.require(name, values, np.abs(values) < 1e37, remedy)
    return values.astype(np.float32, copy=False)


def hash_names(names: Iterable[object]) -> np.ndarray:
    """A 64-bit hash of each id or group name, or 0 for a missing one.

    A spreadsheet turns `007` into `7` and pandas turns that into `7.0`, so all three get one hash.
    """

    def digest(name: object) -> bytes:
        text = str(name).strip().casefold()
        if number := _WHOLE_NUMBER.fullmatch(text):
            text = number[1]
        if not text or (not isinstance(name, str) and text in ("none", "nan", "<na>")):
            return bytes(8)
        return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()

    return np.frombuffer(b"".join(map(digest, names)), "<u8")
