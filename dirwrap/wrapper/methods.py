"""The two ways to fit, behind one interface."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from dirwrap import _chunks
from dirwrap._checks import Progress
from dirwrap._jit import wide_jit
from dirwrap._mesh import split_rows, to_host
from dirwrap.metrics.rejection import aurc
from dirwrap.rows.batch import take
from dirwrap.rows.copies import first_by
from dirwrap.rows.scaling import Scaler, fit_scaler
from dirwrap.wrapper.experts import fit_experts
from dirwrap.wrapper.holding_out import TrainingRows, repeats_an_input, snap
from dirwrap.wrapper.inputs import Examples, Inputs, black_box_doubt
from dirwrap.wrapper.model import Answer, Model
from dirwrap.wrapper.networks import AutoNetwork, MethodName, PaperNetwork
from dirwrap.wrapper.scoring import Scores, closed_form_scores, score_inputs
from dirwrap.wrapper.training import Recipe, mean_loss, train

_SAMPLE_ROWS = 16_384  # enough to measure columns and to train a few dozen parameters
_SAMPLE_PROBABILITIES = 2**22
_SIGNIFICANT_GAIN = 3.0  # in log-likelihood: about what the parameters gain on noise
_RANKING_TOLERANCE = 1.05
_COST_OF_MIXING = 6.0


class Options(NamedTuple):
    """The arguments of `fit` that a method needs."""

    answer: Answer
    num_samples: int | None
    epochs: int | None
    penalty: float
    log_floor: float | None
    progress: Progress


class Trained(NamedTuple):
    """A model, the positions of some examples, and its scores on them as if they were new.

    `tied` marks those whose scores have been moved to a level that the model really gives.
    """

    model: Model
    held: np.ndarray
    scores: Scores
    tied: np.ndarray


class Method(NamedTuple):
    """All that `fit` knows of a method. What scoring knows is in its `Network`.

    Attributes:
        train: Fits a model to the examples' `TrainingRows`.
        num_samples: The draws a row that it trains through and reports by default, if any.
        needs_features, needs_floor: Whether it refuses to go without them.
        reads_unmapped: Whether it can find outliers by the black box's own classes.
    """

    train: Callable[[np.random.Generator, Examples, TrainingRows, Options], Trained]
    num_samples: int | None
    needs_features: bool
    needs_floor: bool
    reads_unmapped: bool


def _train_paper(
    rng: np.random.Generator, examples: Examples, usable: TrainingRows, options: Options
) -> Trained:
    """Train with the authors' settings, and keep the epoch that does best on a held-out tenth."""
    ordinary = take(usable, examples.in_distribution[usable.rows])
    outliers = usable.rows[~examples.in_distribution[usable.rows]]
    # A group stands where the shuffle put one fixed row of it. The last always stays to train on.
    place = first_by(ordinary.groups, ordinary.rows)
    limit = min(np.sort(place)[len(place) // 10] + 1, place.max())
    held = np.r_[ordinary.rows[place < limit], outliers[: len(outliers) // 10]]
    rows = usable.rows[~np.isin(usable.rows, held)]
    scaler = _fit_scaler(examples, rows)
    defers = np.zeros(examples.p.shape[1], bool)
    model = Model(PaperNetwork(options.log_floor), options.answer, {}, scaler, None, defers)
    steps = -(-len(rows) // 256)
    recipe = Recipe(options.epochs or 50, steps, 256, 1e-3, options.num_samples, options.penalty)
    test = _scale(scaler, take(examples, held))
    test_loss = functools.partial(mean_loss, batch=test, num_samples=None, penalty=options.penalty)
    model = min(
        train(rng, model, _scale(scaler, take(examples, rows)), recipe, options.progress),
        key=lambda model: float(test_loss(None, model)),
    )
    return Trained(model, held, to_host(_scores(model, test)), np.zeros(len(held), bool))


def _train_auto(
    rng: np.random.Generator, examples: Examples, usable: TrainingRows, options: Options
) -> Trained:
    """Fit the experts to all rows, then train the network on their left-out evidence."""
    assert options.log_floor is not None
    num_classes = examples.p.shape[1]
    size = min(_SAMPLE_ROWS, _SAMPLE_PROBABILITIES // num_classes)
    held, folds = usable.rows[:size], usable.folds[:size]
    scaler = _fit_scaler(examples, usable.rows)
    unscaled = take(examples, held)
    sample = _scale(scaler, unscaled)
    pieces = [
        (fold, *chunk)
        for fold in np.unique(usable.folds).tolist()
        for chunk in _chunks.chunks(usable.rows[usable.folds == fold])
    ]
    chunks = (
        (fold, _scale(scaler, take(examples, rows)), mask)
        for fold, rows, mask in options.progress(pieces)
    )
    experts, evidence = fit_experts(sample, folds, chunks)
    sample = sample._replace(features=evidence)

    network = AutoNetwork(options.log_floor, detects_outliers=not examples.in_distribution.all())
    recipe = Recipe(
        epochs=options.epochs or 30,
        steps_per_epoch=10,
        batch_size=min(512, max(2**16 // num_classes, 64)),
        learning_rate=0.05,
        num_samples=options.num_samples,
        penalty=options.penalty,
        anneal=True,
        prior=AutoNetwork.prior,
    )
    model = Model(network, options.answer, {}, scaler, experts, np.zeros(num_classes, bool))
    *_, model = train(rng, model, sample, recipe, options.progress)

    scores, inputs = to_host(_scores(model, sample)), Inputs(*unscaled[:4])
    if (tied := repeats_an_input(inputs) & (folds < 0)).any():
        scores = snap(scores, tied, score_inputs(model, take(inputs, tied)))
    # Hard predictions have no confidence to fall back on.
    if ((examples.p.max(axis=1) < 1) & (examples.predicted >= 0)).any():
        labels = examples.labels[usable.rows]
        counts = np.bincount(labels[labels >= 0], minlength=num_classes)
        model, scores = _defer(model, sample, scores, counts)
    return Trained(model, held, scores, tied)


METHODS: dict[MethodName, Method] = {
    "auto": Method(_train_auto, None, needs_features=False, needs_floor=True, reads_unmapped=True),
    "paper": Method(
        _train_paper, 1000, needs_features=True, needs_floor=False, reads_unmapped=False
    ),
}


def _defer(
    model: Model, sample: Examples, scores: Scores, label_counts: np.ndarray
) -> tuple[Model, Scores]:
    """Keep the black box for classes with no label, or for all unless the wrapper beats it."""
    unchanged = model.replace(defers=np.ones(len(label_counts), bool))
    theirs = to_host(_scores(unchanged, sample))
    # Exclude each row's own label when checking whether its predicted class has labels. Otherwise
    # the check leaks whether the row is right.
    predicted = sample.p.argmax(axis=1)
    deferred = label_counts[predicted] == (sample.labels == predicted)
    ours = jax.tree.map(lambda kept, new: np.where(deferred, kept.T, new.T).T, theirs, scores)
    # Mixing calibrated rows with untouched ones spoils a ranking by more than few labels can show.
    tolerance = _RANKING_TOLERANCE - _COST_OF_MIXING * deferred.mean() / np.sqrt(len(deferred))
    if _beats_black_box(sample, ours, tolerance):
        return model.replace(defers=label_counts == 0), ours
    return unchanged, theirs


def _beats_black_box(examples: Examples, scores: Scores, tolerance: float) -> bool:
    """Whether the wrapper explains the labels clearly better, and ranks the errors no worse."""
    rows = np.flatnonzero(examples.in_distribution & (examples.predicted >= 0))
    p, mean, labels = examples.p[rows], np.asarray(scores.mean)[rows], examples.labels[rows]
    at_label = (np.arange(len(rows)), labels)
    gain = np.log((mean[at_label] + 1e-12) / (p[at_label] + 1e-12)).sum()
    if gain < _SIGNIFICANT_GAIN:
        return False
    ours = aurc(scores.error_probability[rows], scores.answer[rows] == labels)
    predicted = examples.predicted[rows]
    theirs = aurc(black_box_doubt(p, predicted), predicted == labels)
    return ours <= tolerance * theirs


def _fit_scaler(examples: Examples, rows: np.ndarray) -> Scaler:
    # Distant outliers would squeeze the ordinary rows together.
    return fit_scaler(examples.features[rows[examples.in_distribution[rows]][:_SAMPLE_ROWS]])


def _scale(scaler: Scaler, examples: Examples) -> Examples:
    return examples._replace(features=_apply_scaler(scaler, examples.features))


@jax.jit
def _apply_scaler(scaler: Scaler, features: Array) -> Array:
    return scaler(split_rows(features))


@wide_jit()
def _scores(model: Model, examples: Examples) -> Scores:
    parameters = model.apply(examples.features, examples.p)
    return closed_form_scores(model, parameters, examples.p, examples.predicted)
