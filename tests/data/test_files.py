"""Names, compression, JSON's layouts and quotation marks."""

import contextlib
import gzip
import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dirwrap import InputError, Table, read_table
from dirwrap.data import cells
from dirwrap.data.destinations import check_model_output
from dirwrap.data.formats import COMPRESSIONS, delimited, reading
from dirwrap.data.formats.writing import write_table
from dirwrap.data.schema import Columns
from dirwrap.data.sources import Source

FRAME = pd.DataFrame(
    {"prediction": ["a", "b", "é"], "emb_0": [0.5, -1.25, 3.0], "label": ["b", np.nan, "é"]}
)
SAVERS = {
    ".csv": lambda path: FRAME.to_csv(path, index=False),
    ".tsv": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    ".jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True),
    ".json": lambda path: FRAME.to_json(path, orient="records"),
}


def assert_is_the_frame(path):
    rows = read_table(path)
    assert (rows.classes, rows.labels.tolist()) == (["a", "b", "é"], [1, -1, 2])
    np.testing.assert_array_equal(rows.embeddings[:, 0], FRAME.emb_0)
    np.testing.assert_array_equal(rows.predictions.argmax(axis=1), [0, 1, 2])


def read(path):
    return pd.concat(piece.frame for piece in Source(path).pieces(Columns().is_header))


@pytest.mark.parametrize("compression", COMPRESSIONS)
@pytest.mark.parametrize("suffix", SAVERS)
def test_compressed_text_is_read_and_written(tmp_path, suffix, compression):
    SAVERS[suffix](theirs := tmp_path / f"in{suffix}{compression}")
    assert_is_the_frame(theirs)
    write_table(ours := tmp_path / f"out{suffix}{compression}", [FRAME[:1], FRAME[1:]])
    if "json" in suffix:
        written = pd.read_json(ours, lines=suffix == ".jsonl")
    else:
        written = pd.read_csv(ours, sep="\t" if suffix == ".tsv" else ",")
    pd.testing.assert_frame_equal(written.fillna("gap"), FRAME.fillna("gap"))


def test_parquet_may_be_named_pq(tmp_path):
    write_table(path := tmp_path / "in.PQ", [FRAME])
    pd.testing.assert_frame_equal(pd.read_parquet(path).fillna("gap"), FRAME.fillna("gap"))
    assert_is_the_frame(path)


@pytest.mark.parametrize("name", ["reviews.csv.gz", "reviews.pq"])
def test_a_wrapper_replaces_no_table(tmp_path, name):
    write_table(tmp_path / name, [FRAME])
    with pytest.raises(InputError, match="would destroy data"):
        check_model_output(tmp_path / name, [])


def test_the_embeddings_beside_a_compressed_table(tmp_path):
    FRAME.drop(columns="emb_0").to_csv(tmp_path / "reviews.v2.csv.gz", index=False)
    np.save(tmp_path / "reviews.v2.npy", FRAME[["emb_0"]])
    assert_is_the_frame(tmp_path / "reviews.v2.csv.gz")


@pytest.mark.parametrize("order", "CF")
def test_the_embeddings_of_an_archive_in_either_order(tmp_path, order):
    x = np.arange(6.0).reshape(3, 2).copy(order)
    np.savez_compressed(tmp_path / "in.npz", predictions=[0, 1, 1], embeddings=x)
    np.testing.assert_array_equal(read_table(tmp_path / "in.npz").embeddings, x)


@pytest.mark.parametrize(
    "text",
    [
        *(FRAME.to_json(orient=one) for one in ("records", "columns", "index", "split", "table")),
        FRAME.to_json(orient="records", indent=2),
        FRAME.to_json(orient="records", lines=True),
        json.dumps({name: json.loads(FRAME[name].to_json(orient="values")) for name in FRAME}),
        '\ufeff{"model": "v2", "results": ' + FRAME.to_json(orient="records") + "}",
    ],
)
def test_each_layout_of_json(tmp_path, text):
    (tmp_path / "in.json").write_text(text, "utf-8")
    assert_is_the_frame(tmp_path / "in.json")


def test_only_a_plain_list_of_records_may_be_replaced_by_its_rows(tmp_path):
    for orient in "records", "index":
        FRAME.to_json(path := tmp_path / "in.json", orient=orient)
        assert Source(path).open(Columns().is_header).complete == (orient == "records")


def test_json_keeps_long_ids_and_nested_values(tmp_path):
    records = [{"id": 2**60 + 1, "top": [{"p": 0.1 + 0.2}]}, {"id": None, "top": []}]
    (tmp_path / "in.json").write_text(json.dumps(records))
    assert read(tmp_path / "in.json").to_dict("records") == records


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        *((f"in.csv{one}", b"prediction\na\n", "cannot be read") for one in COMPRESSIONS),
        ("in.csv.gz", gzip.compress(b"prediction\na\n", mtime=0)[:-9], "cannot be read"),
        ("in.gz", b"", "type is unknown"),
        ("in.parquet.gz", b"", "type is unknown"),
        ("in.json", b'[{"prediction": "a"}', "cannot be read .*line 1 column 21"),
        ("in.json", b"[[1, 2]]", "one object a row"),
        ("in.json", b'{"a": [{"x": 1}], "b": [{"x": 1}, {"x": 2}]}', "one object a row"),
        ("in.csv", b'text,label\nx,a\n"Great,a\ny,b\n"z",b\n', "row 3, .* quotation mark"),
        ("in.tsv", b'text\tlabel\n"Great\ta\ny\tb\n12"\tb\n', "row 2, .* one cell or several"),
        ("in.tsv", b'text\tlabel\n"Great" film\ta\n"two\nlines"\tb\n', "Row 3 has 1 cells"),
    ],
)
def test_a_file_that_cannot_be_read_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        read(tmp_path / name)


@pytest.mark.parametrize("odd", ['"Great" film', '"Never closed', '"A" or "B"'])
def test_a_tsv_keeps_its_quotation_marks_whether_or_not_it_quotes_cells(tmp_path, odd):
    texts = ['"Wow"', 'a 12" record', odd, "plain"]
    (path := tmp_path / "in.tsv").write_text("text\tlabel\n" + "".join(f"{t}\ta\n" for t in texts))
    assert read(path).text.tolist() == texts
    texts.append("two\nlines\tand a tab")
    pd.DataFrame({"id": 1, "text": texts, "label": "a"}).to_csv(path, sep="\t", index=False)
    assert read(path).text.tolist() == texts


@pytest.mark.parametrize("width", [300, 2100])
@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
def test_a_wide_table_reads_back(tmp_path, suffix, width):
    x = np.random.default_rng(0).normal(size=(3, width)).astype(np.float32)
    wide = pd.concat([FRAME.drop(columns="emb_0"), pd.DataFrame(x).add_prefix("emb_")], axis=1)
    write_table(tmp_path / "in.csv", [wide.assign(note=["=1", "007", ""])])
    write_table(path := tmp_path / f"out{suffix}", [read(tmp_path / "in.csv")])
    np.testing.assert_array_equal(read_table(Table(path)).embeddings, x)
    assert list(map(cells.text, read(path).note)) == ["=1", "007", ""]


@pytest.mark.parametrize("orient", ["columns", "index", "split"])
def test_the_keys_of_json_rows_are_kept(tmp_path, orient):
    FRAME.set_axis(["x", "y", "z"]).to_json(tmp_path / "in.json", orient=orient)
    assert read(tmp_path / "in.json")["index"].tolist() == ["x", "y", "z"]


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(
    st.lists(st.sampled_from(["a,b\n", '"c,""d",\r\n', '"e\nf",g\r', *'é ,"\n\r']), max_size=8),
    st.booleans(),
)
def test_arrow_parses_only_what_python_parses_the_same_way(parts, quoted):
    text, dialect = "".join(parts), delimited.Dialect(",", 0, 2, quoted, spaced=False)
    if (table := delimited._parse_with_arrow(text, dialect)) is not None:
        rows = delimited._parse_with_python(text.splitlines(True), iter(()), dialect, 1)
        assert [list(row.values()) for row in table.to_pylist()] == rows


@pytest.mark.parametrize("most_kept", [0, 2**20])
def test_rows_keep_their_numbers_across_pieces_and_passes(tmp_path, monkeypatch, most_kept):
    monkeypatch.setattr(reading, "_CELLS_AT_ONCE", 128)  # two lines a piece
    monkeypatch.setattr(reading, "_MOST_BYTES_KEPT", most_kept)
    (path := tmp_path / "in.csv").write_text('text,label\na,1\n"b\nc",2\n\n,\nd\ne,5\n\nf,6')
    source = Source(path)
    with contextlib.closing(source.pieces(Columns().is_header)) as pieces:
        assert len(next(pieces).frame) == 2
    for _ in range(2):
        frame = pd.concat(piece.frame for piece in source.pieces(Columns().is_header))
        assert frame.text.to_dict() == {2: "a", 3: "b\nc", 6: "d", 7: "e", 9: "f"}
    write_table(tmp_path / "out.parquet", source.open(Columns().is_header).frames())
    assert pd.read_parquet(tmp_path / "out.parquet").label.tolist() == ["1", "2", "", "5", "6"]


def test_a_small_file_is_parsed_once(tmp_path, monkeypatch):
    parse, calls = delimited._parse_with_arrow, []
    monkeypatch.setattr(delimited, "_parse_with_arrow", lambda *a: calls.append(a) or parse(*a))
    FRAME.to_csv(tmp_path / "in.csv", index=False)
    assert_is_the_frame(tmp_path / "in.csv")
    assert len(calls) == 1


def test_arrays_that_pandas_wrote_to_a_csv_are_read_unless_it_cut_them_short(tmp_path):
    x = np.arange(3003.0).reshape(3, 1001) / 8 - 1
    frame = FRAME.drop(columns="emb_0")
    frame.assign(embedding=list(x[:, :40])).to_csv(path := tmp_path / "in.csv", index=False)
    np.testing.assert_array_equal(read_table(path).embeddings, x[:, :40])
    frame.assign(embedding=list(x)).to_csv(path, index=False)
    with pytest.raises(InputError, match=r"In row 2, embedding is .*; put a list"):
        read_table(path)
