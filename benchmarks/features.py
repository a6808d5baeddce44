"""Every public function and command as users call it, and the targets that they are held to."""

import functools
import itertools
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np
from scipy import special
from sklearn.naive_bayes import GaussianNB

import dirwrap
from benchmarks.timing import Record, seconds
from dirwrap.cli import NO_PROMISE
from dirwrap.estimator import WrappedClassifier

KEY = jax.random.key(0)
_MOST_PROBABILITIES = 10**8


def problem(rows: int, classes: int, features: int, seed: int = 0) -> tuple[np.ndarray, ...]:
    """Gaussian classes, and a black box that has their centres somewhat wrong."""
    fixed, rng = np.random.default_rng(1234), np.random.default_rng(seed)
    centres, errors = fixed.standard_normal((2, classes, features), np.float32)
    centres *= np.sqrt((1 + np.log(classes)) / features)
    labels = rng.integers(classes, size=rows)
    x = rng.standard_normal((rows, features), np.float32)
    for start in range(0, rows, 2**16):  # in pieces, so that this does not set the peak of memory
        x[start : start + 2**16] += centres[labels[start : start + 2**16]]
    guesses = centres + errors * centres.std()
    return x, special.softmax(x @ guesses.T, axis=1), labels


def functions(rows: int, classes: int) -> dict[str, Callable[[], object]]:
    x, p, labels = problem(rows, classes, 32)
    predicted, confidence = p.argmax(axis=1), p.max(axis=1)
    ranking = 1 - confidence, predicted == labels
    pool = predicted, confidence, np.where(np.arange(rows) % 2, labels, -1)
    wrapper = dirwrap.fit(KEY, *problem(1000, classes, 32, seed=1))
    beta, call = np.full(rows, 0.01, np.float32), functools.partial
    return {
        "sample_dirichlet": call(dirwrap.sample_dirichlet, KEY, p, 2),
        "sample_beta": call(dirwrap.sample_beta, KEY, confidence, 1.0, 20),
        "dirichlet_mean": call(dirwrap.dirichlet_mean, KEY, p, 4),
        "dirichlet_scores": call(dirwrap.dirichlet_scores, KEY, p, 4),
        "wrapper_loss": call(dirwrap.wrapper_loss, KEY, beta, p, labels, num_samples=None),
        "fit": call(dirwrap.fit, KEY, x, p, labels),
        "score": call(dirwrap.score, wrapper, x, p),
        "sample_scores": call(dirwrap.sample_scores, KEY, wrapper, x, p, 4),
        "certify": call(dirwrap.certify, wrapper, x, p, labels, max_risk=0.3),
        "map_classes": call(dirwrap.map_classes, p, np.arange(classes) % 2),
        "to_predictions": call(
            dirwrap.to_predictions, predicted, range(classes), confidence=confidence
        ),
        "black_box_scores": call(dirwrap.black_box_scores, p),
        "rejection_metrics": call(dirwrap.rejection_metrics, *ranking),
        **{
            name: call(getattr(dirwrap, name), *ranking)
            for name in ("aurc", "excess_aurc", "augrc", "error_auroc")
        },
        "ece": call(dirwrap.ece, confidence, ranking[1]),
        "certify_threshold": call(dirwrap.certify_threshold, *ranking, max_risk=0.3),
        "fraction_threshold": call(dirwrap.fraction_threshold, ranking[0], 0.1),
        "accuracy_posterior": call(dirwrap.accuracy_posterior, predicted, ranking[1], classes),
        "rank_groups": lambda: dirwrap.rank_groups(KEY, dirwrap.assess_classes(*pool).accuracy),
        "ece_posterior": lambda: dirwrap.ece_posterior(KEY, dirwrap.reliability_diagram(*pool)),
        "overall_accuracy": call(dirwrap.overall_accuracy, KEY, *pool),
        "confusion_posterior": lambda: dirwrap.confusion_posterior(predicted, labels).interval(),
        "expected_cost": call(dirwrap.expected_cost, KEY, *pool, 1 - np.eye(classes)),
        "compare_classifiers": call(dirwrap.compare_classifiers, KEY, predicted, labels, pool[2]),
        "next_to_label": call(dirwrap.next_to_label, KEY, *pool, 50),
        "current_answer": call(dirwrap.current_answer, KEY, *pool),
    }


def decision_functions(rows: int, classes: int) -> dict[str, Callable[[], object]]:
    x, p, labels = new = problem(rows, classes, 32)
    wrapper = dirwrap.fit(KEY, *problem(1000, classes, 32, seed=1))
    fresh, shops, call = problem(2000, classes, 32, seed=2), np.arange(rows) % 20, functools.partial
    certified, _ = dirwrap.certify(wrapper, *fresh, max_risk=0.4, sets=0.9, per="answer")
    priced = dirwrap.with_costs(wrapper, np.tri(classes) + 1 - 2 * np.eye(classes), review=0.3)
    black_box = GaussianNB().fit(*problem(20 * classes, classes, 32, seed=3)[::2])
    estimator = WrappedClassifier(black_box, reject=0.1)
    return {
        **{
            f"certify, per {name}": call(dirwrap.certify, wrapper, *new, max_risk=0.4, per=per)
            for name, per in {"answer": "answer", "label": "label", "value": shops}.items()
        },
        "certify, sets": call(dirwrap.certify, wrapper, *new, sets=0.9),
        "decide, per answer with sets": call(dirwrap.decide, certified, x, p),
        "decide, costs": call(dirwrap.decide, priced, x, p),
        "monitor": call(dirwrap.monitor, certified, x, p),
        "monitor, with labels": call(dirwrap.monitor, certified, *new),
        "WrappedClassifier.fit": call(estimator.fit, x, labels),
        "WrappedClassifier.predict": call(estimator.predict, x),
    }


def command(folder: str, line: str) -> None:
    arguments = [sys.executable, "-m", "dirwrap", *line.split()]
    done = subprocess.run(arguments, cwd=folder, capture_output=True)
    if done.returncode != NO_PROMISE:  # which is a result too, and takes as long
        done.check_returncode()


def commands(folder: str, rows: int, classes: int) -> dict[str, Callable[[], object]]:
    for name, seed in ("train", 0), ("new", 1):
        x, p, labels = problem(rows, classes, 32, seed)
        labels[::2] = -1
        np.savez(Path(folder, name), embeddings=x, predictions=p, labels=labels)
    lines = {
        "fit": "train.npz -o model",
        "certify": "model new.npz --max-risk 0.3",
        "score": "model new.npz -o out.parquet",
        "evaluate": "model new.npz",
        "assess": "new.npz",
        "next": "new.npz -o out.parquet",
        "monitor": "model new.npz",
        "certify --per answer --sets 90%": "model new.npz --max-risk 0.4 -o apart",
        "score --review-cost 0.3": "apart new.npz -o out.csv",
    }
    return {
        f"dirwrap {name}": functools.partial(command, folder, f"{name} {rest}")
        for name, rest in lines.items()
    }


def measure(rows: int, classes: int) -> Iterator[Record]:
    """Seconds for a first call and a warm one. A command is a new process, so always a first."""
    for name, call in (functions(rows, classes) | decision_functions(rows, classes)).items():
        first, warm = (seconds(lambda call=call: jax.block_until_ready(call())) for _ in range(2))
        yield {"call": name, "first_s": first, "warm_s": warm}
    with tempfile.TemporaryDirectory() as folder:
        for name, call in commands(folder, rows, classes).items():
            yield {"call": name, "first_s": seconds(call)}


def growth(record: Record, earlier: list[Record]) -> Record:
    """Its time over that of the same call on a tenth of the rows, which should be at most 12."""
    tenth = record["call"], record["rows"] // 10, record["classes"]
    time = "warm_s" if "warm_s" in record else "first_s"
    same = (one for one in earlier if (one["call"], one["rows"], one["classes"]) == tenth)
    return next(({"over_a_tenth": record[time] / one[time]} for one in same), {})


def run(*, quick: bool, scale: float) -> list[Record]:
    warnings.simplefilter("ignore", dirwrap.UnlabelledClassWarning)
    sizes = [(1000, 2)] if quick else itertools.product((1000, 100_000, 1_000_000), (2, 10, 1000))
    records = []
    for rows, classes in sizes:
        if rows * classes <= _MOST_PROBABILITIES:
            size = {"rows": max(int(rows * scale), 100), "classes": classes}
            for record in measure(**size):
                records.append(size | record | growth(size | record, records))
                print(records[-1], file=sys.stderr)  # the whole takes ten minutes
    return records
