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
from dirwrap.assessment.pool import require_count
from dirwrap.assessment.selection import Strategy, Target
from dirwrap.data import cells, destinations
from dirwrap.data.header import Header
from dirwrap.data.parsing import CHOSEN_BY, ORDER, next_accuracy_mark
from dirwrap.data.reader import Reader
from dirwrap.data.table import TableLike, as_table, open_table
from dirwrap.rows.batch import Batch, Mark
from dirwrap.rows.provenance import complete_order, trace_labels
from dirwrap.workflows import picking
from dirwrap.workflows.pools import answered, as_pool

Purpose = Literal["accuracy", "wrapper"]


@dataclasses.dataclass(frozen=True)
class Choice:
    """The result of `choose_rows`.

    Attributes:
        waiting: The positions of the rows that are marked and have no label yet.
        label: The name of the column in which to label them.
        labelled: How many labels the choice was based on.
        classes: In a search, the classes that now seem to be the answer. Otherwise, and before the
            first label, it is empty.
        probability: The chance that labelling every row would confirm those classes, or `None`.
        notes: Remarks on the data, which the command would print.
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
    """Mark the rows of a table that should be labelled next, as `dirwrap next` does.

    The table gains two columns, which the other workflows read, so keep both. `chosen_by` marks
    each picked row with the way in which it was picked, and no mark is ever removed.
    `dirwrap_order` is a fixed random order, which keeps the uniform sample apart from all other
    choices. docs/assessment.md describes the strategies.

    Args:
        key: A JAX random key.
        table: A `Table`, a DataFrame or a path.
        count: Mark rows until this many with this kind of mark wait for a label.
        target: What the labels are for. `"least_accurate"`, `"most_accurate"` and `"most_biased"`
            search for the class with the lowest precision, the highest, or the most overconfidence.
            `"accuracy"` estimates the overall accuracy from the fewest labels. `"wrapper"` picks
            the rows that would teach a wrapper most.
        strategy: `"auto"` picks the rows that serve the target best. `"uniform"` ignores the
            target and extends a random sample, the only kind that can certify a threshold. In a
            search, `"thompson"` picks classes by Thompson sampling, and `"random"` at random.
        top: How many classes a search is to find.
        output: The path of a table to write, in place of returning a frame. An existing file is
            replaced only if the new table holds every one of its values.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        The marked table, the rows that wait for a label, and a search's present answer.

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
            f"{reader.source.name}: In row {foreign[0]}, {CHOSEN_BY} holds a value that dirwrap "
            "did not write and would overwrite; rename that column, or move the value to another."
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

    # The number of labels gives each round its own key, so a round that is rerun picks alike.
    key = jax.random.fold_in(key, known)
    order = complete_order(_order_generator(key, outline), outline.order, _sets_of_rows(outline))
    mark: str = strategy
    if strategy == "uniform":
        picks = picking.uniform_sample(outline, order, count)
    elif rule:
        picks = picking.for_search(key, outline, order, pool, rule, count)
    elif target == "wrapper":
        picks = picking.for_wrapper(key, reader, table, outline, order, count, progress)
        mark = target
    else:
        chances = labelling.informativeness(everything._replace(num_classes=len(names)))
        picks = picking.for_accuracy(outline, order, chances, count)
        mark = next_accuracy_mark(outline.marks)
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


def _order_generator(key: Array, outline: Batch) -> np.random.Generator:
    """The generator of the random order, which depends on the table as well as on the key.

    A wrapper recognises a training row by its place in the order, so two different tables must not
    draw the same places.
    """
    output = outline.output
    columns = output.predicted.astype(np.int32), output.confidence_or_one().astype(np.float32)
    digest = hashlib.sha256(b"".join(column.tobytes() for column in (*columns, outline.ids)))
    return np.random.default_rng([*jax.random.key_data(key).tolist(), *digest.digest()])


def _sets_of_rows(outline: Batch) -> np.ndarray:
    """Each row's group, or else its id. Rows that share one must all train, or all certify."""
    return np.where(outline.groups > 0, outline.groups, outline.ids)


def _marked(
    reader: Reader, picked: np.ndarray, mark: str, order: np.ndarray
) -> Iterator[pd.DataFrame]:
    """The table in pieces, with the new marks, the order, and a label column if it had none."""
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
