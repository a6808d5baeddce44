import numpy as np
import pytest


@pytest.fixture(scope="session")
def make_pool():
    def make(accuracy, confidence=None, rows=100):
        """`rows` rows for each class, of which exactly the given share are right."""
        predicted = np.repeat(np.arange(len(accuracy)), rows)
        wrong = np.arange(len(predicted)) % rows >= np.round(rows * np.array(accuracy))[predicted]
        confidence = None if confidence is None else np.array(confidence)[predicted]
        return predicted, confidence, (predicted + wrong) % len(accuracy)

    return make


@pytest.fixture(scope="session")
def accuracy():
    """Forty classes, of which class 7 is the worst and class 39 the best."""
    values = np.linspace(0.6, 0.95, 40).round(2)
    values[[7, 39]] = 0.45, 0.99
    return values


@pytest.fixture(scope="session")
def confidence(accuracy):
    """Overconfident and noisy, but informative."""
    return np.clip(0.4 + 0.6 * accuracy + np.random.default_rng(0).normal(0, 0.015, 40), 0, 0.99)


@pytest.fixture(scope="session")
def pool(make_pool, accuracy, confidence):
    return make_pool(accuracy, confidence)


@pytest.fixture
def folders(tmp_path, pool):
    """The options that make an experiment read `pool`, and write beside it."""
    (tmp_path / "predictions").mkdir()
    fields = dict(zip(("predicted", "confidence", "labels"), pool, strict=True))
    np.savez(tmp_path / "predictions" / "made_up_ji.npz", **fields)
    return ["--data", str(tmp_path), "--out", str(tmp_path)]
