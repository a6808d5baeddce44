"""Every rejector by name, behind one cached call."""

import warnings
from typing import Any

import jax
import numpy as np

import dirwrap
from experiments import baselines
from experiments.baselines import Verdict
from experiments.running import Run
from experiments.task import Rows, Task

WRAPPERS = ("auto", "paper")
BASELINES = ("entropy", "confidence", "probe", "correctness", "neighbours")
SEMI_SUPERVISED = ("self_training", "label_spreading")
_MAX_PROBE_CLASSES = 100  # its cost grows with the square of the number of classes


def judge(run: Run, method: str, train: Rows, test: Rows, seed: int, **options: Any) -> Verdict:
    """Fit a wrapper or a baseline to `train`, and apply it to `test`. Options go to `fit`."""
    if method in WRAPPERS:
        return run.cached(_wrapper_verdict, of_dirwrap=True)(method, train, test, seed, options)
    train = train if method in SEMI_SUPERVISED else train.labelled()
    return run.cached(getattr(baselines, method))(train, test)


def methods_for(task: Task) -> list[str]:
    """The rejectors that can run on a task."""
    unfit = set()
    if not task.train.embeddings.shape[1]:
        unfit |= {"paper", "neighbours"}
    if task.outputs == "hard":
        unfit |= {"entropy", "confidence"}
    if task.train.predictions.shape[1] > _MAX_PROBE_CLASSES:
        unfit |= {"probe"}
    return [method for method in (*WRAPPERS, *BASELINES) if method not in unfit]


def fit_wrapper(method: str, train: Rows, seed: int, **options: Any) -> dirwrap.Wrapper:
    """`dirwrap.fit`, through the closed form unless `num_samples` is given."""
    options = {"method": method, "num_samples": None} | options
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dirwrap.UnlabelledClassWarning)  # few labels, on purpose
        return dirwrap.fit(jax.random.key(seed), *train, **options)


def _wrapper_verdict(
    method: str, train: Rows, test: Rows, seed: int, options: dict[str, Any]
) -> Verdict:
    wrapper = fit_wrapper(method, train, seed, **options)
    if num_samples := options.get("num_samples"):
        key = jax.random.fold_in(jax.random.key(seed), 1)
        scores = dirwrap.sample_scores(key, wrapper, test.embeddings, test.predictions, num_samples)
    else:
        scores = dirwrap.score(wrapper, test.embeddings, test.predictions)
    fields = scores.uncertainty, scores.error_probability, scores.mean.argmax(axis=1), scores.beta
    return Verdict(*map(np.asarray, (*fields, scores.mean)))
