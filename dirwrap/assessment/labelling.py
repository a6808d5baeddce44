"""Active labelling: which rows to label next, and what the labels say so far."""

from typing import Literal, NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dirwrap._checks import InputError, Values
from dirwrap._jit import jit_full_precision
from dirwrap._keys import host_generator
from dirwrap.assessment import forecast, hierarchy, selection
from dirwrap.assessment.cells import Cells, count_cells
from dirwrap.assessment.hierarchy import Traits
from dirwrap.assessment.pool import AnyArray, Pool, group_means, read_pool, require_count
from dirwrap.assessment.selection import Belief, Clock, Rule, Strategy, Target
from dirwrap.rows.batch import take

# This is added to each row's relative chance of a label, whose mean is otherwise 1. It guards
# against a forecast that is confidently wrong.
_LEAST_CHANCE = 0.3


class Finding(NamedTuple):
    """The `[top]` classes believed most extreme, and the probability that they are."""

    classes: np.ndarray
    probability: float


class Search(NamedTuple):
    """What a search needs to know about the `[C]` `classes` that are ever predicted."""

    classes: np.ndarray
    cells: Cells
    traits: Traits
    confidence: np.ndarray

    @classmethod
    def of(cls, pool: Pool, *, pooled: bool = True) -> "Search":
        """Count a pool. Unless the classes are `pooled`, each has one cell, as in the poster."""
        cells, classes, _ = count_cells(pool if pooled else pool._replace(confidence=None))
        means = group_means(pool.predicted, pool.confidence, np.full(pool.num_classes, 0.5))
        return cls(classes, cells, hierarchy.class_traits(cells, pool.confidence), means[classes])

    def tally(self) -> forecast.Tally:
        return forecast.tally(self.cells, forecast.fit_forecast(self.cells))


def next_to_label(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    count: int,
    *,
    target: Target | Literal["accuracy"] = "least_accurate",
    strategy: Strategy = "auto",
    num_classes: int | None = None,
    top: int = 1,
) -> np.ndarray:
    """Pick the unlabelled rows that help most to find extreme classes, or to estimate accuracy.

    For `target="accuracy"`, a row's chance of being picked grows with `√(e·(1 - e))`, where `e` is
    its forecast chance of being wrong. Only `assess`, `overall_accuracy`, `expected_cost` and
    `current_answer` allow for those unequal chances.

    To find the `top` most extreme predicted classes, a strategy picks a class, and then one of its
    unlabelled rows at random.

    - `"auto"` learns a prior from all classes' confidences and labels, and labels either the
      weakest of the current leaders or the strongest challenger in a posterior draw.
    - `"thompson"` takes the most extreme class in a draw from Beta(1, 1) posteriors.
    - `"random"` takes any class with equal probability.
    - `"uniform"` takes any row with equal probability. Only such rows can certify a threshold,
      and only if no search has taken rows first. `choose_rows` keeps the two apart in any order.

    Args:
        key: A JAX random key.
        predicted: `[N]` classes.
        confidence: `[N]` probabilities of those classes, or `None`.
        labels: `[N]` true classes, -1 where unknown.
        count: How many rows to pick. If fewer are unlabelled, all of them are returned.
        target: `"least_accurate"`, `"most_accurate"`, or `"most_biased"`: the class with the
            largest mean confidence minus accuracy. Or `"accuracy"`.
        strategy: One of the four above. For the target `"accuracy"`, it is `"auto"` or `"uniform"`.
        num_classes: If given, classes are checked against it.
        top: How many classes are sought.

    Returns:
        The positions of the rows to label, all distinct.

    References:
        Ji, Logan, Smyth and Steyvers, "Bayesian Evaluation of Black-Box Classifiers" (2019), for
        the search. Zrnic and Candès, "Active Statistical Inference" (2024), for accuracy.

    Example:
        >>> rows = next_to_label(jax.random.key(0), [0, 0, 1, 1], None, [0, -1, -1, 0], 2)
        >>> print(np.sort(rows))
        [1 2]
    """
    pool = read_pool(predicted, confidence, labels, num_classes)
    count, unlabelled = require_count("count", count), np.flatnonzero(pool.labels < 0)
    if not len(unlabelled):
        raise InputError("Every row already has a label; add rows, or stop labelling.")
    # Mix in the number of unlabelled rows, so that a key that is reused gives new draws in each
    # round.
    generator = host_generator(jax.random.fold_in(key, len(unlabelled)))
    if target == "accuracy":
        require_auto_or_uniform(target, strategy)
        turns = generator.random(len(pool.labels))
        if strategy == "auto":
            turns /= informativeness(pool)
        return unlabelled[np.argsort(turns[unlabelled])[:count]]
    rule = read_rule(pool, target, strategy, top)
    picks = pick_classes(generator, pool, rule, unlabelled, count)
    candidates = generator.permutation(unlabelled[np.isin(pool.predicted[unlabelled], picks)])
    return pick_rows(pool.predicted, candidates, picks)


def informativeness(pool: Pool) -> np.ndarray:
    """The `[N]` relative chances of a label that minimise the variance of the estimated accuracy.

    This is Neyman's allocation, as in the active inference of Zrnic and Candès (2024). A row that
    is predicted as `pool.num_classes` has no answer, and so is known to be wrong.
    """
    answered, deviation = pool.predicted < pool.num_classes, np.zeros(len(pool.labels))
    grid = count_cells(Pool(*take(pool[:3], answered), pool.num_classes))
    p = forecast.fit_forecast(grid.cells)
    deviation[answered] = grid.by_row(np.sqrt(p * (1 - p)))
    return deviation / deviation.mean() + _LEAST_CHANCE


def require_auto_or_uniform(target: str, strategy: str) -> None:
    """Refuse `"thompson"` and `"random"`, which pick classes, for a target that is not a class."""
    if strategy not in ("auto", "uniform"):
        raise InputError(
            f"strategy is {strategy!r}; for the target {target!r}, use auto or uniform."
        )


def pick_classes(
    generator: np.random.Generator, pool: Pool, rule: Rule, candidates: np.ndarray, count: int
) -> np.ndarray:
    """The predicted classes of the next `count` rows to label, out of the rows `candidates`."""
    count = min(count, len(candidates))
    classes, _, traits, confidence = search = Search.of(pool, pooled=rule.pooled)
    tally, prior = search.tally(), None
    if rule.pooled:
        hyper = hierarchy.fit_hyperparameters(traits, tally.evidence)
        prior = hierarchy.predictive_prior(hyper, traits, tally.evidence)
    belief = jax.tree.map(np.float32, selection.believe(rule.target, prior, tally, confidence))
    available = np.bincount(pool.predicted[candidates], minlength=pool.num_classes)[classes]
    seed = generator.integers(2**32, size=2, dtype=np.uint32)
    # Rounding the length up lets batches of different sizes share one compilation.
    length = max(1024, 1 << count.bit_length())
    picks = _pick_classes(seed, belief, available.astype(np.float32), count, rule, length)
    return classes[np.asarray(picks)[:count]]


def pick_rows(predicted: np.ndarray, candidates: np.ndarray, picks: np.ndarray) -> np.ndarray:
    """A row of the class in each pick: the j-th pick of a class takes its j-th candidate."""
    candidates = candidates[np.argsort(predicted[candidates], kind="stable")]
    order = np.argsort(picks, kind="stable")
    occurrence = np.arange(len(picks)) - np.searchsorted(picks[order], picks[order])
    rows = np.empty_like(order)
    rows[order] = candidates[np.searchsorted(predicted[candidates], picks[order]) + occurrence]
    return rows


def current_answer(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    *,
    target: Target = "least_accurate",
    num_classes: int | None = None,
    top: int = 1,
    num_samples: int = 2000,
) -> Finding:
    """Name the classes that now seem most extreme, and say how sure that is.

    This uses the model of `assess`, whichever strategy chose the labels.

    Args:
        key: A JAX random key.
        predicted: `[N]` predicted classes.
        confidence: `[N]` probabilities of those classes, or `None`.
        labels: `[N]` true classes, -1 where unknown.
        target: `"least_accurate"`, `"most_accurate"`, or `"most_biased"`: the class with the
            largest mean confidence minus accuracy.
        num_classes: If given, classes are checked against it.
        top: How many classes are sought.
        num_samples: The number of posterior draws.

    Returns:
        A `Finding`: the `top` classes, and the chance that labelling every row would give the same
            ones.

    Example:
        >>> current_answer(jax.random.key(0), [0, 0, 1, 1], None, [0, 0, 0, -1])
        Finding(classes=array([1]), probability=1.0)
    """
    pool = read_pool(predicted, confidence, labels, num_classes)
    read_rule(pool, target, "auto", top)
    search, generator = Search.of(pool), host_generator(key)
    tally, count = search.tally(), require_count("num_samples", num_samples)
    a, b = hierarchy.sample_posteriors(generator, search.traits, tally.evidence, count)
    offset, scale = selection.extremity_range(target, tally, search.confidence)
    draws = offset + scale * generator.beta(*selection.unlabelled_accuracy(a, b, tally))
    ranking = np.argsort(-draws.mean(axis=0, dtype=float), kind="stable")
    weakest = draws[:, ranking[:top]].min(axis=1)
    holds = weakest >= draws[:, ranking[top:]].max(axis=1, initial=-np.inf)
    return Finding(search.classes[ranking[:top]], float(holds.mean()))


def read_rule(pool: Pool, target: Target, strategy: Strategy, top: int) -> Rule:
    """Check the options of a search."""
    for name, value, allowed in (("target", target, Target), ("strategy", strategy, Strategy)):
        if value not in get_args(allowed):
            raise InputError(f"{name} is {value!r}; use one of {', '.join(get_args(allowed))}.")
    if target == "most_biased" and pool.confidence is None:
        raise InputError("Bias is confidence minus accuracy; give confidence, or another target.")
    if require_count("top", top) > (present := np.count_nonzero(pool.per_class())):
        raise InputError(f"top is {top}; only {present} classes are ever predicted, so use fewer.")
    return Rule(target, strategy, int(top))


@jit_full_precision("rule", "length")
def _pick_classes(
    seed: AnyArray, belief: Belief, available: Array, count: int, rule: Rule, length: int
) -> Array:
    """Pick `count` classes. They fill the start of an array of the static `length`."""
    belief = jax.tree.map(lambda field: field[None], belief)
    leading = selection.leaders(belief, rule.top)

    def pick(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        picks, available = state
        clock = Clock((seed[0], seed[1]), step.astype(jnp.uint32))
        (chosen,) = selection.choose(rule, clock, belief, leading, available[None])
        return picks.at[step].set(chosen), available.at[chosen].add(-1)

    return lax.fori_loop(0, count, pick, (jnp.zeros(length, jnp.int32), available))[0]
