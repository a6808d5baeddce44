"""CIFAR-100 and ImageNet without embeddings, and a generated problem with 100 classes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy import special

import dirwrap
from experiments import figures, running, tables
from experiments.running import Run
from experiments.task import Rows, Task, split

_MAX_ROWS = 10_000


def many_class_tasks(run: Run) -> Iterator[Task]:
    """A task for each file of saved predictions, then the generated one."""
    for path in sorted(run.data.glob("predictions/*.npz")) if run.data else ():
        if path.name.startswith(("cifar100", "imagenet")):
            yield _halve(path.stem, _read(path))
    yield generated_task(run)


def generated_task(run: Run) -> Task:
    rows = _generate(10, 8, 120) if run.quick else _generate(100, 64, _MAX_ROWS)
    return _halve("generated", rows)


def _halve(name: str, rows: Rows) -> Task:
    return split(name, rows, np.arange(len(rows.labels)) % 2 == 1)


def _read(path: Path) -> Rows:
    """A file that holds only the top class has its remaining probability spread evenly."""
    with np.load(path) as file:
        chosen = np.random.default_rng(0).permutation(len(file["labels"]))[:_MAX_ROWS]
        labels = file["labels"][chosen]
        if "probs" in file:
            predictions = file["probs"][chosen]
        else:
            classes = range(int(max(file["labels"].max(), file["predicted"].max())) + 1)
            top, confidence = file["predicted"][chosen], file["confidence"][chosen]
            predictions = dirwrap.to_predictions(top, classes, confidence=confidence)
    return Rows(np.zeros((len(labels), 0), np.float32), predictions, labels)


def _generate(num_classes: int, num_features: int, size: int) -> Rows:
    """Gaussian classes, and a black box that learned them before their centres moved."""
    rng = np.random.default_rng(0)
    old_centres = rng.normal(0, 0.5, (num_classes, num_features))
    centres = 0.8 * old_centres + 0.6 * rng.normal(0, 0.5, old_centres.shape)
    labels = rng.integers(num_classes, size=size)
    x = rng.normal(centres[labels])
    predictions = special.softmax(x @ old_centres.T - np.square(old_centres).sum(1) / 2, axis=1)
    return Rows(x.astype(np.float32), predictions.astype(np.float32), labels)


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    tasks = list(many_class_tasks(run))
    tables.save_comparison(run, "many_classes", tables.compare(run, tasks))
    run.save_figure("many_classes", figures.compare_curves(run, tasks, hard=False))


if __name__ == "__main__":
    main()
