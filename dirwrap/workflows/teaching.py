"""`next --target wrapper`: fit to the labels so far, and ask where more would help most."""

import numpy as np
from jax import Array

from dirwrap._checks import InputError, Progress
from dirwrap._mesh import to_host
from dirwrap.data.reader import Reader
from dirwrap.data.table import Table, check_count, with_features
from dirwrap.decisions.samples import may_train
from dirwrap.rows.batch import Batch, Mark, join, take
from dirwrap.rows.copies import is_distinct
from dirwrap.wrapper.auto.model import AutoModel
from dirwrap.wrapper.auto.teaching import plan_labels
from dirwrap.wrapper.fitting import MAX_FITTED_CLASSES, choose_unlabelled, fit_default
from dirwrap.wrapper.scoring import inputs_for
from dirwrap.wrapper.summarising import draw_rows

# Planning takes time in proportion to the product of these two. Any further rows are random.
_MOST_CANDIDATES, _MOST_PLANNED = 4096, 1024
_MOST_ASKED = 16_384  # of more labelled rows than this, the plan reads a random sample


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

    A row that is marked but not yet labelled counts as labelled, so similar rows are not picked.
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
    wrapper = fit_default(key, train, others, reader.class_map, num_classes, progress)
    model = to_host(wrapper.model)
    assert isinstance(model, AutoModel)

    rng, positions = np.random.default_rng(0), np.flatnonzero(chosen)
    asked = join([train.batch, take(others, waiting[chosen])])
    asked = take(asked, draw_rows(asked.size, _MOST_ASKED, num_classes))
    offered = rng.permutation(np.flatnonzero(candidates[chosen]))[:_MOST_CANDIDATES]
    # A second copy of a row teaches nothing.
    distinct = is_distinct(np.vstack([asked.features, others.features[offered]]))
    offered = offered[distinct[asked.size :]]
    known, new = (inputs_for(wrapper, batch) for batch in (asked, take(others, offered)))
    planned = min(count, len(offered), _MOST_PLANNED)
    picks = positions[offered[plan_labels(model, known, new, planned)]]
    rest = rng.permutation(np.setdiff1d(np.flatnonzero(candidates), picks))
    return np.r_[picks, rest][:count]
