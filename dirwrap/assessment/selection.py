"""The rule that picks the class to label next, for a batch of runs: arrays are `[runs, C]`.

Each target turns a class's accuracy into a score, and the classes sought have the highest scores.
"""

import functools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap.assessment.hierarchy import Mixture, Prior, class_posterior, pool_accuracy
from dirwrap.assessment.pool import AnyArray, Tally
from dirwrap.sampling import bits, gamma
from dirwrap.sampling.elementary import exp2, log2
from dirwrap.sampling.tile import CLASSES, DRAWS, ROWS, Tile

Target = Literal["least_accurate", "most_accurate", "most_biased"]
Strategy = Literal["auto", "thompson", "random", "uniform"]

# Independent streams of random words at every step.
_RIGHT, _WRONG, _CLASS, _RUN = _STREAMS = range(4)


class Rule(NamedTuple):
    """What is sought and how. Static under `jit`."""

    target: Target
    strategy: Strategy
    top: int

    @property
    def pooled(self) -> bool:
        """Whether classes share a learned prior, unlike in the poster."""
        return self.strategy in ("auto", "uniform")


class Belief(NamedTuple):
    """A class's score is `offset + scale·x`, where `x` follows `mixture`."""

    mixture: Mixture
    offset: Array
    scale: Array
    mean: Array
    variance: Array


class Clock(NamedTuple):
    """The source of one step's randomness."""

    seed: bits.Seed
    step: Array

    def words(self, stream: int, count: int) -> tuple[Array, Array]:
        counter = lax.iota(jnp.uint32, count)
        return bits.threefry(self.seed, counter, self.step * len(_STREAMS) + stream)

    def run_uniforms(self, num_runs: int) -> tuple[Array, Array]:
        """Two uniforms a run: one for the rule, and one for a simulated label."""
        first, second = self.words(_RUN, num_runs)
        return bits.uniform(first), bits.uniform(second)


def score(target: Target, accuracy: AnyArray, confidence: AnyArray) -> AnyArray:
    """How extreme an accuracy is."""
    if target == "most_biased":
        return confidence - accuracy
    return accuracy if target == "most_accurate" else -accuracy


def score_range(target: Target, tally: Tally) -> tuple[AnyArray, AnyArray]:
    """The pool's score is `offset + scale·x`, if a share `x` of its unlabelled rows is right."""
    low = tally.right / tally.rows
    high = (tally.right + tally.rows - tally.labelled) / tally.rows
    offset = score(target, low, tally.confidence)
    return offset, score(target, high, tally.confidence) - offset


def believe(target: Target, prior: Prior | None, tally: Tally) -> Belief:
    """Each class's belief, elementwise. Without a `prior`, it is the poster's Beta(1, 1) model."""
    if prior is None:
        a, b = 1 + tally.right, 1 + tally.labelled - tally.right
        mixture = Mixture(a, b, a, b, 0 * a)
        # The poster asks about a class's true accuracy, which no label settles.
        offset, scale = score_range(target, tally._replace(labelled=0 * a, right=0 * a))
    else:
        a, b, outlier_a, outlier_b, outlier = class_posterior(prior, tally)
        mixture = Mixture(
            *pool_accuracy(a, b, tally), *pool_accuracy(outlier_a, outlier_b, tally), outlier
        )
        offset, scale = score_range(target, tally)
    mean, variance = mixture.moments()
    return Belief(mixture, offset, scale, offset + scale * mean, scale**2 * variance)


def leaders(belief: Belief, top: int) -> Array:
    """The classes believed most extreme, `[runs, top]`."""
    return _best(belief.mean, top)


def choose(rule: Rule, clock: Clock, belief: Belief, leading: Array, available: Array) -> Array:
    """The class to label next in each run, among those with `available` rows."""
    coin, _ = clock.run_uniforms(len(available))
    draws = _elementwise(functools.partial(_draw, rule, clock), belief, available)
    if rule.strategy == "auto":
        return _leader_or_challenger(draws, belief.variance, leading, coin)
    if rule.strategy == "thompson" and rule.top > 1:
        choices = jnp.minimum((available > 0).sum(axis=1), rule.top)
        return at(_best(draws, rule.top), (coin * choices).astype(jnp.int32))
    return _argmax(draws)


def at(values: Array, classes: Array) -> Array:
    """Each run's entry for its own class."""
    return values.at[jnp.arange(len(classes)), classes].get(mode="promise_in_bounds")


def _draw(rule: Rule, clock: Clock, belief: Belief, available: Array) -> Array:
    """A random priority for each class; minus infinity if it has no rows left."""
    uniform = bits.uniform(clock.words(_CLASS, len(available))[0])
    if rule.strategy == "random":
        priority = uniform
    elif rule.strategy == "uniform":
        # In a race of exponentials, a class wins in proportion to its rows.
        priority = log2(uniform) / available
    else:
        mixture = belief.mixture
        a, b = mixture.component(uniform) if rule.pooled else (mixture.a, mixture.b)
        priority = belief.offset + belief.scale * _beta(clock, a, b)
    return jnp.where(available > 0, priority, -jnp.inf)


def _leader_or_challenger(draws: Array, variance: Array, leading: Array, coin: Array) -> Array:
    """The weakest leader or the strongest of the rest, with odds as their variances."""
    classes = lax.broadcasted_iota(jnp.int32, draws.shape, 1)
    leads = functools.reduce(jnp.logical_or, (classes == one[:, None] for one in leading.T))
    leader = leading[:, 0]
    if leading.shape[1] > 1:
        leader = _argmax(jnp.where(leads & (draws > -jnp.inf), -draws, -jnp.inf))
    challenger = _argmax(jnp.where(leads, -jnp.inf, draws))
    has_leader = at(leads, leader) & (at(draws, leader) > -jnp.inf)
    has_challenger = ~at(leads, challenger) & (at(draws, challenger) > -jnp.inf)
    doubt, rival_doubt = at(variance, leader), at(variance, challenger)
    prefer_leader = coin * (doubt + rival_doubt) < doubt
    return jnp.where(has_leader & (prefer_leader | ~has_challenger), leader, challenger)


def _beta(clock: Clock, a: Array, b: Array) -> Array:
    """One draw from each Beta, from the sampler's parts: its tiling suits many draws, not one."""
    unit = jnp.ones_like(a)
    right, wrong = (
        gamma.evaluate(gamma.table(alpha, unit), gamma.noise(*clock.words(stream, len(a))))
        for alpha, stream in ((a, _RIGHT), (b, _WRONG))
    )
    return 1 / (1 + exp2(jnp.minimum(wrong - right, 126)))


def _elementwise(compute: Callable[..., Array], *trees: Belief | Array) -> Array:
    """Apply `compute` once, in one flat loop, which vectorises whatever the number of classes."""
    flat = jax.tree.map(jnp.ravel, trees)
    stage = Tile(1, 1, (DRAWS, ROWS, CLASSES), on_cpu=True).stage
    return stage(lambda: compute(*flat)).reshape(jax.tree.leaves(trees)[0].shape)


def _best(scores: Array, count: int) -> Array:
    return _argmax(scores)[:, None] if count == 1 else lax.top_k(scores, count)[1]


def _argmax(scores: Array) -> Array:
    """Two plain reductions, which XLA vectorises on a CPU, unlike `jnp.argmax`."""
    classes = lax.broadcasted_iota(jnp.float32, scores.shape, 1)
    best = jnp.where(scores == scores.max(axis=1, keepdims=True), classes, 0)
    return best.max(axis=1).astype(jnp.int32)
