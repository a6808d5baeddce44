"""`certify_table`: a certified threshold from the labels of a table."""

import dataclasses

from dirwrap._checks import InputError, Progress
from dirwrap.data import extras
from dirwrap.data.table import TableLike, as_table, open_for, with_schema
from dirwrap.decisions.certification import Certification, certify_rows
from dirwrap.decisions.samples import find_witnesses
from dirwrap.decisions.thresholds import check_risk
from dirwrap.workflows.rules import read_sample
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.summarising import REFERENCE_ROWS


def certify_table(
    wrapper: Wrapper,
    table: TableLike,
    *,
    max_risk: float | None = None,
    delta: float = 0.05,
    sets: float | None = None,
    per: str | None = None,
    progress: Progress = iter,
) -> Certification:
    """Do what `dirwrap certify` does: set a threshold from the table's random, fresh labels.

    Args:
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path. Give all of it, with its unlabelled rows: they
            show whether the labelled ones are a random sample.
        max_risk: The highest acceptable error rate among accepted rows.
        delta: The chance, over the draw of the labelled rows, that a promise is broken.
        sets: Certify prediction sets that hold the label of this share of rows.
        per: Keep the promises within each `"answer"`, each `"label"`, or each value of this column.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Raises:
        CertificationError: If no labelled row is both random and new to the wrapper.
    """
    check_risk(max_risk, delta, sets)
    table = as_table(table)
    reader = open_for(wrapper, table)
    if wrapper.record.memory.groups.any() and "schema" not in wrapper.metadata and not table.group:
        raise InputError("The wrapper was fitted with groups; name their column with --group.")
    whole, rows = reader.labelled(progress)
    known = wrapper.record.memory.recognise(rows)
    witnesses = find_witnesses(rows, known)
    notes = [f"{doubt}." for doubt in rows.doubts]
    if chosen := (~rows.random).sum():
        notes.append(f"{chosen:,} rows that were not chosen at random are left out.")
    if trained := (rows.random & known.trained).sum():
        notes.append(f"{trained:,} rows that the wrapper was trained on are left out.")
    result = certify_rows(
        with_schema(wrapper, reader),
        rows,
        witnesses,
        max_risk,
        delta,
        like_training=False,
        sets=sets,
        per=extras.strata(reader, per),
        classes=reader.schema.classes,
        sample=read_sample(reader, whole, rows, REFERENCE_ROWS, progress),
    )
    return dataclasses.replace(result, notes=(*notes, *result.notes))
