"""Time every public function and every command, as users call them.

A function's first call starts with no compiled program, and its warm call follows at once. A
command is a new process: its first run starts with an empty cache, and its second finds it filled.
"""

import functools
import io
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import special
from sklearn.naive_bayes import GaussianNB

import dirwrap
from benchmarks.timing import Record, seconds
from dirwrap.cli import NO_PROMISE
from dirwrap.estimator import WrappedClassifier

KEY = jax.random.key(0)
Calls = dict[str, Callable[[], object]]

_FEATURES = 48
# Rows and classes. Tables, plots and commands are timed at the first two.
_SIZES = ((1000, 7), (100_000, 7), (1_000_000, 7), (10_000, 300))
_DRAWS = 16
_LABELLED_SHARE = 0.3

call = functools.partial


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


def partly_labelled(rows: int, classes: int, seed: int = 0) -> tuple[np.ndarray, ...]:
    """The same problem, with most of its labels hidden."""
    x, p, labels = problem(rows, classes, _FEATURES, seed)
    labels[int(_LABELLED_SHARE * rows) :] = -1
    return x, p, labels


def as_frame(x: np.ndarray, p: np.ndarray, labels: np.ndarray) -> pd.DataFrame:
    """The rows as a table, with a column for each feature and for each class's probability."""
    frame = pd.DataFrame(p).add_prefix("prob_").join(pd.DataFrame(x).add_prefix("emb_"))
    return frame.assign(label=pd.Series(labels, dtype="Int32").mask(labels < 0))


def sampling(rows: int, classes: int) -> Calls:
    """These take JAX arrays, so that the time does not include a copy to the device."""
    p, labels = map(jnp.asarray, problem(rows, classes, _FEATURES)[1:])
    alpha, beta = 0.01 + 5 * p, jnp.full(rows, 0.01, jnp.float32)
    loss = call(dirwrap.wrapper_loss, KEY, beta, p, labels)
    return {
        **{
            f"random.{name}": call(getattr(dirwrap.random, name), KEY, alpha)
            for name in ("gamma", "loggamma", "dirichlet", "logdirichlet")
        },
        "random.beta": call(dirwrap.random.beta, KEY, alpha, 2.0),
        "sample_beta": call(dirwrap.sample_beta, KEY, alpha[:, 0], 2.0, _DRAWS),
        **{
            name: call(getattr(dirwrap, name), KEY, alpha, _DRAWS)
            for name in ("sample_dirichlet", "dirichlet_mean", "dirichlet_scores")
        },
        "dirichlet_expectation": call(dirwrap.dirichlet_expectation, KEY, jnp.max, alpha, _DRAWS),
        "wrapper_loss": call(loss, num_samples=_DRAWS),
        "wrapper_loss, closed form": call(loss, num_samples=None),
    }


def wrapping(rows: int, classes: int) -> Calls:
    x, p, labels = new = partly_labelled(rows, classes)
    wrapper = dirwrap.fit(KEY, *problem(1000, classes, _FEATURES, seed=1))
    fresh = problem(2000, classes, _FEATURES, seed=2)
    certified, _ = dirwrap.certify(wrapper, *fresh, max_risk=0.4, sets=0.9, per="answer")
    with_costs = call(dirwrap.with_costs, wrapper, np.tri(classes) + 1 - 2 * np.eye(classes))
    certify = call(dirwrap.certify, wrapper, *new)
    black_box = GaussianNB().fit(*problem(20 * classes, classes, _FEATURES, seed=3)[::2])
    estimator = WrappedClassifier(black_box, reject=0.1)
    return {
        "fit": call(dirwrap.fit, KEY, *new),
        "score": call(dirwrap.score, wrapper, x, p),
        "concentration": call(dirwrap.concentration, wrapper, x, p),
        "sample_scores": call(dirwrap.sample_scores, KEY, wrapper, x, p, _DRAWS),
        "error_interval": call(dirwrap.error_interval, dirwrap.score(wrapper, x, p)),
        "certify": call(certify, max_risk=0.4),
        "certify, per answer": call(certify, max_risk=0.4, per="answer"),
        "certify, per label": call(certify, max_risk=0.4, per="label"),
        "certify, sets": call(certify, sets=0.9),
        "with_costs": call(with_costs, review=0.3),
        "decide, per answer with sets": call(dirwrap.decide, certified, x, p),
        "decide, costs": call(dirwrap.decide, with_costs(review=0.3), x, p),
        "monitor": call(dirwrap.monitor, certified, *new),
        "WrappedClassifier.fit": call(estimator.fit, x, labels),
        "WrappedClassifier.predict": call(estimator.predict, x),
    }


def rejecting(rows: int, classes: int) -> Calls:
    _, p, labels = problem(rows, classes, _FEATURES)
    predicted, confidence = p.argmax(axis=1), p.max(axis=1)
    uncertainty, correct = ranking = 1 - confidence, predicted == labels
    entropy = special.entr(p).sum(axis=1)
    return {
        **{
            name: call(getattr(dirwrap, name), *ranking)
            for name in ("rejection_metrics", "aurc", "excess_aurc", "augrc", "error_auroc")
        },
        "compare_rejectors, 100 resamples": call(
            dirwrap.compare_rejectors, KEY, uncertainty, entropy, correct, num_samples=100
        ),
        "ece": call(dirwrap.ece, confidence, correct),
        "confidence_bins": call(dirwrap.confidence_bins, confidence),
        "black_box_scores": call(dirwrap.black_box_scores, p),
        "certify_threshold": call(dirwrap.certify_threshold, *ranking, max_risk=0.4),
        "fraction_threshold": call(dirwrap.fraction_threshold, uncertainty, 0.1),
        "query": call(dirwrap.query, lambda batch: batch.argmax(axis=1), p),
        "to_predictions": call(
            dirwrap.to_predictions, predicted, range(classes), confidence=confidence
        ),
        "map_classes": call(dirwrap.map_classes, p, np.arange(classes) % 2),
        "toy_problem": call(dirwrap.toy_problem, KEY, size=rows),
    }


def assessing(rows: int, classes: int) -> Calls:
    (_, p, labels), truth = partly_labelled(rows, classes), problem(rows, classes, _FEATURES)[2]
    predicted, confidence, _ = pool = p.argmax(axis=1), p.max(axis=1), labels
    precision = dirwrap.assess_classes(*pool).accuracy
    return {
        "assess": call(dirwrap.assess, KEY, *pool, probabilities=p),
        "overall_accuracy": call(dirwrap.overall_accuracy, KEY, *pool),
        "expected_cost": call(dirwrap.expected_cost, KEY, *pool, 1 - np.eye(classes)),
        "assess_classes": call(dirwrap.assess_classes, *pool),
        "accuracy_posterior": call(
            dirwrap.accuracy_posterior, predicted, predicted == truth, classes
        ),
        "confusion_posterior": lambda: dirwrap.confusion_posterior(predicted, labels).interval(),
        "rank_groups": call(dirwrap.rank_groups, KEY, precision),
        "compare_groups": call(dirwrap.compare_groups, KEY, *map(precision.select, (0, 1))),
        "compare_classifiers": call(dirwrap.compare_classifiers, KEY, predicted, truth, labels),
        "reliability_diagram": call(dirwrap.reliability_diagram, *pool),
        "ece_posterior": call(dirwrap.ece_posterior, KEY, dirwrap.reliability_diagram(*pool)),
        "next_to_label": call(dirwrap.next_to_label, KEY, *pool, 50),
        "current_answer": call(dirwrap.current_answer, KEY, *pool),
        "simulate_labelling": call(
            dirwrap.simulate_labelling, KEY, predicted, confidence, truth, **_simulation(rows)
        ),
    }


def _simulation(rows: int) -> dict[str, int]:
    return {"budget": min(rows, 500), "num_runs": 20}


def tables(folder: Path, rows: int, classes: int) -> Calls:
    """The functions of tables and files. Each table is a DataFrame."""
    train, new = (as_frame(*partly_labelled(size, classes, size)) for size in (1001, rows))
    wrapper = dirwrap.fit_table(KEY, train, reject=0.1).wrapper
    texts = [f"Order {row} arrived late, and nobody answered." for row in range(rows // 100 + 1)]
    return {
        "read_table": call(dirwrap.read_table, new),
        "fit_table": call(dirwrap.fit_table, KEY, new, reject=0.1),
        "certify_table": call(dirwrap.certify_table, wrapper, new, max_risk=0.4),
        "score_table": call(dirwrap.score_table, KEY, wrapper, new),
        "evaluate_table": call(dirwrap.evaluate_table, KEY, wrapper, new),
        "monitor_table": call(dirwrap.monitor_table, wrapper, new),
        "assess_table": call(dirwrap.assess_table, KEY, new),
        "choose_rows": call(dirwrap.choose_rows, KEY, new),
        "write_report": call(
            dirwrap.write_report, dirwrap.evaluate_table(KEY, wrapper, new), folder / "page.html"
        ),
        "save": call(dirwrap.save, wrapper, folder / "saved"),
        "load": call(dirwrap.load, folder / "saved"),
        "embed_text, a hundredth of the rows": call(dirwrap.embed_text, texts),
    }


def plotting(rows: int, classes: int) -> Calls:
    """Each plot, drawn and saved as a PNG."""
    _, p, labels = problem(rows, classes, _FEATURES)
    predicted, confidence, _ = pool = p.argmax(axis=1), p.max(axis=1), labels
    simulation = dirwrap.simulate_labelling(KEY, *pool, **_simulation(rows))
    arguments = {
        "rejection_curves": [{"black box": (1 - confidence, predicted == labels)}],
        "reliability": [dirwrap.reliability_diagram(*pool)],
        "class_accuracy": [dirwrap.assess_classes(*pool)],
        "class_bias": [dirwrap.assess_classes(*pool)],
        "uncertainty_by_class": [1 - confidence, predicted],
        "simplex": [np.random.default_rng(0).dirichlet([2, 6, 1], rows)],
        "labelling_success": [{"auto": simulation}],
    }

    def draw(name: str) -> None:
        figure = Figure()
        getattr(dirwrap.plots, name)(*arguments[name], ax=figure.subplots())
        figure.savefig(io.BytesIO(), format="png")

    return {f"plots.{name}": call(draw, name) for name in arguments}


def command(folder: Path, line: str, cache: str = "cache") -> None:
    """Run a command in a new process. On Linux, its compiled programs go to `folder / cache`."""
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / cache)}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    arguments = [sys.executable, "-m", "dirwrap", *line.split()]
    done = subprocess.run(arguments, cwd=folder, env=environment, capture_output=True)
    if done.returncode != NO_PROMISE:  # a refused promise is a result too, and takes as long
        done.check_returncode()


def commands(folder: Path, rows: int, classes: int) -> Calls:
    """Each command, on CSV files, with a cache of its own. `fit` must be called first."""
    for seed, name in enumerate(["train.csv", "new.csv"]):
        frame = as_frame(*partly_labelled(rows, classes, seed))
        frame.to_csv(folder / name, index=False, float_format="%.5f")
    lines = {
        "fit": "train.csv -o model --reject 10%",
        "certify": "model new.csv --max-risk 40% -o certified",
        "score": "model new.csv -o scored.csv",
        "evaluate": "model new.csv",
        "monitor": "model new.csv",
        "assess": "new.csv",
        "next": "new.csv -o marked.csv",
        "certify --per answer --sets 90%": "model new.csv --max-risk 40% -o detailed",
    }
    return {
        f"dirwrap {name}": call(command, folder, f"{name} {rest}", f"cache {place}")
        for place, (name, rest) in enumerate(lines.items())
    }


def measure(calls: Calls) -> Iterator[Record]:
    """The seconds that each call takes the first time, and the second."""
    for name, function in calls.items():
        jax.clear_caches()
        first, second = (seconds(call(_finish, function)) for _ in range(2))
        yield {"call": name, "first_s": first, "second_s": second}


def _finish(function: Callable[[], object]) -> None:
    jax.block_until_ready(function())


def run_size(rows: int, classes: int, *, with_tables: bool) -> Iterator[Record]:
    warnings.simplefilter("ignore", dirwrap.UnlabelledClassWarning)
    with tempfile.TemporaryDirectory() as name:
        groups = [sampling, wrapping, rejecting, assessing]
        if with_tables:
            groups += [call(tables, Path(name)), plotting, call(commands, Path(name))]
        for group in groups:
            for record in measure(group(rows, classes)):
                yield {"rows": rows, "classes": classes} | record


def run(*, quick: bool, scale: float) -> list[Record]:
    records = []
    for place, (rows, classes) in enumerate(_SIZES[:1] if quick else _SIZES):
        for record in run_size(max(int(rows * scale), 300), classes, with_tables=place < 2):
            records.append(record)
            print(record, file=sys.stderr)  # the whole suite takes minutes
    return records
