"""Find an encoder's files, in a folder or on Hugging Face's hub, and inspect them."""

import functools
import hashlib
import importlib
import os
import posixpath
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from tqdm import tqdm

from dirwrap._checks import InputError

T = TypeVar("T")

TOKENIZER = "tokenizer.json"
NETWORK = "onnx/model.onnx"
_SETTINGS = ["modules.json", "config*.json", "*_config.json", "*/config.json"]


class Files(NamedTuple):
    """An encoder's folder, or a hub model's name and commit. No commit means the newest."""

    model: str
    revision: str | None = None

    @property
    def is_folder(self) -> bool:
        # A folder that happens to have a hub model's name must not stand in for a pinned commit.
        path = Path(self.model)
        return self.revision is None and (path.is_dir() or path.is_absolute())

    def fetch(self, name: str) -> Path:
        """The path of one of the encoder's files on this machine, downloading it if necessary."""
        return Path(self.model, name) if self.is_folder else _download(self, name)


def locate(model: str) -> tuple[Files, Path]:
    """Fix a model to an absolute path or a commit, and find the folder with its settings."""
    if Files(model).is_folder:
        # Links are not resolved, because the path that the user chose is the likeliest to last.
        folder = Path(os.path.abspath(model))  # noqa: PTH100
        return Files(str(folder)), folder
    folder = _download_settings(model)
    return Files(model, folder.name), folder


class Graph(NamedTuple):
    """The names of an ONNX network's outputs, and of the files beside it that hold its weights."""

    outputs: list[str]
    weights: list[str]

    @property
    def files(self) -> list[str]:
        """The names of the weights' files within the encoder's folder."""
        return [posixpath.normpath(f"onnx/{name}") for name in self.weights]


def library(name: str) -> Any:
    """Import a package of the `text` extra."""
    # onnxruntime reports its use to Microsoft unless this is set before it is imported.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"Embedding text needs {error.name}; in dirwrap's folder, run pip install '.[text]'."
        ) from None


def _until_changed(read: Callable[[Path], T]) -> Callable[[Path], T]:
    """Cache what `read` finds in a file until that changes. Each piece of a table asks again."""
    cached = functools.lru_cache(lambda path, *_: read(path))

    def current(path: Path) -> T:
        stat = path.stat()
        return cached(path, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)

    return current


@_until_changed
def digest(path: Path) -> str:
    """The file's SHA-256."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@_until_changed
def read_graph(path: Path) -> Graph:
    model = library("onnx").load(path, load_external_data=False)
    weights = sorted(set(_weight_files(model)))
    for name in weights:
        if Path(name).anchor or ".." in Path(name).parts:
            raise ValueError(f"its weights are in {name}, outside its own folder")
    return Graph([output.name for output in model.graph.output], weights)


def _weight_files(part: Any) -> Iterator[str]:
    """The external files of all tensors: those in initializers, constants and nested graphs."""
    if part.DESCRIPTOR.name == "TensorProto":
        yield from (entry.value for entry in part.external_data if entry.key == "location")
        return
    for field, value in part.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _weight_files(child)


@functools.cache
def _download(files: Files, name: str) -> Path:
    hub = library("huggingface_hub")
    return Path(hub.hf_hub_download(files.model, name, revision=files.revision))


@functools.cache
def _download_settings(model: str) -> Path:
    hub = library("huggingface_hub")
    return Path(hub.snapshot_download(model, allow_patterns=_SETTINGS, tqdm_class=_Silent))


class _Silent(tqdm):
    """A progress bar that draws nothing. The hub's own appears even when nothing is fetched."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, disable=True)
