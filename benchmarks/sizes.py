"""A first `fit` on the largest inputs, each in a new process, and `score` on many classes."""

import warnings

import dirwrap
from benchmarks.features import KEY, problem
from benchmarks.scaling import peak_mb
from benchmarks.timing import Record, in_child, race, seconds

_SCORED_ROWS = 20_000
# Rows, labels, classes and features.
_CASES = (
    (100_000, 1000, 2, 384),
    (100_000, 100_000, 2, 384),
    (1_000_000, 1000, 10, 384),
    (20_000, 20_000, 5000, 384),
    (4000, 4000, 1000, 32),
    (4000, 4000, 1000, 384),
)


def measure(rows: int, labels: int, classes: int, features: int) -> Record:
    """Fit once and score. The peak of memory includes the inputs."""
    warnings.simplefilter("ignore", dirwrap.UnlabelledClassWarning)
    x, p, known = problem(rows, classes, features)
    known[labels:] = -1
    fit, fitted = dirwrap.fit, []  # naming `fit` imports it, which is not to be timed
    record = {"first_fit_s": seconds(lambda: fitted.append(fit(KEY, x, p, known)))}
    record["peak_mb"] = peak_mb()
    new = problem(min(_SCORED_ROWS, 2 * 10**7 // classes), classes, features, seed=1)[:2]
    warm = race({"score": lambda: dirwrap.score(fitted[0], *new)}, rounds=4)["score"]
    return record | {"score_us_a_row": 1e6 * warm / len(new[0])}


def run(*, quick: bool, scale: float) -> list[Record]:
    records = []
    for rows, labels, classes, features in _CASES[: 1 if quick else None]:
        size = {"rows": max(int(rows * scale), 100), "labels": labels}
        size |= {"classes": classes, "features": features}
        records.append(size | in_child("sizes.measure", **size))
    return records
