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
    """The probabilities of negative and positive, from DistilBERT fine-tuned on SST-2."""
    import transformers

    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    classify = transformers.pipeline("text-classification", name, top_k=None)
    rows = (
        classify([text], truncation=True, max_length=max_tokens)[0]
        for text in tqdm(texts, "DistilBERT", disable=None)
    )
    by_label = [{entry["label"]: entry["score"] for entry in row} for row in rows]
    return np.array([[row["NEGATIVE"], row["POSITIVE"]] for row in by_label], np.float32)
