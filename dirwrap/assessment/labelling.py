"""Active labelling: which rows to label next, and how a strategy would have fared."""

import functools
from typing import NamedTuple, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._jit import wide_jit
from dirwrap.assessment import hierarchy, selection
from dirwrap.assessment.distributions import Beta
from dirwrap.assessment.hierarchy import Prior
from dirwrap.assessment.pool import AnyArray, Pool, Tally, host_generator, read_pool, require_count
from dirwrap.assessment.selection import Belief, Clock, Rule, Strategy, Target, at

# A simulation follows the population's mode by one step in so many labels, instead of refitting.
_LABELS_PER_STEP = 16


class Finding(NamedTuple):
    """The `[top]` classes believed most extreme, and the probability that they are."""

    classes: np.ndarray
    probability: float


class Simulation(NamedTuple):
    """What happened after each label in each run.

    Attributes:
        guesses: `[num_runs, budget, top]`; the classes believed most extreme.
        asked: `[num_runs, budget]`; the predicted class of the row that was labelled.
        success: `[budget]`; the share of runs whose guess is right for the whole pool.
    """

    guesses: np.ndarray
    asked: np.ndarray
    success: np.ndarray


def next_to_label(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    count: int,
    *,
    target: Target = "least_accurate",
    strategy: Strategy = "auto",
    num_classes: int | None = None,
    top: int = 1,
) -> np.ndarray:
    """Pick distinct unlabelled rows that help to find the `top` most extreme predicted classes.

    A strategy picks a class, and then one of its unlabelled rows at random.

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
            largest mean confidence minus accuracy.
        strategy: See above.
        num_classes: If given, classes are checked against it.
        top: How many classes are sought.

    Example:
        >>> rows = next_to_label(jax.random.key(0), [0, 0, 1, 1], None, [0, -1, -1, 0], 2)
        >>> print(np.sort(rows))
        [1 2]
    """
    pool = read_pool(predicted, confidence, labels, num_classes)
    rule = read_rule(pool, target, strategy, top)
    unlabelled = np.flatnonzero(pool.labels < 0)
    if not len(unlabelled):
        raise InputError("Every row already has a label; add rows, or stop labelling.")
    # A caller who reuses one key for every batch must not favour the same classes each time.
    generator = host_generator(jax.random.fold_in(key, len(unlabelled)))
    picks = pick_classes(generator, pool, rule, unlabelled, count)
    candidates = generator.permutation(unlabelled[np.isin(pool.predicted[unlabelled], picks)])
    return pick_rows(pool.predicted, candidates, picks)


def pick_classes(
    generator: np.random.Generator, pool: Pool, rule: Rule, candidates: np.ndarray, count: int
) -> np.ndarray:
    """The predicted classes of the next `count` rows to label, out of the rows `candidates`."""
    count = min(require_count("count", count), len(candidates))
    classes, tally = pool.tally()
    prior = hierarchy.class_prior(hierarchy.fit_population(tally), tally) if rule.pooled else None
    belief = selection.believe(rule.target, prior, tally)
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
    """The classes that now seem most extreme, and the chance that labelling every row would agree.

    It uses the model of the `"auto"` strategy, whichever strategy chose the labels. The arguments
    are those of `next_to_label`.

    Example:
        >>> current_answer(jax.random.key(0), [0, 0, 1, 1], None, [0, 0, 0, -1])
        Finding(classes=array([1]), probability=1.0)
    """
    pool = read_pool(predicted, confidence, labels, num_classes)
    classes, tally = pool.tally()
    read_rule(pool, target, "auto", top)
    population_key, accuracy_key = jax.random.split(key)
    a, b = hierarchy.sample_posteriors(population_key, tally, num_samples)
    offset, scale = selection.score_range(target, tally)
    scores = offset + scale * Beta(*hierarchy.pool_accuracy(a, b, tally)).sample(accuracy_key, 1)[0]
    ranking = np.argsort(-scores.mean(axis=0, dtype=float), kind="stable")
    weakest = scores[:, ranking[:top]].min(axis=1)
    holds = weakest >= scores[:, ranking[top:]].max(axis=1, initial=-np.inf)
    return Finding(classes[ranking[:top]], float(holds.mean()))


def simulate_labelling(
    key: Array,
    predicted: Values,
    confidence: Values | None,
    labels: Values,
    *,
    budget: int,
    num_runs: int,
    target: Target = "least_accurate",
    strategy: Strategy = "auto",
    num_classes: int | None = None,
    top: int = 1,
) -> Simulation:
    """Replay `next_to_label`, a row at a time, on a pool whose labels are all known.

    Each of `num_runs` runs starts with no label, asks for `budget`, and sees only those. Its guess
    is the classes with the most extreme posterior means. Other arguments are `next_to_label`'s.

    Example:
        >>> predicted = np.repeat([0, 1, 2], 50)
        >>> labels = np.where(np.arange(150) < 125, predicted, 0)
        >>> key = jax.random.key(0)
        >>> runs = simulate_labelling(key, predicted, None, labels, budget=60, num_runs=8)
        >>> print(runs.guesses.shape, runs.guesses[0, -1], runs.success[-1])
        (8, 60, 1) [2] 1.0
    """
    pool = read_pool(predicted, confidence, labels, num_classes)
    classes, tally = pool.tally()
    rule = read_rule(pool, target, strategy, top)
    _checks.require("labels", pool.labels, pool.labels >= 0, "a simulation needs every label")
    budget, num_runs = require_count("budget", budget), require_count("num_runs", num_runs)
    if budget > len(pool.labels):
        raise InputError(f"budget is {budget}; the pool has only {len(pool.labels)} rows to label.")
    guesses, asked = map(np.asarray, _simulate(key, tally, rule, budget, num_runs))
    truth = np.asarray(selection.score(target, tally.right / tally.rows, tally.confidence))
    success = (truth >= np.sort(truth)[-top])[guesses].all(axis=2)
    # A tie for the last place may go either way, but no class above it may be left out.
    success &= (above := truth > np.sort(truth)[-top])[guesses].sum(axis=2) == above.sum()
    classes = classes.astype(np.int32)
    return Simulation(classes[guesses], classes[asked], success.mean(axis=0))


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


@wide_jit("rule", "length")
def _pick_classes(
    seed: AnyArray, belief: Belief, available: Array, count: int, rule: Rule, length: int
) -> Array:
    """`count` classes, at the front of `[length]`."""
    belief = jax.tree.map(lambda field: field[None], belief)
    leading = selection.leaders(belief, rule.top)

    def pick(step: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        picks, available = state
        clock = Clock((seed[0], seed[1]), step.astype(jnp.uint32))
        (chosen,) = selection.choose(rule, clock, belief, leading, available[None])
        return picks.at[step].set(chosen), available.at[chosen].add(-1)

    return lax.fori_loop(0, count, pick, (jnp.zeros(length, jnp.int32), available))[0]


@wide_jit("rule", "budget", "num_runs")
def _simulate(
    key: Array, truth: Tally, rule: Rule, budget: int, num_runs: int
) -> tuple[Array, Array]:
    first_word, second_word = jax.random.bits(key, (2,), jnp.uint32)
    runs = jnp.arange(num_runs)

    def label(
        prior: Prior | None, state: tuple[Tally, Belief, Array], step: Array
    ) -> tuple[tuple[Tally, Belief, Array], tuple[Array, Array]]:
        tally, belief, leading = state
        clock = Clock((first_word, second_word), step)
        chosen = selection.choose(rule, clock, belief, leading, tally.rows - tally.labelled)
        seen, own_prior = jax.tree.map(lambda field: at(field, chosen), (tally, prior))
        # Revealing a random unlabelled row is a draw from an urn, so no rows need be stored.
        luck = clock.uniform(selection.LABEL_STREAM, num_runs)
        right = luck * (seen.rows - seen.labelled) < truth.right[chosen] - seen.right
        seen = seen._replace(labelled=seen.labelled + 1, right=seen.right + right)

        def store(field: Array, value: Array) -> Array:
            return field.at[runs, chosen].set(value, mode="promise_in_bounds", unique_indices=True)

        tally = tally._replace(
            labelled=store(tally.labelled, seen.labelled), right=store(tally.right, seen.right)
        )
        belief = jax.tree.map(store, belief, selection.believe(rule.target, own_prior, seen))
        leading = selection.leaders(belief, rule.top)
        return (tally, belief, leading), (leading, chosen)

    def block(
        state: tuple[Array, Tally], steps: Array
    ) -> tuple[tuple[Array, Tally], tuple[Array, Array]]:
        populations, tally = state
        prior = None
        if rule.pooled:
            populations = jax.vmap(hierarchy.improve)(populations, tally)
            prior = jax.vmap(hierarchy.class_prior)(populations, tally)
        belief = selection.believe(rule.target, prior, tally)
        start = tally, belief, selection.leaders(belief, rule.top)
        (tally, _, _), history = lax.scan(functools.partial(label, prior), start, steps)
        return (populations, tally), history

    nothing = jnp.zeros_like(truth.rows)
    start = hierarchy.PRIOR_MEAN, truth._replace(labelled=nothing, right=nothing)
    start = jax.tree.map(lambda field: jnp.tile(field, (num_runs, 1)), start)
    length = _LABELS_PER_STEP if rule.pooled else budget
    steps = jnp.arange(-(-budget // length) * length, dtype=jnp.uint32)
    _, history = lax.scan(block, start, steps.reshape(-1, length))
    return jax.tree.map(lambda field: lax.collapse(field, 0, 2)[:budget].swapaxes(0, 1), history)
