"""Generated black boxes whose faults are known."""

import numpy as np
from scipy import special


def blind_spot(rows, *, classes=3, features=8, seed=0):
    """The black box reports a random class, as confidently as ever, where feature 0 is large."""
    rng = np.random.default_rng(seed)
    embeddings, labels = rng.normal(size=(rows, features)), rng.integers(classes, size=rows)
    seen = np.where(embeddings[:, 0] > 0.3, rng.integers(classes, size=rows), labels)
    logits = 4 * np.eye(classes)[seen] + rng.normal(size=(rows, classes))
    return embeddings.astype(np.float32), special.softmax(logits, axis=1), labels


def calibrated(rows, *, classes=3, features=8, seed=0):
    """Labels follow the black box's own probabilities, and the embeddings are noise."""
    rng = np.random.default_rng(seed)
    logits = rng.uniform(1, 6, (rows, 1)) * rng.normal(size=(rows, classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return rng.normal(size=(rows, features)), special.softmax(logits, axis=1), labels


def clusters(rows, *, classes=10, features=32, spread=3, bias=0.0, seed=0):
    """Gaussian classes, and a noisy black box that favours some of them by up to `bias` nats."""
    centres = (
        np.random.default_rng(classes).normal(size=(classes, features)) * spread / features**0.5
    )
    rng = np.random.default_rng([seed, 2])
    labels = rng.integers(classes, size=rows)
    logits = 2 * np.eye(classes)[labels] + rng.normal(size=(rows, classes))
    p = special.softmax(2 * logits + np.linspace(0, bias, classes), axis=1)
    return np.float32(rng.normal(centres[labels])), np.float32(p), labels


def hide(labels, count):
    """Keep the first `count` labels."""
    return np.where(np.arange(len(labels)) < count, labels, -1)


def jitter(embeddings, cosine, seed=0):
    """Near copies of standard normal rows, at about this cosine to them."""
    noise = np.random.default_rng([seed, 1]).normal(size=embeddings.shape)
    return np.float32(cosine * embeddings + np.sqrt(1 - cosine**2) * noise)
