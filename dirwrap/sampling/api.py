"""The public samplers: checks and shapes around a back end."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from dirwrap._jit import jit_full_precision
from dirwrap._mesh import rows_follow
from dirwrap.sampling import backends, derivatives
from dirwrap.sampling.backends import Implementation, StoringImplementation
from dirwrap.sampling.request import Design, Request, as_request, result_dtype
from dirwrap.sampling.statistics import Point, ScoreTerms, Statistic, Terms

F = TypeVar("F", bound=Callable)

PAPER_LOG_FLOOR = -87.3365
"""The floor of Mena et al. (2020): the logarithm of the smallest normal float32.

The sampler that they used raised any smaller gamma variate to that number.
"""


class DirichletScores(NamedTuple):
    """Summaries of a Dirichlet's draws: `mean` is `[*batch, C]`, and the others `[*batch]`."""

    mean: Array
    entropy: Array
    variation_ratio: Array
    expected_entropy: Array
    mutual_information: Array


def _choosing_early(sampler: F) -> F:
    """A decorator that picks the back end from the values of α, before `jit` hides them."""

    @functools.wraps(sampler)
    def call(key: Array, alpha: ArrayLike, num_samples: int, **options: Any) -> Any:
        if options.get("implementation") is None:
            options["implementation"] = backends.choose_early(alpha, num_samples)
        return sampler(key, alpha, num_samples, **options)

    return cast(F, call)


@jit_full_precision("num_samples", "design", "implementation")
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
    """Draw from the Dirichlet distribution, with an optional floor.

    A draw is `softmax(max(log G, log_floor))`, where `G_c ~ Gamma(alpha_c)`. The gamma variates are
    approximate: their CDF is within 6e-5 of the true one. Draws have pathwise derivatives in
    `alpha` and `log_floor`, in forward and reverse mode. The floor is from Mena et al. (2020).

    Args:
        key: A JAX random key.
        alpha: Concentrations, `[*batch, C]`. A class with α = 0 gets no mass beyond its floor. A
            row with a negative or NaN entry is NaN, and so is an all-zero row without a floor.
        num_samples: The number of draws. Static under `jit`.
        log_floor: A lower limit on each log-gamma variate, which broadcasts to `alpha`. `None`
            gives the plain Dirichlet distribution.
        design: With `"independent"`, more draws from one key extend the earlier ones. With
            `"lattice"`, each draw has the same distribution, but a row's draws are spread
            evenly, so that their average has less error. Static under `jit`.
        implementation: `"xla"`, or `"mosaic_gpu"` for the same draws from one GPU kernel. `None`
            takes the kernel on an H100, and XLA elsewhere. Static under `jit`.

    Returns:
        Draws, `[num_samples, *batch, C]`, in float64 if `alpha` is, and otherwise in float32.

    Example:
        >>> draws = sample_dirichlet(jax.random.key(0), jnp.array([2.0, 6.0, 0.0]), 10_000)
        >>> print(draws.shape, draws.mean(axis=0).round(2))
        (10000, 3) [0.25 0.75 0.  ]
    """
    backends.check(implementation, stored=True)
    alpha = jnp.asarray(alpha)
    request = as_request(key, alpha, num_samples, log_floor, design)
    draws = points(request, result_dtype(alpha), implementation=implementation)
    return draws.reshape(num_samples, *alpha.shape)


@jit_full_precision("num_samples", "design", "implementation")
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

    The draws come from approximate gamma variates, whose CDF is within 6e-5 of the true one. They
    have pathwise derivatives in `a` and `b`, in forward and reverse mode.

    Args:
        key: A JAX random key.
        a, b: Concentrations that broadcast to `[*batch]`.
        num_samples: The number of draws. Static under `jit`.
        design: `"independent"`, or `"lattice"` for evenly spread draws, whose average has less
            error. Static under `jit`.
        implementation: `"xla"`, or `"mosaic_gpu"` for the same draws from one GPU kernel. `None`
            takes the kernel on an H100, and XLA elsewhere. Static under `jit`.

    Returns:
        Draws, `[num_samples, *batch]`, in float64 if `a` and `b` are, and otherwise in float32.

    Example:
        >>> print(sample_beta(jax.random.key(0), 9.0, 3.0, 10_000).mean().round(2))
        0.75
    """
    backends.check(implementation, stored=True)
    alpha = stack_classes(a, b)
    request = as_request(key, alpha, num_samples, None, design)
    draws = points(request, result_dtype(a, b), kept=1, implementation=implementation)
    return draws.reshape(num_samples, *alpha.shape[:-1])


@_choosing_early
@jit_full_precision("num_samples", "design", "implementation")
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
    """Estimate the mean of a floored Dirichlet distribution, without storing the draws.

    This is the average of `softmax(max(log G, log_floor))`, where `G_c ~ Gamma(alpha_c)`. It has
    first and second derivatives in `alpha` and `log_floor`, in forward and reverse mode. They make
    the draws again, so their memory does not grow with the number of draws either. The estimate
    and its derivatives are unbiased, apart from the approximation in the gamma variates.

    Args:
        key: A JAX random key.
        alpha: Concentrations, `[*batch, C]`. A row with a negative or NaN entry is NaN.
        num_samples: The number of draws. Static under `jit`.
        log_floor: A lower limit on each log-gamma variate, which broadcasts to `alpha`. `None`
            gives the plain Dirichlet distribution.
        design: `"lattice"` spreads a row's draws evenly, which gives less error in less time than
            `"independent"`. Static under `jit`.
        implementation: `"xla"`, `"mosaic_gpu"` and `"mosaic_tpu"` make the same draws. `"sticks"`
            makes others of the same distribution, at a cost that ignores the number of classes,
            and gives NaN for a row whose α sums to more than 1. `None` takes the GPU kernel on an
            H100, sticks on a CPU where they are valid and faster, and otherwise XLA. Static under
            `jit`.

    Returns:
        Means, `[*batch, C]`, in float64 if `alpha` is, and otherwise in float32.

    Example:
        >>> alpha = 0.01 * jnp.array([1.0, 0.0, 0.0])
        >>> mean = dirichlet_mean(jax.random.key(0), alpha, 100_000, log_floor=PAPER_LOG_FLOOR)
        >>> print(f"{mean[0]:.2f} {mean[1]:.2f}")
        0.72 0.14
    """
    return average(Point(), key, alpha, num_samples, log_floor, design, implementation)[0]


@_choosing_early
@jit_full_precision("num_samples", "design", "implementation")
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
    """The mean draw and four measures of uncertainty, from one pass over the draws.

    - `entropy` is that of the mean, `-Σ mean · log(mean)` (Mena et al. 2020, Eq. 10).
    - `variation_ratio` is one minus the largest share of votes, where a draw votes for its largest
      classes (Eq. 11). It has no gradient.
    - `expected_entropy` is the mean of the draws' own entropies.
    - `mutual_information` is `entropy - expected_entropy`: how much the draws disagree.

    Args:
        key: A JAX random key.
        alpha: Concentrations, `[*batch, C]`. A row with a negative or NaN entry is NaN.
        num_samples: The number of draws. Static under `jit`.
        log_floor: A lower limit on each log-gamma variate, which broadcasts to `alpha`. `None`
            gives the plain Dirichlet distribution.
        design: `"lattice"` spreads a row's draws evenly, which gives less error in less time than
            `"independent"`. Static under `jit`.
        implementation: `"xla"`, `"mosaic_gpu"`, `"mosaic_tpu"`, or `"sticks"`, which is faster for
            many classes but gives NaN for a row whose α sums to more than 1. `None` takes the GPU
            kernel on an H100, sticks on a CPU where they are valid and faster, and otherwise XLA.
            Static under `jit`.

    Returns:
        A `DirichletScores`, whose `mean` is `[*batch, C]` and whose other fields are `[*batch]`.

    Example:
        >>> scores = dirichlet_scores(jax.random.key(0), jnp.array([3.0, 3.0]), 100_000)
        >>> print(*(f"{field:.2f}" for field in scores[1:]))
        0.69 0.50 0.62 0.08
    """
    mean, entropies, votes = average(
        ScoreTerms(), key, alpha, num_samples, log_floor, design, implementation
    )
    return summarise(mean, votes, entropies.sum(axis=-1))


def summarise(mean: Array, votes: Array, expected_entropy: ArrayLike = 0.0) -> DirichletScores:
    """Build the scores from the mean draw, each class's share of the votes and the mean entropy."""
    entropy = -jnp.sum(mean * jnp.log(jnp.where(mean > 0, mean, 1)), axis=-1)
    variation_ratio = jnp.where(jnp.isnan(entropy), jnp.nan, 1 - votes.max(axis=-1))
    expected = jnp.zeros_like(entropy) + expected_entropy
    # The difference is never negative, but for rounding.
    information = jnp.maximum(entropy - expected, 0)
    return DirichletScores(mean, entropy, variation_ratio, expected, information)


def average(
    statistic: Statistic,
    key: Array,
    alpha: ArrayLike,
    num_samples: int,
    log_floor: ArrayLike | None = None,
    design: Design = "lattice",
    implementation: Implementation | None = None,
) -> Terms:
    """The mean over the draws of each of a statistic's terms, `[*batch, C]`."""
    backends.check(implementation, stored=False)
    alpha = jnp.asarray(alpha)
    request, dtype = as_request(key, alpha, num_samples, log_floor, design), result_dtype(alpha)
    if alpha.size == 0:
        return (jnp.zeros(alpha.shape, dtype),) * statistic.num_terms
    totals = derivatives.totals(implementation, statistic, request)
    return tuple(total.reshape(alpha.shape).astype(dtype) / num_samples for total in totals)


def points(
    request: Request,
    dtype: Any,
    *,
    kept: int | None = None,
    implementation: StoringImplementation | None = None,
) -> Array:
    """The first `kept` classes of all draws, `[num_samples, rows, kept]`."""
    if dtype == jnp.float64:
        return jnp.exp(log_points(request, dtype, implementation=implementation))[..., :kept]
    kept = kept or request.shape[-1]
    return derivatives.draws(implementation, "point", kept, request).astype(dtype)


def log_points(
    request: Request, dtype: Any, *, implementation: StoringImplementation | None = None
) -> Array:
    """The logarithms of all draws. They are float64 if `dtype` is, and otherwise float32."""
    logarithms = derivatives.draws(implementation, "log_point", request.shape[-1], request)
    # Normalise again in float64, so that the draws sum to 1 within float64's rounding.
    return jax.nn.log_softmax(logarithms.astype(dtype)) if dtype == jnp.float64 else logarithms


def stack_classes(*concentrations: ArrayLike) -> Array:
    """Float32 α, `[*batch, C]`, from one array for each class."""
    arrays = jnp.broadcast_arrays(*(jnp.asarray(one, jnp.float32) for one in concentrations))
    return jnp.stack(arrays, axis=-1)
