"""Output keeps every value, and leaves nothing else behind."""

import datetime
import decimal
import json
import os
import tempfile
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import dirwrap
from dirwrap import InputError
from dirwrap.data import cells, numeric, values
from dirwrap.data.formats import TABLE_SUFFIXES
from dirwrap.data.formats.writing import write_table
from dirwrap.data.header import Header
from dirwrap.data.schema import Columns
from dirwrap.data.sources import Source

ID = uuid.UUID("f0341456-6763-48e3-ab7a-ad5bbf73a0a3")


def pieces(origin):
    return (piece.frame for piece in Source(origin).pieces(Columns().is_header))


def copied(origin, path):
    write_table(path, pieces(origin))
    return pd.concat(pieces(path))


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("source", ["DataFrame", "in.parquet", "in.jsonl"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_long_list_of_numbers_reads_back(tmp_path, source, suffix, dtype):
    x = np.random.default_rng(0).normal(scale=[[1], [0.003]], size=(2, 1536)).astype(dtype)
    origin = frame = pd.DataFrame({"label": "a", "embedding": list(x)})
    if source != "DataFrame":
        write_table(origin := tmp_path / source, [frame])
    back = numeric.read(copied(origin, tmp_path / f"out{suffix}")[["embedding"]]).astype(dtype)
    np.testing.assert_array_equal(back[0], x[0])
    # Only the second list is too long for Excel with all its digits.
    np.testing.assert_allclose(back[1], x[1], rtol=1e-14 if suffix == ".xlsx" else 0)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ("[1]", "embedding is '.1.'; put a list of 2"),
        ("[1,null]", "embedding 1 is empty"),
        ("[1,", "embedding is"),
    ],
)
def test_a_faulty_list_in_text_is_named(last, message):
    with pytest.raises(InputError, match=f"In row 1, {message}"):
        numeric.read(pd.DataFrame({"embedding": ["[0, 1]", last]}))


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_nested_json_survives(tmp_path, suffix):
    answers = [{"top": [{"name": 'é "x"', "p": 0.1 + 0.2}], "ok": True}, {"top": [], "ok": None}]
    lines = (json.dumps({"label": "a", "answer": answer}) for answer in answers)
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    back = copied(tmp_path / "in.jsonl", tmp_path / f"out{suffix}")
    assert list(map(values.as_python, back.answer)) == answers


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([None, [], [1], [0.5, None]], None),
        ([None, 2**60 + 1, 1, 2], None),
        ([None, 1, 2, 0.5], None),
        ([None, True, False, True], None),
        ([None, {"a": 1}, {"b": "x"}], [None, {"a": 1, "b": None}, {"a": None, "b": "x"}]),
        ([None, 2**60 + 1, 0.5], [None, str(2**60 + 1), "0.5"]),
        ([0.5, True, None], ["0.5", "True", None]),
        ([[1], [2], "none"], ["[1]", "[2]", "none"]),
        ([{}, None, {}], ["{}", None, "{}"]),
        ([2**70, None, 1], [str(2**70), None, "1"]),
    ],
)
def test_parquet_takes_the_type_that_holds_every_piece(tmp_path, given, expected):
    frame = pd.DataFrame({"a": pd.Series(given, dtype=object)})
    write_table(tmp_path / "out.parquet", [frame[:1], frame[1:2], frame[2:]])
    assert pq.read_table(tmp_path / "out.parquet")["a"].to_pylist() == (expected or given)


TYPED = {
    "uuid": (pa.array([ID.bytes, None], pa.uuid()), str(ID)),
    "binary": (pa.array([b"\xff\x00", None]), "0xff00"),
    "words": (pa.array([b"caf\xc3\xa9", None]), "café"),
    "hex": (pa.array([b"0x", None]), "0x3078"),
    "view": (pa.array(["=a", None], pa.string_view()), "=a"),
    "views": (pa.array([["a"], None], pa.list_(pa.string_view())), '["a"]'),
    "gaps": (pa.array([[2**60 + 1, None], None]), f"[{2**60 + 1},null]"),
    "decimal": (pa.array([decimal.Decimal("0.10"), None]), "0.10"),
    "time": (pa.array([datetime.datetime(2020, 1, 2, 3), None]), "2020-01-02 03:00:00"),
    "float": (pa.array([0.1 + 0.2, None]), "0.30000000000000004"),
    "category": (pa.array(["x", None]).dictionary_encode(), "x"),
    "label": (pa.array(["a", "b"]), "a"),
}


def save_parquet(table, path):
    try:
        pq.write_table(table, path)
    except pa.ArrowNotImplementedError:  # Older releases of pyarrow cannot write view types.
        views = [field.name for field in table.schema if "view" in str(field.type)]
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns |= table.select(views).to_pydict()
        pq.write_table(pa.table(columns), path)


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
@pytest.mark.parametrize("source", ["file", "arrow", "objects"])
def test_columns_of_any_type_survive(tmp_path, source, suffix):
    table = pa.table({name: array for name, (array, _) in TYPED.items()})
    save_parquet(table, tmp_path / "in.parquet")
    origin = {
        "file": tmp_path / "in.parquet",
        "arrow": table.to_pandas(types_mapper=pd.ArrowDtype),
        "objects": pd.DataFrame(table.to_pydict(), dtype=object),
    }[source]
    back = Header(copied(origin, tmp_path / f"out{suffix}"))
    for name, (_, text) in TYPED.items():
        assert list(map(cells.text, back.column(name))) == [text, "b" * (name == "label")]
    if suffix == ".parquet":
        expected = table.to_pydict()
        if source == "objects":
            try:
                pa.array([ID])
            except pa.ArrowInvalid:  # Older releases of pyarrow have no type for Python's UUIDs.
                expected["uuid"] = [str(ID), None]
        assert pq.read_table(tmp_path / "out.parquet").to_pydict() == expected


@pytest.mark.parametrize("name", ["uuid", "binary", "view"])
def test_such_a_column_may_name_the_rows(tmp_path, key, name):
    table = pa.table({"id": TYPED[name][0], "prediction": ["a", "b"]})
    save_parquet(table, path := tmp_path / "in.parquet")
    for _ in range(2):
        named = dirwrap.Table(path, id="id")
        dirwrap.choose_rows(key, named, 1, strategy="uniform", output=tmp_path / "out.csv")
    assert list(map(cells.text, next(pieces(tmp_path / "out.csv")).id)) == [TYPED[name][1], ""]


def test_half_an_emoji_can_be_written_as_advised(tmp_path):
    frame = pd.DataFrame({"text": ["cut \ud83d"]}, dtype=object)
    with pytest.raises(InputError, match=r"write a \.jsonl"):
        write_table(tmp_path / "out.csv", [frame])
    assert copied(frame, tmp_path / "out.jsonl").text.tolist() == ["cut \ud83d"]


@pytest.mark.parametrize("suffix", [*TABLE_SUFFIXES, ".csv.gz"])
def test_no_row_is_left_behind_or_ever_named_in_the_temporary_folder(tmp_path, monkeypatch, suffix):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    np.savez(tmp_path / "in.npz", predictions=[0, 1], embeddings=np.ones((2, 3)))

    def interrupted():
        for frame in pieces(tmp_path / "in.npz"):
            yield frame.astype(object)
            # Windows does list the unpacked embeddings, though it removes them as surely.
            assert os.name == "nt" or not list(temporary.iterdir())
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        write_table(tmp_path / f"out{suffix}", interrupted())
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["in.npz", "temporary"]


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="lists open files as Linux does")
@pytest.mark.parametrize("suffix", [*TABLE_SUFFIXES, ".csv.gz"])
def test_no_file_is_open_when_one_is_replaced(tmp_path, monkeypatch, key, suffix):
    pool, work = tmp_path / f"pool{suffix}", tmp_path / f"work{suffix}"
    write_table(pool, [pd.DataFrame({"prediction": ["a", "b"] * 5})])
    replace, held = Path.replace, []

    def watched(scratch, target):
        files = (link.resolve() for link in list(Path("/proc/self/fd").iterdir()))
        held.append([file for file in files if file.is_relative_to(tmp_path)])
        return replace(scratch, target)

    monkeypatch.setattr(Path, "replace", watched)
    for output in [work, work] + [pool] * (suffix != ".xlsx"):
        dirwrap.choose_rows(key, pool, 2, strategy="uniform", output=output)
    assert len(held) >= 3 and not any(held)


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_the_types_of_pandas_survive(tmp_path, suffix):
    columns = {
        "sparse": (pd.arrays.SparseArray([0.5, np.nan]), "0.5"),
        "half": (np.float16([0.5, np.nan]), "0.5"),
        "id": (pd.array([2**60 + 1, None], "Int64"), str(2**60 + 1)),
        "flag": (pd.array([True, None], "boolean"), "True"),
        "kind": (pd.Categorical(["=x", None]), "=x"),
        "zoned": (pd.to_datetime(["2020-01-02 03:00Z", None]), "2020-01-02 03:00:00+00:00"),
        "votes": ([{np.int64(1): np.float32(0.5)}, None], '{"1":0.5}'),
        "band": (pd.cut([1, 9], [0, 2]), "(0, 2]"),
    }
    frame = pd.DataFrame({"label": ["a", "b"]} | {name: one for name, (one, _) in columns.items()})
    back = copied(frame, tmp_path / f"out{suffix}")
    for name, (_, text) in columns.items():
        assert list(map(cells.text, back[name])) == [text, ""], name


def test_a_nan_from_parquet_is_null_in_json(tmp_path):
    pq.write_table(pa.table({"a": [np.nan, 0.5]}), tmp_path / "in.parquet")
    write_table(tmp_path / "out.jsonl", pieces(tmp_path / "in.parquet"))
    assert (tmp_path / "out.jsonl").read_text() == '{"a": null}\n{"a": 0.5}\n'
