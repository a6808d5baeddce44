import zipfile

import openpyxl
import pytest

from dirwrap import InputError, read_table
from dirwrap.data.formats.reading import open_file
from dirwrap.data.schema import Columns

ROWS = [["note", "prediction", "label"], ["x", "a", "a"], ["y", "a", "b"], ["z", "b", "b"]]


@pytest.fixture
def sheet():
    sheet = openpyxl.Workbook().active
    for row in ROWS:
        sheet.append(row)
    return sheet


@pytest.fixture
def save(sheet, tmp_path):
    def save(old=b"", new=b""):
        """Save the sheet, with XML replaced where openpyxl cannot write what other programs do."""
        sheet.parent.save(path := tmp_path / "in.xlsx")
        with zipfile.ZipFile(path) as archive:
            parts = {name: archive.read(name).replace(b" />", b"/>") for name in archive.namelist()}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, part in parts.items():
                archive.writestr(name, part.replace(b"<v></v>", b"<v/>").replace(old, new))
        return path

    return save


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_sheet_is_passed_over(sheet, save, state):
    hidden = sheet.parent.create_sheet("old", 0)
    hidden.append(["prediction", "confidence", "label"])
    hidden.append(["a", 0.9, "b"])
    hidden.sheet_state, sheet.parent.active = state, 1
    assert read_table(save()).labels.tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("value", "fault"),
    [("#REF!", "'#REF!', in cell C3"), ("=B4", "a formula with no stored value, in cell C3")],
)
def test_a_broken_cell_stops_a_file_only_among_the_labels(sheet, save, value, fault):
    sheet["A3"] = value
    assert read_table(save()).labels.tolist() == [0, 1, 1]
    sheet["C3"] = value
    with pytest.raises(InputError, match=f"In row 3, label is {fault}"):
        read_table(save())


def test_merged_cells_stop_a_file_only_among_the_labels(sheet, save):
    sheet.merge_cells("A2:A4")
    assert read_table(save()).labels.tolist() == [0, 1, 1]
    sheet.merge_cells("C3:C4")
    with pytest.raises(InputError, match="In row 4, label is one of the merged cells C3:C4"):
        read_table(save())


def test_a_formula_gives_its_stored_value(sheet, save):
    sheet["C3"] = "=B4"
    for stored, number in (b"b", 1), (b"", -1):
        path = save(b'"C3"><f>B4</f><v/>', b'"C3" t="str"><f>B4</f><v>%s</v>' % stored)
        assert read_table(path).labels.tolist() == [0, number, 1]


def test_the_zero_stored_for_a_formula_that_was_never_calculated_is_no_label(sheet, save):
    sheet["C3"] = "=B4"
    with pytest.raises(InputError, match="no stored value, in cell C3"):
        read_table(save(b"<v/>", b"<v>0</v>"))


def test_an_error_exported_to_text_is_no_label(tmp_path):
    (tmp_path / "in.csv").write_text("prediction,label\na,a\nb,#N/A\n")
    with pytest.raises(InputError, match="In row 3, label is '#N/A'; correct its formula"):
        read_table(tmp_path / "in.csv")


def test_far_cells_and_vast_merges_add_nothing(sheet, save):
    sheet["XFD20000"] = " "
    merge = b'<mergeCells><mergeCell ref="D2:XFC1048576"/></mergeCells>'
    path = save(b"</sheetData>", b"</sheetData>" + merge)
    (frame,) = open_file(path, Columns().is_header).frames()
    assert [list(frame), *frame.to_numpy().tolist()] == ROWS
    assert list(frame.index) == [2, 3, 4]
