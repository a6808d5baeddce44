"""Embed texts with a sentence encoder that runs on this machine.

A *pin* is a JSON description of one exact encoder: where its files are, their checksums, and its
settings. A wrapper saves the pin, and refuses to score with an encoder that no longer matches it.

`files` finds the encoder's files, `recipe` reads its settings, and `encoder` runs it.
"""

import contextlib
import functools
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from dirwrap._checks import InputError, Progress
from dirwrap._names import first_line
from dirwrap.data.text.encoder import Encoder
from dirwrap.data.text.files import NETWORK, TOKENIZER, Files, digest, locate, read_graph
from dirwrap.data.text.recipe import Recipe, read_recipe

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


def embed_text(
    texts: Iterable[str],
    *,
    model: str = DEFAULT_MODEL,
    max_tokens: int | None = None,
    progress: Progress = iter,
) -> np.ndarray:
    """Embed texts as vectors, to use as a wrapper's features. This needs the `text` extra.

    The model's sentence-transformers settings give the pooling, the prompt and the length. For a
    model without them, such as the default, a text's vector is the mean over its first 256 tokens.
    The texts stay on this machine. Only the model is downloaded, once.

    Args:
        texts: The `N` strings to embed.
        model: A name on Hugging Face's hub, or a folder. It must have the files `tokenizer.json`
            and `onnx/model.onnx`.
        max_tokens: Cut each text after this many tokens, in place of the model's own length.
        progress: Wraps the loop over batches, as `tqdm.tqdm` does.

    Returns:
        Float32 `[N, D]` vectors of length 1. A text that has no tokens gives zeros.

    References:
        Reimers and Gurevych, "Sentence-BERT: Sentence Embeddings using Siamese BERT-Networks"
        (2019).

    Example:
        >>> good, great, tax = embed_text(["a good film", "a great movie", "income tax"])
        >>> print(good.shape, good @ great > good @ tax)
        (384,) True
    """
    if isinstance(texts, str):
        raise InputError("texts is a single string; put it in a list.")
    texts = list(texts)
    for row, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"In row {row} (counting from 0), texts is {text!r}; give a string.")
    if max_tokens is not None and not (isinstance(max_tokens, Integral) and max_tokens > 0):
        raise InputError(f"max_tokens is {max_tokens!r}; give a whole number above 0.")
    pin = pin_encoder(model)
    if max_tokens is not None:
        pin["recipe"]["max_tokens"] = int(max_tokens)
    return embed_pinned(texts, pin, progress)


def pin_encoder(model: str) -> dict[str, Any]:
    """The pin of the encoder in a folder, or of a hub model's newest version."""
    with _loading(model):
        files, folder = locate(str(model))
        graph = read_graph(files.fetch(NETWORK))
        recipe, settings = read_recipe(folder, graph.outputs)
        names = [NETWORK, TOKENIZER, *graph.files, *settings]
        digests = {name: digest(files.fetch(name)) for name in names}
    return files._asdict() | {"digests": digests, "recipe": recipe._asdict()}


def moved_to(pin: Mapping[str, Any], folder: str) -> dict[str, Any]:
    """The pin of the same encoder, whose files are now in `folder`."""
    return {**pin, "model": str(Path(folder).absolute()), "revision": None}


def embed_pinned(texts: Iterable[str], pin: Mapping[str, Any], progress: Progress) -> np.ndarray:
    """Embed texts with a pinned encoder, after checking that none of its files has changed."""
    files = Files(pin["model"], pin["revision"])
    for name, expected in pin["digests"].items():
        _verify(files, name, expected)
    with _loading(files.model):
        encoder = _load(files, Recipe(**pin["recipe"]), tuple(pin["digests"].values()))
    return encoder.embed(list(texts), progress)


@functools.lru_cache(maxsize=1)
def _load(files: Files, recipe: Recipe, digests: tuple[str, ...]) -> Encoder:
    """`digests` is only part of the cache's key, so that a changed folder is loaded again."""
    return Encoder(files, recipe)


def _verify(files: Files, name: str, expected: str) -> None:
    if files.is_folder:
        encoder = f"the encoder in {files.model}"
        if_missing = "name its new place with --encoder"
        if_changed = "restore the file"
    else:
        encoder = f"the encoder {files.model} at revision {files.revision}"
        if_missing = "reach the hub, or copy the Hugging Face cache from a machine that has it"
        if_changed = f"run hf download {files.model} {name} --revision {files.revision} "
        if_changed += "--force-download"
    start = f"The wrapper was fitted with {encoder}, whose {name}"
    with _explaining(f"{start} cannot be read", f"{if_missing}, or fit again"):
        found = digest(files.fetch(name))
    if found != expected:
        raise InputError(f"{start} has changed since; {if_changed}, or fit again.")


def _loading(model: str) -> contextlib.AbstractContextManager[None]:
    remedy = f"it must be a hub model, or a folder seen from here, with {TOKENIZER} and {NETWORK}"
    return _explaining(f"Cannot load the encoder {model}", remedy)


@contextlib.contextmanager
def _explaining(problem: str, remedy: str) -> Iterator[None]:
    """Turn a library's error into an `InputError` that states the problem and its remedy."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # The libraries' errors share no narrower class.
        raise InputError(f"{problem} ({first_line(error)}); {remedy}.") from error
