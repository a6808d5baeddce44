"""The time that each sampler needs to reach a given Monte Carlo error.

Averaging `k` calls divides the variance by `k`, so the time to any given error is in proportion to
a call's variance times its seconds. A variance is summed over the classes and averaged over the
rows. All samplers of independent draws have the same variance, so it is measured once, on
dirwrap's. Where the true value is known, the squared bias is added, so that dirwrap's approximate
variates count against it.

Targets: the lattice is 100 times as fast as the best peer in geometric mean, and at least 10 times
in every cell. Its variance is at most 1.1 times that of independent draws.
"""

import functools
import itertools
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import special

import dirwrap
from benchmarks import checks, peers, sampler
from benchmarks.cells import Cell
from benchmarks.sampler import DESIGNS, Entrant
from benchmarks.timing import Record
from dirwrap.sampling import api
from dirwrap.sampling.statistics import ScoreTerms

# Each statistic, and the operation that is timed for it.
STATISTICS = {"mean": "mean", "expected entropy": "entropy", "votes": "scores"}
SOBOL, JAX = "scipy sobol", "jax dirichlet"
_REGIMES = ("wrapper", "posterior")
_REPEATS, _SOBOL_REPEATS = 100, 8


def run(*, quick: bool, scale: float) -> list[Record]:
    def sized(draws: int, classes: int, regime: str, rows: float) -> Cell:
        return Cell("mean", max(int(scale * rows), 4), draws, classes, regime, group="errors")

    classes = (10,) if quick else (2, 10, 100, 1000)
    grid = [sized(1000, c, regime, 1000 / c) for c in classes for regime in _REGIMES]
    lengths = (16, 256) if quick else (16, 64, 256, 1024, 4096)
    curves = [
        sized(m, 10, regime, 40)._replace(group="curve") for m in lengths for regime in _REGIMES
    ]
    shapes = itertools.product((7, 16, 20, 24, 30, 100, 1000), (2, 13))
    return [
        *(one | {"part": "grid"} for cell in grid for one in compare(cell, list(STATISTICS))),
        *(one | {"part": "curve"} for cell in curves for one in compare(cell, ["mean"])),
        *(
            hardest_case(*shape, scale=scale) | {"part": "hardest"}
            for shape in ([(20, 13)] if quick else shapes)
        ),
    ]


def compare(cell: Cell, statistics: list[str]) -> Iterator[Record]:
    """For each statistic, records for both designs and for each kind of peer."""
    variances = {design: _our_variances(cell, design) for design in DESIGNS}
    on_cpu = jax.default_backend() == "cpu"
    sobol = _sobol_variances(cell) if on_cpu else {}
    for statistic in statistics:
        timed = cell._replace(operation=STATISTICS[statistic])
        ours = sampler.measure(timed, [Entrant(None, design) for design in DESIGNS])
        rates = ours[0]["peers"]
        fastest = max(rates.keys() - {SOBOL}, key=rates.__getitem__)
        rivals = {"fastest peer": (rates[fastest], variances["independent"])}
        if on_cpu:
            rivals[SOBOL] = rates[SOBOL], sobol
        if JAX in rates:
            rivals[JAX] = rates[JAX], variances["independent"]
        runners = {
            one["design"]: (one["components_per_s"], variances[one["design"]]) for one in ours
        }
        costs = {
            name: (cell.draws * cell.classes / rate, variance[statistic])
            for name, (rate, variance) in (runners | rivals).items()
        }
        best = min(rivals, key=lambda name: np.prod(costs[name]))
        for name, (seconds, variance) in costs.items():
            yield {
                "statistic": statistic,
                "regime": cell.regime,
                "draws": cell.draws,
                "classes": cell.classes,
                "sampler": name,
                "seconds_a_row": seconds,
                "variance": variance,
                "variance_gain": variances["independent"][statistic] / variance,
                "peer": best if best == SOBOL else fastest,
                "ratio": np.prod(costs[best]) / (seconds * variance),
                "compile_s": max(one["compile_s"] for one in ours),
            }


def hardest_case(draws: int, classes: int, *, scale: float) -> Record:
    """The lattice's largest variance, over that of independent draws, on rows chosen to be hard.

    A few equal classes compete in them, which leaves most of the variance to their interplay.
    """
    rng = np.random.default_rng(0)
    kinds = list(itertools.product(sorted({2, min(3, classes), classes}), (0.002, 0.01, 0.1, 100)))
    alpha = np.float32(
        [rng.permutation(np.where(np.arange(classes) < n, a, a / 1000)) for n, a in kinds]
    )
    repeats = int(np.clip(scale * 2e7 / (draws * classes), 100, 30_000))
    lattice, independent = (
        np.array(_variances(_estimates(alpha, draws, repeats, design, None))) for design in DESIGNS
    )
    statistic, kind = np.unravel_index(np.argmax(lattice / independent), lattice.shape)
    return {
        "draws": draws,
        "classes": classes,
        "statistic": list(STATISTICS)[statistic],
        "case": "{} classes of α = {}".format(*kinds[kind]),
        "variance_over_independent": (lattice / independent).max(),
    }


@functools.partial(jax.jit, static_argnums=(1, 2, 3, 4), compiler_options=dirwrap.COMPILER_OPTIONS)
def _estimates(
    alpha: Array, draws: int, repeats: int, design: str, log_floor: float | None
) -> tuple[Array, Array, Array]:
    """Independent repeats of each statistic, `[repeats, rows, values]`."""
    copies = jnp.broadcast_to(alpha, (repeats, *alpha.shape))
    key = jax.random.key(0)
    mean, entropy, votes = api.average(ScoreTerms(), key, copies, draws, log_floor, design)
    return mean, entropy.sum(axis=-1, keepdims=True), votes


def _variances(estimates: tuple) -> list[np.ndarray]:
    """The variance of each statistic, for each row."""
    return [np.var(np.float64(one), axis=0, ddof=1).sum(axis=-1) for one in estimates]


def _by_statistic(cell: Cell, estimates: tuple) -> dict[str, float]:
    """Each statistic's mean squared error if its true value is known, and else its variance."""
    found = dict(zip(STATISTICS, map(np.mean, _variances(estimates)), strict=True))
    if cell.regime == "posterior":  # its α is too large for the floor to change anything
        mean, entropy = checks.mean_and_entropy(np.float64(cell.alpha()))
        truths = {"mean": mean, "expected entropy": entropy[:, None]}
        for (name, truth), repeats in zip(truths.items(), estimates, strict=False):
            found[name] = np.square(np.float64(repeats) - truth).sum(axis=-1).mean()
    return found


def _our_variances(cell: Cell, design: str) -> dict[str, float]:
    return _by_statistic(
        cell, _estimates(cell.alpha(), cell.draws, _REPEATS, design, dirwrap.PAPER_LOG_FLOOR)
    )


def _sobol_variances(cell: Cell) -> dict[str, float]:
    rng = np.random.default_rng(1)

    def estimate() -> tuple[np.ndarray, ...]:
        gammas = np.maximum(peers.sobol_gammas(cell.alpha(), cell.draws, rng), peers.TINY)
        points = gammas / gammas.sum(axis=1, keepdims=True)
        wins = points == points.max(axis=1, keepdims=True)
        entropy = special.entr(points).sum(axis=1, keepdims=True)
        return tuple(x.mean(axis=2) for x in (points, entropy, wins / wins.sum(1, keepdims=True)))

    return _by_statistic(
        cell, tuple(zip(*(estimate() for _ in range(_SOBOL_REPEATS)), strict=True))
    )
