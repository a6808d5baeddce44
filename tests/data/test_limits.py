"""Small files that unpack to far more. Text and arrays meet a lower limit here, to stay quick."""

import bz2
import io
import json
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from dirwrap import InputError
from dirwrap.data.formats import limits
from dirwrap.data.schema import Columns
from dirwrap.data.sources import Source


@pytest.fixture
def lowered(monkeypatch):
    for name, floor in ("BYTES", 2**20), ("CELLS", 10**5), ("ROWS", 10**4):
        monkeypatch.setattr(limits, name, getattr(limits, name)._replace(floor=floor))


def first_piece(path):
    return next(Source(path).pieces(Columns().is_header))


def assert_refused(path, things):
    with pytest.raises(InputError, match=f"unpacks to more than [\\d,]+ {things}, the limit"):
        first_piece(path)


@pytest.mark.usefixtures("lowered")
@pytest.mark.parametrize(
    ("unit", "count", "things"),
    [(b"a", 2**21, "bytes"), (b"a\n", 10**5, "rows"), (b",", 10**6, "cells")],
)
def test_compressed_text(tmp_path, unit, count, things):
    (path := tmp_path / "in.csv.bz2").write_bytes(bz2.compress(b"prediction\n" + unit * count))
    assert_refused(path, things)


@pytest.mark.usefixtures("lowered")
def test_an_archive_of_zeros_is_read_once_it_is_saved_as_advised(tmp_path):
    arrays = {"predictions": np.zeros(500, int), "embeddings": np.zeros((500, 1536))}
    np.savez_compressed(path := tmp_path / "in.npz", **arrays)
    assert_refused(path, "bytes")
    np.savez(path, **arrays)
    assert first_piece(path).embeddings.shape == (500, 1536)


@pytest.mark.usefixtures("lowered")
def test_the_limits_grow_with_a_file_of_real_features(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1536)).astype(np.float32)
    np.savez_compressed(tmp_path / "in.npz", predictions=np.zeros(200, int), embeddings=x)
    pd.DataFrame({"embedding": list(x)}).to_parquet(tmp_path / "in.parquet")
    assert x.nbytes > limits.BYTES.floor and x.size > limits.CELLS.floor
    for name in "in.npz", "in.parquet":
        assert len(first_piece(tmp_path / name).frame) == 200


@pytest.mark.parametrize(("shape", "things"), [((10**6, 10**6), "bytes"), ((10**12, 0), "rows")])
def test_an_array_that_only_states_a_vast_shape(tmp_path, shape, things):
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(member := io.BytesIO(), header)
    with zipfile.ZipFile(tmp_path / "in.npz", "w") as archive:
        archive.writestr("predictions.npy", member.getvalue())
    assert_refused(tmp_path / "in.npz", things)


@pytest.mark.usefixtures("lowered")
@pytest.mark.parametrize(
    ("column", "options", "things"),
    [
        (pa.nulls(10**6, pa.int8()), {}, "rows"),
        (pa.ListArray.from_arrays([0, 10**6], np.zeros(10**6, bool)), {}, "cells"),
        (["a" * 2**14] * 500, {}, "bytes"),
        ([{"top": ["a" * 2**14] * 500}], {}, "bytes"),
        (["a" * 2**14] * 500, {"use_dictionary": False}, "bytes"),
        (
            ["a" * 2**14] * 500,
            {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"},
            "bytes",
        ),
    ],
    ids=["rows", "list", "dictionary", "nested", "plain", "prefixes"],
)
def test_parquet(tmp_path, column, options, things):
    path = tmp_path / "in.parquet"
    pq.write_table(pa.table({"prediction": column}), path, compression="zstd", **options)
    assert_refused(path, things)


@pytest.mark.usefixtures("lowered")
def test_a_workbook(tmp_path):
    openpyxl.Workbook().save(path := tmp_path / "in.xlsx")
    with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", b" " * 2**23)
    assert_refused(path, "bytes")


def test_rows_that_each_have_columns_of_their_own(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "CELLS", limits.CELLS._replace(floor=10**5, per_byte=1))
    book = openpyxl.Workbook()
    for number in range(1, 1001):
        book.active.cell(number, number, "a")
    book.save(tmp_path / "in.xlsx")
    (tmp_path / "in.jsonl").write_text("\n".join(json.dumps({i: 1}) for i in range(1000)))
    for name in "in.xlsx", "in.jsonl":
        assert_refused(tmp_path / name, "cells")


def test_too_many_columns(tmp_path):
    (tmp_path / "in.csv").write_text("prediction" + ",x" * limits.MAX_COLUMNS + "\na\n")
    with pytest.raises(InputError, match="100,001 columns, and the limit is 100,000"):
        first_piece(tmp_path / "in.csv")
