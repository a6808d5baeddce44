import json

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dirwrap import InputError, Table, choose_rows, read_table
from dirwrap.data import cells, numeric
from dirwrap.data.discovery import discover
from dirwrap.data.feature_choice import choose_features
from dirwrap.data.formats import TABLE_SUFFIXES
from dirwrap.data.formats.reading import open_file
from dirwrap.data.formats.writing import write_table
from dirwrap.data.schema import Columns
from dirwrap.data.sources import Source

CLEAN = """id,prediction,confidence,label,emb_0
007,NA,0.9,NA,1.5
008,1,0.625,null,-2
009,null,0.5,,0.25
010,NA,1,1,3
"""


def load(path, encoding="utf-8"):
    reader = choose_features(discover(Source(path, encoding), Columns()), names=(), encoder=None)
    classes, batch = reader.schema.classes, reader.labelled()[1].batch
    return classes, batch.features, batch.output.as_probabilities(len(classes)), batch.labels


def assert_clean(path, **options):
    classes, x, p, labels = load(path, **options)
    assert [name.lower() for name in classes] == ["1", "na", "null"]
    np.testing.assert_array_equal(x, [[1.5], [-2], [3]])
    np.testing.assert_allclose(p, [[0.05, 0.9, 0.05], [0.625, 0.1875, 0.1875], [0, 1, 0]])
    np.testing.assert_array_equal(labels, [1, 2, 0])


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "Predictions, March\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("009", "\n,,,,\n  \n009") + "\n\n",
        CLEAN.upper(),
        CLEAN.replace("label,emb_0", " Label ,Emb 0").replace("0.9,NA", "0.9, na "),
        CLEAN.replace("008,1", "008,1.0"),
        CLEAN.replace("0.9", "90%").replace("0.625", '"62,5 %"').replace("0.5,", "50%,"),
        CLEAN.replace("0.9", "90")
        .replace("0.625", "62.5")
        .replace("0.5,", "50,")
        .replace("1,1", "100,1"),
        CLEAN.replace("\n", ",\n"),
    ],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "in.csv").write_bytes(text.encode())
    assert_clean(tmp_path / "in.csv")


@pytest.mark.parametrize("suffix", TABLE_SUFFIXES)
def test_every_format(tmp_path, suffix):
    rows = [line.split(",") for line in CLEAN.split()]
    frame = pd.DataFrame(rows[1:], columns=rows[0]).astype({"confidence": float, "emb_0": float})
    write_table(tmp_path / f"in{suffix}", [frame[:1], frame[1:]])
    assert_clean(tmp_path / f"in{suffix}")


def test_sparse_json_lines_with_a_list_of_features(tmp_path):
    records = [
        {"id": 2**60 + 1, "prediction": 1, "embedding": [0, 1]},
        {"prediction": 2, "embedding": [2, 3], "label": 1.0},
    ]
    (path := tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, records)))
    classes, x, _, labels = load(path)
    assert (classes, x.tolist(), labels.tolist()) == (["1", "2"], [[2, 3]], [0])
    write_table(path, open_file(path, Columns().is_header).frames())
    assert json.loads(path.read_text().splitlines()[0]) == records[0] | {"label": None}


def test_the_table_is_found_behind_a_cover_sheet(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported in March", "label"])
    book.create_sheet("empty")
    sheet = book.create_sheet("data")
    for line in ["Title", *CLEAN.split()]:
        sheet.append(line.split(","))
    book.save(tmp_path / "in.xlsx")
    assert_clean(tmp_path / "in.xlsx")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"prediction": "b", "embedding": None}, "row 2, embedding is empty; put a list"),
        ({"prediction": "b", "embedding": [1]}, "row 2, embedding is .*; put a list of 2"),
    ],
)
def test_a_missing_list_of_features_is_named(tmp_path, last, message):
    records = [{"prediction": "a", "embedding": [0, 1]}, last]
    lines = (json.dumps(record | {"label": "a"}) for record in records)
    (tmp_path / "in.jsonl").write_text("\n".join(lines))
    with pytest.raises(InputError, match=message):
        load(tmp_path / "in.jsonl")


def test_floats_keep_their_own_digits(tmp_path):
    frame = pd.DataFrame({"a": np.float32([0.1, np.nan]), "b": [1 / 3, -2e-9]}, index=[5, 9])
    write_table(tmp_path / "out.csv", [frame.astype({"a": "float32[pyarrow]"})])
    assert (tmp_path / "out.csv").read_text().split() == ["a,b", f"0.1,{1 / 3}", ",-2e-9"]


def test_an_encoding_is_never_guessed(tmp_path):
    (path := tmp_path / "in.csv").write_bytes(CLEAN.replace("007", "é").encode("cp1252"))
    with pytest.raises(InputError, match="--encoding"):
        load(path)
    assert_clean(path, encoding="cp1252")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        (CLEAN.split()[0], "no rows"),
        (CLEAN.replace("1.5", '"1,500"'), "row 2, emb_0 is '1,500'; .* decimal or group thousands"),
        (CLEAN.replace("1.5", "#N/A"), "row 2, emb_0 is '#N/A'"),
        ("Title\n\n" + CLEAN.replace("0.625", ""), "row 5, confidence is empty"),
        (CLEAN.replace("0.9", "9"), "row 2, confidence is '9'"),
        (CLEAN.replace("1.5", "1,5"), "Row 2 has 6 cells, but the header has 5"),
        (CLEAN.replace("id,", "LABEL,"), "2 columns are named 'label'"),
        (CLEAN.replace("prediction", "guess"), "--prediction"),
        (CLEAN.replace("0.5,,", "0.5,-1,"), "leave unknown labels empty"),
        ("prediction,label\nPOS,1\nNEG,0\n", "--class-map"),
        (
            "prediction,confidence,label\na,0.9,a\nb,0.1,a\n",
            "--probability confidence --positive a",
        ),
        ("prediction,confidence,label\na,0.9,a\na,0.3,a\nb,0.6,b\n", "row 3, confid.* 0.5 or more"),
        ("prediction,label\nyes,yes\nYes.,no\n", "Both 'yes' and 'Yes.' occur"),
        ("prob_a,label\n0.6,a\n", "two or more"),
    ],
)
def test_an_unclear_file_gets_a_message_that_names_the_cause(tmp_path, text, message):
    (tmp_path / "in.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "in.csv")


@pytest.mark.parametrize("text", ["\t\r", "a\tb\r\nc", "a\tb\nc"])
@pytest.mark.parametrize("names", [["text"], ["text", "emb_0"]])
def test_a_cell_with_a_tab_and_a_line_break_reads_back_from_a_tsv(tmp_path, text, names):
    frame = pd.DataFrame({"text": [text + "x"], "emb_0": "1"})[names]
    write_table(tmp_path / "out.tsv", [frame])
    (found,) = open_file(tmp_path / "out.tsv", Columns().is_header).frames()
    assert list(map(cells.text, found["text"])) == [text + "x"]


def test_text_never_becomes_a_formula(tmp_path):
    frame = pd.DataFrame({"=name": ["=1+1", "@a", "-2+3", "-2.5", "007"]})
    write_table(tmp_path / "out.csv", [frame])
    assert (tmp_path / "out.csv").read_text().split() == [
        "'=name",
        "'=1+1",
        "'@a",
        "'-2+3",
        "-2.5",
        "007",
    ]
    write_table(tmp_path / "out.xlsx", [frame])
    column = openpyxl.load_workbook(tmp_path / "out.xlsx").active["A"]
    assert [(cell.value, cell.data_type) for cell in column] == [
        (text, "s") for text in ["=name", *frame["=name"]]
    ]


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(
    st.lists(
        st.tuples(
            st.text('ab ,;"\t\r\n=-0é', max_size=6),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
        max_size=5,
    ),
    st.sampled_from([".csv", ".tsv", ".parquet", ".jsonl"]),
)
def test_what_is_written_reads_back(tmp_path_factory, rows, suffix):
    path = tmp_path_factory.mktemp("table") / f"table{suffix}"
    write_table(path, [pd.DataFrame(rows, columns=["text", "emb_0"])])
    frame = pd.concat(open_file(path, Columns().is_header).frames())
    texts, numbers = map(cells.text, frame["text"]), numeric.read(frame[["emb_0"]])[:, 0]
    assert list(zip(texts, numbers, strict=True)) == rows


@pytest.mark.parametrize("dtype", [object, "string", "category", "large_string[pyarrow]"])
def test_a_missing_value_is_no_name_in_any_dtype(dtype):
    column = pd.Series(["a", None, "nan"], dtype=object).astype(dtype)
    assert cells.spelt(column).tolist() == ["a", "", "nan"]


def test_an_id_that_gaps_made_a_float_keeps_its_digits():
    ids = pd.Series([12345678901, None, 7], dtype=float)
    assert cells.spelt(ids).tolist() == ["12345678901", "", "7"]


def test_half_an_emoji_in_an_answer_is_no_class():
    frame = pd.DataFrame({"prediction": ["a", "b", "a \ud83d"]}, dtype=object)
    assert read_table(Table(frame, classes="ab")).answers.tolist() == [0, 1, -1]


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        (["1,234.5", "2,653", "7"], [1234.5, 2653, 7]),
        (["1,234,567", "-2,653"], [1234567, -2653]),
        (["2\xa0653", "1 234 567", "1 234,5", "2,653"], [2653, 1234567, 1234.5, 2.653]),
    ],
)
def test_grouped_thousands_are_read_where_the_column_shows_what_the_marks_mean(typed, expected):
    frame = pd.DataFrame({"prediction": "a", "income": typed})
    rows = read_table(Table(frame, classes="ab", features=["income"]))
    np.testing.assert_allclose(rows.embeddings[:, 0], expected, rtol=1e-7)


@pytest.mark.parametrize("typed", [["2,653", "0.5"], ["1,234.5", "0,5"], ["12 34"], ["1.234,5"]])
def test_other_marks_among_digits_are_refused(typed):
    with pytest.raises(InputError, match=f"In row 0, income is '{typed[0]}'"):
        numeric.read(pd.DataFrame({"income": typed}))


def test_invisible_characters_make_no_new_class_and_symbols_keep_their_form():
    labels = ["5 ℃\0", "\x1b[32m5 ℃\x1b[0m", "\u200bhot", "5 °C"]
    rows = read_table(pd.DataFrame({"prediction": ["5 ℃", "hot"] * 2, "label": labels}))
    assert (rows.classes, rows.labels.tolist()) == (["5 ℃", "hot"], [0, 0, 1, 0])


def test_reading_and_marking_leave_the_users_frame_as_it_was(key):
    frame = pd.DataFrame({"prediction": list("abab"), "label": ["a", None] * 2, "chosen_by": ""})
    frame["sparse"] = pd.arrays.SparseArray([0.5, np.nan, 1, 2])
    before = frame.copy()
    read_table(Table(frame, features=["sparse"]))
    marked = choose_rows(key, frame, 1, strategy="uniform").frame
    marked.loc[:, "label"] = "b"
    pd.testing.assert_frame_equal(frame, before)
