"""Read and write the records of a JSON or JSON Lines file.

A record is one row, as a dict from column names to values. This module uses Python's own parser,
because pandas' parser rounds a long id if its column has a gap.
"""

import itertools
import json
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path

import pandas as pd

from dirwrap._checks import InputError
from dirwrap.data import cells, values
from dirwrap.data.formats import opened, text_lines


def read_lines(path: Path, encoding: str) -> Generator[tuple[int, dict], None, None]:
    """The number and the record of each line that is not empty."""
    with text_lines(path, encoding) as lines:
        for number, line in enumerate(lines, 1):
            if line.strip():
                if (record := _record(line)) is None:
                    raise InputError(
                        f"Line {number} is not a JSON object; put one whole object on each line."
                    )
                yield number, record


def _record(line: str) -> dict | None:
    try:
        record = json.loads(line)
    except json.JSONDecodeError:
        return None
    return record if isinstance(record, dict) else None


def holds_lines(path: Path, encoding: str) -> bool:
    """Whether a .json file is really JSON Lines, as Spark and Hugging Face's datasets write it."""
    with text_lines(path, encoding) as lines:
        early = list(itertools.islice(filter(str.strip, lines), 2))
    return len(early) == 2 and _record(early[0]) is not None


def read_document(
    path: Path, encoding: str, is_header: Callable[[str], bool]
) -> tuple[list[dict], bool]:
    """The records of a .json file, and whether the file is nothing but a list of them."""
    with text_lines(path, encoding) as lines:
        document = json.loads("".join(lines))
    records = _records_within(document, is_header) if isinstance(document, dict) else document
    if records is None or not _all(records, dict):
        raise InputError(
            'It is not a table; give a list with one object a row, such as [{"prediction": "cat"}].'
        )
    return records, records is document


def _records_within(document: dict, is_header: Callable[[str], bool]) -> list | None:
    """The records in any layout of `DataFrame.to_json`, or in a list under one key, or `None`."""

    def known(names: Iterable[str]) -> int:
        return sum(is_header(cells.key(name)) for name in names)

    parts = list(document.values())
    # {"columns": [name, ...], "data": [[value, ...], ...]}
    if isinstance(document.get("columns"), list) and _all(document.get("data"), list):
        names = list(map(values.as_text, document["columns"]))
        if len(set(names)) < len(names):
            raise InputError("Two of its columns have one name; rename one.")
        return _keyed(document.get("index"), _zipped(names, document["data"]))
    # {row: {name: value}} or {name: {row: value}}, whichever has more known names
    if parts and _all(parts, dict):
        if known(parts[0]) > known(document):
            return _keyed(list(document), parts)
        keys = list({key: None for column in parts for key in column})
        rows = ([column.get(key) for column in parts] for key in keys)
        return _keyed(keys, _zipped(list(document), rows))
    # {name: [value, ...]}, or {key: [record, ...]} with any other keys beside it
    lists = [part for part in parts if part and _all(part, dict)]
    is_wrapped = len(parts) == len(lists) == 1
    if _all(parts, list) and len(set(map(len, parts))) == 1 and not is_wrapped:
        return _zipped(list(document), zip(*parts, strict=True))
    return lists[0] if len(lists) == 1 else None


def _keyed(keys: object, records: list[dict]) -> list[dict]:
    """Keep the rows' keys as the column `index`, unless they only count the rows."""
    if not isinstance(keys, list) or all(str(key) == str(i) for i, key in enumerate(keys)):
        return records
    name = "index"
    while any(name in record for record in records):
        name += "_"
    return [{name: key} | record for key, record in zip(keys, records, strict=True)]


def _zipped(names: list[str], rows: Iterable) -> list[dict]:
    return [dict(zip(names, row, strict=True)) for row in rows]


def _all(items: object, kind: type) -> bool:
    return isinstance(items, list) and all(isinstance(item, kind) for item in items)


def write_lines(path: Path, pieces: Iterable[pd.DataFrame], *, encoding: str) -> None:
    """Write JSON Lines, with one object on each line."""
    with opened(path, "w", encoding=encoding) as file:
        file.writelines(f"{record}\n" for record in _objects(pieces))


def write_document(path: Path, pieces: Iterable[pd.DataFrame], *, encoding: str) -> None:
    """Write one JSON list of objects."""
    with opened(path, "w", encoding=encoding) as file:
        file.write("[")
        for number, record in enumerate(_objects(pieces)):
            file.write(f"{',' if number else ''}\n{record}")
        file.write("\n]\n")


def _objects(pieces: Iterable[pd.DataFrame]) -> Iterator[str]:
    for piece in pieces:
        names = list(map(values.as_text, piece.columns))
        for row in zip(*(values.to_list(column) for _, column in piece.items()), strict=True):
            text = values.as_json(dict(zip(names, row, strict=True)))
            # An answer that was cut short may end in half an emoji, which JSON must escape.
            yield text.encode(errors="backslashreplace").decode()
