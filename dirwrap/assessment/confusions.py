"""One posterior over the confusion matrix, of the table and of the population that it comes from.

`forecast` says what each class's labels are worth, `hierarchy` turns that into the classes'
precisions, and `mistakes` shares out their errors. docs/assessment.md describes the whole.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from dirwrap.assessment import forecast, hierarchy
from dirwrap.assessment.cells import count_cells
from dirwrap.assessment.clusters import design_effect
from dirwrap.assessment.mistakes import Mistakes, RunnersUp, expected_mistakes, fit_mistakes
from dirwrap.assessment.pool import Pool, effective_weights
from dirwrap.rows.batch import take


class Hints(NamedTuple):
    """What else is known of a pool's `N` rows.

    Attributes:
        opinion: Another model's probability that each answer is right. No row's own label may
            have moved it.
        runners_up: Where each row would belong if its answer is wrong.
        clusters: Partitions of the rows, by numbers from 0 up, into sets that are not independent.
        stands_for: How many of the table's rows each stands for, if the pool is a sample of it.
        leverage: How far an `opinion` that learned from these labels follows each, from 0 to 1.
    """

    opinion: np.ndarray | None = None
    runners_up: RunnersUp | None = None
    clusters: tuple[np.ndarray, ...] = ()
    stands_for: np.ndarray | None = None
    leverage: float = 0.0


class Answers(NamedTuple):
    """`[S, R]` draws of the rows that get each answer, and of those among them that are right."""

    rows: np.ndarray
    right: np.ndarray


class Posterior(NamedTuple):
    """`S` draws for the `R` answers that occur. All counts are divided by `design_effect`.

    Attributes:
        classes: `[R]`; the answers. The number of classes stands for no answer.
        chance, weight: `[N]`; each row's forecast of being wrong, and its weight as a label.
    """

    classes: np.ndarray
    table: Answers
    population: Answers
    design_effect: float
    chance: np.ndarray
    weight: np.ndarray


def sample_answers(
    generator: np.random.Generator, pool: Pool, hints: Hints, num_samples: int
) -> Posterior:
    """How often each answer is right. A row predicted as `pool.num_classes` has no answer."""
    answered = pool.predicted < pool.num_classes
    own = Pool(*take(pool[:3], answered), pool.num_classes)
    opinion, clusters, stands_for = take(
        (hints.opinion, hints.clusters, hints.stands_for), answered
    )
    grid = count_cells(own, opinion, stands_for)
    # Joining the partitions would let one canned message merge every group that has sent it.
    effect = max((design_effect(own, grid, one) for one in clusters), default=1.0)
    rows, labelled, right = (counts / effect for counts in grid.cells[:3])
    cells = grid.cells._replace(rows=rows, labelled=labelled, right=right)
    weights, traits = forecast.label_weights(cells), hierarchy.class_traits(cells, own.confidence)
    p, tally = forecast.fair_tally(cells, weights)
    # A learned opinion lets each label move the others' forecasts, which adds noise of its own.
    # For a ridge regression with leverage h, that is at most h·(1 - h) of the variance.
    excess = forecast.overdispersion(cells, p, weights) * (
        1 + hints.leverage * (1 - hints.leverage)
    )
    evidence = hierarchy.Evidence(*(counts / excess for counts in tally.evidence))
    a, b = hierarchy.sample_posteriors(generator, traits, evidence, num_samples)

    rest = generator.beta(*forecast.unlabelled_accuracy(a, b, tally))
    right = tally.right + whole_rows(generator, (tally.rows - tally.labelled) * rest, effect)
    # So far the pool's forecasts were taken as given, but another sample would have others.
    seen = grid.totals().sum(axis=1) / effect
    widening = 1 + (a + b) * (1 - 1 / tally.gain) / seen
    precision = generator.beta(a / widening, b / widening)

    classes, rows = grid.classes, tally.rows
    if not answered.all():
        lost = np.sum(~answered * (1 if hints.stands_for is None else hints.stands_for))
        classes, rows = np.r_[classes, pool.num_classes], np.r_[rows, lost / effect]
        right, precision = (np.pad(one, ((0, 0), (0, 1))) for one in (right, precision))
    sizes = generator.standard_gamma(rows, right.shape) + 1e-9 * rows
    chance, weight = np.ones((2, len(answered)))
    chance[answered], weight[answered] = 1 - grid.by_row(p), grid.by_row(weights)
    table = Answers(np.broadcast_to(rows, right.shape), right)
    return Posterior(classes, table, Answers(sizes, sizes * precision), effect, chance, weight)


def whole_rows(generator: np.random.Generator, counts: np.ndarray, effect: float) -> np.ndarray:
    """Round `[S, C]` counts to whole rows, without bias. A sum that is whole is kept.

    A small class may well have no error at all, which a continuous draw would rule out.
    """
    ends = np.cumsum(counts * effect, axis=1, dtype=float)
    ends = np.floor(ends + generator.uniform(1e-3, 1 - 1e-3, (len(counts), 1)))
    return np.diff(ends, axis=1, prepend=0) / effect


def sample_mistakes(
    generator: np.random.Generator, pool: Pool, hints: Hints, posterior: Posterior
) -> tuple[Mistakes, sparse.csr_array]:
    """The model of the wrong rows' true classes, and the `[R, C]` mistakes that are labelled."""
    classes, shape = posterior.classes, (len(posterior.classes), pool.num_classes)
    kinds = np.searchsorted(classes, np.arange(pool.num_classes + 1))[pool.predicted]
    wrong = np.flatnonzero((pool.labels >= 0) & (pool.labels != pool.predicted))

    def count(weights: np.ndarray) -> sparse.csr_array:
        places = kinds[wrong], pool.labels[wrong]
        return sparse.csr_array((weights / posterior.design_effect, places), shape)

    popularity = np.bincount(classes, posterior.table.rows[0], shape[1] + 1)[:-1] + 1
    guesses = [np.ones(shape[1]), popularity]
    if hints.runners_up is not None:
        chances = posterior.chance * (1 if hints.stands_for is None else hints.stands_for)
        guesses.append(expected_mistakes(kinds, chances, hints.runners_up, shape))
    worth, num_samples = (
        count(effective_weights(posterior.weight[wrong], kinds[wrong])),
        len(posterior.table.rows),
    )
    return fit_mistakes(generator, classes, guesses, worth, num_samples), count(np.ones(len(wrong)))
