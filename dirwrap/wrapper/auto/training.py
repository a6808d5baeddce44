"""Fit the student to all rows, then the calibration, the corrections and the head to the labels."""

import jax
import numpy as np

from dirwrap._checks import Progress
from dirwrap._mesh import to_host
from dirwrap.rows.batch import join, take
from dirwrap.rows.copies import is_distinct
from dirwrap.rows.scaling import fit_scaler
from dirwrap.wrapper.auto.arithmetic import Matrix
from dirwrap.wrapper.auto.centroids import Centroids, add_labels
from dirwrap.wrapper.auto.corrections import CalibratedRows, fit_corrections, prior_weights
from dirwrap.wrapper.auto.head import SEGMENTS, Head, fit_edges, fit_head
from dirwrap.wrapper.auto.kernel import fit_kernel
from dirwrap.wrapper.auto.model import AutoModel, unit_rows
from dirwrap.wrapper.auto.outliers import Signs, fit_detector, flatten
from dirwrap.wrapper.auto.student import Student, fit_student
from dirwrap.wrapper.dirichlet import Layer
from dirwrap.wrapper.holding_out import TrainingRows, repeats_an_input, snap
from dirwrap.wrapper.inputs import Examples, Inputs
from dirwrap.wrapper.model import Answer
from dirwrap.wrapper.scoring import layer_scores, score_inputs
from dirwrap.wrapper.training import Options, Trained

# Each pair limits the rows, and the rows times the classes. More rows would change little.
_STUDENT_LIMITS = 32_768, 2**25
_HEAD_LIMITS = 16_384, 2**21
_PIECE_LIMITS = 4096, 2**23
_SCALER_ROWS = 8192
_SPREAD_ROWS = 1024  # enough to measure a standard deviation
_HEAD_FREEDOM = 4  # about how many of the head's weights bear on any one row
_CENTROID_ODDS = 0.2  # before any label, with many classes and a fully trusted student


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
    """Fit to the `usable` examples and the `unlabelled` rows.

    The result also scores a sample of the examples, each as if its label had been left out.
    """
    inputs, num_classes = Inputs(*examples[:4]), examples.p.shape[1]
    labelled = take(usable, examples.in_distribution[usable.rows])
    model, others = _learn_without_labels(
        rng,
        take(inputs, labelled.rows[: most_student_rows(num_classes)]),
        unlabelled,
        options.answer,
    )
    held, folds = take((labelled.rows, labelled.folds), slice(_limit(_HEAD_LIMITS, num_classes)))
    sample, q = take(inputs, held), examples.p[:0]
    if len(held):
        model, q = _learn_labels(model, examples, labelled, len(held), options.progress)
    # No held-out figure depends on β, so any value will do.
    layer = Layer(np.ones(len(held), np.float32), q)  # type: ignore[arg-type]
    if len(outliers := usable.rows[~examples.in_distribution[usable.rows]]):
        model, logits = _learn_outliers(rng, model, sample, folds, others, take(inputs, outliers))
        layer = Layer(layer.beta, to_host(flatten(q, logits)), outlier_logit=logits)

    model = jax.tree.map(_as_stored, model)
    scores = layer_scores(model, layer, sample.predicted)
    if (tied := repeats_an_input(sample) & (folds < 0)).any():
        scores = snap(scores, tied, score_inputs(model, take(sample, tied)))
    return Trained(model, held, scores, tied)


def _learn_without_labels(
    rng: np.random.Generator, labelled: Inputs, unlabelled: Inputs, answer: Answer
) -> tuple[AutoModel, Inputs]:
    """The model that needs no label, and the distinct unlabelled rows that it was fitted to."""
    count, num_classes = labelled.p.shape
    order = rng.permutation(count + len(unlabelled.p))[: most_student_rows(num_classes)]
    seen = take(join([labelled, unlabelled]), order)
    # The labelled rows are distinct already.
    distinct = is_distinct(seen.features) if len(unlabelled.p) else np.ones(len(order), bool)
    features, p = take((seen.features, seen.p), distinct)
    scaler = fit_scaler(features[:_SCALER_ROWS])
    seen_x = unit_rows(scaler, seen.features)
    x = take(seen_x, distinct)
    student, memberships = fit_student(rng, x, p, seen_x)
    centroids = Centroids.of(x, memberships)
    head = _prior_head(student, centroids, x[:_SPREAD_ROWS], p[:_SPREAD_ROWS])
    model = AutoModel(
        answer=answer,
        num_classes=num_classes,
        scaler=scaler,
        student=student,
        centroids=centroids,
        kernel=fit_kernel(x, num_classes),
        edges=fit_edges(p),
        calibration=head,
        head=head,
        shared_variance=1.0,
    )
    return model, take(seen, distinct & (order >= count))


def _prior_head(student: Student, centroids: Centroids, x: np.ndarray, p: np.ndarray) -> Head:
    """The head before any label is read, which is also the centre of its prior."""
    num_classes, output = p.shape[1], student(x, p)
    # The centroids guard against merging two classes, which needs a third class to exist. They
    # come from the student, so they are trusted only as far as it is.
    trust = student.weight / (student.weight + student.box_weight)
    odds = _CENTROID_ODDS * (1 - 2 / num_classes) * trust
    # Their logits start with the same spread as the student's.
    spread = student.weight * output.logits.std()
    return Head(
        slopes=np.ones(SEGMENTS, np.float32),
        answer_bias=np.float32(0),
        spread=np.float32(1),
        box_weight=np.float32(student.box_weight),
        student_weight=np.float32(student.weight),
        class_bias=student.weight * student.bias,
        correction_weights=prior_weights(num_classes),
        centroid_odds=np.float32(odds),
        centroid_sharpness=np.float32(spread / (centroids(x, output.memberships).std() + 1e-9)),
    )


def _learn_labels(
    model: AutoModel, examples: Examples, labelled: TrainingRows, size: int, progress: Progress
) -> tuple[AutoModel, Matrix]:
    """The model with labels, and `q` for the first `size` rows as if each had been left out."""
    sample, folds = take(examples, labelled.rows[:size]), labelled.folds[:size]
    x = model.embed(sample.features)
    opinions, output = model.read(x, sample.p)
    # Turning the other parts off with zeros lets both heads share one compilation.
    zeros = (np.zeros_like(sample.p),) * len(model.head.correction_weights)
    prior = model.head._replace(centroid_odds=np.float32(0))
    model = model.replace(calibration=fit_head(prior, opinions, zeros, sample.labels))

    def embed(rows: np.ndarray) -> np.ndarray:
        return model.embed(examples.features[rows])

    def read(rows: np.ndarray) -> CalibratedRows:
        opinions, _ = model.read(x := embed(rows), examples.p[rows])
        return CalibratedRows(x, opinions.top, model.calibrated(opinions), examples.labels[rows])

    length = _limit(_PIECE_LIMITS, model.num_classes)
    pieces = [
        (fold, rows[start : start + length])
        for fold in np.unique(labelled.folds).tolist()
        for rows in [labelled.rows[labelled.folds == fold]]
        for start in range(0, len(rows), length)
    ]
    known = CalibratedRows(x, opinions.top, model.calibrated(opinions), sample.labels)
    # Usually the sample is one piece that holds every labelled row, and need not be read again.
    whole = len(pieces) == 1 and size == len(labelled.rows)
    fitted, left_out = fit_corrections(
        model.kernel,
        known,
        folds,
        ((fold, known if whole else read(rows)) for fold, rows in progress(pieces)),
    )
    centroids, projections = add_labels(
        model.centroids,
        ((fold, embed(rows), examples.labels[rows]) for fold, rows in pieces),
        x,
        output.memberships,
        sample.labels,
        folds,
    )
    opinions = opinions._replace(centroids=projections)
    head = fit_head(model.head, opinions, left_out, sample.labels)
    independent = len(np.unique(labelled.groups[:size]))
    variance = _HEAD_FREEDOM / (_HEAD_FREEDOM + independent)
    labelled_model = model.replace(
        centroids=centroids, corrections=fitted, head=head, shared_variance=variance
    )
    return labelled_model, head(opinions, left_out)


def _learn_outliers(
    rng: np.random.Generator,
    model: AutoModel,
    held: Inputs,
    folds: np.ndarray,
    unlabelled: Inputs,
    outliers: Inputs,
) -> tuple[AutoModel, Matrix]:
    """The model with a detector, and its logits for the `held` rows as if each were left out."""
    most = _limit(_HEAD_LIMITS, model.num_classes)
    inliers = join([held, take(unlabelled, slice(most - len(folds)))])
    rows = join([inliers, take(outliers, slice(most))])
    order = rng.permutation(len(rows.p))
    rows, folds = take((rows, np.r_[folds, np.full(len(order) - len(folds), -1)]), order)
    x = model.embed(rows.features)
    opinions, output = model.read(x, rows.p)
    signs = Signs(model.kernel(x), np.hstack([rows.p, rows.unmapped]), output)
    q, _ = model.probabilities(x, opinions)
    in_distribution = order < len(inliers.p)
    detector, logits = fit_detector(signs, q, in_distribution, folds, model.kernel.precision())
    return model.replace(detector=detector), logits[np.argsort(order)[: len(held.p)]]


def _limit(limits: tuple[int, int], num_classes: int) -> int:
    return min(limits[0], limits[1] // num_classes)


def _as_stored(leaf: np.ndarray | float) -> np.ndarray:
    array = np.asarray(leaf, order="C")
    return array.astype(np.float32, copy=False) if array.dtype.kind == "f" else array
