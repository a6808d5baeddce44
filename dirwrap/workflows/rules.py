"""What several workflows read beside the labelled rows: costs, a column, and unlabelled rows."""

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
    """The matrix of costs and the cost of a review, in the form that `with_costs` takes.

    `review_cost` replaces any cost of a review that the table `cost` gives.
    """
    if cost is None:
        return None, review_cost
    classes, source = reader.schema.classes, table.source(cost)
    # The same file may serve `assess`, which can price a missing answer. That price is dropped.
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
    """The wrapper with any costs that the caller gave, and a note if they replace a promise."""
    if cost is None and review_cost is None:
        return wrapper, ()
    matrix, review = read_costs(reader, table, cost, review_cost)
    priced = with_costs(wrapper, matrix, review=review)
    # A new cost of a review alone keeps the wrapper's own costs of errors.
    if cost is None and wrapper.costs and priced.costs:
        priced = priced.replace(costs=wrapper.costs._replace(review=priced.costs.review))
    note = "the costs decide in place of the threshold, so the certificate does not apply."
    return priced, (note,) if wrapper.promise else ()


def read_column(wrapper: Wrapper, reader: Reader) -> Strata | None:
    """The table's values in the column that the wrapper was certified `per`, if there is one."""
    return found if isinstance(found := extras.strata(reader, column_of(wrapper)), Strata) else None


def read_sample(
    reader: Reader, outline: Batch, labelled: Labelled, most: int, progress: Progress
) -> Batch:
    """Up to `most` random rows of the table, with their features."""
    drawn = draw_rows(outline.size, most, len(reader.schema.box_classes))
    return read_rows(reader, outline, labelled, drawn, progress)


def read_rows(
    reader: Reader, outline: Batch, labelled: Labelled, wanted: np.ndarray, progress: Progress
) -> Batch:
    """The rows in the mask `wanted`, with their features, in the table's order.

    The `outline` has every row but no features. The `labelled` rows have theirs already, so only
    the others are read and embedded.
    """
    known = take(labelled.batch, wanted[labelled.positions])
    if not (missing := wanted & (outline.labels < 0)).any():
        return known
    read = reader.chosen(missing, progress)
    others = take(outline, missing)._replace(features=read.features, output=read.output)
    positions = np.r_[np.flatnonzero(wanted & ~missing), np.flatnonzero(missing)]
    return take(join([known, others]), np.argsort(positions))
