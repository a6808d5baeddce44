"""Data sets as tables, from a folder or, without one, from tensorflow-datasets."""

import importlib
import itertools
import zipfile
from pathlib import Path
from typing import Any

import pandas as pd

# GLUE keeps SST-2's test labels secret, so its validation split stands in.
_TFDS_TEXT = {
    "sst2": ("glue/sst2", "sentence", "validation"),
    "yelp": ("yelp_polarity_reviews", "text", "test"),
    "imdb": ("imdb_reviews", "text", "test"),
}
_TFDS_IMAGES = {"stl10_train": ("stl10", "train"), "stl10_test": ("stl10", "test")}
_MAX_TFDS_ROWS = 25_000


def text_names(folder: Path | None) -> list[str]:
    """The names that `read_text` takes."""
    if folder is None:
        return list(_TFDS_TEXT)
    return sorted(path.name.removesuffix(".csv.gz") for path in folder.glob("text/*.csv.gz"))


def read_text(folder: Path | None, name: str) -> pd.DataFrame:
    """The columns `split`, `text`, `label` and, in some sets, `stars`."""
    if folder is not None:
        return pd.read_csv(folder / "text" / f"{name}.csv.gz", keep_default_na=False)
    dataset, column, test = _TFDS_TEXT[name]
    rows = [
        (ours, row[column].decode(), int(row["label"]))
        for ours, theirs in {"train": "train", "test": test}.items()
        for row in _tfds_rows(dataset, theirs)
    ]
    return pd.DataFrame(rows, columns=["split", "text", "label"])


def has_images(folder: Path | None) -> bool:
    """Whether STL-10 can be read."""
    return folder is None or (folder / "images").is_dir()


def read_images(folder: Path | None, name: str) -> pd.DataFrame:
    """The columns `image`, which holds encoded files, `label` and, in some sets, `ood`."""
    if folder is None:
        rows = _tfds_rows(*_TFDS_IMAGES[name], encoded=("image",))
        return pd.DataFrame(rows, columns=["image", "label"])
    with zipfile.ZipFile(folder / "images" / f"{name}.zip") as archive:
        index = pd.read_csv(archive.open("index.csv"))
        return index.assign(image=[archive.read(file) for file in index["file"]])


def tfds_builder(dataset: str) -> Any:
    """A builder whose files can be read without TensorFlow."""
    import tensorflow_datasets as tfds

    # These two register themselves only when imported.
    for module in ("glue", "yelp_polarity"):
        importlib.import_module(f"tensorflow_datasets.text.{module}")
    return tfds.builder(dataset, file_format="array_record")


def _tfds_rows(dataset: str, split: str, encoded: tuple[str, ...] = ()) -> list[dict[str, Any]]:
    from tensorflow_datasets.core.decode import SkipDecoding

    builder = tfds_builder(dataset)
    builder.download_and_prepare()
    source = builder.as_data_source(split, decoders={name: SkipDecoding() for name in encoded})
    return list(itertools.islice(source, _MAX_TFDS_ROWS))
