"""Choose what a wrapper learns from: named columns, embeddings or text."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dirwrap._checks import InputError
from dirwrap.data import cells, features
from dirwrap.data.fields import Fields
from dirwrap.data.header import listing
from dirwrap.data.reader import Reader
from dirwrap.data.schema import Columns
from dirwrap.data.sources import Piece, Source
from dirwrap.data.text import DEFAULT_MODEL, pin_encoder


def choose_features(reader: Reader, *, names: Sequence[str], encoder: str | None) -> Reader:
    """A reader of the features asked for, or else of embeddings, or else of text, or of none."""
    source, schema, *_ = reader
    if cells.key(schema.columns.label) in map(cells.key, names):
        raise InputError("The label is among the features, but new rows will lack it; remove it.")
    encodings = None
    if names and source.embeddings is None:
        with source.naming_errors():
            pieces = (Fields(piece.frame) for piece in source.pieces(schema.columns.is_header))
            encodings = features.learn_encodings(pieces, names)
    elif not (names or encoder):
        source = beside(reader)
        first = next(reader._replace(source=source).each(lambda piece: piece))
        names = _embedding_columns(first, schema.columns)
        if not names and schema.columns.text in Fields(first.frame):
            encoder = DEFAULT_MODEL
    pin = pin_encoder(encoder) if encoder else None
    schema = dataclasses.replace(
        schema, features=names, encodings=encodings, encoder=encoder, encoder_pin=pin
    )
    return reader._replace(source=source, schema=schema)


def beside(reader: Reader) -> Source:
    """The reader's source, with the `.npy` of the same name if it has no other embeddings."""
    source, schema, *_ = reader
    sibling = source.sibling
    if source.embeddings is not None or sibling is None or not sibling.is_file():
        return source
    first = next(reader.each(lambda piece: piece))
    named = schema.features and schema.features[0] in Fields(first.frame)
    own = named or _embedding_columns(first, schema.columns)
    return source if own else dataclasses.replace(source, embeddings=sibling)


def describe(reader: Reader) -> str | None:
    """A phrase that says which features a reader gives, or `None` if it gives none."""
    source, schema, *_ = reader
    if schema.encoder:
        return f"the column {schema.columns.text!r}, embedded by {Path(schema.encoder).name}"
    if not schema.features:
        return None
    if schema.encodings or not (source.is_archive or source.embeddings is not None):
        return f"the column{'s' * (len(schema.features) > 1)} {listing(schema.features, 6)}"
    if isinstance(source.embeddings, np.ndarray):
        return "the array of embeddings"
    return f"the embeddings in {source.embeddings or source.name}"


def _embedding_columns(piece: Piece, columns: Columns) -> list[str]:
    header = Fields(piece.frame)
    if piece.embeddings is not None:
        return [f"{columns.emb_prefix}{i}" for i in range(piece.embeddings.shape[1])]
    numbered = [columns.emb_prefix + i for i in header.suffixes(columns.emb_prefix) if i.isdigit()]
    return numbered or ["embedding"] * ("embedding" in header)
