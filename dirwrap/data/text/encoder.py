"""A tokenizer and an ONNX network, loaded and ready to embed texts."""

import json
from collections import defaultdict
from typing import Any

import numpy as np

from dirwrap._checks import InputError, Progress
from dirwrap._names import first_line
from dirwrap.data.text.files import NETWORK, TOKENIZER, Files, library, read_graph
from dirwrap.data.text.recipe import Recipe

_TOKENS_AT_ONCE = 2048
_INPUTS = {"input_ids", "attention_mask", "token_type_ids", "position_ids"}
_DTYPES = {"tensor(int32)": np.int32, "tensor(float)": np.float32, "tensor(bool)": np.bool_}


class Encoder:
    """A loaded encoder. It follows `recipe`, and ignores any settings among its `files`."""

    def __init__(self, files: Files, recipe: Recipe) -> None:
        self.recipe = recipe
        settings = json.loads(files.fetch(TOKENIZER).read_bytes())
        self.tokenizer = _tokenizer(settings, recipe)
        self.session = _session(files)
        if unknown := {one.name for one in self.session.get_inputs()} - _INPUTS:
            raise InputError(
                f"The encoder {files.model} needs the input {min(unknown)}, which a text does not "
                "give; name another encoder, or embed the texts yourself and give --embeddings."
            )
        prompt = self.tokenizer.encode(recipe.prompt).ids
        if len(prompt) >= recipe.max_tokens:
            raise InputError(
                f"max_tokens is {recipe.max_tokens}, which the encoder's prompt and special "
                "tokens fill; raise it, or leave it out."
            )
        self.skip = 0  # how many leading tokens to leave out of the pooling
        if recipe.prompt and not recipe.pools_prompt:
            # A closing token, such as [SEP], will follow the text and so is not part of the prompt.
            special = {token["id"] for token in settings["added_tokens"] if token["special"]}
            self.skip = len(prompt) - (prompt[-1] in special)

    def embed(self, texts: list[str], progress: Progress) -> np.ndarray:
        """Float32 `[N, D]` at unit length. A text that gives no tokens has a vector of zeros."""
        prompted = [self.recipe.prompt + text for text in texts or [""]]
        # The tokenizer fails on half of an emoji, which a text from JSON can hold.
        prompted = [text.encode(errors="replace").decode() for text in prompted]
        tokens = [encoding.ids for encoding in self.tokenizer.encode_batch(prompted)]
        # Texts of equal length are batched together. That needs no padding, so a text's vector
        # does not depend on the other texts.
        by_length = defaultdict(list)
        for row, ids in enumerate(tokens):
            by_length[len(ids)].append(row)
        batches = [
            batch
            for length, rows in by_length.items()
            for batch in np.array_split(
                rows, min(len(rows), len(rows) * length // _TOKENS_AT_ONCE + 1)
            )
        ]
        parts = [self._run(np.array([tokens[row] for row in rows])) for rows in progress(batches)]
        vectors = np.concatenate(parts)[np.argsort(np.concatenate(batches))][: len(texts)]
        lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors / np.where(lengths == 0, 1, lengths)

    def _run(self, ids: np.ndarray) -> np.ndarray:
        if not ids.size:  # The network cannot run on no tokens, but is needed to find the width.
            return np.zeros_like(self._run(np.zeros((len(ids), 1), int)))
        values = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
            "position_ids": np.indices(ids.shape)[1] + self.recipe.first_position,
        }
        inputs = {
            one.name: values[one.name].astype(_DTYPES.get(one.type, np.int64))
            for one in self.session.get_inputs()
        }
        try:
            output = self.session.run(self.recipe.output and [self.recipe.output], inputs)[0]
        except Exception as error:  # onnxruntime's errors share no narrower class
            raise InputError(
                f"The encoder fails on a text of {ids.shape[1]} tokens ({first_line(error)}); "
                "if it takes fewer, say how many with max_tokens, or with max_seq_length in its "
                "sentence_bert_config.json."
            ) from error
        return self.recipe.pool(output.astype(np.float32, copy=False), self.skip)


def _tokenizer(settings: dict[str, Any], recipe: Recipe) -> Any:
    # The setters differ between releases of `tokenizers`, but every release reads this JSON.
    cut = {"max_length": recipe.max_tokens, "direction": recipe.cut_side.title()}
    changes: dict[str, Any] = {
        "padding": None,
        "truncation": cut | {"strategy": "LongestFirst", "stride": 0},
    }
    if recipe.lower_case:
        steps = filter(None, [{"type": "Lowercase"}, settings["normalizer"]])
        changes["normalizer"] = {"type": "Sequence", "normalizers": list(steps)}
    tokenizer = library("tokenizers").Tokenizer.from_str(json.dumps(settings | changes))
    # From release 1, a tokenizer must be compiled. transformers still requires an older release.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


def _session(files: Files) -> Any:
    onnxruntime = library("onnxruntime")
    # `library` turns telemetry off too late if the user's program has imported onnxruntime already.
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # It would otherwise print each error as well as raise it.
    graph = read_graph(path := files.fetch(NETWORK))
    # The hub's cache is made of links, which onnxruntime will not follow to a file of weights.
    weights = [np.memmap(files.fetch(name), mode="r") for name in graph.files]
    if weights:
        options.add_external_initializers_from_files_in_memory(
            graph.weights, weights, [len(one) for one in weights]
        )
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
