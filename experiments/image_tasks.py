"""ImageNet black boxes applied to STL-10 (section VI-B)."""

import functools
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA

from experiments import datasets, pretrained, wordnet
from experiments.running import Run
from experiments.task import Rows, Task

STL10 = {
    "airplane": "n02691156",
    "bird": "n01503061",
    "car": "n02958343",
    "cat": "n02121620",
    "deer": "n02430045",
    "dog": "n02084071",
    "horse": "n02374451",
    "monkey": "n02484322",
    "ship": "n04194289",
    "truck": "n04490091",
}
# Each one's name in timm, and how many images of a split it sees. The last two are slow.
_BLACK_BOXES = {
    "mobilenet": ("mobilenetv2_100.ra_in1k", None),
    "densenet": ("densenet121.ra_in1k", 600),
    "inception": ("inception_v3.tv_in1k", 600),
}
_SMALLEST_SIMILARITY = 0.88
_NUM_COMPONENTS = 256


def image_tasks(run: Run) -> Iterator[Task]:
    """The tasks, named like `mobilenet_to_stl10`."""
    if not datasets.has_images(run.data):
        return
    read, weights = image_reader(run), stl10_map(run)
    for name in _BLACK_BOXES:
        splits = (read(images, name).mapped(weights) for images in ("stl10_train", "stl10_test"))
        yield Task(f"{name}_to_stl10", *splits)


def stl10_map(run: Run) -> np.ndarray:
    """From ImageNet's classes to STL-10's."""
    return run.cached(class_map)(run.cached(pretrained.imagenet_synsets)())


def image_reader(run: Run) -> Callable[[str, str], Rows]:
    """A function from the names of an image set and a black box to rows over ImageNet's classes.

    Embeddings are always the principal components of MobileNetV2's pooled features.
    """
    table: Callable[[str], pd.DataFrame] = functools.cache(
        functools.partial(datasets.read_images, run.data)
    )

    @functools.cache
    def classify(images: str, black_box: str) -> tuple[np.ndarray, np.ndarray]:
        model, limit = _BLACK_BOXES[black_box]
        files = table(images)["image"].tolist()[:limit]
        return run.cached(pretrained.classify_images)(model, files)

    components = run.cached(_principal_components)(classify("stl10_train", "mobilenet")[1])

    def read(images: str, black_box: str) -> Rows:
        predictions = classify(images, black_box)[0]
        embeddings = components.transform(classify(images, "mobilenet")[1])
        rows = Rows(embeddings, predictions, table(images)["label"].to_numpy())
        return rows.take(slice(len(predictions)))

    return read


def class_map(synsets: list[str]) -> np.ndarray:
    """Each synset's most similar STL-10 class, or -1 if none is close."""
    similarity = wordnet.wu_palmer(synsets, list(STL10.values()))
    return np.where(similarity.max(axis=1) >= _SMALLEST_SIMILARITY, similarity.argmax(axis=1), -1)


def _principal_components(features: np.ndarray) -> PCA:
    return PCA(min(_NUM_COMPONENTS, *features.shape), svd_solver="covariance_eigh").fit(features)
