"""`score_table`: an uncertainty and a decision for every row of a table."""

import dataclasses
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import jax
import numpy as np
import pandas as pd
import pyarrow as pa
from jax import Array

from dirwrap._checks import InputError, Progress
from dirwrap.data import cells, destinations, extras, feature_choice
from dirwrap.data.sources import Piece
from dirwrap.data.table import Origin, TableLike, as_table, open_for
from dirwrap.decisions.deciding import Rulings, column_of, rule
from dirwrap.decisions.pairing import PairingCheck
from dirwrap.decisions.strata import Strata
from dirwrap.workflows.rules import with_cost_table
from dirwrap.wrapper.auto.model import AutoModel
from dirwrap.wrapper.inputs import Inputs
from dirwrap.wrapper.methods import METHODS
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.scoring import Scores, error_interval, inputs_for, sample_inputs, score_inputs

_MEASURES = ("uncertainty", "error_probability", "entropy", "variation_ratio")
_ALWAYS = {*_MEASURES, "beta", "predicted_class", "suggested_class"}
_SOMETIMES = {"rejected", *(f"sampled_{name}" for name in _MEASURES)}
_EVIDENCE = ("mutual_information", "error_probability_low", "error_probability_high")
# A column with one of these names is the user's own unless the others of its kind are there too.
_KINDS = (set(_EVIDENCE), {"cheapest_class", "expected_cost"}, {"prediction_set", "set_size"})


@dataclasses.dataclass(frozen=True)
class Decisions:
    """The result of `score_table`.

    Attributes:
        rows: How many were scored.
        rejected: How many were rejected, or `None` if the wrapper rejects none.
        unanswered: In how many the black box gave none of the classes.
        frame: The table with its new columns, or `None` if it was written to a file.
        features: Which features were read, in words, or `None` if the wrapper uses none.
        expected_cost, set_size: With costs or sets, their means.
        notes: Remarks on the data.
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
    """Do what `dirwrap score` does: add `uncertainty`, `rejected` and other columns to a table.

    Args:
        key: A JAX random key, for the `sampled_` columns. No decision depends on it.
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path. It needs no labels.
        output: A table to write, a few thousand rows at a time, in place of returning a frame.
        num_samples: Also score from this many draws a row. The default is 1000 for the paper's
            method, and otherwise `None`.
        cost, review_cost: Decide by these costs, as in `fit_table`, in place of the wrapper's own
            threshold or costs.
        trust_features: Do not check that the features belong to their rows.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Raises:
        InputError: If the features plainly do not belong to their rows. Nothing is written.
    """
    table = as_table(table)
    reader = open_for(wrapper, table)
    wrapper, notes = with_cost_table(wrapper, reader, table, cost, review_cost)
    names = np.array([*reader.schema.classes, ""], object)
    draws, per = count_draws(wrapper, num_samples), column_of(wrapper)
    totals: defaultdict[str, Any] = defaultdict(int)
    pairing = PairingCheck(None if trust_features else wrapper.record.reference)

    def read(piece: Piece) -> tuple[pd.DataFrame, Inputs, Strata | None]:
        batch = reader.unlabelled(piece, progress)
        totals["silent"] += int(np.sum(batch.output.predicted < 0))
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
            yield pd.concat([_unscored(frame, added), pd.DataFrame(added, frame.index)], axis=1)
        reader.check_answers(totals["silent"], totals["rows"])
        with reader.source.naming_errors():
            notes += pairing.conclude(
                ". For rows that were picked for being odd, give --trust-features"
            )

    frame = None
    if output is None:
        frame = pd.concat(scored())
    else:
        destinations.check_rows_output(output := Path(output), reader, table.paths())
        destinations.check_output(
            output, [Path(cost)] if isinstance(cost, str | os.PathLike) else []
        )
        # An earlier day's decisions may go, but not a table in which someone is labelling.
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
    start: int,
    wrapper: Wrapper,
    inputs: Inputs,
    scores: Scores,
    names: np.ndarray,
    draws: int | None,
) -> dict[str, Any]:
    added: dict[str, Any] = {name: getattr(scores, name) for name in (*_MEASURES, "beta")}
    if isinstance(wrapper.model, AutoModel):  # only its β is evidence
        added |= zip(_EVIDENCE, (scores.mutual_information, *error_interval(scores)), strict=True)
    if draws:
        sampled = sample_inputs(jax.random.fold_in(key, start), wrapper.model, inputs, draws)
        added |= {f"sampled_{name}": np.asarray(getattr(sampled, name)) for name in _MEASURES}
    added["predicted_class"] = names[inputs.predicted]
    added["suggested_class"] = names[np.argmax(scores.mean, axis=1)]
    return added


def _rule_columns(rulings: Rulings, q: Array, names: np.ndarray) -> dict[str, Any]:
    added: dict[str, Any] = {}
    if rulings.expected_cost is not None:
        added |= {"cheapest_class": names[rulings.answer], "expected_cost": rulings.expected_cost}
    if rulings.sets is not None:
        rows, classes = np.nonzero(rulings.sets)
        likeliest_first = classes[np.lexsort((-q[rows, classes], rows))]
        sizes = rulings.sets.sum(axis=1)
        members = pa.array(names, pa.large_string()).take(likeliest_first)
        lists = pa.LargeListArray.from_arrays(np.r_[0, sizes.cumsum()], members)
        added |= {"prediction_set": pd.arrays.ArrowExtensionArray(lists), "set_size": sizes}
    if rulings.rejected is not None:
        added["rejected"] = rulings.rejected
    return added


def _unscored(frame: pd.DataFrame, added: Iterable[str]) -> pd.DataFrame:
    """Drop the columns of an earlier scoring, but never a column of the user's own."""
    keys, earlier = frame.columns.map(cells.key), set()
    if _ALWAYS.issubset(keys):
        earlier = _ALWAYS.union(_SOMETIMES, *(kind for kind in _KINDS if kind.issubset(keys)))
    if (own := keys.isin(_ALWAYS.union(_SOMETIMES, added) - earlier)).any():
        raise InputError(f"The column {frame.columns[own][0]!r} would be overwritten; rename it.")
    return frame.loc[:, ~keys.isin(earlier)]
