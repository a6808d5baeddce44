"""The rule that picks the class to label next. Arrays are `[runs, C]`, for a batch of searches.

Each target turns a class's accuracy into an extremity, and the classes sought have the highest. The
leaders are the classes with the highest posterior mean extremity, and all others are challengers.
"""

import functools
import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from dirwrap.assessment.forecast import Tally, unlabelled_accuracy
from dirwrap.assessment.hierarchy import Mixture, Prior, class_posterior
from dirwrap.assessment.pool import AnyArray
from dirwrap.sampling import bits, gamma
from dirwrap.sampling.backends.xla_tile import stage
from dirwrap.sampling.elementary import exp2, log2

Target = Literal["least_accurate", "most_accurate", "most_biased"]
Strategy = Literal["auto", "thompson", "random", "uniform"]

# Independent streams of random words at every step.
_RIGHT, _WRONG, _COMPONENT, _RACE, _COIN, LABEL_STREAM = _STREAMS = range(6)
_NEGLIGIBLE = 1e-30


class Rule(NamedTuple):
    """What is sought and how. Static under `jit`."""

    target: Target
    strategy: Strategy
    top: int

    @property
    def pooled(self) -> bool:
        """Whether the classes share a learned prior. In the poster's strategies they do not."""
        return self.strategy in ("auto", "uniform")


class Belief(NamedTuple):
    """The posterior of each class's extremity, `offset + scale·x`, where `x` follows `mixture`."""

    mixture: Mixture
    offset: Array
    scale: Array
    mean: Array
    variance: Array


class Clock(NamedTuple):
    """Counter-based random numbers for one step of a search."""

    seed: bits.Seed
    step: Array

    def words(self, stream: int, count: int) -> tuple[Array, Array]:
        return bits.philox(
            self.seed, self.step * len(_STREAMS) + stream, lax.iota(jnp.uint32, count)
        )

    def uniform(self, stream: int, count: int) -> Array:
        return bits.uniform(self.words(stream, count)[0])


def extremity(target: Target, accuracy: AnyArray, confidence: AnyArray) -> AnyArray:
    """A value that is highest for the class that `target` seeks."""
    if target == "most_biased":
        return confidence - accuracy
    return accuracy if target == "most_accurate" else -accuracy


def extremity_range(
    target: Target, tally: Tally, confidence: AnyArray
) -> tuple[AnyArray, AnyArray]:
    """A class's extremity is `offset + scale·x`, if a share `x` of its unlabelled rows is right."""
    low = tally.right / tally.rows
    high = (tally.right + tally.rows - tally.labelled) / tally.rows
    offset = extremity(target, low, confidence)
    return offset, extremity(target, high, confidence) - offset


def believe(target: Target, prior: Prior | None, tally: Tally, confidence: AnyArray) -> Belief:
    """Each class's belief, elementwise. Without a `prior`, it is the poster's Beta(1, 1) model."""
    if prior is None:
        a, b = 1 + tally.right, 1 + tally.labelled - tally.right
        mixture = Mixture(a, b, a, b, 0 * a)
        # The poster's model is about a class's accuracy in the population, not in the pool.
        offset, scale = extremity_range(
            target, tally._replace(labelled=0 * a, right=0 * a), confidence
        )
    else:
        a, b, outlier_a, outlier_b, outlier = class_posterior(prior, tally.evidence)
        typical, flat = (
            unlabelled_accuracy(*one, tally) for one in ((a, b), (outlier_a, outlier_b))
        )
        mixture = Mixture(*typical, *flat, outlier)
        offset, scale = extremity_range(target, tally, confidence)
    mean, variance = mixture.moments()
    return Belief(mixture, offset, scale, offset + scale * mean, scale**2 * variance)


def leaders(belief: Belief, top: int) -> Array:
    """The classes believed most extreme, `[runs, top]`."""
    return _best(belief.mean, top)


def choose(rule: Rule, clock: Clock, belief: Belief, leading: Array, available: Array) -> Array:
    """The class to label next in each run, among those with `available` rows."""
    if rule.strategy == "auto":
        return _leader_or_challenger(rule, clock, belief, leading, available)
    if rule.strategy == "thompson":
        return _thompson(rule, clock, belief, available)
    return _race(clock, available if rule.strategy == "uniform" else jnp.minimum(available, 1))


def at(values: Array, classes: Array) -> Array:
    """Each run's entries for its own `[runs]` or `[runs, top]` classes."""
    runs = lax.broadcasted_iota(jnp.int32, classes.shape, 0)
    return values.at[runs, classes].get(mode="promise_in_bounds")


def _thompson(rule: Rule, clock: Clock, belief: Belief, available: Array) -> Array:
    """Thompson sampling: pick one of the `top` classes in a draw from the posterior."""

    def draw(belief: Belief, available: Array) -> Array:
        share = _beta(clock, belief.mixture.a, belief.mixture.b)
        return jnp.where(available > 0, belief.offset + belief.scale * share, -jnp.inf)

    best = _best(_elementwise(draw, belief, available), rule.top)
    if rule.top == 1:
        return best[:, 0]
    choices = jnp.minimum(jnp.sign(available).sum(axis=1), rule.top)
    return at(best, (clock.uniform(_COIN, len(best)) * choices).astype(jnp.int32))


def _leader_or_challenger(
    rule: Rule, clock: Clock, belief: Belief, leading: Array, available: Array
) -> Array:
    """Pick the weakest current leader, or a challenger weighted by its chance of overtaking."""

    def draw(belief: Belief) -> Array:
        a, b = belief.mixture.component(clock.uniform(_COMPONENT, len(belief.mean)))
        return belief.offset + belief.scale * _beta(clock, a, b)

    def weigh(belief: Belief, bar: Array, available: Array, eligible: Array) -> Array:
        weight = _threat(belief, bar, rising=rule.target == "most_accurate")
        # Square the weights, or the many unlikely challengers together would take most of the
        # labels.
        return jnp.where(eligible, weight**2 + _NEGLIGIBLE * jnp.sign(available), 0)

    draws = _elementwise(draw, jax.tree.map(lambda field: at(field, leading), belief))
    leader = at(leading, _argmax(jnp.where(at(available, leading) > 0, -draws, -jnp.inf)))
    has_leader = at(available, leader) > 0
    bar = jnp.broadcast_to(draws.min(axis=1, keepdims=True), available.shape)
    classes = lax.broadcasted_iota(jnp.int32, available.shape, 1)
    eligible = functools.reduce(jnp.logical_and, (classes != one[:, None] for one in leading.T))
    # A class with no rows left can still be the reason to label the leader.
    eligible &= (available > 0) | has_leader[:, None]
    challenger = _race(clock, _elementwise(weigh, belief, bar, available, eligible))
    has_challenger = at(eligible, challenger) & (at(available, challenger) > 0)
    # A label does most to settle a pair when it goes to the less certain of the two.
    doubt, rival_doubt = at(belief.variance, leader), at(belief.variance, challenger)
    prefer_leader = clock.uniform(_COIN, len(leader)) * (doubt + rival_doubt) < doubt
    return jnp.where(has_leader & (prefer_leader | ~has_challenger), leader, challenger)


def _threat(belief: Belief, bar: Array, *, rising: bool) -> Array:
    """Roughly `P(extremity > bar)`, times how far one more label would move that chance.

    It is computed in closed form. Counting draws would miss small chances, such as the chance that
    a class with high confidence is wrong.
    """
    a, b, outlier_a, outlier_b, outlier = belief.mixture
    if not rising:
        a, b, outlier_a, outlier_b = b, a, outlier_b, outlier_a
    lowest, span = belief.offset + jnp.minimum(belief.scale, 0), jnp.abs(belief.scale)
    share = (bar - lowest) / span
    # One label moves the mean of Beta(a, b) by 1 / sqrt(a + b + 1) of its standard deviation.
    threat = sum(
        weight * _beta_tail(up, down, share) * lax.rsqrt(up + down + 1)
        for weight, up, down in ((1 - outlier, a, b), (outlier, outlier_a, outlier_b))
    )
    return jnp.where(bar < lowest, 1, jnp.where(share < 1, threat, 0))


def _beta_tail(a: Array, b: Array, x: Array) -> Array:
    """`P(Beta(a, b) > x)` within a small factor: Chernoff's bound, scaled as for a normal tail."""
    x, total = jnp.clip(x, 1e-6, 1 - 1e-6), a + b
    surprise = jnp.maximum(a * log2(a / (total * x)) + b * log2(b / (total * (1 - x))), 0)
    tail = exp2(-surprise) * lax.rsqrt(4 + 4 * math.pi * math.log(2) * surprise)
    return jnp.where(total * x > a, tail, 1 - tail)


def _race(clock: Clock, weights: Array) -> Array:
    """Draw a class in proportion to its weight, by the shortest exponential waiting time."""

    def earliness(weights: Array) -> Array:
        return log2(clock.uniform(_RACE, len(weights))) / weights

    return _argmax(_elementwise(earliness, weights))


def _beta(clock: Clock, a: Array, b: Array) -> Array:
    """One draw from each Beta. `sample_beta` is tiled for many draws, so this calls its parts."""
    unit = jnp.ones_like(a)
    right, wrong = (
        gamma.evaluate(gamma.coefficients(alpha, unit), gamma.noise(*clock.words(stream, len(a))))
        for alpha, stream in ((a, _RIGHT), (b, _WRONG))
    )
    return 1 / (1 + exp2(jnp.minimum(wrong - right, 126)))


def _elementwise(compute: Callable[..., Array], *trees: Belief | Array) -> Array:
    """Apply `compute` once, in one flat loop, which vectorises whatever the number of classes."""
    flat = jax.tree.map(jnp.ravel, trees)
    # Unless it is staged, XLA on a CPU computes the result again for each reduction.
    result = stage(lambda: compute(*flat), on_cpu=jax.default_backend() == "cpu")
    return result.reshape(jax.tree.leaves(trees)[0].shape)


def _best(values: Array, count: int) -> Array:
    return _argmax(values)[:, None] if count == 1 else lax.top_k(values, count)[1]


def _argmax(values: Array) -> Array:
    """`argmax` over classes by two plain reductions. XLA vectorises those on a CPU."""
    classes = lax.broadcasted_iota(jnp.float32, values.shape, 1)
    best = jnp.where(values == values.max(axis=1, keepdims=True), classes, 0)
    return best.max(axis=1).astype(jnp.int32)
