"""How a model makes one vector of a text, as its sentence-transformers settings describe it."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dirwrap._checks import InputError

_UNSTATED_MAX_TOKENS = 256
_POOLED_OUTPUT = "sentence_embedding"
_OUTPUTS = _POOLED_OUTPUT, "last_hidden_state", "token_embeddings"
# These families count positions from just after the number of the padding token.
_COUNT_FROM_PADDING = "camembert", "mpnet", "roberta", "xlm-roberta", "xlm-roberta-xl"

# Each takes token vectors `[N, T, D]` and their `T` positions, which count from 1.
_POOLINGS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "cls": lambda tokens, _: tokens[:, 0],
    "max": lambda tokens, _: tokens.max(axis=1),
    "mean": lambda tokens, _: tokens.mean(axis=1),
    "mean_sqrt_len_tokens": lambda tokens, _: tokens.sum(axis=1) / tokens.shape[1] ** 0.5,
    "weightedmean": lambda tokens, positions: np.average(tokens, axis=1, weights=positions),
    "lasttoken": lambda tokens, _: tokens[:, -1],
}
# Most models name their poolings with these flags, and their vectors are joined in this order.
_POOLING_FLAGS = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}


class Recipe(NamedTuple):
    """How to turn a text into one vector.

    Wrappers save these fields, so none may change its name or meaning without a migration.

    Attributes:
        prompt: Text to put before each text.
        lower_case: Whether to lower the text's case before the tokenizer sees it.
        max_tokens: Where to cut a text, counting the prompt and the special tokens.
        cut_side: The end that a long text loses, "right" or "left".
        first_position: Where `position_ids` start, for a network that takes them.
        output: The network's output to use, or None for its first.
        pooling: The ways to pool token vectors, joined by "+".
        pools_prompt: Whether the prompt's tokens are pooled with the text's.
        dimensions: How many leading numbers of the vector to keep, or None for all.
    """

    prompt: str
    lower_case: bool
    max_tokens: int
    cut_side: str
    first_position: int
    output: str | None
    pooling: str
    pools_prompt: bool
    dimensions: int | None

    def pool(self, output: np.ndarray, skip: int) -> np.ndarray:
        """Pool the network's output to `[N, D]` vectors, leaving out the first `skip` tokens."""
        if output.ndim == 3:
            skip = min(skip, output.shape[1] - 1)
            positions = np.arange(skip, output.shape[1], dtype=output.dtype) + 1
            modes = self.pooling.split("+")
            output = np.hstack([_POOLINGS[mode](output[:, skip:], positions) for mode in modes])
        return output[:, : self.dimensions]


def read_recipe(folder: Path, outputs: Sequence[str]) -> tuple[Recipe, list[str]]:
    """The recipe of a model whose network has these outputs, and the files that it came from."""
    sources = []

    def read(name: str) -> Any:
        if not (folder / name).exists():
            return {}
        sources.append(name)
        try:
            return json.loads((folder / name).read_bytes())
        except ValueError as error:
            raise InputError(f"{folder / name} is not JSON ({error}); restore it.") from None

    modules = {one["type"].rpartition(".")[2]: one["path"] for one in read("modules.json")}
    others = sorted(set(modules) - {"Transformer", "Pooling", "Normalize"})
    if others and _POOLED_OUTPUT not in outputs:
        raise InputError(
            f"The encoder has a {others[0]} module, which its ONNX network leaves out; name "
            "another encoder, or embed the texts with sentence-transformers and give --embeddings."
        )
    pooling = read(name := f"{modules.get('Pooling', '1_Pooling')}/config.json")
    if "Pooling" in modules and not pooling:
        raise InputError(f"{folder / name} is missing, though modules.json lists it; restore it.")
    network, tokenizer = read("config.json"), read("tokenizer_config.json")
    sentence, model = read("sentence_bert_config.json"), read("config_sentence_transformers.json")

    # Without sentence-transformers' modules, the files state only the most tokens that the network
    # can take. That is often more than it was trained on, so a lower default applies.
    limits = [tokenizer.get("model_max_length"), network.get("max_position_embeddings")]
    limits = [int(limit) for limit in limits if limit and 0 < limit < 2**31]
    longest = min(limits if modules and limits else [*limits, _UNSTATED_MAX_TOKENS])
    prompt_name = model.get("default_prompt_name")
    after_padding = network.get("model_type") in _COUNT_FROM_PADDING
    recipe = Recipe(
        prompt=model["prompts"][prompt_name] if prompt_name else "",
        lower_case=sentence.get("do_lower_case", False),
        max_tokens=sentence.get("max_seq_length") or longest,
        cut_side=tokenizer.get("truncation_side", "right"),
        first_position=network.get("pad_token_id", 1) + 1 if after_padding else 0,
        output=next((name for name in _OUTPUTS if name in outputs), None),
        pooling="+".join(_pooling_modes(pooling)),
        pools_prompt=pooling.get("include_prompt", True),
        dimensions=model.get("truncate_dim"),
    )
    return recipe, sources


def _pooling_modes(settings: dict[str, Any]) -> list[str]:
    flagged = [mode for flag, mode in _POOLING_FLAGS.items() if settings.get(flag)]
    modes = settings.get("pooling_mode") or flagged or "mean"
    modes = [modes] if isinstance(modes, str) else modes
    if unknown := set(modes) - set(_POOLINGS):
        raise InputError(
            f"The encoder pools by {min(unknown)!r}, which dirwrap does not know; name another "
            "encoder, or embed the texts with sentence-transformers and give --embeddings."
        )
    return modes
