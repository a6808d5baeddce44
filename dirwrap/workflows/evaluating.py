"""`evaluate_table`: a wrapper beside the black box, on labelled rows."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Literal

import jax
import numpy as np
from jax import Array

from dirwrap._checks import Progress
from dirwrap.data.table import Origin, TableLike, as_table, open_for
from dirwrap.decisions.costs import incurred
from dirwrap.decisions.deciding import Rulings, rule
from dirwrap.decisions.pairing import PairingCheck
from dirwrap.decisions.strata import Acceptance, Strata, count_acceptance
from dirwrap.decisions.verdicts import one_look
from dirwrap.metrics.baselines import black_box_scores
from dirwrap.metrics.calibration import ece
from dirwrap.metrics.rejection import augrc, aurc, error_auroc, excess_aurc, rejection_metrics
from dirwrap.rows.labelled import Labelled
from dirwrap.rows.memory import Recognition
from dirwrap.workflows.plain import Result
from dirwrap.workflows.pools import NO_ANSWER, unanswered_notes
from dirwrap.workflows.promises import PromiseCheck, SetCheck, check_promises
from dirwrap.workflows.rules import read_column, with_cost_table
from dirwrap.workflows.scoring import count_draws
from dirwrap.wrapper.inputs import black_box_doubt
from dirwrap.wrapper.model import Wrapper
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
class ThresholdQuality(Acceptance):
    """What the wrapper's rule does with all rows, and with each answer and each true class.

    `value` is the threshold, or `None` if there are several or costs decide. `by_value` is for the
    column that the promise names.
    """

    value: float | None
    by_answer: list[Acceptance]
    by_label: list[Acceptance]
    by_value: list[Acceptance] | None = None


@dataclasses.dataclass(frozen=True)
class CostQuality:
    """A row's mean cost with the wrapper's decisions, the black box's answers, and only reviews."""

    wrapper: float
    black_box: float
    review: float | None = None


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
    commonest_class: str
    commonest_accuracy: float
    gave_confidence: bool
    answer: str
    suggestion_accuracy: float
    ece: dict[str, float]
    rejection: dict[str, RankingQuality]
    threshold: ThresholdQuality | None = None
    certificate: PromiseCheck | None = None
    sets: SetCheck | None = None
    cost: CostQuality | None = None

    def comparable(self) -> dict[str, RankingQuality]:
        """`rejection`, without rankings by a confidence that the black box never gave."""
        return {
            name: quality
            for name, quality in self.rejection.items()
            if self.gave_confidence or not name.startswith("black_box")
        }


def evaluate_table(
    key: Array,
    wrapper: Wrapper,
    table: TableLike,
    *,
    num_samples: int | Literal["default"] | None = "default",
    cost: Origin | None = None,
    review_cost: float | None = None,
    progress: Progress = iter,
) -> Evaluation:
    """Do what `dirwrap evaluate` does: measure a wrapper on a table's labelled rows.

    Args:
        key: A JAX random key, for the sampled rankings.
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path.
        num_samples: Also rank by this many draws a row. The default is 1000 for the paper's
            method, and otherwise `None`.
        cost, review_cost: Decide by these costs, as in `fit_table`, in place of the wrapper's own
            threshold or costs.
        progress: Wraps each long loop, as `tqdm.tqdm` does.
    """
    reader = open_for(wrapper, table := as_table(table))
    wrapper, notes = with_cost_table(wrapper, reader, table, cost, review_cost)
    _, rows = reader.labelled(progress)
    inputs, labels, classes = (
        inputs_for(wrapper, rows.batch),
        rows.batch.labels,
        reader.schema.classes,
    )
    known, column = wrapper.record.memory.recognise(rows), read_column(wrapper, reader)
    notes += PairingCheck(wrapper.record.reference).add(inputs).remarks()

    scores = score_inputs(wrapper.model, inputs)
    answers = judged_answers(wrapper.model, inputs, scores)
    correct, box_correct = answers == labels, inputs.predicted == labels
    rankings = {"wrapper": (np.asarray(scores.uncertainty), correct)}
    if draws := count_draws(wrapper, num_samples):
        sampled = jax.device_get(sample_inputs(key, wrapper.model, inputs, draws))
        right = judged_answers(wrapper.model, inputs, sampled) == labels
        for name in "uncertainty", "variation_ratio":
            rankings[f"sampled_{name}"] = getattr(sampled, name), right
    rankings["black_box_confidence"] = black_box_doubt(inputs.p, inputs.predicted), box_correct
    rankings["black_box_entropy"] = black_box_scores(inputs.p).entropy, box_correct

    confidence, answered = rows.output.confidence_or_one(), inputs.predicted >= 0
    own_column = column and column.among(rows.positions)
    rulings, counts = rule(wrapper, inputs, scores, own_column), np.bincount(labels)
    certificate, sets = check_promises(
        wrapper, rows, known, column, classes, one_look, scored=(inputs, scores)
    )
    return Evaluation(
        source=reader.source.title,
        notes=(*notes, *_notes(rows, known)),
        rankings=rankings,
        answers=answers % (len(classes) + 1),
        classes=[*classes, NO_ANSWER],
        rows=len(labels),
        unanswered=int(np.sum(~answered)),
        accuracy=float(box_correct.mean()),
        commonest_class=classes[int(counts.argmax())],
        commonest_accuracy=float(counts.max() / len(labels)),
        gave_confidence=bool(np.any(confidence[answered] < 1)),
        answer=wrapper.model.answer,
        suggestion_accuracy=float(np.mean(np.argmax(scores.mean, axis=1) == labels)),
        ece={
            "wrapper": ece(np.where(answers < 0, 0, 1 - scores.error_probability), correct),
            "black_box": ece(confidence[answered], box_correct[answered])
            if answered.any()
            else np.nan,
        },
        rejection={name: measure(*ranking) for name, ranking in rankings.items()},
        threshold=_threshold(wrapper, rulings, labels, classes, own_column),
        certificate=certificate,
        sets=sets,
        cost=_cost(wrapper, rulings, inputs.predicted, labels),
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


def _threshold(
    wrapper: Wrapper,
    rulings: Rulings,
    labels: np.ndarray,
    classes: Sequence[str],
    column: Strata | None,
) -> ThresholdQuality | None:
    if rulings.rejected is None and rulings.expected_cost is None:
        return None
    accepted = np.ones(len(labels), bool) if rulings.rejected is None else ~rulings.rejected
    count = functools.partial(count_acceptance, accepted, rulings.answer == labels)
    return ThresholdQuality(
        **vars(count(np.zeros_like(labels), ["all"])[0]),
        value=None if wrapper.threshold is None else float(wrapper.threshold),
        by_answer=count(rulings.answer, [*classes, NO_ANSWER]),
        by_label=count(labels, classes),
        by_value=column and count(column.codes, column.titles(classes)),
    )


def _cost(
    wrapper: Wrapper, rulings: Rulings, predicted: np.ndarray, labels: np.ndarray
) -> CostQuality | None:
    if (costs := wrapper.costs) is None or rulings.expected_cost is None:
        return None
    reviewed = False if rulings.rejected is None else rulings.rejected
    choices = [np.where(reviewed, -1, rulings.answer), predicted]
    choices += [np.full_like(labels, -1)] * bool(costs.review)
    return CostQuality(
        *(float(incurred(costs, one, labels, wrapper.num_classes).mean()) for one in choices)
    )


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
