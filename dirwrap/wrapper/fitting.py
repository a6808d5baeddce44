"""`fit`: check the training rows, and hand them to a method."""

import warnings
from typing import Literal

import jax
import numpy as np
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Progress, Values
from dirwrap._keys import host_generator
from dirwrap._mesh import to_host, using_mesh
from dirwrap.rows.batch import Batch, from_arrays, join, take
from dirwrap.rows.class_map import class_weights, map_output
from dirwrap.rows.copies import find_copies, is_first
from dirwrap.rows.labelled import Labelled, labelled_rows
from dirwrap.rows.memory import remember
from dirwrap.sampling.api import PAPER_LOG_FLOOR
from dirwrap.wrapper.holding_out import training_rows
from dirwrap.wrapper.inputs import Examples, batch_inputs, black_box_doubt
from dirwrap.wrapper.methods import METHODS
from dirwrap.wrapper.model import ANSWERS, Answer, MethodName, Wrapper
from dirwrap.wrapper.record import HeldOut, Record
from dirwrap.wrapper.summarising import with_reference
from dirwrap.wrapper.training import Options, Trained

MAX_FITTED_CLASSES = 5000


class UnlabelledClassWarning(UserWarning):
    """Some classes, or all, have no training label, so their error probabilities are unchecked."""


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
    """Learn how likely a black box is to be wrong on each row, from its outputs and any labels.

    The default method needs no labels, and gets better with each one. Copies and near copies of a
    row are found, and count once. docs/method.md describes both methods.

    Args:
        key: A JAX random key.
        embeddings: `[N, D]` features of the inputs, or `None` to learn from the predictions alone.
        predictions: The black box's `[N, C]` probabilities, or its `[N]` class numbers.
        labels: `[N]` true class numbers, with -1 where unknown. `"auto"` also learns from up to
            32,768 rows without a label, so all may be -1.
        method: `"auto"` learns its own class probabilities for each row, and β is the evidence
            behind them. `"paper"` keeps the black box's probabilities, and learns only β.
        num_classes: `C`. If the predictions are class numbers, the default is the largest class
            seen, plus one.
        groups: `[N]` names. Rows with the same name, such as one customer's, are held out together.
        ids: `[N]` names. Rows with the same name are the same row, here and in `certify`.
        ood: The embeddings and predictions of out-of-distribution rows. The wrapper learns to
            reject rows like them.
        class_map: If the black box has other classes than the labels, the label's class for each
            of the black box's, with -1 for none; or a matrix of weights between the two. The
            wrapper keeps the map, and applies it when it scores. With `ood`, it also learns which
            of the black box's own classes mark an outlier.
        average: Give a mapped class the mean of its members' probabilities, in place of their sum.
        answer: Which class the scores judge: the black box's `"prediction"`, or the wrapper's own
            `"suggestion"`.
        num_samples: For `"paper"` only: the draws a row that it trains through, 1000 by default.
            `None` trains through the closed form.
        epochs: For `"paper"` only: the passes over the rows, 50 by default.
        penalty: For `"paper"` only: the weight λ of β in `wrapper_loss`.
        log_floor: For `"paper"` only: the logarithm of the smallest gamma variate. With `None`
            there is no floor, and β has no effect.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        A `Wrapper` to give to `score`. Its `held_out` estimates how well it does on new rows.

    Warns:
        UnlabelledClassWarning: If some class has no label.

    References:
        Mena, Pujol and Vitrià, "Uncertainty-Based Rejection Wrappers for Black-Box Classifiers",
        IEEE Access, 2020.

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
        chosen = choose_unlabelled(batch.labels < 0, method, num_classes)
        wrapper = fit_rows(
            key, rows, outliers, weights, num_classes, method, options, take(batch, chosen)
        )
        wrapper = with_reference(wrapper, batch, rows)
    if not (counts := wrapper.label_counts).all():
        missing = np.flatnonzero(counts == 0)
        named = ", ".join(map(str, missing[:5])) + ", ..." * (len(missing) > 5)
        subject = f"{len(missing)} of {len(counts)} classes have no label ({named})"
        message = f"{subject}, so their" if counts.any() else "No row has a label, so the"
        warnings.warn(f"{message} error probabilities are unchecked.", UnlabelledClassWarning, 2)
    return wrapper


def choose_unlabelled(candidates: np.ndarray, method: MethodName, num_classes: int) -> np.ndarray:
    """A mask of as many random `candidates` as the method will read."""
    rows = np.random.default_rng(0).permutation(np.flatnonzero(candidates))
    chosen = np.zeros_like(candidates)
    chosen[rows[: METHODS[method].most_unlabelled(num_classes)]] = True
    return chosen


def read_options(
    method: MethodName,
    answer: Answer,
    num_samples: int | Literal["default"] | None,
    epochs: int | None = None,
    penalty: float = 0.01,
    log_floor: float | None = PAPER_LOG_FLOOR,
    progress: Progress = iter,
) -> Options:
    """Check the arguments of `fit` that go to the method, and fill in their defaults."""
    _checks.one_of("method", method, list(METHODS))
    _checks.one_of("answer", answer, ANSWERS)
    if num_samples == "default":
        num_samples = METHODS[method].num_samples
    if epochs is not None and epochs < 1:
        raise InputError(f"epochs is {epochs}; use 1 or more.")
    if not 0 <= penalty < np.inf:
        raise InputError(f"penalty is {penalty}; use a finite number from 0 up.")
    if log_floor is not None and not -np.inf < log_floor < 0:
        raise InputError(f"log_floor is {log_floor}; use a negative number, or None.")
    return Options(answer, num_samples, epochs, penalty, log_floor, progress)


def fit_rows(
    key: Array,
    rows: Labelled,
    outliers: Batch | None,
    class_map: np.ndarray | None,
    num_classes: int,
    method: MethodName,
    options: Options,
    unlabelled: Batch | None = None,
) -> Wrapper:
    """`fit`, for rows that have been checked. The labels of `unlabelled` rows are not read."""
    batch, originals, groups = rows.batch, rows.copies.originals, rows.group_firsts()
    unlabelled = take(batch, slice(0)) if unlabelled is None else unlabelled
    if not METHODS[method].most_unlabelled(num_classes) and batch.size < 2:
        raise InputError(f"The method {method!r} needs two labelled rows; add some, or use 'auto'.")
    if batch.size + unlabelled.size < 2:
        raise InputError(f"There are {batch.size + unlabelled.size} rows; give at least two.")
    if batch.size > 1 and len(np.unique(groups[originals])) < 2:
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
    # The black box may know an outlier as a class that the map drops or merges, so the model reads
    # its own classes too. That needs full probabilities: a single confidence says nothing of them.
    unmapped = (
        METHODS[method].reads_unmapped
        and outliers is not None
        and batch.output.probabilities is not None
        and batch.output.probabilities.shape[1] <= MAX_FITTED_CLASSES
    )
    inputs = batch_inputs(batch, class_map, num_classes, unmapped)
    examples = Examples(*inputs, batch.labels, batch.labels >= 0)

    rng = host_generator(key)
    usable = training_rows(rng, originals, groups, batch.labels)
    others = batch_inputs(unlabelled, class_map, num_classes, unmapped)
    trained = to_host(METHODS[method].train(rng, examples, usable, others, options))
    labels = batch.labels[usable.rows]
    label_counts = np.bincount(labels[labels >= 0], minlength=num_classes)
    record = Record(label_counts, _held_out(rows, examples, trained), remember(rows))
    # On no particular device, the model can score on any.
    return Wrapper(jax.device_put(trained.model), record, class_map)


def fit_default(
    key: Array,
    rows: Labelled,
    unlabelled: Batch,
    class_map: np.ndarray | None,
    num_classes: int,
    progress: Progress,
) -> Wrapper:
    """`fit_rows` with every default, for workflows that need a wrapper only along the way."""
    options = read_options("auto", "prediction", None, progress=progress)
    return fit_rows(key, rows, None, class_map, num_classes, "auto", options, unlabelled)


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
        mean=np.asarray(scores.mean),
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
