"""`score_table`: an uncertainty and a decision for every row of a table."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
from jax import Array

from dirwrap._checks import Progress
from dirwrap.data import destinations, extras, feature_choice
from dirwrap.data.sources import Piece
from dirwrap.data.table import Origin, TableLike, as_table, open_for
from dirwrap.decisions.deciding import Rulings, column_of, rule
from dirwrap.decisions.pairing import PairingCheck
from dirwrap.decisions.strata import Strata
from dirwrap.workflows.rules import with_cost_table
from dirwrap.workflows.score_columns import EVIDENCE, MEASURES, add_columns
from dirwrap.wrapper.auto.model import AutoModel
from dirwrap.wrapper.inputs import Inputs
from dirwrap.wrapper.methods import METHODS
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.scoring import Scores, error_interval, inputs_for, sample_inputs, score_inputs


@dataclasses.dataclass(frozen=True)
class Decisions:
    """The result of `score_table`.

    Attributes:
        rows: How many rows were scored.
        rejected: How many were rejected, or `None` if the wrapper has no rule for rejecting.
        unanswered: In how many rows the black box gave none of the classes.
        frame: The table with its new columns, or `None` if it was written to a file.
        features: Which features were read, in words, or `None` if the wrapper uses none.
        expected_cost: The mean expected cost of a row's decision, if costs decide.
        set_size: The mean number of classes in a prediction set, if the wrapper gives sets.
        notes: Remarks on the data, which the command would print.
    """

    rows: int
    rejected: int | None
    unanswered: int
    frame: pd.DataFrame | None = dataclasses.field(repr=False)
    features: str | None = None
    expected_cost: float | None = None
    set_size: float | None = None
    notes: tuple[str, ...] = ()


def score_table(
    key: Array,
    wrapper: Wrapper,
    table: TableLike,
    *,
    output: str | os.PathLike | None = None,
    num_samples: int | Literal["default"] | None = "default",
    cost: Origin | None = None,
    review_cost: float | None = None,
    trust_features: bool = False,
    progress: Progress = iter,
) -> Decisions:
    """Add `uncertainty`, `rejected` and other columns to a table, as `dirwrap score` does.

    docs/commands.md lists the columns. If the table has been scored before, the new columns replace
    the earlier ones. Its other columns and the order of its rows are kept.

    Args:
        key: A JAX random key, for the `sampled_` columns. No decision depends on it.
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path. It needs no labels.
        output: The path of a table to write, in place of returning a frame. The rows are read and
            written a few thousand at a time, so the table need not fit in memory.
        num_samples: Also score from this many random draws a row. The default is 1000 for the
            paper's method, and otherwise `None`, which adds no such columns.
        cost: Decide by expected cost, in place of the wrapper's own threshold or costs. It is a
            DataFrame or a path with the columns `prediction`, `label` and `cost`. A pair that is
            not listed costs 1 if wrong, and 0 if right.
        review_cost: The cost of rejecting a row for review. A row is rejected if that is cheaper
            than every answer is expected to be.
        trust_features: Skip the check that the features are in the same order as the rows.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        The scored table, and counts of what was decided.

    Raises:
        InputError: If the features plainly do not belong to their rows, or if a column of the
            user's own would be overwritten. Nothing is written.

    Example:
        >>> import dirwrap
        >>> labels = ["spam"] * 45 + ["ham"] * 30 + ["spam"] * 25
        >>> frame = pd.DataFrame({"prediction": ["spam"] * 50 + ["ham"] * 50, "label": labels})
        >>> wrapper = dirwrap.fit_table(jax.random.key(0), frame, reject=0.5).wrapper
        >>> scored = score_table(jax.random.key(0), wrapper, frame).frame
        >>> scored.groupby("prediction").rejected.all().to_dict()
        {'ham': True, 'spam': False}
    """
    table = as_table(table)
    reader = open_for(wrapper, table)
    wrapper, notes = with_cost_table(wrapper, reader, table, cost, review_cost)
    names = np.array([*reader.schema.classes, ""], object)  # class -1, no answer, is the last
    draws, per = count_draws(wrapper, num_samples), column_of(wrapper)
    totals: defaultdict[str, Any] = defaultdict(int)
    pairing = PairingCheck(None if trust_features else wrapper.record.reference)

    def read(piece: Piece) -> tuple[pd.DataFrame, Inputs, Strata | None]:
        batch = reader.unlabelled(piece, progress)
        totals["unanswered_before_map"] += int(np.sum(batch.output.predicted < 0))
        column = extras.piece_strata(piece, per) if per else None
        return piece.frame, inputs_for(wrapper, batch), column

    def scored() -> Iterator[pd.DataFrame]:
        nonlocal notes
        for frame, inputs, column in progress(reader.each(read)):
            pairing.add(inputs)
            scores = score_inputs(wrapper.model, inputs)
            added = _score_columns(key, totals["rows"], wrapper, inputs, scores, names, draws)
            added |= _rule_columns(rule(wrapper, inputs, scores, column), scores.mean, names)
            totals["rows"] += len(frame)
            totals["unanswered"] += int(np.sum(inputs.predicted < 0))
            for name in added.keys() & {"rejected", "expected_cost", "set_size"}:
                totals[name] += added[name].sum().item()
            frame, renamings = add_columns(frame, added)
            notes += tuple(note for note in renamings if note not in notes)
            yield frame
        reader.check_answers(totals["unanswered_before_map"], totals["rows"])
        with reader.source.naming_errors():
            notes += pairing.conclude(
                ". If these rows were picked for being unusual, give --trust-features"
            )

    frame = None
    if output is None:
        frame = pd.concat(scored())
    else:
        destinations.check_rows_output(output := Path(output), reader, table.paths())
        destinations.check_output(
            output, [Path(cost)] if isinstance(cost, str | os.PathLike) else []
        )
        # An earlier output of `score` may be replaced, but not a table that is being labelled.
        guard = destinations.holds_marks(output, reader, unless="uncertainty")
        destinations.write_rows(output, reader, scored(), guard=guard)
    means = {
        name: totals[name] / totals["rows"]
        for name in ("expected_cost", "set_size")
        if name in totals
    }
    counts = totals["rows"], totals.get("rejected"), totals["unanswered"]
    return Decisions(*counts, frame, feature_choice.describe(reader), **means, notes=notes)


def count_draws(wrapper: Wrapper, num_samples: int | Literal["default"] | None) -> int | None:
    """The number of draws a row for the Monte Carlo scores, if any."""
    return METHODS[wrapper.method].num_samples if num_samples == "default" else num_samples


def _score_columns(
    key: Array,
    first_row: int,
    wrapper: Wrapper,
    inputs: Inputs,
    scores: Scores,
    names: np.ndarray,
    draws: int | None,
) -> dict[str, Any]:
    """The columns that describe the rows of one piece of the table, whatever is decided."""
    added: dict[str, Any] = {name: getattr(scores, name) for name in (*MEASURES, "beta")}
    # These columns take β for an amount of evidence, which it is only in the default model.
    if isinstance(wrapper.model, AutoModel):
        added |= zip(EVIDENCE, (scores.mutual_information, *error_interval(scores)), strict=True)
    if draws:
        sampled = sample_inputs(jax.random.fold_in(key, first_row), wrapper.model, inputs, draws)
        added |= {f"sampled_{name}": np.asarray(getattr(sampled, name)) for name in MEASURES}
    added["predicted_class"] = names[inputs.predicted]
    added["suggested_class"] = names[np.argmax(scores.mean, axis=1)]
    return added


def _rule_columns(rulings: Rulings, probabilities: Array, names: np.ndarray) -> dict[str, Any]:
    """The columns that hold the wrapper's decisions, by those rules that it has."""
    added: dict[str, Any] = {}
    if rulings.expected_cost is not None:
        added |= {"cheapest_class": names[rulings.answer], "expected_cost": rulings.expected_cost}
    if rulings.sets is not None:
        rows, classes = np.nonzero(rulings.sets)
        likeliest_first = classes[np.lexsort((-probabilities[rows, classes], rows))]
        sizes = rulings.sets.sum(axis=1)
        members = pa.array(names, pa.large_string()).take(likeliest_first)
        lists = pa.LargeListArray.from_arrays(np.r_[0, sizes.cumsum()], members)
        added |= {"prediction_set": pd.arrays.ArrowExtensionArray(lists), "set_size": sizes}
    if rulings.rejected is not None:
        added["rejected"] = rulings.rejected
    return added
