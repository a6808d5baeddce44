"""Fit the student to all rows, then the calibration, the corrections and the head to the labels."""

import jax
import numpy as np

from dirwrap._checks import Progress
from dirwrap._mesh import to_host
from dirwrap.rows.batch import join, take
from dirwrap.rows.copies import is_distinct
from dirwrap.rows.scaling import fit_scaler
from dirwrap.wrapper.auto import corrections
from dirwrap.wrapper.auto.arithmetic import Matrix, softmax
from dirwrap.wrapper.auto.head import SEGMENTS, Head, fit_edges, fit_head
from dirwrap.wrapper.auto.kernel import fit_kernel
from dirwrap.wrapper.auto.model import AutoModel, unit_rows
from dirwrap.wrapper.auto.outliers import Signs, fit_detector, flatten
from dirwrap.wrapper.auto.student import fit_student
from dirwrap.wrapper.dirichlet import Layer
from dirwrap.wrapper.holding_out import TrainingRows, repeats_an_input, snap
from dirwrap.wrapper.inputs import Examples, Inputs
from dirwrap.wrapper.model import Answer
from dirwrap.wrapper.scoring import layer_scores, score_inputs
from dirwrap.wrapper.training import Options, Trained

# Limits on rows, and on rows times classes. Beyond them, more rows would change little.
_STUDENT_LIMITS = 32_768, 2**25
_HEAD_LIMITS = 16_384, 2**21
_PIECE_LIMITS = 4096, 2**23
_SCALER_ROWS = 8192
_HEAD_FREEDOM = 4  # about how many of the head's weights bear on any one row


def most_student_rows(num_classes: int) -> int:
    """How many rows the student reads. Of a longer table it takes a random sample."""
    return _limit(_STUDENT_LIMITS, num_classes)


def train(
    rng: np.random.Generator,
    examples: Examples,
    usable: TrainingRows,
    unlabelled: Inputs,
    options: Options,
) -> Trained:
    """Fit to `usable` examples and `unlabelled` rows, and score a sample of the former as new."""
    inputs, num_classes = Inputs(*examples[:4]), examples.p.shape[1]
    labelled = take(usable, examples.in_distribution[usable.rows])
    model, pool = _teach(
        rng,
        take(inputs, labelled.rows[: most_student_rows(num_classes)]),
        unlabelled,
        options.answer,
    )
    held, folds = take((labelled.rows, labelled.folds), slice(_limit(_HEAD_LIMITS, num_classes)))
    sample, q = take(inputs, held), examples.p[:0]
    if len(held):
        model, q = _learn_labels(model, examples, labelled, len(held), options.progress)
    # No held-out figure depends on β.
    layer = Layer(np.ones(len(held), np.float32), q)  # type: ignore[arg-type]
    if len(outliers := usable.rows[~examples.in_distribution[usable.rows]]):
        model, logits = _learn_outliers(rng, model, sample, folds, pool, take(inputs, outliers))
        layer = Layer(layer.beta, to_host(flatten(q, logits)), outlier_logit=logits)

    model = jax.tree.map(_as_stored, model)
    scores = layer_scores(model, layer, sample.predicted)
    if (tied := repeats_an_input(sample) & (folds < 0)).any():
        scores = snap(scores, tied, score_inputs(model, take(sample, tied)))
    return Trained(model, held, scores, tied)


def _teach(
    rng: np.random.Generator, labelled: Inputs, unlabelled: Inputs, answer: Answer
) -> tuple[AutoModel, Inputs]:
    """The model that needs no label, and the distinct unlabelled rows that it was fitted to."""
    count, num_classes = labelled.p.shape
    order = rng.permutation(count + len(unlabelled.p))[: most_student_rows(num_classes)]
    seen = take(join([labelled, unlabelled]), order)
    # The labelled rows are distinct already.
    distinct = is_distinct(seen.features) if len(unlabelled.p) else np.ones(len(order), bool)
    pool = take(seen, distinct)
    scaler = fit_scaler(pool.features[:_SCALER_ROWS])
    seen_x = unit_rows(scaler, seen.features)
    x = take(seen_x, distinct)
    student = fit_student(rng, x, pool.p, seen_x)
    head = Head(
        slopes=np.ones(SEGMENTS, np.float32),
        answer_bias=np.float32(0),
        spread=np.float32(1),
        box_weight=np.float32(student.box_weight),
        student_weight=np.float32(student.weight),
        class_bias=student.weight * student.bias,
        correction_weights=corrections.prior_weights(num_classes),
    )
    model = AutoModel(
        answer=answer,
        num_classes=num_classes,
        scaler=scaler,
        student=student,
        kernel=fit_kernel(x, num_classes),
        edges=fit_edges(pool.p),
        calibration=head,
        head=head,
        shared_variance=1.0,
    )
    return model, take(seen, distinct & (order >= count))


def _learn_labels(
    model: AutoModel, examples: Examples, labelled: TrainingRows, size: int, progress: Progress
) -> tuple[AutoModel, Matrix]:
    """Also give the probabilities of the first `size` rows, as if each had been left out."""
    sample = take(examples, labelled.rows[:size])
    x = model.embed(sample.features)
    opinions, _ = model.read(x, sample.p)
    # Corrections of 0, rather than none, let both heads share one compilation.
    none = (np.zeros_like(sample.p),) * len(model.head.correction_weights)
    calibration = fit_head(model.head, opinions, none, sample.labels)

    def read(rows: np.ndarray) -> corrections.Rows:
        x = model.embed(examples.features[rows])
        opinions, _ = model.read(x, examples.p[rows])
        q = softmax(calibration(opinions))
        return corrections.Rows(x, opinions.top, q, examples.labels[rows])

    length = _limit(_PIECE_LIMITS, model.num_classes)
    pieces = [
        (fold, rows[start : start + length])
        for fold in np.unique(labelled.folds).tolist()
        for rows in [labelled.rows[labelled.folds == fold]]
        for start in range(0, len(rows), length)
    ]
    fitted, left_out = corrections.fit_corrections(
        model.kernel,
        corrections.Rows(x, opinions.top, softmax(calibration(opinions)), sample.labels),
        labelled.folds[:size],
        ((fold, read(rows)) for fold, rows in progress(pieces)),
    )
    head = fit_head(model.head, opinions, left_out, sample.labels)
    independent = len(np.unique(labelled.groups[:size]))
    variance = _HEAD_FREEDOM / (_HEAD_FREEDOM + independent)
    model = model.replace(
        calibration=calibration, corrections=fitted, head=head, shared_variance=variance
    )
    return model, softmax(head(opinions, left_out))


def _learn_outliers(
    rng: np.random.Generator,
    model: AutoModel,
    held: Inputs,
    folds: np.ndarray,
    unlabelled: Inputs,
    outliers: Inputs,
) -> tuple[AutoModel, Matrix]:
    """Also give the logits of the `held` rows, as if each had been left out."""
    most = _limit(_HEAD_LIMITS, model.num_classes)
    inliers = join([held, take(unlabelled, slice(most - len(folds)))])
    rows = join([inliers, take(outliers, slice(most))])
    order = rng.permutation(len(rows.p))
    rows, folds = take((rows, np.r_[folds, np.full(len(order) - len(folds), -1)]), order)
    x = model.embed(rows.features)
    opinions, novelty = model.read(x, rows.p)
    signs = Signs(model.kernel(x), np.hstack([rows.p, rows.unmapped]), novelty, opinions.student)
    q, _ = model.probabilities(x, opinions)
    inside = order < len(inliers.p)
    detector, logits = fit_detector(signs, q, inside, folds, model.kernel.precision())
    return model.replace(detector=detector), logits[np.argsort(order)[: len(held.p)]]


def _limit(limits: tuple[int, int], num_classes: int) -> int:
    return min(limits[0], limits[1] // num_classes)


def _as_stored(leaf: np.ndarray | float) -> np.ndarray:
    array = np.asarray(leaf, order="C")
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
