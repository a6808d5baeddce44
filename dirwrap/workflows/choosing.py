"""`choose_rows`: mark the rows of a table that should be labelled next."""

import dataclasses
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args

import jax
import numpy as np
import pandas as pd
from jax import Array

from dirwrap import _checks
from dirwrap._checks import InputError, Progress
from dirwrap.assessment import labelling
from dirwrap.assessment.pool import Pool, host_generator, require_count
from dirwrap.assessment.selection import Rule, Strategy, Target
from dirwrap.data import cells, destinations
from dirwrap.data.header import Header
from dirwrap.data.parsing import CHOSEN_BY, ORDER, next_accuracy_mark
from dirwrap.data.reader import Reader
from dirwrap.data.table import Table, TableLike, as_table, open_table
from dirwrap.rows.batch import Batch, Mark
from dirwrap.rows.provenance import ORDER_END, complete_order, in_reserve, trace_labels
from dirwrap.workflows.pools import answered, as_pool
from dirwrap.workflows.teaching import most_instructive

Purpose = Literal["accuracy", "wrapper"]


@dataclasses.dataclass(frozen=True)
class Choice:
    """The result of `choose_rows`.

    Attributes:
        waiting: The positions of the rows that are marked and have no label.
        label: The name of the column in which to label them.
        labelled: How many labels the choice has to go on.
        classes, probability: The classes that now seem most extreme, and the chance that labelling
            every row would agree. Without labels or a class to find, they are empty and `None`.
        notes: Remarks on the data.
        frame: The table with its marks, or `None` if it was written to a file.
    """

    waiting: np.ndarray
    label: str
    labelled: int
    classes: list[str]
    probability: float | None
    notes: tuple[str, ...]
    frame: pd.DataFrame | None = dataclasses.field(repr=False)


def choose_rows(
    key: Array,
    table: TableLike,
    count: int = 50,
    *,
    target: Target | Purpose = "least_accurate",
    strategy: Strategy = "auto",
    top: int = 1,
    output: str | os.PathLike | None = None,
    progress: Progress = iter,
) -> Choice:
    """Do what `dirwrap next` does: mark rows in `chosen_by`, until `count` wait for a label.

    No mark is ever removed. The table also gains `dirwrap_order`, a fixed random order, which keeps
    every other choice apart from the uniform sample. Keep both columns.

    Args:
        key: A JAX random key.
        table: A `Table`, a DataFrame or a path.
        count: How many rows with this kind of mark should be without a label afterwards.
        target: The class to find: `"least_accurate"`, `"most_accurate"` or `"most_biased"`.
            Or `"accuracy"`, to estimate that from the fewest labels; or `"wrapper"`, for the rows
            whose features would teach a wrapper most.
        strategy: `"auto"`, or for a class `"thompson"` or `"random"`, as in `next_to_label`.
            `"uniform"` extends a random sample of all rows, which alone can certify a threshold.
        top: How many such classes to find.
        output: A table to write, in place of returning a frame. It replaces only a file whose
            every value it holds too.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Example:
        >>> frame = pd.DataFrame({"prediction": ["a", "b"] * 50})
        >>> marked = choose_rows(jax.random.key(0), frame, 10, strategy="uniform").frame
        >>> print(list(marked), (marked.chosen_by == "uniform").sum())
        ['prediction', 'label', 'chosen_by', 'dirwrap_order'] 10
    """
    table, count = as_table(table), require_count("count", count)
    _checks.one_of("target", target, get_args(Target) + get_args(Purpose))
    reader = open_table(table, may_lack_labels=True)
    if output is not None:
        destinations.check_rows_output(output := Path(output), reader, table.paths())
    outline = reader.outline()
    if len(foreign := outline.row_numbers[outline.marks == Mark.FOREIGN]):
        raise InputError(
            f"{reader.source.name}: In row {foreign[0]}, {CHOSEN_BY} is not a mark of dirwrap's, "
            "and would be lost; rename that column, or move the value to another."
        )
    labelled = outline.labels >= 0
    if labelled.all() and (strategy != "uniform" or (outline.marks == Mark.UNIFORM).all()):
        raise InputError("Every row has a label, so there is none to pick; run dirwrap assess.")
    provenance = trace_labels(outline)
    names = reader.schema.classes
    # The poster's model cannot allow for rows that were chosen by their confidence.
    usable = provenance.random_in_class if strategy == "thompson" else provenance.random_by_output
    pool = answered(everything := as_pool(outline, usable, len(names)))
    known, rule = int(np.sum(pool.labels >= 0)), None
    if target in ("accuracy", "wrapper"):
        labelling.require_auto_or_uniform(target, strategy)
    else:
        rule = labelling.read_rule(pool, target, strategy, top)

    # Each round has its own key, and repeating a round repeats its picks.
    key = jax.random.fold_in(key, known)
    order = complete_order(_own_generator(key, outline), outline.order, _units(outline))
    mark: str = strategy
    if strategy == "uniform":
        picks = _extend_sample(outline, order, count)
    elif rule:
        picks = _search(key, outline, order, pool, rule, count)
    elif target == "wrapper":
        picks, mark = _teach(key, reader, table, outline, order, count, progress), target
    else:
        chances = labelling.informativeness(everything._replace(num_classes=len(names)))
        picks, mark = _survey(outline, order, chances, count), next_accuracy_mark(outline.marks)
    picked = np.isin(np.arange(outline.size), picks)

    pieces, frame = _marked(reader, picked, mark, order), None
    if output is None:
        frame = pd.concat(pieces)
    else:
        destinations.write_rows(output, reader, pieces, guard=True)
    leaders, probability = [], None
    if known and rule:
        search = {"target": target, "top": top, "num_classes": pool.num_classes}
        finding = labelling.current_answer(key, *pool[:3], **search)  # type: ignore[arg-type]
        leaders, probability = [names[i] for i in finding.classes], finding.probability
    waiting = np.flatnonzero(~labelled & (picked | (outline.marks != Mark.NONE)))
    notes = tuple(f"{doubt}." for doubt in provenance.doubts if strategy != "uniform")
    return Choice(waiting, reader.schema.columns.label, known, leaders, probability, notes, frame)


def _own_generator(key: Array, outline: Batch) -> np.random.Generator:
    """A place in the order also identifies its row, so two tables must not draw the same places."""
    output = outline.output
    columns = output.predicted.astype(np.int32), output.confidence_or_one().astype(np.float32)
    digest = hashlib.sha256(b"".join(column.tobytes() for column in (*columns, outline.ids)))
    return np.random.default_rng([*jax.random.key_data(key).tolist(), *digest.digest()])


def _units(outline: Batch) -> np.ndarray:
    """Names for the sets of rows that must not be divided between training and certifying."""
    return np.where(outline.groups > 0, outline.groups, outline.ids)


def _extend_sample(outline: Batch, order: np.ndarray, count: int) -> np.ndarray:
    """The next rows in the random order, until `count` of the uniform sample lack a label.

    Labelled rows are taken too. Without them the sample would be short of the weak classes in
    which a search has been labelling.
    """
    sampled, unknown = outline.marks == Mark.UNIFORM, outline.labels < 0
    return _walk(~sampled, order, unknown, count - int(np.sum(sampled & unknown)))


def _survey(outline: Batch, order: np.ndarray, chances: np.ndarray, count: int) -> np.ndarray:
    """Rows drawn by their `chances`, until `count` of those for accuracy lack a label.

    They come from the end of the order, and a row with twice the chance is taken from twice as far
    in. Rows that were chosen by their features are taken too, or the sample would be short of them.
    """
    unknown = outline.labels < 0
    free = (outline.marks == Mark.WRAPPER) | (unknown & (outline.marks == Mark.NONE))
    # Counting the uniform sample in makes the two together follow the chances.
    sampled = np.mean(~unknown & (outline.marks <= Mark.UNIFORM))
    turns = (1 - order / ORDER_END + sampled) / chances
    waiting = int(np.sum(unknown & (outline.marks >= Mark.ACCURACY)))
    return _walk(free, turns, unknown, count - waiting)


def _teach(
    key: Array,
    reader: Reader,
    table: Table,
    outline: Batch,
    order: np.ndarray,
    count: int,
    progress: Progress,
) -> np.ndarray:
    """The most instructive rows, until `count` of them lack a label.

    None is in the reserve, where a label that is not random may not be trained on.
    """
    unknown = outline.labels < 0
    free = unknown & (outline.marks == Mark.NONE) & ~in_reserve(order)
    wanted = count - int(np.sum(unknown & (outline.marks == Mark.WRAPPER)))
    if wanted <= 0 or not free.any():
        return np.zeros(0, int)
    return most_instructive(key, reader, table, outline, free, wanted, progress)


def _walk(free: np.ndarray, turns: np.ndarray, unknown: np.ndarray, wanted: int) -> np.ndarray:
    """The `free` rows in their `turns`, until `wanted` of them lack a label."""
    rows = np.flatnonzero(free)
    rows = rows[np.argsort(turns[rows])]
    return rows[np.cumsum(unknown[rows]) - unknown[rows] < wanted]


def _search(
    key: Array, outline: Batch, order: np.ndarray, pool: Pool, rule: Rule, count: int
) -> np.ndarray:
    """Rows of the classes that the search asks for, until `count` of its rows lack a label."""
    unknown = outline.labels < 0
    wanted = count - int(np.count_nonzero(unknown & (outline.marks == Mark.SEARCH)))
    # The pool lacks the rows without an answer, which are known to be wrong.
    rows = np.flatnonzero(outline.output.predicted >= 0)
    free = np.flatnonzero((unknown & (outline.marks == Mark.NONE))[rows])
    if wanted <= 0 or not len(free):
        return free[:0]
    classes = labelling.pick_classes(host_generator(key), pool, rule, free, wanted)
    # From the end of the order, the search reaches the reserve only when a class runs out.
    free = free[np.argsort(order[rows[free]])[::-1]]
    picks = rows[labelling.pick_rows(pool.predicted, free, classes)]
    # Rows that were chosen by their features join the search as it passes them. Without them, its
    # rows would not be random within their class.
    predicted, reach = outline.output.predicted, np.full(pool.num_classes + 1, ORDER_END, np.uint64)
    np.minimum.at(reach, predicted[picks], order[picks])
    return np.r_[
        picks, np.flatnonzero((outline.marks == Mark.WRAPPER) & (order > reach[predicted]))
    ]


def _marked(
    reader: Reader, picked: np.ndarray, mark: str, order: np.ndarray
) -> Iterator[pd.DataFrame]:
    label, start = reader.schema.columns.label, 0
    for frame in reader.each(lambda piece: piece.frame):
        header, own = Header(frame), slice(start, start := start + len(frame))
        old = cells.spelt(header.column(CHOSEN_BY)) if CHOSEN_BY in header else ""
        added: dict[str, object] = {} if label in header else {label: None}
        added |= {
            CHOSEN_BY: np.where(picked[own], mark, old),
            ORDER: order[own].astype(np.int64),
        }
        frame = frame.copy()
        for name, values in added.items():
            frame[header.column(name).name if name in header else name] = values
        yield frame
