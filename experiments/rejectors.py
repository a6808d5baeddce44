"""Every rejector by name, behind one cached call. docs/experiments.md shows how to add one."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

import dirwrap
from experiments import baselines
from experiments.baselines import Verdict
from experiments.running import Run
from experiments.task import Rows, Task


class Rejector(NamedTuple):
    """A function of the training rows, the test rows and a seed, and the tasks that it suits."""

    function: Callable[..., Verdict]
    needs_embeddings: bool = False
    needs_probabilities: bool = False
    reads_unlabelled: bool = False
    most_classes: float = np.inf

    def suits(self, task: Task) -> bool:
        return (
            (task.train.embeddings.shape[1] > 0 or not self.needs_embeddings)
            and (task.outputs != "hard" or not self.needs_probabilities)
            and task.train.predictions.shape[1] <= self.most_classes
        )


def fit_wrapper(method: str, train: Rows, seed: int, **options: Any) -> dirwrap.Wrapper:
    """`dirwrap.fit`, through the closed form unless `num_samples` is given."""
    options = {"method": method, "num_samples": None} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dirwrap.UnlabelledClassWarning)  # few labels, on purpose
        return dirwrap.fit(jax.random.key(seed), *train, **options)


def auto(train: Rows, test: Rows, seed: int, method: str = "auto", **options: Any) -> Verdict:
    """A wrapper. The options go to `fit`."""
    wrapper = fit_wrapper(method, train, seed, **options)
    if num_samples := options.get("num_samples"):
        key = jax.random.fold_in(jax.random.key(seed), 1)
        scores = dirwrap.sample_scores(key, wrapper, test.embeddings, test.predictions, num_samples)
    else:
        scores = dirwrap.score(wrapper, test.embeddings, test.predictions)
    fields = scores.uncertainty, scores.error_probability, scores.mean.argmax(axis=1), scores.beta
    return Verdict(*map(np.asarray, (*fields, scores.mean)))


def paper(train: Rows, test: Rows, seed: int, **options: Any) -> Verdict:
    return auto(train, test, seed, "paper", **options)


REJECTORS = {
    "auto": Rejector(auto, reads_unlabelled=True),
    "paper": Rejector(paper, needs_embeddings=True),
    "entropy": Rejector(baselines.entropy, needs_probabilities=True),
    "confidence": Rejector(baselines.confidence, needs_probabilities=True),
    "temperature": Rejector(baselines.temperature, needs_probabilities=True),
    # Its cost grows with the square of the number of classes.
    "probe": Rejector(baselines.probe, most_classes=100),
    "correctness": Rejector(baselines.correctness),
    "neighbours": Rejector(baselines.neighbours, needs_embeddings=True),
    "self_training": Rejector(baselines.self_training, True, True, reads_unlabelled=True),
    "label_spreading": Rejector(baselines.label_spreading, True, True, reads_unlabelled=True),
}
WRAPPERS = ("auto", "paper")
SEMI_SUPERVISED = ("self_training", "label_spreading")


def judge(run: Run, method: str, train: Rows, test: Rows, seed: int, **options: Any) -> Verdict:
    """Fit a rejector to `train`, and apply it to `test`."""
    rejector = REJECTORS[method]
    train = train if rejector.reads_unlabelled else train.labelled()
    return run.cached(rejector.function, of_dirwrap=True)(train, test, seed, **options)


def methods_for(task: Task) -> list[str]:
    """The rejectors that can run on a task."""
    return [name for name, rejector in REJECTORS.items() if rejector.suits(task)]
