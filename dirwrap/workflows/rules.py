"""What the workflows read of a table for a wrapper's rules: costs, a column, and a sample."""

import numpy as np

from dirwrap._checks import InputError, Progress
from dirwrap.data import extras
from dirwrap.data.header import listing
from dirwrap.data.reader import Reader
from dirwrap.data.table import Origin, Table
from dirwrap.decisions.costs import with_costs
from dirwrap.decisions.deciding import column_of
from dirwrap.decisions.strata import Strata
from dirwrap.rows.batch import Batch, join, take
from dirwrap.rows.labelled import Labelled
from dirwrap.workflows.pools import NO_ANSWER
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.summarising import draw_rows


def read_costs(
    reader: Reader, table: Table, cost: Origin | None, review_cost: float | None
) -> tuple[np.ndarray | None, np.ndarray | float | None]:
    """The arguments of `with_costs`. `review_cost` replaces any that the table `cost` gives."""
    if cost is None:
        return None, review_cost
    classes, source = reader.schema.classes, table.source(cost)
    # One file may also serve `assess`, which prices a missing answer.
    matrix, review = extras.costs_and_review(source, [*classes, NO_ANSWER])
    if review is None or review_cost is not None:
        return matrix[:-1, :-1], review_cost
    if missing := [name for name, one in zip(classes, review, strict=False) if np.isnan(one)]:
        raise InputError(
            f"{source.name}: A review has no cost for {listing(missing)}; add a row for each, or "
            "one with an empty label."
        )
    return matrix[:-1, :-1], review[:-1]


def with_cost_table(
    wrapper: Wrapper, reader: Reader, table: Table, cost: Origin | None, review_cost: float | None
) -> tuple[Wrapper, tuple[str, ...]]:
    """The wrapper with any costs given for this table, and a note on what they replace."""
    if cost is None and review_cost is None:
        return wrapper, ()
    matrix, review = read_costs(reader, table, cost, review_cost)
    priced = with_costs(wrapper, matrix, review=review)
    if cost is None and wrapper.costs and priced.costs:
        priced = priced.replace(costs=wrapper.costs._replace(review=priced.costs.review))
    note = "the costs decide, so the wrapper's certificate does not apply."
    return priced, (note,) * bool(wrapper.promise)


def read_column(wrapper: Wrapper, reader: Reader) -> Strata | None:
    """The whole table's values in the column that the wrapper decides by, if there is one."""
    return found if isinstance(found := extras.strata(reader, column_of(wrapper)), Strata) else None


def read_sample(
    reader: Reader, whole: Batch, labelled: Labelled, most: int, progress: Progress
) -> Batch:
    """At `most` random rows in full."""
    drawn = draw_rows(whole.size, most, len(reader.schema.box_classes))
    return read_rows(reader, whole, labelled, drawn, progress)


def read_rows(
    reader: Reader, whole: Batch, labelled: Labelled, wanted: np.ndarray, progress: Progress
) -> Batch:
    """The `wanted` rows of the outline `whole`, in full. The labelled ones are not read again."""
    known = take(labelled.batch, wanted[labelled.positions])
    if not (missing := wanted & (whole.labels < 0)).any():
        return known
    read = reader.chosen(missing, progress)
    others = take(whole, missing)._replace(features=read.features, output=read.output)
    positions = np.r_[np.flatnonzero(wanted & ~missing), np.flatnonzero(missing)]
    return take(join([known, others]), np.argsort(positions))
