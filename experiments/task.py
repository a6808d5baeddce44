"""A black box applied to a target domain."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from jax.typing import ArrayLike

import dirwrap


class Rows(NamedTuple):
    """Rows, in the order in which `dirwrap.fit` takes them. A hidden label is -1."""

    embeddings: np.ndarray  # [N, D]; D may be 0
    predictions: np.ndarray  # [N, C]
    labels: np.ndarray

    @property
    def answers(self) -> np.ndarray:
        return self.predictions.argmax(axis=1)

    @property
    def correct(self) -> np.ndarray:
        return self.answers == self.labels

    def take(self, rows: ArrayLike | slice) -> Self:
        return self._make(column[rows] for column in self)

    def sample(self, seed: int, size: int) -> Self:
        """At most `size` rows, in random order."""
        return self.take(np.random.default_rng(seed).permutation(len(self.labels))[:size])

    def hide(self, seed: int, count: int) -> Self:
        """All the rows, of which `count` at random keep their labels."""
        shown = np.random.default_rng(seed).permutation(len(self.labels)) < count
        return self._replace(labels=np.where(shown, self.labels, -1))

    def labelled(self) -> Self:
        return self.take(self.labels >= 0)

    def mapped(self, class_map: np.ndarray | None) -> Self:
        """In the labels' classes, each with the mean of the probabilities that map to it."""
        if class_map is None:
            return self
        predictions = dirwrap.map_classes(self.predictions, class_map, average=True)
        return self._replace(predictions=predictions)

    def harden(self) -> Self:
        """What an API that returns only a class would give."""
        one_hot = np.eye(self.predictions.shape[1], dtype=np.float32)[self.answers]
        return self._replace(predictions=one_hot)


class Task(NamedTuple):
    """Rows to fit a rejector to, and rows to test it on."""

    name: str
    train: Rows
    test: Rows
    outputs: str = "probabilities"

    def harden(self) -> Self:
        return self._replace(train=self.train.harden(), test=self.test.harden(), outputs="hard")

    def draw(self, seed: int, num_labels: int | None = None) -> Rows:
        """A seed's own training rows: all of them with a few labels, or nearly all with theirs.

        The latter are a round number, so that similar tasks share one compilation.
        """
        if num_labels is not None:
            return self.train.hide(seed, num_labels)
        available = len(self.train.labels)
        step = 250 if available > 1000 else 50
        return self.train.sample(seed, (available - 1) // step * step or available)


def read_case(folder: Path | None, name: str) -> Task | None:
    """`cases/NAME.train.npz` and `cases/NAME.test.npz`, if the folder has them."""
    paths = [Path(folder or "", "cases", f"{name}.{part}.npz") for part in ("train", "test")]
    if folder is None or not paths[0].exists():
        return None
    parts = [[np.load(path)[field] for field in Rows._fields] for path in paths]
    hard = parts[0][1].ndim == 1
    count = max(column.max() for part in parts for column in part[1:]) + 1 if hard else 0
    train, test = (
        Rows(np.float32(x), np.eye(count, dtype="f4")[p] if hard else p, labels.astype(int))
        for x, p, labels in parts
    )
    return Task(name, train, test.labelled(), "hard" if hard else "probabilities")


def split(name: str, rows: Rows, is_test: np.ndarray) -> Task:
    """Divide rows by a mask."""
    return Task(name, rows.take(~is_test), rows.take(is_test))


def join(parts: Iterable[Rows]) -> Rows:
    """Stack sets of rows."""
    return Rows(*map(np.concatenate, zip(*parts, strict=True)))
