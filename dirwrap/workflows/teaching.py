"""`next --target wrapper`: fit to the labels so far, and ask where more would help most."""

import numpy as np
from jax import Array

from dirwrap._checks import InputError, Progress
from dirwrap._mesh import to_host
from dirwrap.data.reader import Reader
from dirwrap.data.table import Table, check_count, with_features
from dirwrap.decisions.samples import may_train
from dirwrap.rows.batch import Batch, Mark, take
from dirwrap.rows.copies import is_distinct
from dirwrap.wrapper.auto.model import AutoModel
from dirwrap.wrapper.auto.teaching import plan_labels
from dirwrap.wrapper.fitting import MAX_FITTED_CLASSES, choose_unlabelled, fit_rows, read_options
from dirwrap.wrapper.scoring import inputs_for, score_inputs

# The plan takes time in proportion to their product. Labels past it are as well chosen at random.
_MOST_CANDIDATES, _MOST_PLANNED = 4096, 1024
_MOST_ASKED = 16_384


def most_instructive(
    key: Array,
    reader: Reader,
    table: Table,
    outline: Batch,
    candidates: np.ndarray,
    count: int,
    progress: Progress = iter,
) -> np.ndarray:
    """The positions of up to `count` rows in the mask `candidates`, the most instructive first.

    Rows that are marked and still lack a label count as asked for, so their likes are not picked.
    """
    num_classes = len(reader.schema.classes)
    check_count(reader, num_classes, "classes", MAX_FITTED_CLASSES)
    reader = with_features(reader, table)
    if not reader.schema.features and not reader.schema.encoder:
        raise InputError(
            f"{reader.source.name}: It has no features or text to choose rows by; name some with "
            "--features, or label rows from --strategy uniform."
        )
    _, rows = reader.labelled(progress, required=False)
    unknown = outline.labels < 0
    waiting = unknown & (outline.marks != Mark.NONE)
    chosen = choose_unlabelled(unknown, "auto", num_classes) | waiting
    train, others = rows.among(may_train(rows)), reader.chosen(chosen, progress)
    options = read_options("auto", "prediction", None, progress=progress)
    wrapper = fit_rows(key, train, None, reader.class_map, num_classes, "auto", options, others)
    model = to_host(wrapper.model)
    assert isinstance(model, AutoModel)

    rng, positions = np.random.default_rng(0), np.flatnonzero(chosen)
    asked = np.vstack([train.batch.features, others.features[waiting[chosen]]])
    asked = asked[rng.permutation(len(asked))[:_MOST_ASKED]]
    offered = rng.permutation(np.flatnonzero(candidates[chosen]))[:_MOST_CANDIDATES]
    # A second copy of a row teaches nothing.
    offered = offered[is_distinct(np.vstack([asked, others.features[offered]]))[len(asked) :]]
    inputs = inputs_for(wrapper, take(others, offered))
    errors = np.asarray(score_inputs(wrapper.model, inputs).error_probability)
    planned = min(count, len(offered), _MOST_PLANNED)
    x = model.embed(inputs.features)
    picks = positions[offered[plan_labels(model.kernel, model.embed(asked), x, errors, planned)]]
    rest = rng.permutation(np.setdiff1d(np.flatnonzero(candidates), picks))
    return np.r_[picks, rest][:count]
