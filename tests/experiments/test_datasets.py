import io

import numpy as np
import pytest
from PIL import Image

from experiments import datasets

tfds = pytest.importorskip("tensorflow_datasets")


@pytest.fixture
def store(tmp_path, monkeypatch):
    """Build a small set where tensorflow-datasets will find the real one, and stay offline."""
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path))
    monkeypatch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)

    def build(name, splits):
        builder = datasets.tfds_builder(name)
        examples = {split: enumerate(rows) for split, rows in splits.items()}
        monkeypatch.setattr(type(builder), "_split_generators", lambda self, manager: examples)
        builder.download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )

    return build


@pytest.mark.parametrize(
    ("name", "dataset", "column", "test_split", "extra"),
    [
        ("sst2", "glue/sst2", "sentence", "validation", {"idx": 0}),
        ("yelp", "yelp_polarity_reviews", "text", "test", {}),
        ("imdb", "imdb_reviews", "text", "test", {}),
    ],
)
def test_text_comes_as_a_table(store, name, dataset, column, test_split, extra):
    def rows(*pairs):
        return [{column: text, "label": label} | extra for text, label in pairs]

    store(dataset, {"train": rows(("naïve", 0), ("fine", 1)), test_split: rows(("grand", 1))})
    table = datasets.read_text(None, name).sort_values("text")
    expected = [["train", "fine", 1], ["test", "grand", 1], ["train", "naïve", 0]]
    assert table.to_numpy().tolist() == expected


def test_images_come_as_encoded_files(store):
    pixels, png = np.random.default_rng(0).integers(256, size=(96, 96, 3), dtype="u1"), io.BytesIO()
    Image.fromarray(pixels).save(png, "PNG")
    store("stl10", {"test": [{"image": png.getvalue(), "label": 7}]})
    [(file, label)] = datasets.read_images(None, "stl10_test").to_numpy()
    assert label == 7
    np.testing.assert_array_equal(Image.open(io.BytesIO(file)), pixels)
