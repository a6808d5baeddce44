"""`evaluate_table`: a wrapper beside the black box, on labelled rows."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Literal

import jax
import numpy as np
from jax import Array

from dirwrap._checks import Progress
from dirwrap._names import counted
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
"""The shares of rejected rows at which a ranking is measured."""


@dataclasses.dataclass(frozen=True)
class RankingQuality:
    """How well one kind of uncertainty ranks the wrong answers above the right ones.

    Attributes:
        aurc: The error among accepted rows, averaged over every share accepted. Lower is better.
        excess_aurc: `aurc` minus that of a perfect ranking.
        augrc: Like `aurc`, but with the accepted errors as a share of all rows.
        error_auroc: The chance that a wrong answer is more uncertain than a right one.
        nra: The accuracy of the accepted rows, for each `fraction`.
        cq: The share of rows that are right and accepted, or wrong and rejected.
        rq: The odds of a wrong answer among the rejected rows, over those among all rows.
        fraction: The shares of rows rejected.
    """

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
    """How many rows the wrapper accepts, and how many of those are wrong.

    The fields of `Acceptance` describe all rows together.

    Attributes:
        value: The threshold, or `None` if there are several or if costs decide.
        by_answer, by_label: The same counts for each answer, and for each true class.
        by_value: The same for each value of the column that the wrapper was certified `per`.
    """

    value: float | None
    by_answer: list[Acceptance]
    by_label: list[Acceptance]
    by_value: list[Acceptance] | None = None


@dataclasses.dataclass(frozen=True)
class CostQuality:
    """The mean cost of a row.

    Attributes:
        wrapper: With the wrapper's decisions.
        black_box: With the black box's answers, all accepted.
        review: If every row were reviewed, where a review has a cost.
    """

    wrapper: float
    black_box: float
    review: float | None = None


@dataclasses.dataclass(frozen=True)
class Evaluation(Result):
    """The result of `evaluate_table`.

    Attributes:
        rankings: For each key of `rejection`, every row's uncertainty and whether it is right.
        answers: The class that is judged in each row, as a position in `classes`.
        classes: The names of the classes, and a last one for rows without an answer.
        rows, unanswered: The number of labelled rows, and of those without an answer.
        accuracy: The share of rows in which the black box is right.
        commonest_class, commonest_accuracy: The commonest label, and its share of the rows.
        gave_confidence: Whether the black box gave a confidence with its answers.
        answer: Whether the wrapper judges the black box's `"prediction"` or its own `"suggestion"`.
        suggestion_accuracy: The share of rows in which the wrapper's own class is right.
        ece: The expected calibration error of the `"wrapper"` and of the `"black_box"`.
        rejection: The quality of each ranking, such as `"wrapper"` and `"black_box_confidence"`.
        threshold: What the wrapper accepts, if it has a threshold or costs.
        certificate, sets: Whether each promise holds on these rows, if the wrapper makes it.
        cost: What its decisions cost, if it has costs.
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
    """Measure a wrapper on a table's labelled rows, as `dirwrap evaluate` does.

    It compares the wrapper's ranking of the errors with that of the black box's own confidence,
    counts what the wrapper accepts, and tests its promises. That test is valid for one look at the
    labels. To look again as more arrive, use `monitor_table`.

    Args:
        key: A JAX random key, for the sampled rankings.
        wrapper: From `fit_table`, `fit` or `load`.
        table: A `Table`, a DataFrame or a path, with rows that the wrapper was not trained on.
        num_samples: Also rank by scores from this many random draws a row. The default is 1000 for
            the paper's method, and otherwise `None`, which adds no such rankings.
        cost: Decide by expected cost, in place of the wrapper's own threshold or costs. It is a
            DataFrame or a path with the columns `prediction`, `label` and `cost`. A pair that is
            not listed costs 1 if wrong, and 0 if right.
        review_cost: The cost of rejecting a row for review. A row is rejected if that is cheaper
            than every answer is expected to be.
        progress: Wraps each long loop, as `tqdm.tqdm` does.

    Returns:
        The figures. `to_dict()` gives them as plain values, and `write_report` as a web page.

    Example:
        >>> import dirwrap, pandas as pd
        >>> labels = ["spam"] * 45 + ["ham"] * 30 + ["spam"] * 25
        >>> frame = pd.DataFrame({"prediction": ["spam"] * 50 + ["ham"] * 50, "label": labels})
        >>> wrapper = dirwrap.fit_table(jax.random.key(0), frame, reject=0.5).wrapper
        >>> found = evaluate_table(jax.random.key(0), wrapper, frame)
        >>> found.accuracy, found.threshold.coverage, found.threshold.risk
        (0.7, 0.5, 0.1)
    """
    reader = open_for(wrapper, table := as_table(table))
    wrapper, notes = with_cost_table(wrapper, reader, table, cost, review_cost)
    _, rows = reader.labelled(progress)
    inputs = inputs_for(wrapper, rows.batch)
    labels, classes = rows.batch.labels, reader.schema.classes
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
    labelled_column = column and column.among(rows.positions)
    rulings, counts = rule(wrapper, inputs, scores, labelled_column), np.bincount(labels)
    certificate, sets = check_promises(
        wrapper, rows, known, column, classes, one_look, scored=(inputs, scores)
    )
    wrapper_confidence = np.where(answers < 0, 0, 1 - scores.error_probability)
    box_ece = ece(confidence[answered], box_correct[answered]) if answered.any() else np.nan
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
        ece={"wrapper": ece(wrapper_confidence, correct), "black_box": box_ece},
        rejection={name: ranking_quality(*ranking) for name, ranking in rankings.items()},
        threshold=_threshold(wrapper, rulings, labels, classes, labelled_column),
        certificate=certificate,
        sets=sets,
        cost=_cost(wrapper, rulings, inputs.predicted, labels),
    )


def ranking_quality(uncertainty: np.ndarray, correct: np.ndarray) -> RankingQuality:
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
    # -1 stands for a review.
    choices = [np.where(reviewed, -1, rulings.answer), predicted]
    if costs.review:
        choices.append(np.full_like(labels, -1))
    return CostQuality(
        *(float(incurred(costs, one, labels, wrapper.num_classes).mean()) for one in choices)
    )


def _notes(rows: Labelled, known: Recognition) -> Iterator[str]:
    yield from unanswered_notes(rows.output, rows.batch.row_numbers)
    if known.confused:
        yield "some of these rows repeat its training rows, so the wrapper looks better here."
    elif trained := known.trained.sum():
        yield f"the wrapper was trained on {trained:,} of these rows, so it looks better here."
    if related := (known.related & ~known.trained).sum():
        subject = counted(
            related, "row is a near copy of a training row", "rows are near copies of training rows"
        )
        yield f"{subject}, or in the same group as one."
    yield from (f"{doubt}." for doubt in rows.doubts)
    if chosen := (~rows.random).sum():
        subject = counted(chosen, "row was", "rows were")
        yield f"{subject} not chosen at random, so the figures may be biased."
