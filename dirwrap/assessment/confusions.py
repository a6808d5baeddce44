"""One posterior over the confusion matrix, for the table and for the population behind it.

`forecast` says what each class's labels are worth, `hierarchy` turns that into the classes'
precisions, and `mistakes` divides their errors among the true classes. docs/assessment.md describes
the whole model.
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
    """What is known of a pool's `N` rows besides their class, confidence and label.

    Attributes:
        opinion: Another model's probability that each answer is right. It must not depend on the
            row's own label.
        runners_up: The likely true classes of each row, if its answer is wrong.
        clusters: Ways to divide the rows into sets that are not independent, such as copies or
            groups. Each gives every row a number from 0 up.
        stands_for: How many of the table's rows each row represents, if the pool is a sample.
        leverage: If the model behind `opinion` was fitted to these labels, how far one label pulls
            its own row's fitted probability, from 0 to 1.
    """

    opinion: np.ndarray | None = None
    runners_up: RunnersUp | None = None
    clusters: tuple[np.ndarray, ...] = ()
    stands_for: np.ndarray | None = None
    leverage: float = 0.0


class Answers(NamedTuple):
    """`[S, R]` draws of how many rows get each answer, and of how many of those are right."""

    rows: np.ndarray
    right: np.ndarray


class Posterior(NamedTuple):
    """`S` draws for the `R` answers that occur. All counts are divided by `design_effect`.

    Attributes:
        classes: `[R]`; the answers. The value `num_classes` means that there was no answer.
        table, population: The draws for the table's own rows, and for more rows like them.
        design_effect: How many labels are worth one independent label.
        chance, weight: `[N]`; each row's forecast chance of being wrong, and its weight as a label.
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
    """Draw how often each answer is right. A row predicted as `pool.num_classes` has no answer."""
    answered = pool.predicted < pool.num_classes
    own = Pool(*take(pool[:3], answered), pool.num_classes)
    opinion, clusters, stands_for = take(
        (hints.opinion, hints.clusters, hints.stands_for), answered
    )
    grid = count_cells(own, opinion, stands_for)
    # Take the largest effect of any division. Merging copies with groups would let one canned
    # message join every group that has sent it.
    effect = max((design_effect(own, grid, one) for one in clusters), default=1.0)
    rows, labelled, right = (counts / effect for counts in grid.cells[:3])
    cells = grid.cells._replace(rows=rows, labelled=labelled, right=right)
    weights, traits = forecast.label_weights(cells), hierarchy.class_traits(cells, own.confidence)
    p, tally = forecast.fair_tally(cells, weights)
    # If the opinion was fitted to these labels, each label moves the other rows' forecasts, which
    # adds noise. For a ridge regression with leverage h, it adds at most h·(1 - h) of the variance.
    excess = forecast.overdispersion(cells, p, weights) * (
        1 + hints.leverage * (1 - hints.leverage)
    )
    evidence = hierarchy.Evidence(*(counts / excess for counts in tally.evidence))
    a, b = hierarchy.sample_posteriors(generator, traits, evidence, num_samples)

    rest = generator.beta(*forecast.unlabelled_accuracy(a, b, tally))
    right = tally.right + whole_rows(generator, (tally.rows - tally.labelled) * rest, effect)
    # For the population, the mean forecast is uncertain too, since another pool would have other
    # rows.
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
    """Round `[S, C]` counts to whole rows at random, without bias, and keeping any whole sum.

    A small class may well have no error at all, which a continuous draw would rule out. The counts
    have been divided by the design `effect`, and so is the result.
    """
    ends = np.cumsum(counts * effect, axis=1, dtype=float)
    ends = np.floor(ends + generator.uniform(1e-3, 1 - 1e-3, (len(counts), 1)))
    return np.diff(ends, axis=1, prepend=0) / effect


def sample_mistakes(
    generator: np.random.Generator, pool: Pool, hints: Hints, posterior: Posterior
) -> tuple[Mistakes, sparse.csr_array]:
    """Draws of the model of wrong rows' true classes, and `[R, C]` counts of labelled mistakes."""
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
