"""`certify_table`: a certified threshold from the labels of a table."""

import dataclasses

from dirwrap._checks import InputError, Progress
from dirwrap._names import counted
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
    """Set a wrapper's threshold from a table's fresh labels, as `dirwrap certify` does.

    With probability `1 - delta`, the error rate among the new rows that the threshold accepts is at
    most `max_risk`. Only the labelled rows that were chosen at random, and that the wrapper was not
    trained on, are used. docs/certification.md gives the method and its proof.

    Args:
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path. Include the rows that have no label, because they
            show whether the labelled ones are a random sample.
        max_risk: The highest acceptable error rate among accepted rows.
        delta: The chance, over the choice of the labelled rows, that a promise is broken.
        sets: Give each row a set of classes, and certify that this share of sets holds the label.
        per: Keep the promises within each `"answer"`, each `"label"`, or each value of this column.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        The new wrapper, and what was found. Check `.certified`: if no threshold passed, the new
        wrapper rejects every row.

    Raises:
        CertificationError: If no labelled row is both random and new to the wrapper.

    Example:
        >>> import dirwrap, jax, pandas as pd
        >>> labels = ["spam"] * 45 + ["ham"] * 30 + ["spam"] * 25
        >>> old = pd.DataFrame({"prediction": ["spam"] * 50 + ["ham"] * 50, "label": labels})
        >>> table = dirwrap.Table(old.assign(id=range(100)), id="id")
        >>> wrapper = dirwrap.fit_table(jax.random.key(0), table).wrapper
        >>> fresh = pd.concat([old] * 3).assign(id=range(100, 400))
        >>> found = certify_table(wrapper, fresh, max_risk=0.2)
        >>> found.certified, found.certificate.coverage
        (True, 0.5)
    """
    check_risk(max_risk, delta, sets)
    table = as_table(table)
    reader = open_for(wrapper, table)
    if wrapper.record.memory.groups.any() and "schema" not in wrapper.metadata and not table.group:
        raise InputError("The wrapper was fitted with groups; name their column with --group.")
    outline, rows = reader.labelled(progress)
    known = wrapper.record.memory.recognise(rows)
    witnesses = find_witnesses(rows, known)
    notes = [f"{doubt}." for doubt in rows.doubts]
    if chosen := (~rows.random).sum():
        subject = counted(chosen, "row that was", "rows that were")
        notes.append(f"the test leaves out {subject} not chosen at random.")
    if trained := (rows.random & known.trained).sum():
        subject = counted(trained, "row", "rows")
        notes.append(f"the test leaves out {subject} that the wrapper was trained on.")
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
        sample=read_sample(reader, outline, rows, REFERENCE_ROWS, progress),
    )
    return dataclasses.replace(result, notes=(*notes, *result.notes))
