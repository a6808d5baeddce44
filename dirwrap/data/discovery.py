"""Work out the schema of data that no wrapper has seen."""

import dataclasses
import itertools
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from dirwrap._checks import MAX_CLASSES, InputError
from dirwrap.data import cells
from dirwrap.data.header import Header, listing
from dirwrap.data.reader import Reader
from dirwrap.data.schema import Columns, Schema
from dirwrap.data.sources import Piece, Source
from dirwrap.data.text import DEFAULT_MODEL, pin_encoder
from dirwrap.rows.class_map import class_weights


def discover(
    source: Source,
    columns: Columns,
    *,
    logits: bool = False,
    classes: Sequence[str] = (),
    class_map: Source | None = None,
    average: bool = False,
) -> Reader:
    """Find the black box's output and the classes. `classes`, if given, are all that may occur."""
    pairs = [] if class_map is None else _read_class_map(class_map)
    with source.naming_errors():
        pieces = source.pieces(columns.is_header)
        first = next(pieces)
        output = _find_output(Header(first.frame), columns, logits)
        box_classes = Header(first.frame).suffixes(columns.prob_prefix)
        predicted, labels = Counter[str](), Counter[str]()
        for piece in itertools.chain([first], () if box_classes and not pairs else pieces):
            header = Header(piece.frame)
            for counts, name in (predicted, columns.prediction), (labels, columns.label):
                counts.update(_count_names(header, name))
        pieces.close()

        if pairs:
            box_classes = box_classes or _distinct(predicted + Counter(key for key, _ in pairs))
            classes = classes or _distinct(labels + Counter(name for _, name in pairs if name))
        elif box_classes:
            spelt = {cells.key(name): name for name in _distinct(predicted + labels)}
            box_classes = [spelt.get(cells.key(name), name) for name in box_classes]
            classes = box_classes = list(classes or box_classes)
        else:
            classes = box_classes = list(classes or _union(predicted, labels, source.is_archive))
        if not 2 <= len(set(map(cells.key, classes))) == len(classes):
            raise InputError(
                f"Its classes are {listing(classes)}; give two or more, each once, as one "
                "probability column a class or with --classes."
            )
        weights = _weights(pairs, box_classes, classes, average) if pairs else None
    return Reader(source, Schema(columns, classes, box_classes, output), weights)


def with_features(reader: Reader, *, names: Sequence[str], encoder: str | None) -> Reader:
    """Choose the features: those asked for, or else embeddings, or else text, or else none."""
    source, schema, *_ = reader
    if not (names or encoder):
        source = beside(reader)
        first = next(reader._replace(source=source).each(lambda piece: piece))
        names = _embedding_columns(first, schema.columns)
        if not names and schema.columns.text in Header(first.frame):
            encoder = DEFAULT_MODEL
    if cells.key(schema.columns.label) in map(cells.key, names):
        raise InputError("The label is among the features, but new rows will lack it; remove it.")
    pin = pin_encoder(encoder) if encoder else None
    schema = dataclasses.replace(schema, features=names, encoder=encoder, encoder_pin=pin)
    return reader._replace(source=source, schema=schema)


def beside(reader: Reader) -> Source:
    """The source with the .npy of the same name, if it has no embeddings of its own."""
    source, schema, *_ = reader
    sibling = source.sibling
    if source.embeddings is not None or sibling is None or not sibling.is_file():
        return source
    first = next(reader.each(lambda piece: piece))
    named = schema.features and schema.features[0] in Header(first.frame)
    own = named or _embedding_columns(first, schema.columns)
    return source if own else source._replace(embeddings=sibling)


def _embedding_columns(piece: Piece, columns: Columns) -> list[str]:
    header = Header(piece.frame)
    if piece.embeddings is not None:
        return [f"{columns.emb_prefix}{i}" for i in range(piece.embeddings.shape[1])]
    numbered = [columns.emb_prefix + i for i in header.suffixes(columns.emb_prefix) if i.isdigit()]
    return numbered or ["embedding"] * ("embedding" in header)


def _find_output(header: Header, columns: Columns, logits: bool) -> str:
    if header.suffixes(columns.prob_prefix):
        return "logits" if logits else "probabilities"
    if logits:
        raise InputError(f"No column begins with {columns.prob_prefix!r}; use --prob-prefix.")
    remedy = "name the black box's with --prediction or --prob-prefix"
    first = header.column(columns.prediction, remedy).head(1)
    remedy = f"give one class there, or one column a class, such as {columns.prob_prefix}cat"
    cells.require(first, np.array([pd.api.types.is_scalar(first.iloc[0])]), remedy)
    return "confidence" if columns.confidence in header else "class"


def _count_names(header: Header, column: str) -> Counter[str]:
    counts = Counter[str]()
    if column in header:
        codes, names = cells.spellings(header.column(column))
        for name, count in zip(names, np.bincount(codes), strict=True):
            counts[name] += count * bool(name)
    return +counts


def _distinct(counts: Counter[str]) -> list[str]:
    """One name for each class, in natural order. The commonest spelling wins."""
    names = {cells.key(name): name for name in sorted(counts, key=lambda n: (counts[n], n))}
    if len(names) > MAX_CLASSES:
        raise InputError(f"It has {len(names)} classes; at most {MAX_CLASSES} are allowed.")
    return sorted(names.values(), key=cells.natural_order)


def _union(predicted: Counter[str], labels: Counter[str], numbered: bool) -> list[str]:
    if numbered:
        count = max(2, 1 + max(map(int, predicted + labels), default=0))
        return _distinct(Counter(map(str, range(min(count, MAX_CLASSES + 1)))))
    if "-1" in labels and "-1" not in predicted:
        raise InputError("Some labels are -1; leave unknown labels empty, or use --classes.")
    if labels and set(map(cells.key, labels)).isdisjoint(map(cells.key, predicted)):
        raise InputError(
            f"No label, such as {listing(labels, 3)}, is ever predicted, as are "
            f"{listing(predicted, 3)}; pair them with --class-map, or list all with --classes."
        )
    classes = _distinct(predicted + labels)
    # A language model's answers vary in this way, but so may the names of distinct classes.
    bare: dict[str, str] = {}
    for name in classes:
        if (twin := bare.setdefault(cells.key(name).strip(".\"'"), name)) != name:
            raise InputError(
                f"Both {twin!r} and {name!r} occur; spell the class one way, pair them with "
                "--class-map, or list both with --classes."
            )
    return classes


def _read_class_map(source: Source) -> list[tuple[str, str]]:
    with source.naming_errors():
        remedy = "head the black box's classes 'prediction', and yours 'label'"
        return [
            (cells.spelling(theirs), cells.spelling(ours))
            for piece in source.pieces(Columns().is_header)
            for theirs, ours in Header(piece.frame).columns(("prediction", "label"), remedy).values
        ]


def _weights(
    pairs: Sequence[tuple[str, str]],
    box_classes: Sequence[str],
    classes: Sequence[str],
    average: bool,
) -> np.ndarray:
    theirs, ours = ({cells.key(n): i for i, n in enumerate(x)} for x in (box_classes, classes))
    listed = {cells.key(name) for name, _ in pairs}
    # A class of the same name needs no entry.
    pairs = [*pairs, *((name, name) for name in theirs.keys() & ours.keys() - listed)]
    if missing := [name for name in box_classes if cells.key(name) not in listed | ours.keys()]:
        raise InputError(
            f"The class map lacks {listing(missing)}; add it, with an empty label for none."
        )
    matrix = np.zeros((len(theirs), len(ours)))
    for source, target in pairs:
        if cells.key(source) not in theirs or (target and cells.key(target) not in ours):
            raise InputError(
                f"The class map's {source!r} or {target!r} is not a class; correct it."
            )
        if target:
            matrix[theirs[cells.key(source)], ours[cells.key(target)]] = 1
    return class_weights(matrix, average=average)
