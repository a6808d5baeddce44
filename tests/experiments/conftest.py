"""A tiny generated data folder, and stand-ins for the pretrained models."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import special

import dirwrap
from experiments import pretrained
from experiments.image_tasks import STL10

# One size everywhere lets the scripts share their compilations.
ROWS, FEATURES = 50, 8
SPLIT = np.repeat(["train", "test"], ROWS)
DOMAINS = ("yelp", "sst2", "amazon_stars_dvd", "amazon_stars_kitchen")
LETTERS = np.array(list("abcdefghijklmnopqrstuvwxyz"))
CENTRES = np.random.default_rng(0).normal(0, 3, (11, FEATURES))


def write_reviews(folder, rng, name):
    """A text's first word gives its stars away, but only within its own domain."""
    stars = rng.permutation(np.resize([1, 2, 4, 5] + [3] * (name == "yelp"), 2 * ROWS))
    moods = np.where((stars >= 3) == (rng.random(2 * ROWS) < 0.7), "good", "bad")
    texts = [
        f"{DOMAINS.index(name)}_{star} {mood} {''.join(rng.choice(LETTERS, 12))}"
        for star, mood in zip(stars, moods, strict=True)
    ]
    table = pd.DataFrame({"split": SPLIT, "text": texts, "label": (stars >= 3) * 1, "stars": stars})
    table.drop(columns=["stars"] * (name == "sst2")).to_csv(folder / f"{name}.csv.gz", index=False)


def write_images(folder, rng, name, labels):
    """Each file holds its own features."""
    index = pd.DataFrame({"file": np.arange(ROWS).astype(str), "label": labels, "ood": 1})
    index["file"] += ".jpg"
    with zipfile.ZipFile(folder / f"{name}.zip", "w") as archive:
        archive.writestr("index.csv", index.to_csv(index=False))
        for file, label in zip(index["file"], labels, strict=True):
            archive.writestr(file, rng.normal(CENTRES[label]).tobytes())


def embed_text(texts, max_tokens):
    domain, stars = np.array([text.split()[0].split("_") for text in texts], int).T
    x = np.random.default_rng(0).normal(0, 0.3, (len(texts), FEATURES))
    x[:, 0] += stars
    x[:, 1] += 3 * (domain == DOMAINS.index("sst2"))
    return x.astype(np.float32)


def classify_images(model_name, files):
    """It takes every deer for a horse, as a network that knows no deer might."""
    x = np.array([np.frombuffer(file) for file in files], np.float32)
    logits = -np.square(x[:, None] - CENTRES[:10]).sum(axis=2) / 20
    return special.softmax(logits, axis=1)[:, [0, 1, 2, 3, 6, 5, 4, 7, 8, 9]], x


def classify_sentiment(texts, max_tokens):
    return np.array([[0.1, 0.9] if " good " in text else [0.8, 0.2] for text in texts], np.float32)


def imagenet_synsets():
    return list(STL10.values())


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("data"), np.random.default_rng(0)
    for part in ("text", "images", "predictions"):
        (folder / part).mkdir()
    for name in DOMAINS:
        write_reviews(folder / "text", rng, name)
    for name in ("stl10_train", "stl10_test"):
        write_images(folder / "images", rng, name, np.arange(ROWS) % 10)
    for name in ("ood_imagenet96", "stl10_unlabeled_examples"):
        write_images(folder / "images", rng, name, np.full(ROWS, -1))

    labels, confidence = np.arange(2 * ROWS) % 10, rng.uniform(0.2, 1, 2 * ROWS).astype(np.float32)
    predicted = np.where(rng.random(2 * ROWS) < confidence, labels, (labels + 1) % 10)
    probs = (np.eye(10)[predicted] - 0.1) * confidence[:, None] + 0.1
    np.savez(folder / "predictions/cifar100_net.npz", probs=probs, labels=labels)
    top = {"predicted": predicted, "confidence": confidence}
    np.savez(folder / "predictions/imagenet_top1.npz", labels=labels, **top)

    nouns = [f"{synset[1:]} 03 n 01 noun 0 001 @ 00001740 n 0000 |" for synset in STL10.values()]
    (folder / "data.noun").write_text("\n".join(["00001740 03 n 01 entity 0 000 |", *nouns]))
    return folder


@pytest.fixture(scope="session")
def out(tmp_path_factory):
    """One folder for all scripts, which share a cache there as they do in use."""
    return tmp_path_factory.mktemp("results")


@pytest.fixture
def run_script(data, out, monkeypatch):
    """Run a script, and return a reader of its tables."""
    monkeypatch.setenv("WNSEARCHDIR", str(data))
    monkeypatch.setattr(dirwrap, "embed_text", embed_text, raising=False)
    for stand_in in (classify_images, classify_sentiment, imagenet_synsets):
        monkeypatch.setattr(pretrained, stand_in.__name__, stand_in)

    def run(script):
        script.main(["--data", str(data), "--out", str(out), "--seeds", "2", "--quick"])
        return lambda name, *index: pd.read_csv(out / f"{name}.csv").set_index(list(index))

    return run
