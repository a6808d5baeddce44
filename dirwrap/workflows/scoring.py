"""`score_table`: an uncertainty and a decision for every row of a table."""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
from jax import Array

from dirwrap._checks import InputError, Progress
from dirwrap.data import cells, outputs
from dirwrap.data.sources import Piece
from dirwrap.data.table import TableLike, as_table, open_for
from dirwrap.wrapper.inputs import Inputs
from dirwrap.wrapper.methods import METHODS
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.scoring import inputs_for, sample_inputs, score_inputs

_MEASURES = ("uncertainty", "error_probability", "entropy", "variation_ratio")
_ALWAYS = {*_MEASURES, "beta", "predicted_class", "suggested_class"}
_SOMETIMES = {"rejected", *(f"sampled_{name}" for name in _MEASURES)}


@dataclasses.dataclass(frozen=True)
class Decisions:
    """The result of `score_table`.

    Attributes:
        rows: How many were scored.
        rejected: How many were rejected, or `None` if the wrapper has no threshold.
        unanswered: In how many the black box gave none of the classes.
        frame: The table with its new columns, or `None` if it was written to a file.
    """

    rows: int
    rejected: int | None
    unanswered: int
    frame: pd.DataFrame | None = dataclasses.field(repr=False)


def score_table(
    key: Array,
    wrapper: Wrapper,
    table: TableLike,
    *,
    output: str | os.PathLike | None = None,
    num_samples: int | Literal["default"] | None = "default",
    progress: Progress = iter,
) -> Decisions:
    """Do what `dirwrap score` does: add `uncertainty`, `rejected` and other columns to a table.

    Args:
        key: A JAX random key, for the `sampled_` columns. No decision depends on it.
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path. It needs no labels.
        output: A table to write, a few thousand rows at a time, in place of returning a frame.
        num_samples: Also score from this many draws a row. The default is 1000 for the paper's
            method, and otherwise `None`.
        progress: Wraps each long loop, as `tqdm.tqdm` does.
    """
    table = as_table(table)
    reader = open_for(wrapper, table)
    names = np.array([*reader.schema.classes, ""], object)
    draws = count_draws(wrapper, num_samples)
    counts = Counter[str]()

    def read(piece: Piece) -> tuple[pd.DataFrame, Inputs]:
        batch = reader.unlabelled(piece, progress)
        counts["silent"] += int(np.sum(batch.output.predicted < 0))
        return piece.frame, inputs_for(wrapper, batch)

    def scored() -> Iterator[pd.DataFrame]:
        for frame, inputs in progress(reader.each(read)):
            added = _columns(key, counts["rows"], wrapper, inputs, names, draws)
            counts.update(
                rows=len(frame),
                rejected=int(np.sum(added.get("rejected", 0))),
                unanswered=int(np.sum(inputs.predicted < 0)),
            )
            yield pd.concat([_unscored(frame), pd.DataFrame(added, frame.index)], axis=1)
        reader.check_answers(counts["silent"], counts["rows"])

    frame = None
    if output is None:
        frame = pd.concat(scored())
    else:
        outputs.check_rows_output(output := Path(output), reader, table.paths())
        # An earlier day's decisions may go, but not a table in which someone is labelling.
        guard = outputs.holds_marks(output, reader, unless="uncertainty")
        outputs.write_rows(output, reader, scored(), guard=guard)
    rejected = None if wrapper.threshold is None else counts["rejected"]
    return Decisions(counts["rows"], rejected, counts["unanswered"], frame)


def count_draws(wrapper: Wrapper, num_samples: int | Literal["default"] | None) -> int | None:
    """The number of draws a row for the Monte Carlo scores, if any."""
    return METHODS[wrapper.method].num_samples if num_samples == "default" else num_samples


def _columns(
    key: Array, start: int, wrapper: Wrapper, inputs: Inputs, names: np.ndarray, draws: int | None
) -> dict[str, Any]:
    scores = score_inputs(wrapper.model, inputs)
    added: dict[str, Any] = {name: getattr(scores, name) for name in (*_MEASURES, "beta")}
    if draws:
        sampled = sample_inputs(jax.random.fold_in(key, start), wrapper.model, inputs, draws)
        added |= {f"sampled_{name}": np.asarray(getattr(sampled, name)) for name in _MEASURES}
    added["predicted_class"] = names[inputs.predicted]
    added["suggested_class"] = names[np.argmax(scores.mean, axis=1)]
    if wrapper.threshold is not None:
        added["rejected"] = scores.uncertainty >= float(wrapper.threshold)
    return added


def _unscored(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the columns of an earlier scoring, but never a column of the user's own."""
    keys = frame.columns.map(cells.key)
    ours = keys.isin(_ALWAYS | _SOMETIMES)
    if ours.any() and not _ALWAYS.issubset(keys):
        raise InputError(f"The column {frame.columns[ours][0]!r} would be overwritten; rename it.")
    return frame.loc[:, ~ours]
