"""The notebooks as they are committed. `make notebooks` and `make colab` run them."""

import json
import re
from pathlib import Path

import huggingface_hub.constants
import pandas as pd
import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


def code_cells(path):
    cells = json.loads(path.read_text("utf-8"))["cells"]
    return [cell for cell in cells if cell["cell_type"] == "code"]


def test_all_have_the_install_cell_that_is_tested_on_colabs_versions():
    cells = [code_cells(path)[0] for path in NOTEBOOKS]
    assert {cell["id"] for cell in cells} == {"install"}
    assert len({"".join(cell["source"]) for cell in cells}) == 1


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_shows_the_outputs_of_one_clean_run(path):
    cells = code_cells(path)
    assert [cell["execution_count"] for cell in cells] == list(range(1, len(cells) + 1))
    assert path.stat().st_size < 200_000
    outputs = [output for cell in cells for output in cell["outputs"]]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    for output in outputs:
        assert output["output_type"] != "error"
        assert output.get("name") != "stderr"
        text = "".join(output.get("text") or output["data"]["text/plain"])
        assert not re.search(r"(?<![\w.])/[\w.]+/", text), "an output names a path"


@pytest.fixture
def choose_reviews(tmp_path, monkeypatch, capsys):
    """Run the text notebook's data cell offline, with `tmp_path` as the Hugging Face cache."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    (path,) = (path for path in NOTEBOOKS if path.stem == "wrap_a_text_classifier")
    _, imports, data = ("".join(cell["source"]) for cell in code_cells(path)[:3])

    def choose(source):
        monkeypatch.setenv("DIRWRAP_DATA", source)
        names = {"Path": Path}
        exec(f"{imports}\n{data}", names)
        return set(names["restaurants"].text), set(names["films"].text), capsys.readouterr().out

    return choose


def review(text):
    return pd.DataFrame({"text": [text], "label": [1]})


def test_reviews_come_from_the_hub(choose_reviews, tmp_path):
    for text, repository, name in [
        ("soup", "fancyzhx--yelp_polarity", "plain_text/test-00000-of-00001.parquet"),
        ("film", "cornell-movie-review-data--rotten_tomatoes", "train.parquet"),
    ]:
        folder, commit = tmp_path / f"datasets--{repository}", "a" * 40
        (folder / "refs").mkdir(parents=True)
        (folder / "refs/main").write_text(commit)
        (file := folder / "snapshots" / commit / name).parent.mkdir(parents=True)
        review(text).to_parquet(file)
    restaurants, films, printed = choose_reviews("")
    assert (restaurants, films) == ({"soup"}, {"film"})
    assert "downloaded from Hugging Face" in printed


def test_reviews_come_from_a_folder(choose_reviews, tmp_path):
    (tmp_path / "text").mkdir()
    review("soup").to_csv(tmp_path / "text/yelp.csv.gz")
    review("film").to_csv(tmp_path / "text/sst2.csv.gz")
    restaurants, films, printed = choose_reviews(str(tmp_path))
    assert (restaurants, films) == ({"soup"}, {"film"})
    assert "read from a folder" in printed


def test_a_failed_download_is_reported_and_generated_reviews_take_its_place(choose_reviews):
    _, films, printed = choose_reviews("")
    assert len(films) > 1000
    assert "The download failed" in printed
    assert "This run uses generated sentences" in printed
