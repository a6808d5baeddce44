"""`dirwrap next`."""

from argparse import Namespace
from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd

from dirwrap._checks import InputError
from dirwrap.assessment.labelling import current_answer, next_to_label
from dirwrap.assessment.pool import host_generator
from dirwrap.cli import opening
from dirwrap.files.dataset import Dataset, Pool
from dirwrap.files.rows import CHOSEN_BY, UNIFORM
from dirwrap.files.schema import Header, listing


def run(options: Namespace) -> None:
    dataset = opening.open_data(options)
    pool = dataset.pool()
    known = pool.labels >= 0
    # Each round has its own key, and repeating a round repeats its picks.
    key = jax.random.fold_in(jax.random.key(options.seed), known.sum())
    search = {"target": options.target, "top": options.top, "num_classes": len(pool.names)}
    if known.any():
        answer = current_answer(key, *pool[:3], **search)
        names = listing((pool.names[number] for number in answer.classes), options.top)
        print(
            f"After {known.sum():,} labels, the {options.target.replace('_', ' ')} "
            f"{'class seems' if options.top == 1 else 'classes seem'} to be {names}, with "
            f"probability {answer.probability:.1%}."
        )
    if known.all():
        raise InputError("Every row has a label, so there is none to pick; run dirwrap assess.")

    # A skipped active pick can go. Dropping a uniform one would bias the sample.
    marks = np.where(known | (pool.marks == UNIFORM), pool.marks, "")
    if options.strategy == UNIFORM:
        marks[_uniform_rows(key, pool, options.count)] = UNIFORM
    else:
        picks = next_to_label(key, *pool[:3], options.count, strategy=options.strategy, **search)
        marks[picks[marks[picks] == ""]] = options.strategy
    opening.write_rows(options, dataset, _marked(dataset, marks))
    print(
        f"In {options.output}, {np.count_nonzero((marks != '') & ~known):,} rows are marked in "
        f"{CHOSEN_BY} and have no label. Fill in their {dataset.schema.columns.label}, and run "
        "next again on that file."
    )


def _uniform_rows(key: jax.Array, pool: Pool, count: int) -> np.ndarray:
    """Extend the uniform sample until `count` of its rows lack a label.

    Labelled rows are drawn too. Without them the sample would be short of the weak classes in
    which a search has been labelling.
    """
    sampled, unknown = pool.marks == UNIFORM, pool.labels < 0
    order = host_generator(key).permutation(np.flatnonzero(~sampled))
    earlier = np.cumsum(unknown[order]) - unknown[order]
    return order[earlier < count - np.count_nonzero(sampled & unknown)]


def _marked(dataset: Dataset, marks: np.ndarray) -> Iterator[pd.DataFrame]:
    label, start = dataset.schema.columns.label, 0
    for frame in dataset.each(lambda piece: piece.frame):
        header = Header(frame)
        if label not in header:
            frame = frame.assign(**{label: ""})
        name = header.column(CHOSEN_BY).name if CHOSEN_BY in header else CHOSEN_BY
        yield frame.assign(**{name: marks[start : start + len(frame)]})
        start += len(frame)
