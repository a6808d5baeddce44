"""What `fit` has to say about a table."""

import difflib
import re
from collections.abc import Iterator

import numpy as np

from dirwrap._names import counted
from dirwrap.data.header import listing
from dirwrap.data.reader import Reader
from dirwrap.decisions.samples import may_train
from dirwrap.rows.batch import Batch
from dirwrap.rows.copies import is_first
from dirwrap.rows.labelled import Labelled
from dirwrap.workflows.pools import unanswered_notes
from dirwrap.wrapper.model import Wrapper

_NAMED = 3
_ALIKE = 0.8  # the share of letters that a name and its misspelling have in common


def fit_notes(wrapper: Wrapper, reader: Reader, whole: Batch, rows: Labelled) -> Iterator[str]:
    """Remarks on a table's outline and its labelled rows."""
    yield from reader.notes
    yield from unanswered_notes(whole.output, whole.row_numbers)
    if not reader.schema.features and not reader.schema.encoder:
        yield (
            "there are no features or text, so the wrapper learns from predictions alone. Name "
            "columns to learn from with --features."
        )
    yield from (f"{doubt}." for doubt in rows.doubts)
    if copies := np.count_nonzero(~is_first(rows.copies.originals)):
        subject = counted(
            copies,
            "labelled row is a copy or near copy of another",
            "labelled rows are copies or near copies of others",
        )
        yield f"{subject}. Copies count once."
    if kept := np.count_nonzero(~may_train(rows)):
        subject = counted(kept, "labelled row stays", "labelled rows stay")
        yield f"{subject} out of training, to keep a uniform sample possible."
    names = np.array(reader.schema.classes, object)
    if not rows.batch.size:
        yield (
            f"no row has a label in a column {reader.schema.columns.label!r}, so the error "
            "probabilities are unchecked. If the labels are in another, name it with --label."
        )
    elif not wrapper.label_counts.any():
        yield "no label was learned from, so the error probabilities are unchecked."
    elif len(missing := names[~np.isin(np.arange(len(names)), whole.labels)]):
        named, verb = listing(missing, _NAMED), "has" if len(missing) == 1 else "have"
        yield f"{len(missing):,} of the {len(names):,} classes {verb} no label: {named}."
    if misspelt := list(_misspellings(names, whole)):
        pairs = ", ".join(f"{label!r} for {answer!r}" for label, answer in misspelt[:_NAMED])
        yield f"check the spelling of these labels, which are never predicted: {pairs}."
    if not wrapper.held_out.typical().random.all():
        yield "most labels were not chosen at random, so these figures may not hold for other rows."


def _misspellings(names: np.ndarray, whole: Batch) -> Iterator[tuple[str, str]]:
    """Pairs of a label that is never predicted, and a similar name that its rows usually get."""
    predicted, labels = whole.output.predicted, whole.labels
    for label in np.setdiff1d(labels[labels >= 0], predicted):
        if not len(answers := predicted[(labels == label) & (predicted >= 0)]):
            continue
        pair = names[label], names[np.bincount(answers).argmax()]
        # Names that differ in a number, such as "grade 1" and "grade 2", are two classes.
        numbers, others = (re.findall(r"\d+", name) for name in pair)
        likeness = difflib.SequenceMatcher(None, *(name.casefold() for name in pair)).ratio()
        if numbers == others and likeness >= _ALIKE:
            yield pair
