"""`Table`, which holds a user's data and options, and the functions that open one for reading."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from flax.core import FrozenDict

from dirwrap import _checks
from dirwrap._checks import InputError, Progress, Values
from dirwrap.data import discovery, feature_choice, parsing
from dirwrap.data.features import column_names
from dirwrap.data.fields import Fields
from dirwrap.data.reader import Reader
from dirwrap.data.schema import Columns, Schema
from dirwrap.data.sources import Source
from dirwrap.data.text import moved_to
from dirwrap.rows.batch import MAX_FEATURES
from dirwrap.rows.class_map import map_output
from dirwrap.wrapper.model import Wrapper

Origin: TypeAlias = pd.DataFrame | str | os.PathLike
"""A DataFrame, or the path of a table or an .npz."""


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    """A DataFrame or a file, with the options that say how to read it.

    The options are those that the commands take for their DATA. Every workflow also accepts a bare
    DataFrame or path, which stands for a `Table` with the defaults.

    A wrapper remembers how its training table was read, so a later table needs only the names of
    columns that differ. The options from `logits` on are then taken from the wrapper, except that
    `encoder` may name a folder to which the wrapper's encoder has moved.

    Attributes:
        data: A DataFrame, or the path of a table or an `.npz`.
        label: The column of true classes, by default "label". An empty cell is an unlabelled row.
            Any name of a column here may be a JMESPath expression instead, and "" ignores it.
        prediction: The column of the black box's answers, by default "prediction".
        confidence: The column of its probability for each answer, by default "confidence".
        text: The column of texts to embed, by default "text".
        probability: A column with the probability of one of two classes.
        unlabelled: A label, such as "NA", that means "unknown".
        prob_prefix: How the columns with each class's probability begin, by default "prob_".
        emb_prefix: How the numbered columns of an embedding begin, by default "emb_".
        id: A column that identifies each row. Rows with the same id are copies of one row.
        group: A column that says which rows belong together, such as one customer's.
        embeddings: `[N, D]` numbers with a row for each of the table's, or the path of an `.npy`.
        encoding: The encoding of the text files that are read or written.
        logits: Whether the black box's numbers are logits.
        log_probs: Whether they are logarithms of probabilities.
        votes: Whether they are counts, to be divided by each row's sum.
        positive: The class that `probability` belongs to.
        cutoff: The value of `probability` from which `positive` is the black box's answer.
        classes: All the classes. By default they are those that occur in the table.
        class_map: A mapping from the black box's classes to yours, or to `None` for no class. It
            may also be a table with the columns `prediction` and `label`.
        average: Whether to average the probabilities that map to one class, instead of adding them.
        features: The columns to learn from. They may hold categories, and may have gaps.
        encoder: The model that embeds `text`: a name on Hugging Face's hub, or a folder.

    Example:
        >>> frame = pd.DataFrame({"guess": ["cat", "dog"], "truth": ["dog", None]})
        >>> rows = read_table(Table(frame, prediction="guess", label="truth"))
        >>> print(rows.classes, rows.labels)
        ['cat', 'dog'] [ 1 -1]
    """

    data: Origin
    _: dataclasses.KW_ONLY
    label: str | None = None
    prediction: str | None = None
    confidence: str | None = None
    text: str | None = None
    probability: str | None = None
    unlabelled: str | None = None
    prob_prefix: str | None = None
    emb_prefix: str | None = None
    id: str | None = None
    group: str | None = None
    embeddings: Values | None = None
    encoding: str = "utf-8"
    logits: bool = False
    log_probs: bool = False
    votes: bool = False
    positive: object = None
    cutoff: float | None = None
    classes: Sequence[object] = ()
    class_map: Mapping[object, object] | Origin | None = None
    average: bool = False
    features: Sequence[str] = ()
    encoder: str | None = None

    def source(self, origin: Origin | None = None) -> Source:
        """The source of this table's rows, or of another table that has the same encoding."""
        if origin is not None:
            return Source(_resolve(origin), self.encoding)
        embeddings = self.embeddings
        if isinstance(embeddings, str | os.PathLike):
            embeddings = Path(embeddings)
        elif embeddings is not None:
            embeddings = _checks.numbers("embeddings", embeddings, ndim=2)
        return Source(_resolve(self.data), self.encoding, embeddings)

    def paths(self, *others: object) -> list[Path]:
        """Every file that reading this table and `others` may open. No output may replace one."""
        tables = [Path(one) for one in (self.data, *others) if isinstance(one, str | os.PathLike)]
        siblings = [Source(path).sibling for path in tables]
        named = (self.embeddings, self.class_map, *siblings)
        return tables + [Path(one) for one in named if isinstance(one, str | os.PathLike)]


TableLike: TypeAlias = Table | Origin


class TableArrays(NamedTuple):
    """A table as the arrays that `fit`, `score` and `certify` take.

    Attributes:
        embeddings: `[N, D]` features, where `D` is 0 if the table has none.
        predictions: `[N, C]` probabilities from the black box, over `classes`.
        labels: `[N]` true class numbers, with -1 for an unlabelled row.
        classes: The name of each class number.
        answers: `[N]` classes that the black box answered, with -1 for no answer. The functions of
            arrays judge the most probable class. If the answers can differ from that, as with a
            `cutoff`, use `fit_table` and the other workflows, which judge the answers.
    """

    embeddings: np.ndarray
    predictions: np.ndarray
    labels: np.ndarray
    classes: list[str]
    answers: np.ndarray


def read_table(table: TableLike, *, progress: Progress = iter) -> TableArrays:
    """Read a whole table as arrays, with any class map applied and any text embedded.

    Args:
        table: A `Table`, a DataFrame or a path.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        The table's features, probabilities, labels, class names and answers.

    Raises:
        InputError: If the table cannot be read. The message names the cause and a remedy.

    Example:
        >>> frame = pd.DataFrame({"prob_cat": [0.8, 0.3], "prob_dog": [0.2, 0.7], "label": "cat"})
        >>> rows = read_table(frame)
        >>> print(rows.classes, rows.answers, rows.labels)
        ['cat', 'dog'] [0 1] [0 0]
    """
    table = as_table(table)
    reader = with_features(open_table(table), table)
    batch, labels = reader.gather(
        lambda piece: (
            reader.unlabelled(piece, progress),
            parsing.read_labels(Fields(piece.frame), reader.schema),
        )
    )
    classes = list(reader.schema.classes)
    output = map_output(batch.output, reader.class_map)
    p = output.as_probabilities(len(classes))
    return TableArrays(batch.features, p, labels, classes, output.predicted)


def as_table(table: TableLike) -> Table:
    """Wrap a bare DataFrame or path in a `Table` with the default options."""
    return table if isinstance(table, Table) else Table(table)


def open_table(table: Table, *, may_lack_labels: bool = False) -> Reader:
    """A reader for a table that no wrapper has seen. It reads no features until `with_features`.

    Every column that the user named must exist. With `may_lack_labels`, the label's need not.
    """
    class_map = table.class_map
    if isinstance(class_map, Mapping):
        class_map = pd.DataFrame(class_map.items(), columns=["prediction", "label"], dtype=object)
    reader = discovery.discover(
        table.source(),
        _columns(Columns(), table),
        scale=_scale(table),
        positive=None if table.positive is None else str(table.positive),
        cutoff=table.cutoff,
        classes=[str(name) for name in table.classes],
        class_map=None if class_map is None else table.source(class_map),
        average=table.average,
    )
    # A misspelt name must not pass for an optional column that is absent.
    names = table.prediction, table.confidence, table.text, None if may_lack_labels else table.label
    if named := list(filter(None, names)):
        next(reader.each(lambda piece: Fields(piece.frame.head(1)).columns(named, "correct it")))
    return reader


def with_features(reader: Reader, table: Table) -> Reader:
    """The reader with the features that a new wrapper should learn from."""
    if len(table.features) and table.encoder:
        raise InputError("Both features and an encoder are named; learn from one of them.")
    names = [table.features] if isinstance(table.features, str) else list(map(str, table.features))
    reader = feature_choice.choose_features(reader, names=names, encoder=table.encoder)
    width = len(column_names(reader.schema.features, reader.schema.encodings or {}))
    check_count(reader, width, "features", MAX_FEATURES)
    return reader


def open_for(wrapper: Wrapper, table: Table) -> Reader:
    """A reader that reads `table` as the wrapper's training table was read.

    Any column names that `table` gives replace the saved ones.
    """
    by_name = len(table.classes) or len(table.features) or table.encoder
    if (by_name or table.class_map is not None) and "schema" not in wrapper.metadata:
        raise InputError(
            "A wrapper fitted to arrays knows its classes and features by number; to read them by "
            "name, fit it with fit_table."
        )
    source = table.source()
    if saved := wrapper.metadata.get("schema"):
        schema = Schema(**{**saved, "columns": _columns(Columns(**saved["columns"]), table)})
        if schema.encoder_pin and table.encoder and Path(table.encoder).is_dir():
            pin = moved_to(schema.encoder_pin, table.encoder)
            schema = dataclasses.replace(schema, encoder_pin=pin)
        elif table.encoder not in (None, schema.encoder):
            raise InputError(
                f"The wrapper was not fitted with the encoder {table.encoder}; name a folder that "
                "holds its own, or fit again."
            )
        if table.prob_prefix:
            schema = dataclasses.replace(schema, class_columns=())
        if table.probability and schema.output not in ("probability", "list"):
            raise InputError(
                "The wrapper was not fitted to one probability; fit it with --probability."
            )
    else:
        schema = _numbered_schema(wrapper, table)
    reader = Reader(source, schema, wrapper.class_map)
    return reader._replace(source=feature_choice.beside(reader)) if schema.features else reader


def with_schema(wrapper: Wrapper, reader: Reader) -> Wrapper:
    """The wrapper with the reader's schema in its metadata, from which `open_for` takes it."""
    metadata = {**wrapper.metadata, "schema": dataclasses.asdict(reader.schema)}
    return wrapper.replace(metadata=FrozenDict(metadata))


def check_count(reader: Reader, count: int, things: str, most: int) -> None:
    """Refuse a table that is beyond a limit, before its rows are embedded or held."""
    if count > most:
        raise InputError(f"{reader.source.name}: It has {count:,} {things}; the limit is {most:,}.")


def _scale(table: Table) -> str:
    given = {"logits": table.logits, "log": table.log_probs, "counts": table.votes}
    if sum(given.values()) > 1:
        raise InputError("The numbers cannot be more than one of logits, log_probs and votes.")
    if table.cutoff is not None and not 0 <= table.cutoff <= 1:
        raise InputError(f"cutoff is {table.cutoff}; use a probability.")
    return next((name for name, chosen in given.items() if chosen), "plain")


def _resolve(origin: Origin) -> Path | pd.DataFrame:
    if not isinstance(origin, pd.DataFrame | str | os.PathLike):
        raise InputError(f"The table is a {type(origin).__name__}; give a DataFrame or a path.")
    return origin if isinstance(origin, pd.DataFrame) else Path(origin)


def _columns(columns: Columns, table: Table) -> Columns:
    given = {field.name: getattr(table, field.name) for field in dataclasses.fields(Columns)}
    return dataclasses.replace(columns, **{k: v for k, v in given.items() if v is not None})


def _numbered_schema(wrapper: Wrapper, table: Table) -> Schema:
    """The schema for a wrapper fitted to arrays, which knows classes and features by number."""
    counts = wrapper.num_classes, wrapper.num_box_classes
    classes, box_classes = (list(map(str, range(count))) for count in counts)
    schema = open_table(
        dataclasses.replace(table, classes=box_classes), may_lack_labels=True
    ).schema
    features = [f"{schema.columns.emb_prefix}{i}" for i in range(wrapper.num_features)]
    return dataclasses.replace(schema, classes=classes, features=features)
