"""The public samplers: checks and shapes around a back end."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast, get_args

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dirwrap._jit import wide_jit
from dirwrap._mesh import rows_follow
from dirwrap.sampling import backends, derivatives
from dirwrap.sampling.backends import Implementation, StoringImplementation
from dirwrap.sampling.request import Design, Parameters, Request
from dirwrap.sampling.statistics import Point, Statistic, Terms

F = TypeVar("F", bound=Callable)

PAPER_LOG_FLOOR = -87.3365
"""The logarithm of the smallest normal float32, to which Mena et al.'s sampler raised its draws."""

_LARGEST_COUNT = 2**31 - 1


class DirichletScores(NamedTuple):
    """Summaries of a Dirichlet's draws: `mean` is `[*batch, C]`, and the others `[*batch]`."""

    mean: Array
    entropy: Array
    variation_ratio: Array


def _choosing_early(sampler: F) -> F:
    """Fill in the automatic `implementation` before `jit` hides the values that decide it."""

    @functools.wraps(sampler)
    def call(key: Array, alpha: ArrayLike, num_samples: int, **options: Any) -> Any:
        if options.get("implementation") is None:
            options["implementation"] = backends.choose_early(alpha, num_samples)
        return sampler(key, alpha, num_samples, **options)

    return cast(F, call)


@wide_jit("num_samples", "design", "implementation")
@rows_follow("alpha", offset=1)
def sample_dirichlet(
    key: Array,
    alpha: ArrayLike,
    num_samples: int,
    *,
    log_floor: ArrayLike | None = None,
    design: Design = "independent",
    implementation: StoringImplementation | None = None,
) -> Array:
    """Draw `softmax(max(log G, log_floor))`, where `G_c ~ Gamma(alpha_c)`.

    Draws are differentiable along their path in `alpha` and `log_floor`, in both modes.

    Args:
        key: A JAX random key.
        alpha: Concentrations, `[*batch, C]`. A class with α = 0 gets no mass beyond its floor. A
            row with a negative or NaN entry is NaN, and so is an all-zero row without a floor.
        num_samples: The number of draws. Static under `jit`.
        log_floor: Broadcasts to `alpha`. `None` gives the exact Dirichlet distribution.
        design: With `"independent"`, more draws from one key extend the earlier ones. With
            `"lattice"`, each draw has the same distribution, but a row's draws avoid each other,
            so that an average over all of them has less error. Static under `jit`.
        implementation: `"xla"`, or `"mosaic_gpu"` for the same draws from one GPU kernel. `None`
            takes the kernel on an H100, and XLA elsewhere. Static under `jit`.

    Returns:
        Float32 draws, `[num_samples, *batch, C]`, whatever the dtype of `alpha`.

    Example:
        >>> draws = sample_dirichlet(jax.random.key(0), jnp.array([2.0, 6.0, 0.0]), 10_000)
        >>> print(draws.shape, draws.mean(axis=0).round(2))
        (10000, 3) [0.25 0.75 0.  ]
    """
    backends.check(implementation, stored=True)
    request, shape = _as_request(key, alpha, num_samples, log_floor, design)
    return derivatives.draws(implementation, shape[-1], request).reshape(num_samples, *shape)


@wide_jit("num_samples", "design", "implementation")
@rows_follow("a", offset=1)
def sample_beta(
    key: Array,
    a: ArrayLike,
    b: ArrayLike,
    num_samples: int,
    *,
    design: Design = "independent",
    implementation: StoringImplementation | None = None,
) -> Array:
    """Draw from Beta(a, b), the first component of Dirichlet(a, b).

    Args:
        key: A JAX random key.
        a, b: Concentrations that broadcast to `[*batch]`.
        num_samples: The number of draws. Static under `jit`.
        design: `"independent"`, or `"lattice"` for draws that avoid each other, and so give an
            average with less error. Static under `jit`.
        implementation: `"xla"`, `"mosaic_gpu"`, or `None` for the faster. Static under `jit`.

    Returns:
        Float32 draws, `[num_samples, *batch]`.

    Example:
        >>> print(sample_beta(jax.random.key(0), 9.0, 3.0, 10_000).mean().round(2))
        0.75
    """
    backends.check(implementation, stored=True)
    pair = jnp.broadcast_arrays(jnp.asarray(a, jnp.float32), jnp.asarray(b, jnp.float32))
    request, shape = _as_request(key, jnp.stack(pair, axis=-1), num_samples, None, design)
    return derivatives.draws(implementation, 1, request).reshape(num_samples, *shape[:-1])


@_choosing_early
@wide_jit("num_samples", "design", "implementation")
@rows_follow("alpha")
def dirichlet_mean(
    key: Array,
    alpha: ArrayLike,
    num_samples: int,
    *,
    log_floor: ArrayLike | None = None,
    design: Design = "lattice",
    implementation: Implementation | None = None,
) -> Array:
    """The mean of `sample_dirichlet`'s draws, in memory that does not grow with their number.

    The gradient draws again instead of storing, and exists in reverse mode only (`grad`, `vjp`,
    `jacrev`). Both are unbiased.

    Args:
        key: A JAX random key.
        alpha: Concentrations, `[*batch, C]`. A row with a negative or NaN entry is NaN.
        num_samples: The number of draws. Static under `jit`.
        log_floor: Broadcasts to `alpha`. `None` gives the exact Dirichlet distribution.
        design: `"lattice"` spreads a row's draws evenly, which gives less error in less time than
            `"independent"`. Static under `jit`.
        implementation: `"xla"`, `"mosaic_gpu"` and `"mosaic_tpu"` make the same draws. `"sticks"`
            makes others of the same distribution, at a cost that ignores the number of classes,
            and gives NaN for a row whose α sums to more than 1. `None` takes the GPU kernel on an
            H100, sticks on a CPU where they are valid and faster, and otherwise XLA. Static under
            `jit`.

    Returns:
        Float32 means, `[*batch, C]`.

    Example:
        >>> alpha = 0.01 * jnp.array([1.0, 0.0, 0.0])
        >>> mean = dirichlet_mean(jax.random.key(0), alpha, 100_000, log_floor=PAPER_LOG_FLOOR)
        >>> print(f"{mean[0]:.2f} {mean[1]:.2f}")
        0.72 0.14
    """
    return average(Point(), key, alpha, num_samples, log_floor, design, implementation)[0]


@_choosing_early
@wide_jit("num_samples", "design", "implementation")
@rows_follow("alpha")
def dirichlet_scores(
    key: Array,
    alpha: ArrayLike,
    num_samples: int,
    *,
    log_floor: ArrayLike | None = None,
    design: Design = "lattice",
    implementation: Implementation | None = None,
) -> DirichletScores:
    """Mean, predictive entropy and variation ratio from one pass over the draws.

    It takes the arguments of `dirichlet_mean`. The entropy is `-Σ mean · log(mean)`. The variation
    ratio is one minus the largest share of votes, where a draw votes for its largest classes; it
    has no gradient (Mena et al. 2020, Eq. 10 and 11).

    Example:
        >>> scores = dirichlet_scores(jax.random.key(0), jnp.array([3.0, 3.0]), 100_000)
        >>> print(scores.entropy.round(2), scores.variation_ratio.round(2))
        0.69 0.5
    """
    statistic = Point(with_vote=True)
    return summarise(
        *average(statistic, key, alpha, num_samples, log_floor, design, implementation)
    )


def summarise(mean: Array, votes: Array) -> DirichletScores:
    """The scores of a mean draw and of each class's share of the votes."""
    entropy = -jnp.sum(mean * jnp.log(jnp.where(mean > 0, mean, 1)), axis=-1)
    variation_ratio = jnp.where(jnp.isnan(entropy), jnp.nan, 1 - votes.max(axis=-1))
    return DirichletScores(mean, entropy, variation_ratio)


def average(
    statistic: Statistic,
    key: Array,
    alpha: ArrayLike,
    num_samples: int,
    log_floor: ArrayLike | None = None,
    design: Design = "lattice",
    implementation: Implementation | None = None,
) -> Terms:
    """The mean of each of a statistic's terms, `[*batch, C]`, for `dirichlet_mean`'s arguments."""
    backends.check(implementation, stored=False)
    request, shape = _as_request(key, alpha, num_samples, log_floor, design)
    if not request.parameters.alpha.size:
        return (jnp.zeros(shape, jnp.float32),) * statistic.num_terms
    totals = derivatives.totals(implementation, statistic, request)
    return tuple(total.reshape(shape) / num_samples for total in totals)


def _as_request(
    key: Array, alpha: ArrayLike, num_samples: int, log_floor: ArrayLike | None, design: Design
) -> tuple[Request, tuple[int, ...]]:
    if design not in get_args(Design):
        raise ValueError(f"design is {design!r}; use one of {get_args(Design)}.")
    num_samples = operator.index(num_samples)
    alpha = jnp.asarray(alpha, jnp.float32)
    if alpha.ndim == 0 or alpha.shape[-1] == 0:
        raise ValueError(f"alpha has shape {alpha.shape}; put the classes on its last axis.")
    if alpha.size > _LARGEST_COUNT:
        raise ValueError(f"alpha has {alpha.size} entries; split it into parts below 2**31.")
    if not 1 <= num_samples <= _LARGEST_COUNT:
        raise ValueError(f"num_samples is {num_samples}; use a whole number from 1 to 2**31 - 1.")
    matrix = (math.prod(alpha.shape[:-1]), alpha.shape[-1])
    floor = None
    if log_floor is not None:
        floor = jnp.asarray(log_floor, jnp.float32)
        try:
            # Rows that share their floors need no copy each.
            shared = floor.ndim <= alpha.ndim and math.prod(floor.shape[:-1]) == 1
            shape = (*floor.shape[:-1], matrix[1]) if shared else alpha.shape
            floor = jnp.broadcast_to(floor, shape).reshape(-1, matrix[1])
        except ValueError:
            raise ValueError(
                f"log_floor has shape {floor.shape}, which does not broadcast to alpha's "
                f"{alpha.shape}; give one value, one a class, or one an entry."
            ) from None
    seed = jax.random.bits(key, (2,), jnp.uint32)
    parameters = Parameters(alpha.reshape(matrix), floor)
    request = Request((seed[0], seed[1]), jnp.uint32(0), parameters, num_samples, design)
    if jax.sharding.get_abstract_mesh().manual_axes:
        # Inside `shard_map`, this types every part as varying if one is, as the loops need.
        request = jax.lax.optimization_barrier(request)
    return request, alpha.shape
