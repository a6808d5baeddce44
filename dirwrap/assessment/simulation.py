"""How a search for an extreme class would have fared, replayed on a fully labelled pool."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from dirwrap import _checks
from dirwrap._checks import InputError, Values
from dirwrap._jit import jit_full_precision
from dirwrap.assessment import forecast, hierarchy, selection
from dirwrap.assessment.cells import Cells
from dirwrap.assessment.forecast import Curve
from dirwrap.assessment.hierarchy import Prior
from dirwrap.assessment.labelling import Search, read_rule
from dirwrap.assessment.pool import read_pool, require_count
from dirwrap.assessment.selection import Belief, Clock, Rule, Strategy, Target, at

# In place of refitting its models, a simulation takes one step towards their modes after this many
# labels.
_LABELS_PER_STEP = 32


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


class _Seen(NamedTuple):
    """What each run has learned: `[runs, C, B]` counts, and `[runs, C]` beliefs from them."""

    labelled: Array
    right: Array
    belief: Belief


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
    """Replay a search for extreme classes, one label at a time, on a fully labelled pool.

    Each run starts with no label, picks rows as `next_to_label` does, and sees only those rows'
    labels. After each label, its guess is the classes with the most extreme posterior means. All
    runs happen in one compiled call.

    Args:
        key: A JAX random key.
        predicted: `[N]` predicted classes.
        confidence: `[N]` probabilities of those classes, or `None`.
        labels: `[N]` true classes, all known.
        budget: How many labels each run asks for.
        num_runs: The number of independent runs.
        target: `"least_accurate"`, `"most_accurate"`, or `"most_biased"`: the class with the
            largest mean confidence minus accuracy.
        strategy: `"auto"` learns from the confidences and from all classes' labels. `"thompson"` is
            Thompson sampling from Beta(1, 1) priors. `"random"` picks classes with equal chances,
            and `"uniform"` picks rows with equal chances.
        num_classes: If given, classes are checked against it.
        top: How many classes are sought.

    Returns:
        A `Simulation`, with each run's guesses and the share of runs that are right after each
            label.

    Example:
        >>> predicted = np.repeat([0, 1, 2], 50)
        >>> labels = np.where(np.arange(150) < 125, predicted, 0)
        >>> key, options = jax.random.key(0), {"budget": 60, "num_runs": 8, "strategy": "thompson"}
        >>> runs = simulate_labelling(key, predicted, None, labels, **options)
        >>> print(runs.guesses.shape, runs.guesses[0, -1], runs.success[-1])
        (8, 60, 1) [2] 1.0
    """
    pool = read_pool(predicted, confidence, labels, num_classes)
    rule = read_rule(pool, target, strategy, top)
    _checks.require("labels", pool.labels, pool.labels >= 0, "a simulation needs every label")
    budget, num_runs = require_count("budget", budget), require_count("num_runs", num_runs)
    if budget > len(pool.labels):
        raise InputError(f"budget is {budget}; the pool has only {len(pool.labels)} rows to label.")
    search = Search.of(pool, pooled=rule.pooled)
    with jax.numpy_rank_promotion("allow"):  # the models rely on NumPy's broadcasting
        history = _simulate(key, jax.tree.map(np.float32, search), rule, budget, num_runs)
    guesses, asked = map(np.asarray, history)
    accuracy = search.cells.right.sum(axis=1) / search.cells.rows.sum(axis=1)
    truth = selection.extremity(target, accuracy, search.confidence)
    success = (truth >= np.sort(truth)[-top])[guesses].all(axis=2)
    # A tie for the last place may go either way, but no class above it may be left out.
    success &= (above := truth > np.sort(truth)[-top])[guesses].sum(axis=2) == above.sum()
    classes = search.classes.astype(np.int32)
    return Simulation(classes[guesses], classes[asked], success.mean(axis=0))


@jit_full_precision("rule", "budget", "num_runs")
def _simulate(
    key: Array, search: Search, rule: Rule, budget: int, num_runs: int
) -> tuple[Array, Array]:
    _, truth, traits, confidence = search
    seed, runs = tuple(jax.random.bits(key, (2,), jnp.uint32)), jnp.arange(num_runs)

    def store(chosen: Array, field: Array, value: Array) -> Array:
        return field.at[runs, chosen].set(value, mode="promise_in_bounds", unique_indices=True)

    def label(
        p: Array, prior: Prior | None, state: tuple[_Seen, Array, Array], step: Array
    ) -> tuple[tuple[_Seen, Array, Array], tuple[Array, Array]]:
        seen, available, leading = state
        clock = Clock(seed, step)
        chosen = selection.choose(rule, clock, seen.belief, leading, available)
        labelled, right, p, prior = jax.tree.map(lambda one: at(one, chosen), (*seen[:2], p, prior))
        own = truth._replace(rows=truth.rows[chosen], labelled=labelled, right=right)
        own = _reveal(clock.uniform(selection.LABEL_STREAM, num_runs), own, truth.right[chosen])
        tally = forecast.tally(own, p)
        belief = selection.believe(rule.target, prior, tally, confidence[chosen])
        news = _Seen(own.labelled, own.right, belief), tally.rows - tally.labelled
        seen, available = jax.tree.map(functools.partial(store, chosen), (seen, available), news)
        leading = selection.leaders(seen.belief, rule.top)
        return (seen, available, leading), (leading, chosen)

    def learn(curve: Curve, hyper: Array, labelled: Array, right: Array) -> tuple:
        cells, prior = truth._replace(labelled=labelled, right=right), None
        curve = forecast.improve_curve(curve, cells) if rule.pooled else curve
        tally = forecast.tally(cells, p := curve.forecast(cells))
        if rule.pooled:
            hyper = hierarchy.improve_hyperparameters(hyper, traits, tally.evidence)
            prior = hierarchy.predictive_prior(hyper, traits, tally.evidence)
        belief = selection.believe(rule.target, prior, tally, confidence)
        return curve, hyper, p, prior, belief, tally.rows - tally.labelled

    def block(state: tuple, steps: Array) -> tuple[tuple, tuple[Array, Array]]:
        curve, hyper, p, prior, belief, available = jax.vmap(learn)(*state)
        start = _Seen(state[2], state[3], belief), available, selection.leaders(belief, rule.top)
        (seen, _, _), history = lax.scan(functools.partial(label, p, prior), start, steps)
        return (curve, hyper, seen.labelled, seen.right), history

    start = Curve.prior(truth), hierarchy.PRIOR_MEAN, 0 * truth.rows, 0 * truth.rows
    start = jax.tree.map(lambda field: jnp.broadcast_to(field, (num_runs, *field.shape)), start)
    length = _LABELS_PER_STEP if rule.pooled else budget
    steps = jnp.arange(-(-budget // length) * length, dtype=jnp.uint32)
    _, history = lax.scan(block, start, steps.reshape(-1, length))
    return jax.tree.map(lambda field: lax.collapse(field, 0, 2)[:budget].swapaxes(0, 1), history)


def _reveal(luck: Array, seen: Cells, all_right: Array) -> Cells:
    """Label one more row in each run, drawn without replacement from its `[runs, B]` counts."""
    hidden_right = all_right - seen.right
    urn = jnp.concat([hidden_right, seen.rows - seen.labelled - hidden_right], axis=1)
    ends = jnp.cumsum(urn, axis=1)
    ball = jnp.minimum(luck[:, None] * ends[:, -1:], ends[:, -1:] - 1)
    right, wrong = jnp.split(((ends - urn <= ball) & (ball < ends)).astype(urn.dtype), 2, axis=1)
    return seen._replace(labelled=seen.labelled + right + wrong, right=seen.right + right)
