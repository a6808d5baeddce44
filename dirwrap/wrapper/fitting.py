"""`fit`: check the training rows, and hand them to a method."""

import warnings
from typing import Literal

import jax
import numpy as np
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Progress, Values
from dirwrap._mesh import to_host, using_mesh
from dirwrap.rows.batch import Batch, from_arrays, join, take
from dirwrap.rows.class_map import class_weights, map_output
from dirwrap.rows.copies import find_copies, is_first
from dirwrap.rows.labelled import Labelled, labelled_rows
from dirwrap.rows.memory import remember
from dirwrap.sampling.api import PAPER_LOG_FLOOR
from dirwrap.wrapper.holding_out import training_rows
from dirwrap.wrapper.inputs import Examples, batch_inputs, black_box_doubt
from dirwrap.wrapper.methods import METHODS, Options, Trained
from dirwrap.wrapper.model import ANSWERS, Answer, Wrapper
from dirwrap.wrapper.networks import MethodName
from dirwrap.wrapper.record import HeldOut, Record
from dirwrap.wrapper.summarising import with_reference

MAX_FITTED_CLASSES = 5000


class UnlabelledClassWarning(UserWarning):
    """Some classes have no training label."""


def fit(
    key: Array,
    embeddings: Values | None,
    predictions: Values,
    labels: Values,
    *,
    method: MethodName = "auto",
    num_classes: int | None = None,
    groups: Values | None = None,
    ids: Values | None = None,
    ood: tuple[Values | None, Values] | None = None,
    class_map: Values | None = None,
    average: bool = False,
    answer: Answer = "prediction",
    num_samples: int | Literal["default"] | None = "default",
    epochs: int | None = None,
    penalty: float = 0.01,
    log_floor: float | None = PAPER_LOG_FLOOR,
    progress: Progress = iter,
) -> Wrapper:
    """Learn how far to trust a black box on each row, by minimising `wrapper_loss`.

    Copies and near copies of a row are found, and count once.

    Args:
        key: A JAX random key.
        embeddings: `[N, D]` features of the inputs, or `None` to learn from the predictions alone.
        predictions: The black box's `[N, C]` probabilities, or its `[N]` classes.
        labels: `[N]` true classes. Rows with -1 are skipped.
        method: `"auto"` learns β and where floored draws land, and keeps the black box as it is
            unless that does better. `"paper"` is Mena et al.'s, which learns β alone.
        num_classes: `C`. With hard predictions the default is the largest class seen, plus one.
        groups: `[N]` names. Rows with one name, such as one customer's, are held out together.
        ids: `[N]` names. Rows with one name are the same row, here and in `certify`.
        ood: Embeddings and predictions of out-of-distribution rows, which should be rejected.
        class_map, average: As in `map_classes`. The wrapper applies the map when it scores. With
            `ood`, it also learns which of the black box's own classes mark an outlier.
        answer: Judge the black box's `"prediction"`, or the wrapper's own `"suggestion"`.
        num_samples: Train through this many draws, or through the closed form if `None`. The
            default is 1000 for `"paper"` and the closed form for `"auto"`.
        epochs: The default is 50 for `"paper"`, and 30 short ones for `"auto"`.
        penalty: The weight λ of β in the loss.
        log_floor: The level of the floor. `"paper"` also takes `None`, and then learns nothing.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Example:
        >>> import dirwrap
        >>> train, test = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> held_out = fit(jax.random.key(1), *train).held_out
        >>> print(held_out.suggestion_correct.mean() > held_out.prediction_correct.mean())
        True
    """
    options = read_options(method, answer, num_samples, epochs, penalty, log_floor, progress)
    if ood is not None and len(ood) != 2:
        raise InputError(f"ood has {len(ood)} parts; give the pair (embeddings, predictions).")
    given, ood = to_host(((embeddings, predictions, labels), ood))
    weights = None
    if class_map is not None:
        weights = class_weights(class_map, num_classes=num_classes, average=average)
    elif num_classes is None and np.ndim(predictions) == 1:
        num_classes = _count_classes(*given[1:], ood)
    batch = from_arrays(*given, num_classes=num_classes, class_map=weights, ids=ids, groups=groups)
    num_classes = num_classes or np.shape(predictions if weights is None else weights)[1]
    if num_classes > MAX_FITTED_CLASSES:
        raise InputError(
            f"There are {num_classes} classes; map them to {MAX_FITTED_CLASSES} or fewer."
        )
    outliers = None
    if ood is not None:
        outliers = from_arrays(*ood, num_classes=num_classes, class_map=weights, prefix="ood ")
    with using_mesh(embeddings, predictions):
        rows = labelled_rows(batch, weights)
        wrapper = fit_rows(key, rows, outliers, weights, num_classes, method, options)
        wrapper = with_reference(wrapper, batch, rows)
    if not wrapper.label_counts.all():
        missing = ", ".join(map(str, np.flatnonzero(wrapper.label_counts == 0)))
        message = f"These classes have no label, so nothing is learned of them: {missing}."
        warnings.warn(message, UnlabelledClassWarning, stacklevel=2)
    return wrapper


def read_options(
    method: MethodName,
    answer: Answer,
    num_samples: int | Literal["default"] | None,
    epochs: int | None = None,
    penalty: float = 0.01,
    log_floor: float | None = PAPER_LOG_FLOOR,
    progress: Progress = iter,
) -> Options:
    """Check those arguments of `fit`."""
    _checks.one_of("method", method, list(METHODS))
    _checks.one_of("answer", answer, ANSWERS)
    if num_samples == "default":
        num_samples = METHODS[method].num_samples
    if epochs is not None and epochs < 1:
        raise InputError(f"epochs is {epochs}; use 1 or more.")
    if not 0 <= penalty < np.inf:
        raise InputError(f"penalty is {penalty}; use a finite number from 0 up.")
    if METHODS[method].needs_floor if log_floor is None else not -np.inf < log_floor < 0:
        raise InputError(f"log_floor is {log_floor}; give method {method!r} a negative number.")
    return Options(answer, num_samples, epochs, penalty, log_floor, progress)


def fit_rows(
    key: Array,
    rows: Labelled,
    outliers: Batch | None,
    class_map: np.ndarray | None,
    num_classes: int,
    method: MethodName,
    options: Options,
) -> Wrapper:
    """`fit`, for rows that have been checked."""
    batch, originals, groups = rows.batch, rows.copies.originals, rows.group_firsts()
    if batch.size < 2:
        raise InputError(f"labels has {batch.size} known classes; label at least two rows.")
    if len(np.unique(groups[originals])) < 2:
        raise InputError("The labelled rows are all copies or in one group; label others too.")
    if METHODS[method].needs_features and not batch.features.shape[1]:
        raise InputError(f"The method {method!r} reads embeddings alone; give some, or use 'auto'.")
    if outliers is not None:
        if (found := outliers.features.shape[1]) != (width := batch.features.shape[1]):
            raise InputError(
                f"ood embeddings has {found} columns, but the training rows have {width}; embed "
                "all rows in the same way."
            )
        theirs = find_copies(outliers, map_output(outliers.output, class_map)).originals
        originals = np.r_[originals, batch.size + theirs]
        groups = np.r_[groups, batch.size + np.arange(outliers.size)]
        batch = join([batch, outliers])
    # The black box may know outliers as classes that the map drops or merges. A lone confidence
    # belongs to the mapped class, and says nothing of them.
    unmapped = (
        METHODS[method].reads_unmapped
        and outliers is not None
        and batch.output.probabilities is not None
        and batch.output.probabilities.shape[1] <= MAX_FITTED_CLASSES
    )
    inputs = batch_inputs(batch, class_map, num_classes, unmapped)
    examples = Examples(*inputs, batch.labels, batch.labels >= 0)

    rng = np.random.default_rng(np.asarray(jax.random.bits(key, (4,), np.uint32)))
    usable = training_rows(rng, originals, groups, batch.labels)
    trained = to_host(METHODS[method].train(rng, examples, usable, options))
    labels = batch.labels[usable.rows]
    label_counts = np.bincount(labels[labels >= 0], minlength=num_classes)
    record = Record(label_counts, _held_out(rows, examples, trained), remember(rows))
    # On no particular device, the model can score on any.
    return Wrapper(jax.device_put(trained.model), record, class_map)


def _held_out(rows: Labelled, examples: Examples, trained: Trained) -> HeldOut:
    counted = np.isin(trained.held, np.flatnonzero(is_first(rows.copies.originals)))
    held, scores, tied = take(trained[1:], counted)
    p, predicted, labels = take((examples.p, examples.predicted, examples.labels), held)
    return HeldOut(
        rows=rows.positions[held],
        uncertainty=np.asarray(scores.uncertainty),
        black_box_uncertainty=black_box_doubt(p, predicted),
        prediction_correct=predicted == labels,
        suggestion_correct=np.argmax(scores.mean, axis=1) == labels,
        tied=tied,
        random=rows.random[held],
    )


def _count_classes(
    predictions: Values, labels: Values, ood: tuple[Values | None, Values] | None
) -> int:
    seen = [
        _checks.classes("predictions", predictions, None),
        _checks.classes("labels", labels, None, unknown=True),
    ]
    if ood is not None and np.ndim(ood[1]) == 1:
        seen.append(_checks.classes("ood predictions", ood[1], None))
    return int(np.concatenate(seen).max(initial=1)) + 1
