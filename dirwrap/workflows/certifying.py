"""`certify_table`: a certified threshold from the labels of a table."""

import dataclasses

from dirwrap._checks import InputError, Progress
from dirwrap.data.table import TableLike, as_table, open_for, with_schema
from dirwrap.decisions.certification import certify_rows
from dirwrap.decisions.samples import Witnesses, find_witnesses
from dirwrap.decisions.thresholds import Certificate, check_risk
from dirwrap.rows.labelled import Labelled
from dirwrap.wrapper.model import Wrapper


@dataclasses.dataclass(frozen=True)
class Certification:
    """The result of trying to certify a threshold.

    Attributes:
        wrapper: With the threshold and its `promise`. If none passed, it rejects every row.
        certificate: The threshold and its coverage, or else what the rows would support.
        rows: How many rows tested it.
        distinct_rows: The same, counting copies and groups once, and none that training has met.
        notes: Remarks on the rows that were left out.
    """

    wrapper: Wrapper = dataclasses.field(repr=False)
    certificate: Certificate
    rows: int
    distinct_rows: int
    notes: tuple[str, ...] = ()

    @property
    def certified(self) -> bool:
        return self.certificate.coverage > 0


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
    result = certification(
        with_schema(wrapper, reader), rows, witnesses, max_risk, delta, like_training=False
    )
    return dataclasses.replace(result, notes=tuple(notes))


def certification(
    wrapper: Wrapper,
    rows: Labelled,
    witnesses: Witnesses,
    max_risk: float,
    delta: float,
    *,
    like_training: bool,
) -> Certification:
    """Certify on the witnesses, and count them."""
    found = certify_rows(wrapper, rows, witnesses, max_risk, delta, like_training=like_training)
    return Certification(*found, len(witnesses.rows), len(witnesses.strangers))
