"""Sentiment black boxes, each applied to every other domain at hand (section VI-A)."""

import functools
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neural_network import MLPClassifier
from sklearn.utils.class_weight import compute_sample_weight

import dirwrap
from experiments import datasets, pretrained
from experiments.running import Run
from experiments.task import Rows, Task, split

SOURCES = ("yelp", "dvd", "music")
_OTHER_SETS = ("yelp", "sst2", "imdb")
_MAX_TOKENS = 128
_DISTILBERT_ROWS = {"train": 100, "test": 60}  # from each Amazon domain


def domains(run: Run) -> dict[str, str]:
    """Each domain's data set. Of two Amazon sets for one domain, that with stars is taken."""
    names = sorted(datasets.text_names(run.data), key=lambda name: "stars" in name)
    known = [name for name in names if name.startswith("amazon_") or name in _OTHER_SETS]
    return dict(sorted({name.split("_")[-1]: name for name in known}.items()))


def text_tasks(run: Run, sources: Iterable[str] = (*SOURCES, "distilbert")) -> Iterator[Task]:
    """The tasks of those black boxes that the data allow, named like `yelp_to_sst2`."""
    names = domains(run)
    tables = {domain: datasets.read_text(run.data, name) for domain, name in names.items()}
    embeddings = {
        domain: run.cached(_embed)(table["text"].tolist(), _MAX_TOKENS)
        for domain, table in tables.items()
        if domain != "yelp"
    }
    amazon = [domain for domain, name in names.items() if name.startswith("amazon_")]
    for source in sources:
        if source == "distilbert" and amazon:
            yield _distilbert_task(run, [(tables[name], embeddings[name]) for name in amazon])
        elif source in tables:
            for target in embeddings:
                if target != source:
                    rows, is_test = _apply(run, tables[source], tables[target], embeddings[target])
                    yield split(f"{source}_to_{target}", rows, is_test)


def source_rows(run: Run, source: str) -> Rows:
    """A black box on the test rows of its own domain."""
    table = datasets.read_text(run.data, domains(run)[source])
    test = table[table["split"] == "test"].drop(columns="stars", errors="ignore")
    return _apply(run, table, test, np.zeros((len(test), 0)))[0]


def _apply(
    run: Run, source: pd.DataFrame, target: pd.DataFrame, embeddings: np.ndarray
) -> tuple[Rows, np.ndarray]:
    """Train on `source` and query on `target`. Stars stay stars if both have the same four."""
    source = source[source["split"] == "train"]
    column = "stars" if "stars" in source else "label"
    polarity = source.groupby(column)["label"].first()
    training = tuple(tuple(source[name].tolist()) for name in ("text", column, "label"))
    predictions, seen = run.cached(_query)(training, target["text"].tolist())
    if column in target and set(target[column]) == set(polarity.index):
        labels = np.searchsorted(polarity.index, target[column])
    else:
        predictions = dirwrap.map_classes(predictions, polarity.to_numpy())
        labels = target["label"].to_numpy()
    is_test = (target["split"] == "test").to_numpy()
    return Rows(embeddings, predictions, labels).take(~seen), is_test[~seen]


@functools.cache
def _train_black_box(
    texts: tuple[str, ...], classes: tuple[int, ...], polarity: tuple[int, ...]
) -> tuple[TfidfVectorizer, MLPClassifier]:
    """A classifier on averaged word embeddings, which are the rows of its first layer."""
    shares = TfidfVectorizer(norm="l1", use_idf=False, binary=True, min_df=3, max_features=10_000)
    network = MLPClassifier(
        (32,), learning_rate_init=0.01, early_stopping=True, n_iter_no_change=5, random_state=0
    )
    # Most Yelp reviews are positive, and a black box that learned that would be a straw man.
    weights = compute_sample_weight("balanced", polarity)
    return shares, network.fit(shares.fit_transform(texts), classes, sample_weight=weights)


def _query(training: tuple[tuple, ...], texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Probabilities, and whether the black box was trained on each text: domains overlap."""
    ours, theirs = (
        pd.Series(column).str.lower().str.replace("[^a-z]", "", regex=True)
        for column in (texts, training[0])
    )
    shares, network = _train_black_box(*training)
    predictions = network.predict_proba(shares.transform(texts)).astype(np.float32)
    return predictions, ours.isin(set(theirs)).to_numpy()


def _embed(texts: list[str], max_tokens: int) -> np.ndarray:
    return dirwrap.embed_text(texts, max_tokens=max_tokens)


def _distilbert_task(run: Run, amazon: list[tuple[pd.DataFrame, np.ndarray]]) -> Task:
    """One task that pools the first rows of every domain, since this black box is slow."""
    table = pd.concat([table for table, _ in amazon], keys=range(len(amazon)), names=["domain"])
    position = table.groupby(["domain", "split"]).cumcount()
    chosen = (position < table["split"].map(_DISTILBERT_ROWS)).to_numpy()
    table = table[chosen]
    rows = Rows(
        np.concatenate([embeddings for _, embeddings in amazon])[chosen],
        run.cached(pretrained.classify_sentiment)(table["text"].tolist(), _MAX_TOKENS),
        table["label"].to_numpy(),
    )
    return split("distilbert_to_amazon", rows, (table["split"] == "test").to_numpy())
