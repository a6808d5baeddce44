"""`evaluate_table`: a wrapper beside the black box, on labelled rows."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Literal

import jax
import numpy as np
from jax import Array

from dirwrap._checks import CertificationError, Progress
from dirwrap.data.table import TableLike, as_table, open_for
from dirwrap.decisions.certification import Status, Verdict, check_promise
from dirwrap.decisions.samples import find_witnesses
from dirwrap.metrics.baselines import black_box_scores
from dirwrap.metrics.calibration import ece
from dirwrap.metrics.rejection import augrc, aurc, error_auroc, excess_aurc, rejection_metrics
from dirwrap.rows.labelled import Labelled
from dirwrap.rows.memory import Recognition
from dirwrap.workflows.plain import Result
from dirwrap.workflows.pools import NO_ANSWER, unanswered_notes
from dirwrap.workflows.scoring import count_draws
from dirwrap.wrapper.inputs import black_box_doubt
from dirwrap.wrapper.model import Wrapper
from dirwrap.wrapper.policy import Promise
from dirwrap.wrapper.scoring import inputs_for, judged_answers, sample_inputs, score_inputs

FRACTIONS = (0.1, 0.2, 0.3)


@dataclasses.dataclass(frozen=True)
class RankingQuality:
    """Every rejection metric of one uncertainty. The lists have a value for each `fraction`."""

    aurc: float
    excess_aurc: float
    augrc: float
    error_auroc: float
    nra: list[float]
    cq: list[float]
    rq: list[float]
    fraction: list[float]


@dataclasses.dataclass(frozen=True)
class Acceptance:
    """What a threshold does with the `rows` of one class. `risk` is `errors / accepted`."""

    name: str
    rows: int
    accepted: int
    errors: int
    coverage: float
    risk: float


@dataclasses.dataclass(frozen=True)
class ThresholdQuality(Acceptance):
    """What the threshold `value` does with all rows, and with each answer and each true class."""

    value: float
    by_answer: list[Acceptance]
    by_label: list[Acceptance]


@dataclasses.dataclass(frozen=True)
class PromiseCheck:
    """A wrapper's certificate, and how it fares on the random rows that are new to the wrapper.

    Attributes:
        max_risk, delta, rows: As in `Promise`.
        status: `"holds"` if the error among accepted rows is at most `max_risk`, `"broken"` if it
            is higher than chance explains, and `"unclear"` in between. `"untested"` means that no
            accepted row is both random and new.
        accepted, errors: The counts behind that status.
    """

    max_risk: float
    delta: float
    rows: int
    status: Status
    accepted: int
    errors: int

    def describe(self) -> tuple[str, str]:
        """A sentence on the promise, and one on whether it holds."""
        promise = (
            f"The certificate promises at most {100 * self.max_risk:g}% errors among accepted "
            f"rows, with probability {100 * (1 - self.delta):g}%, from {self.rows:,} rows."
        )
        if self.status == "untested":
            return promise, "These rows cannot test it: no accepted one is both random and new."
        verdict = {
            "holds": "It holds on these rows",
            "unclear": "These rows exceed it, though by no more than chance might",
            "broken": "It does not hold on these rows",
        }[self.status]
        return promise, (
            f"{verdict}: {self.errors:,} of the {self.accepted:,} accepted rows that can test it "
            f"are wrong ({self.errors / self.accepted:.1%})."
        )


@dataclasses.dataclass(frozen=True)
class Evaluation(Result):
    """The result of `evaluate_table`. docs/commands.md explains each field of its JSON.

    Attributes:
        rankings: For each key of `rejection`, every row's uncertainty and whether it is right.
        answers, classes: The class that is judged in each row, and the classes' names.
    """

    rankings: dict[str, tuple[np.ndarray, np.ndarray]] = dataclasses.field(repr=False)
    answers: np.ndarray = dataclasses.field(repr=False)
    classes: Sequence[str] = dataclasses.field(repr=False)
    rows: int
    unanswered: int
    accuracy: float
    answer: str
    suggestion_accuracy: float
    ece: dict[str, float]
    rejection: dict[str, RankingQuality]
    threshold: ThresholdQuality | None = None
    certificate: PromiseCheck | None = None


def evaluate_table(
    key: Array,
    wrapper: Wrapper,
    table: TableLike,
    *,
    num_samples: int | Literal["default"] | None = "default",
    progress: Progress = iter,
) -> Evaluation:
    """Do what `dirwrap evaluate` does: measure a wrapper on a table's labelled rows.

    Args:
        key: A JAX random key, for the sampled rankings.
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path.
        num_samples: Also rank by this many draws a row. The default is 1000 for the paper's
            method, and otherwise `None`.
        progress: Wraps each long loop, as `tqdm.tqdm` does.
    """
    reader = open_for(wrapper, as_table(table))
    _, rows = reader.labelled(progress)
    inputs, labels, classes = (
        inputs_for(wrapper, rows.batch),
        rows.batch.labels,
        reader.schema.classes,
    )
    known = wrapper.record.memory.recognise(rows)

    scores, baseline = score_inputs(wrapper.model, inputs), black_box_scores(inputs.p)
    uncertainty, answers = (
        np.asarray(scores.uncertainty),
        judged_answers(wrapper.model, inputs, scores),
    )
    correct, box_correct = answers == labels, inputs.predicted == labels
    rankings = {"wrapper": (uncertainty, correct)}
    if draws := count_draws(wrapper, num_samples):
        sampled = jax.device_get(sample_inputs(key, wrapper.model, inputs, draws))
        for name in "uncertainty", "variation_ratio":
            rankings[f"sampled_{name}"] = (
                getattr(sampled, name),
                judged_answers(wrapper.model, inputs, sampled) == labels,
            )
    rankings["black_box_confidence"] = black_box_doubt(inputs.p, inputs.predicted), box_correct
    rankings["black_box_entropy"] = baseline.entropy, box_correct

    confidence, answered = rows.output.confidence_or_one(), inputs.predicted >= 0
    answer_names = [*classes, NO_ANSWER]

    threshold = None
    if wrapper.threshold is not None:
        accepted = uncertainty < float(wrapper.threshold)
        threshold = ThresholdQuality(
            **vars(_acceptance(accepted, correct, np.zeros_like(labels), ["all"])[0]),
            value=float(wrapper.threshold),
            by_answer=_acceptance(accepted, correct, answers % len(answer_names), answer_names),
            by_label=_acceptance(accepted, correct, labels, classes),
        )
    return Evaluation(
        source=reader.source.title,
        notes=tuple(_notes(rows, known)),
        rankings=rankings,
        answers=answers % len(answer_names),
        classes=answer_names,
        rows=len(labels),
        unanswered=int(np.sum(~answered)),
        accuracy=float(box_correct.mean()),
        answer=wrapper.model.answer,
        suggestion_accuracy=float(np.mean(np.argmax(scores.mean, axis=1) == labels)),
        ece={
            "wrapper": ece(np.where(answers < 0, 0, 1 - scores.error_probability), correct),
            "black_box": ece(confidence[answered], box_correct[answered])
            if answered.any()
            else np.nan,
        },
        rejection={name: measure(*ranking) for name, ranking in rankings.items()},
        threshold=threshold,
        certificate=_check(wrapper.promise, rows, known, uncertainty, correct),
    )


def measure(uncertainty: np.ndarray, correct: np.ndarray) -> RankingQuality:
    """Every rejection metric of one ranking."""
    points = rejection_metrics(uncertainty, correct, FRACTIONS)
    return RankingQuality(
        aurc=aurc(uncertainty, correct),
        excess_aurc=excess_aurc(uncertainty, correct),
        augrc=augrc(uncertainty, correct),
        error_auroc=error_auroc(uncertainty, correct),
        nra=points.nra.tolist(),
        cq=points.cq.tolist(),
        rq=points.rq.tolist(),
        fraction=list(FRACTIONS),
    )


def _check(
    promise: Promise | None,
    rows: Labelled,
    known: Recognition,
    uncertainty: np.ndarray,
    correct: np.ndarray,
) -> PromiseCheck | None:
    if promise is None:
        return None
    try:
        witnesses = find_witnesses(rows, known)
    except CertificationError:
        verdict = Verdict("untested")
    else:
        samples = witnesses.samples(uncertainty[witnesses.rows], correct[witnesses.rows])
        verdict = check_promise(promise, samples)
    return PromiseCheck(promise.max_risk, promise.delta, promise.rows, *verdict)


def _notes(rows: Labelled, known: Recognition) -> Iterator[str]:
    yield from unanswered_notes(rows.output, rows.batch.row_numbers)
    if known.confused:
        yield "these rows repeat some that the wrapper was trained on, which flatters it."
    elif trained := known.trained.sum():
        yield f"the wrapper was trained on {trained:,} of these rows, which flatters it."
    if related := (known.related & ~known.trained).sum():
        yield f"{related:,} rows have a near copy or a group mate among the training rows."
    yield from (f"{doubt}." for doubt in rows.doubts)
    if chosen := (~rows.random).sum():
        yield f"{chosen:,} rows were not chosen at random, so the figures are not the pool's."


def _acceptance(
    accepted: np.ndarray, correct: np.ndarray, classes: np.ndarray, names: Sequence[str]
) -> list[Acceptance]:
    counts = (
        np.bincount(classes[rows], minlength=len(names)).tolist()
        for rows in (slice(None), accepted, accepted & ~correct)
    )
    return [
        Acceptance(name, rows, kept, errors, kept / rows, errors / kept if kept else np.nan)
        for name, rows, kept, errors in zip(names, *counts, strict=True)
        if rows
    ]
