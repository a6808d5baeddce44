"""Third-party black boxes. PyTorch is imported on use, so a run from the cache does not need it."""

import io
from collections.abc import Sequence

import numpy as np
from tqdm import tqdm

_BATCH_SIZE = 4  # larger batches fall out of a CPU's cache


def classify_images(model_name: str, files: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
    """A timm model's ImageNet probabilities and pooled features, at the paper's 224 × 224."""
    import timm
    import torch
    from PIL import Image

    model = timm.create_model(model_name, pretrained=True).eval()
    config = timm.data.resolve_model_data_config(model)
    prepare = timm.data.create_transform(**config | {"input_size": (3, 224, 224), "crop_pct": 1})
    head = model.get_classifier()
    model.reset_classifier(0)
    model.to(memory_format=torch.channels_last)
    parts = []
    with torch.inference_mode():
        for start in tqdm(range(0, len(files), _BATCH_SIZE), model_name, disable=None):
            images = [Image.open(io.BytesIO(file)) for file in files[start : start + _BATCH_SIZE]]
            batch = torch.stack([prepare(image.convert("RGB")) for image in images])
            parts.append(model(batch.to(memory_format=torch.channels_last)))
        features = torch.cat(parts)
        return head(features).softmax(dim=1).numpy(), features.numpy()


def imagenet_synsets() -> list[str]:
    """The WordNet id of each ImageNet class, such as `n01440764`."""
    from timm.data import ImageNetInfo

    return list(ImageNetInfo().label_names())


def classify_sentiment(texts: Sequence[str], max_tokens: int) -> np.ndarray:
    """The probabilities of negative and positive, from DistilBERT fine-tuned on SST-2.

    The forward pass is spelled out because transformers cannot be installed beside the version of
    tokenizers that `dirwrap.embed_text` needs.
    """
    import tokenizers
    import torch
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from torch.nn import functional

    base = "distilbert/distilbert-base-uncased"
    weights = load_file(hf_hub_download(f"{base}-finetuned-sst-2-english", "model.safetensors"))
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(base, "tokenizer.json"))
    tokenizer.truncation = tokenizers.Truncation(max_tokens)

    def dense(name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])

    def norm(name: str, x: torch.Tensor) -> torch.Tensor:
        scale, shift = weights[f"{name}.weight"], weights[f"{name}.bias"]
        return functional.layer_norm(x, scale.shape, scale, shift, eps=1e-12)

    def classify(ids: list[int]) -> torch.Tensor:
        x = weights["distilbert.embeddings.word_embeddings.weight"][ids]
        x += weights["distilbert.embeddings.position_embeddings.weight"][: len(ids)]
        x = norm("distilbert.embeddings.LayerNorm", x)
        for layer in (f"distilbert.transformer.layer.{i}" for i in range(6)):
            q, k, v = (
                dense(f"{layer}.attention.{part}_lin", x).unflatten(1, (12, 64)).transpose(0, 1)
                for part in "qkv"
            )
            attended = functional.scaled_dot_product_attention(q, k, v).transpose(0, 1).flatten(1)
            x = norm(f"{layer}.sa_layer_norm", x + dense(f"{layer}.attention.out_lin", attended))
            hidden = functional.gelu(dense(f"{layer}.ffn.lin1", x))
            x = norm(f"{layer}.output_layer_norm", x + dense(f"{layer}.ffn.lin2", hidden))
        return dense("classifier", dense("pre_classifier", x[0]).relu()).softmax(dim=0)

    rows = tqdm(tokenizer.compile().encode_batch(list(texts)), "DistilBERT", disable=None)
    return torch.stack([classify(list(row.ids)) for row in rows]).numpy()
