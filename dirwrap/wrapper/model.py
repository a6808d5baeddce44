"""What a fitted wrapper holds."""

from typing import ClassVar, Literal, get_args

import numpy as np
from flax import struct
from flax.core import FrozenDict
from jax import Array

from dirwrap._checks import InputError, Values
from dirwrap.rows.scaling import Scaler
from dirwrap.sampling.api import DirichletScores
from dirwrap.wrapper.dirichlet import Layer, floored_summary
from dirwrap.wrapper.policy import Costs, Promise, SetPromise
from dirwrap.wrapper.record import HeldOut, Record

MethodName = Literal["auto", "paper"]
Answer = Literal["prediction", "suggestion"]
ANSWERS = get_args(Answer)


class Model(struct.PyTreeNode):
    """All that scoring knows of a method: arrays and settings that give each row a `Layer`."""

    method: ClassVar[MethodName]

    answer: Answer = struct.field(pytree_node=False)
    num_classes: int = struct.field(pytree_node=False)
    scaler: Scaler

    def __call__(self, features: Array, p: Array, unmapped: Array) -> Layer:
        raise NotImplementedError

    def summarise(self, layer: Layer) -> DirichletScores:
        """The averages of the layer's draws, in closed form."""
        return floored_summary(layer)

    def uncertainty(self, error_probability: Array, entropy: Array) -> Array:
        """The measure by which the method rejects."""
        return error_probability

    @property
    def largest_uncertainty(self) -> float:
        """That measure's upper limit, which a row without an answer is given."""
        return 1.0

    @property
    def num_unmapped(self) -> int:
        """How many of the black box's own classes it reads beside the mapped ones: all, or 0."""
        return 0


class Wrapper(struct.PyTreeNode):
    """A fitted wrapper. It is an immutable pytree: change a field with `replace`.

    Its leaves are the model's arrays, the class map and the threshold. The other fields stay on
    the host, and pass through `jax.device_put` and `jit` unchanged.

    Attributes:
        model: The trained parts.
        record: What is known of the fit.
        class_map: Weights from the black box's classes to the user's, if they differ.
        threshold: Rows with `uncertainty >= threshold` are rejected, if one has been set.
        last_promise: What its last certificate promised. Read `promise` instead, which is `None`
            once the threshold has been changed.
        sets: What its prediction sets promise, if it gives any.
        costs: The cost of each mistake and of a review, if it decides by those.
        metadata: Any JSON values to save with it. A table's names and columns are kept here.
    """

    model: Model
    record: Record = struct.field(pytree_node=False, repr=False)
    class_map: np.ndarray | None = None
    threshold: float | None = None
    last_promise: Promise | None = struct.field(pytree_node=False, default=None)
    sets: SetPromise | None = struct.field(pytree_node=False, default=None)
    costs: Costs | None = struct.field(pytree_node=False, default=None)
    metadata: FrozenDict = struct.field(pytree_node=False, default=FrozenDict())

    @property
    def promise(self) -> Promise | None:
        """What the threshold promises, or `None` if it is not the one that was certified."""
        promise = self.last_promise
        if promise is None or self.threshold is None:
            return promise if promise and promise.per else None
        same = not promise.per and np.float32(self.threshold) == np.float32(promise.threshold)
        return promise if same else None

    @property
    def held_out(self) -> HeldOut:
        return self.record.held_out

    @property
    def label_counts(self) -> np.ndarray:
        return self.record.label_counts

    @property
    def method(self) -> MethodName:
        return self.model.method

    @property
    def num_classes(self) -> int:
        return len(self.label_counts)

    @property
    def num_box_classes(self) -> int:
        """How many classes the black box has, before any class map."""
        return self.num_classes if self.class_map is None else len(self.class_map)

    @property
    def num_features(self) -> int:
        return len(self.model.scaler.centre)

    @property
    def reads_unmapped(self) -> bool:
        """Whether it reads the black box's own classes, beside the mapped ones."""
        unmapped = self.model.num_unmapped
        if unmapped not in (0, 0 if self.class_map is None else len(self.class_map)):
            raise InputError(
                f"The wrapper reads the black box's own {unmapped} classes; keep the class map "
                "that it was fitted with, or fit again."
            )
        return unmapped > 0

    def check_width(self, features: Values) -> None:
        """Require the number of columns that it was fitted with."""
        if (found := features.shape[-1]) != self.num_features:
            raise InputError(
                f"embeddings has {found} columns, but the wrapper's training rows have "
                f"{self.num_features}; embed all rows in the same way."
            )

    def with_threshold(self, threshold: float) -> "Wrapper":
        """Set a threshold, lowered if need be so that it rejects rows without an answer."""
        lowered = min(threshold, self.model.largest_uncertainty)
        return self.replace(threshold=lowered, last_promise=None, costs=None)
