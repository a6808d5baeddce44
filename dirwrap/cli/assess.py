"""`dirwrap assess`."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

import dirwrap
from dirwrap.assessment.distributions import Beta, Draws
from dirwrap.assessment.groups import ClassAssessment
from dirwrap.cli import console, opening
from dirwrap.files import extras
from dirwrap.files.dataset import Pool
from dirwrap.files.rows import chosen_actively
from dirwrap.files.schema import listing
from dirwrap.files.sources import Source

_LINES = 20
_MOST_CLASSES = 10_000  # ranks and confusions take memory for every pair


def run(options: Namespace) -> None:
    opening.check_report(options)
    dataset = opening.open_data(options)
    opening.check_count(len(dataset.schema.classes), "classes", _MOST_CLASSES, options)
    pool, key = dataset.pool(), jax.random.key(options.seed)
    # A label that was sought in one predicted class speaks for that class alone.
    active = chosen_actively(pool.marks) & (pool.labels >= 0)
    random = pool._replace(labels=np.where(active, -1, pool.labels))
    cost = options.cost and extras.costs(Source(options.cost, options.encoding), pool.names)
    if titles := extras.class_titles(dataset):
        pool = pool._replace(names=titles)
    notes = []
    if not (pool.labels >= 0).any():
        notes.append("no row has a label, so these are priors; start with dirwrap next.")
    elif active.any():
        notes.append(
            f"{active.sum():,} labels were chosen actively. They count towards overall accuracy, "
            "cost, and each class's accuracy and bias, but not towards the other figures."
        )
    if len(unpredicted := np.setdiff1d(pool.labels[pool.labels >= 0], pool.predicted)):
        names = listing(pool.names[number] for number in unpredicted)
        notes.append(f"no row is predicted as {names}; check the spelling.")
    console.note(*notes)

    classes, diagram = dirwrap.assess_classes(*pool[:3], num_classes=len(pool.names)), None
    results: dict[str, Any] = {
        "rows": len(pool.labels),
        "labelled": np.count_nonzero(pool.labels >= 0),
        "accuracy": _summary(dirwrap.overall_accuracy(key, *pool[:3], num_classes=len(pool.names))),
        "classes": _classes(key, classes, pool, random),
    }
    if pool.confidence is not None and (random.labels >= 0).any():
        diagram = dirwrap.reliability_diagram(*random[:3])
        results["ece"] = _summary(dirwrap.ece_posterior(key, diagram))
        results["reliability"] = _records(
            rows=diagram.rows,
            labelled=diagram.labelled,
            confidence=diagram.confidence,
            accuracy=_summaries(diagram.accuracy),
        )
    if options.by:
        results["groups"] = _groups(
            key, random, *extras.groups(dataset, options.by), options.margin
        )
    if options.compare:
        other = extras.other_predictions(dataset, options.compare)
        results["comparison"] = _comparison(
            dirwrap.compare_classifiers(
                key, other, pool.predicted, random.labels, margin=options.margin
            ),
            options.compare,
            "the black box",
            options.margin,
        )
    if cost is not None:
        results["cost"] = _summary(dirwrap.expected_cost(key, *pool[:3], cost).overall)
    if options.report:
        from dirwrap.report import assessment  # Matplotlib is slow to import

        opening.write_report(
            options, assessment(options.data.name, notes, results, classes, diagram)
        )
    (console.print_json if options.json else _print)(results)


def _classes(key: Array, found: ClassAssessment, pool: Pool, random: Pool) -> list[dict[str, Any]]:
    count = len(pool.names)
    ranks = dirwrap.rank_groups(key, found.accuracy, among=found.rows > 0)
    mistakes = dirwrap.confusion_posterior(pool.predicted, pool.labels, num_classes=count).alpha
    np.fill_diagonal(mistakes, 0)
    seen = mistakes.max(axis=1) > 1  # the prior adds at most 1
    columns: dict[str, Any] = {
        "class": pool.names,
        "rows": found.rows,
        "labelled": found.labelled,
        "accuracy": _summaries(found.accuracy),
        "recall": _summaries(dirwrap.assess_classes(*random[:3], num_classes=count).recall),
        "least_accurate": ranks.lowest,
        "most_accurate": ranks.highest,
        "rank": _records(**ranks.interval()._asdict()),
        "confused_with": np.where(
            seen, np.array(pool.names, object)[mistakes.argmax(axis=1)], None
        ),
    }
    if found.bias is not None:
        ranks = dirwrap.rank_groups(key, found.bias, among=found.rows > 0)
        columns |= {
            "bias": _summaries(found.bias),
            "least_biased": ranks.lowest,
            "most_biased": ranks.highest,
        }
    return _records(**columns)


def _groups(
    key: Array, pool: Pool, groups: np.ndarray, names: Sequence[str], margin: float
) -> dict[str, Any]:
    known = pool.labels >= 0
    posterior = dirwrap.accuracy_posterior(
        groups[known], (pool.labels == pool.predicted)[known], len(names)
    )
    result: dict[str, Any] = {
        "values": _records(
            value=names,
            rows=np.bincount(groups),
            labelled=np.bincount(groups[known], minlength=len(names)),
            accuracy=_summaries(posterior),
        )
    }
    if len(names) == 2:
        comparison = dirwrap.compare_groups(
            key, posterior.select(0), posterior.select(1), margin=margin
        )
        result["comparison"] = _comparison(comparison, names[0], names[1], margin)
    return result


def _comparison(comparison: Any, first: str, second: str, margin: float) -> dict[str, Any]:
    names = {"first": first, "second": second, "margin": margin}
    return names | comparison._asdict() | {"difference": _summary(comparison.difference)}


def _summary(posterior: Beta | Draws) -> dict[str, Any]:
    return {"mean": posterior.mean, **posterior.interval(0.95)._asdict()}


def _summaries(posterior: Beta) -> list[dict[str, Any]]:
    return _records(**_summary(posterior))


def _records(**columns: Any) -> list[dict[str, Any]]:
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _print(results: Mapping[str, Any]) -> None:
    print(f"{results['labelled']:,} of {results['rows']:,} rows have a label. Intervals hold 95%.")
    for name, title in ("accuracy", "Accuracy"), ("ece", "ECE"), ("cost", "Cost of a prediction"):
        if name in results:
            print(f"{title}: {_interval(results[name])}")
    classes = sorted(results["classes"], key=lambda one: (not one["rows"], one["accuracy"]["mean"]))
    _print_records(
        classes, "class", "accuracy", "least_accurate", "recall", "bias", "confused_with"
    )
    if "groups" in results:
        groups = sorted(results["groups"]["values"], key=lambda one: one["accuracy"]["mean"])
        _print_records(groups, "value", "accuracy")
    for one in filter(
        None, (results.get("groups", {}).get("comparison"), results.get("comparison"))
    ):
        print(
            f"\nAccuracy of {one['first']} minus that of {one['second']}: "
            f"{_interval(one['difference'])}.\nBy more than {one['margin']:g}, {one['first']} is "
            f"better with probability {one['above']:.1%}, worse with {one['below']:.1%}, and "
            f"neither with {one['within']:.1%}."
        )


def _print_records(records: Sequence[Mapping[str, Any]], name: str, *measures: str) -> None:
    def show(value: Any) -> Any:
        return _interval(value) if isinstance(value, dict) else "" if value is None else value

    fields = [name, "rows", "labelled", *(field for field in measures if field in records[0])]
    titles = [field.replace("least_accurate", "P(least)").replace("_", " ") for field in fields]
    print()
    console.print_table(
        titles, ([show(one[field]) for field in fields] for one in records[:_LINES])
    )
    if len(records) > _LINES:
        print(f"These are the {_LINES} least accurate of {len(records):,}; --json has all.")


def _interval(summary: Mapping[str, float]) -> str:
    return "{mean:.3f} ({low:.3f} to {high:.3f})".format(**summary)
