"""Sentence embeddings from a Hugging Face ONNX model. It needs the `text` extra."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from dirwrap._checks import InputError, Progress

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
_TOKENS_AT_ONCE = 2048


def embed_text(
    texts: Iterable[str],
    *,
    model: str = DEFAULT_MODEL,
    max_tokens: int = 256,
    progress: Progress = iter,
) -> np.ndarray:
    """The mean of each text's token vectors, at unit length: float32 `[N, D]`.

    The texts stay on this machine. Only the model is downloaded, once.

    Args:
        texts: Strings. Each is cut after `max_tokens` tokens.
        model: A hub name or a folder, with `tokenizer.json` and `onnx/model.onnx` in it.
        progress: Wraps the loop over batches, as `tqdm.tqdm` does.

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
    tokenizer, session = _load(model, max_tokens)
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts or [""])]
    # A batch of equal lengths needs no padding, so no text depends on its neighbours.
    by_length = defaultdict(list)
    for row, ids in enumerate(tokens):
        by_length[len(ids)].append(row)
    batches = [
        batch
        for length, rows in by_length.items()
        for batch in np.array_split(rows, min(len(rows), len(rows) * length // _TOKENS_AT_ONCE + 1))
    ]
    means = [_pool(session, np.array([tokens[row] for row in rows])) for rows in progress(batches)]
    vectors = np.concatenate(means)[np.argsort(np.concatenate(batches))][: len(texts)]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def pin_encoder(model: str) -> dict[str, Any]:
    """JSON values that say which encoder this is, to save with a wrapper."""
    return {"model": model}


def embed_pinned(texts: Iterable[str], pin: Mapping[str, Any], progress: Progress) -> np.ndarray:
    """`embed_text`, with the encoder that `pin_encoder` described."""
    return embed_text(texts, model=pin["model"], progress=progress)


def _pool(session: Any, ids: np.ndarray) -> np.ndarray:
    inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    vectors = session.run(None, {one.name: inputs[one.name] for one in session.get_inputs()})[0]
    return vectors.mean(axis=1) if vectors.ndim == 3 else vectors


@functools.lru_cache(maxsize=1)
def _load(model: str, max_tokens: int) -> tuple[Any, Any]:
    try:
        import huggingface_hub
        import onnxruntime
        import tokenizers
    except ImportError as error:
        raise InputError(
            f"Embedding text needs {error.name}; in dirwrap's folder, run pip install '.[text]'."
        ) from None

    def fetch(name: str) -> str:
        local = Path(model).is_dir()
        return str(Path(model, name)) if local else huggingface_hub.hf_hub_download(model, name)

    try:
        tokenizer = tokenizers.Tokenizer.from_file(fetch("tokenizer.json"))
        session = onnxruntime.InferenceSession(fetch("onnx/model.onnx"))
    except Exception as error:  # the three libraries share no narrower class
        raise InputError(
            f"Cannot load the encoder {model} ({str(error).partition(chr(10))[0]}); name a hub "
            "model or a folder that has tokenizer.json and onnx/model.onnx."
        ) from error
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_tokens)
    return tokenizer.compile(), session
