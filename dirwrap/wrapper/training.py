"""What `fit` gives to a method, and gets back."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from dirwrap._checks import Progress
from dirwrap.wrapper.holding_out import TrainingRows
from dirwrap.wrapper.inputs import Examples, Inputs
from dirwrap.wrapper.model import Answer, Model
from dirwrap.wrapper.scoring import Scores


class Options(NamedTuple):
    """The arguments of `fit` that a method needs."""

    answer: Answer
    num_samples: int | None
    epochs: int | None
    penalty: float
    log_floor: float | None
    progress: Progress


class Trained(NamedTuple):
    """The result of training.

    Attributes:
        model: The fitted model.
        held: The positions of some examples.
        scores: The model's scores of those examples, as if it had not been fitted to them.
        tied: Which of them repeat another row's inputs; see `holding_out.snap`.
    """

    model: Model
    held: np.ndarray
    scores: Scores
    tied: np.ndarray


class Method(NamedTuple):
    """All that `fit` knows of a method. What scoring knows is in its `Model`.

    Attributes:
        train: Fits a model to the examples' `TrainingRows`, and to some unlabelled rows.
        most_unlabelled: How many of those it reads, given the number of classes. A method that
            reads none needs labels.
        num_samples: The draws a row that it trains through and reports by default, if any.
        needs_features: Whether it refuses to go without them.
        reads_unmapped: Whether it can find outliers by the black box's own classes.
    """

    train: Callable[[np.random.Generator, Examples, TrainingRows, Inputs, Options], Trained]
    most_unlabelled: Callable[[int], int]
    num_samples: int | None
    needs_features: bool
    reads_unmapped: bool
