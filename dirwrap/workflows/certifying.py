"""`certify_table`: a certified threshold from the labels of a table."""

import dataclasses

from dirwrap._checks import InputError, Progress
from dirwrap.data.table import TableLike, as_table, open_for, with_schema
from dirwrap.decisions.certification import Certification, certify_rows
from dirwrap.decisions.samples import find_witnesses
from dirwrap.decisions.thresholds import check_risk
from dirwrap.wrapper.model import Wrapper


def certify_table(
    wrapper: Wrapper,
    table: TableLike,
    *,
    max_risk: float,
    delta: float = 0.05,
    progress: Progress = iter,
) -> Certification:
    """Do what `dirwrap certify` does: set a threshold from the table's random, fresh labels.

    Args:
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path. Give all of it, with its unlabelled rows: they
            show whether the labelled ones are a random sample.
        max_risk: The highest acceptable error rate among accepted rows.
        delta: The chance, over the draw of the labelled rows, that the promise is broken.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Raises:
        CertificationError: If no labelled row is both random and new to the wrapper.
    """
    check_risk(max_risk, delta)
    table = as_table(table)
    reader = open_for(wrapper, table)
    if wrapper.record.memory.groups.any() and "schema" not in wrapper.metadata and not table.group:
        raise InputError("The wrapper was fitted with groups; name their column with --group.")
    _, rows = reader.labelled(progress)
    known = wrapper.record.memory.recognise(rows)
    witnesses = find_witnesses(rows, known)
    notes = [f"{doubt}." for doubt in rows.doubts]
    if chosen := (~rows.random).sum():
        notes.append(f"{chosen:,} rows that were not chosen at random are left out.")
    if trained := (rows.random & known.trained).sum():
        notes.append(f"{trained:,} rows that the wrapper was trained on are left out.")
    result = certify_rows(
        with_schema(wrapper, reader), rows, witnesses, max_risk, delta, like_training=False
    )
    return dataclasses.replace(result, notes=tuple(notes))
