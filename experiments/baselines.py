"""What a practitioner would try in place of the wrapper. Each is tuned on training rows alone."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import pairwise_distances
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import StandardScaler, normalize

import dirwrap
from experiments.task import Rows

_INVERSE_PENALTIES = np.logspace(-4, 0, 9)
_NEIGHBOUR_COUNTS = (1, 5, 20)
_SMALLEST_PROBABILITY = 1e-9
_CENTROID_SHARPNESS = 10
_BLACK_BOX_WEIGHT = 0.5


class Verdict(NamedTuple):
    """What a rejector says of each test row. Only `uncertainty` is required."""

    uncertainty: np.ndarray
    error_probability: np.ndarray | None = None
    suggestion: np.ndarray | None = None  # its own choice of class
    beta: np.ndarray | None = None
    mean: np.ndarray | None = None  # its own class probabilities


def entropy(train: Rows, test: Rows, seed: int = 0) -> Verdict:
    """The entropy of the black box's output, which is the paper's baseline."""
    return Verdict(dirwrap.black_box_scores(test.predictions).entropy)


def confidence(train: Rows, test: Rows, seed: int = 0) -> Verdict:
    """The black box's own probability of being wrong."""
    error = np.minimum(dirwrap.black_box_scores(test.predictions).softmax_response, 1)
    return Verdict(error, error)


def temperature(train: Rows, test: Rows, seed: int = 0) -> Verdict:
    """The entropy and the confidence of the black box after temperature scaling."""
    scaled = scale(test, fit_temperature(train))
    return confidence(train, scaled)._replace(uncertainty=entropy(train, scaled).uncertainty)


def probe(train: Rows, test: Rows, seed: int = 0) -> Verdict:
    """Logistic regression on `[standardised embedding, log p / 2]`, read at the predicted class."""
    embeddings = _standardise(train.embeddings, test.embeddings)
    # The logarithm of a hard prediction's zeros would be an arbitrary, huge feature.
    hard = (train.predictions.max(axis=1) == 1).all()
    known, new = (
        np.hstack([x, 3 * rows.predictions if hard else _log(rows.predictions) / 2])
        for x, rows in zip(embeddings, (train, test), strict=True)
    )
    model = _logistic(known, train.labels, seed)
    probabilities = model.predict_proba(new)
    error = np.sum(probabilities * (model.classes_ != test.answers[:, None]), axis=1)
    return Verdict(error, np.minimum(error, 1), model.classes_[probabilities.argmax(axis=1)])


def correctness(train: Rows, test: Rows, seed: int = 0) -> Verdict:
    """Logistic regression of being wrong on the embedding, the answer and its confidence."""

    def own_scores(rows: Rows) -> np.ndarray:
        scores = dirwrap.black_box_scores(rows.predictions)
        return np.column_stack([_log(scores.softmax_response), scores.entropy, scores.margin])

    embeddings = _standardise(train.embeddings, test.embeddings)
    scores = _standardise(own_scores(train), own_scores(test))
    # The weight of 3 keeps the penalty that suits the embedding from silencing the black box.
    known, new = (
        np.hstack([x, 3 * own, 3 * rows.harden().predictions])
        for x, own, rows in zip(embeddings, scores, (train, test), strict=True)
    )
    return _predict_errors(known, new, train, test, seed)


def neighbours(train: Rows, test: Rows, seed: int = 0) -> Verdict:
    """Distances to the nearest wrong against the nearest right examples, plus the margin."""
    if not _has_both_outcomes(train):
        return confidence(train, test)

    def features(rows: Rows) -> np.ndarray:
        distances = pairwise_distances(rows.embeddings, train.embeddings)
        if rows is train:
            np.fill_diagonal(distances, np.inf)
        right, wrong = (_nearest(distances[:, kind]) for kind in (train.correct, ~train.correct))
        margin = dirwrap.black_box_scores(rows.predictions).margin
        return np.column_stack([_log(right) - _log(wrong), margin, _log(margin)])

    known, new = _standardise(features(train), features(test))
    return _predict_errors(3 * known, 3 * new, train, test, seed)


def self_training(train: Rows, test: Rows, seed: int = 0) -> Verdict:
    """Centroids of the labels and the squared probabilities, refined three times."""
    known, new = _directions(train, test)
    shares = _clamp(special.softmax(2 * _log(train.predictions), axis=1), train)
    for _ in range(4):
        centroids = _CENTROID_SHARPNESS * normalize(shares.T @ known)
        logits = known @ centroids.T + _log(train.predictions)
        shares = _clamp(special.softmax(logits, axis=1), train)
    return _with_black_box(new @ centroids.T, test)


def label_spreading(train: Rows, test: Rows, seed: int = 0) -> Verdict:
    """Zhou et al.'s (2004), from the labels and the black box, over the ten nearest neighbours."""
    known, new = _directions(train, test)
    finder = NearestNeighbors(n_neighbors=min(10, len(known) - 1)).fit(known)
    graph = finder.kneighbors_graph()
    graph = graph.maximum(graph.T)
    scaling = sparse.diags_array(1 / np.sqrt(np.ravel(graph.sum(axis=1))))
    # A label counts for as much as a whole neighbourhood of the black box's outputs.
    seeds = spread = _clamp(train.predictions, train) * np.where(train.labels < 0, 1, 10)[:, None]
    for _ in range(30):
        spread = 0.8 * scaling @ (graph @ (scaling @ spread)) + 0.2 * seeds
    return _with_black_box(_log(finder.kneighbors_graph(new) @ normalize(spread, "l1")), test)


def fit_temperature(train: Rows) -> float:
    """The temperature with the least cross-entropy (Guo et al. 2017)."""
    logits = _log(train.predictions)

    def loss(log_temperature: float) -> float:
        log_p = special.log_softmax(logits / np.exp(log_temperature), axis=1)
        return -log_p[np.arange(len(log_p)), train.labels].mean()

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-4, 6)).x))


def scale(rows: Rows, temperature: float) -> Rows:
    """The rows, with their probabilities at another temperature."""
    return rows._replace(predictions=special.softmax(_log(rows.predictions) / temperature, axis=1))


def _log(x: np.ndarray) -> np.ndarray:
    return np.log(x + _SMALLEST_PROBABILITY)


def _directions(train: Rows, test: Rows) -> tuple[np.ndarray, ...]:
    centre = train.embeddings.mean(axis=0)
    return tuple(normalize(rows.embeddings - centre) for rows in (train, test))


def _clamp(probabilities: np.ndarray, train: Rows) -> np.ndarray:
    """Put the labels that are known in place of their rows' probabilities."""
    labels = train.labels[:, None]
    return np.where(labels < 0, probabilities, labels == np.arange(probabilities.shape[1]))


def _with_black_box(logits: np.ndarray, test: Rows) -> Verdict:
    """Add some of the black box's own logits, without which both methods do far worse."""
    q = special.softmax(logits + _BLACK_BOX_WEIGHT * _log(test.predictions), axis=1)
    error = np.sum(q * (np.arange(q.shape[1]) != test.answers[:, None]), axis=1)
    return Verdict(error, np.minimum(error, 1), q.argmax(axis=1), mean=q)


def _standardise(known: np.ndarray, new: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if not known.shape[1]:
        return known, new
    scaler = StandardScaler().fit(known)
    return scaler.transform(known), scaler.transform(new)


def _nearest(distances: np.ndarray) -> np.ndarray:
    """Mean distances to the few nearest columns, one of which may be the row itself."""
    count = min(max(_NEIGHBOUR_COUNTS), distances.shape[1] - 1)
    nearest = np.sort(np.partition(distances, count - 1, axis=1)[:, :count], axis=1)
    return np.column_stack([nearest[:, :k].mean(axis=1) for k in _NEIGHBOUR_COUNTS])


def _has_both_outcomes(train: Rows) -> bool:
    return min(train.correct.sum(), (~train.correct).sum()) >= 5


def _predict_errors(
    known: np.ndarray, new: np.ndarray, train: Rows, test: Rows, seed: int
) -> Verdict:
    if not _has_both_outcomes(train):
        return confidence(train, test)
    model = _logistic(known, ~train.correct, seed)
    return Verdict(model.decision_function(new), model.predict_proba(new)[:, 1])


def _logistic(features: np.ndarray, targets: np.ndarray, seed: int) -> LogisticRegressionCV:
    folds = KFold(5, shuffle=True, random_state=seed)
    model = LogisticRegressionCV(Cs=_INVERSE_PENALTIES, cv=folds, scoring="neg_log_loss")
    with warnings.catch_warnings():
        # The weakest penalties overfit long before they converge, and lose the cross-validation.
        warnings.simplefilter("ignore", ConvergenceWarning)
        # Newer releases announce changes to attributes and defaults that do not affect this fit.
        warnings.simplefilter("ignore", FutureWarning)
        return model.fit(features.astype(np.float32), targets)
