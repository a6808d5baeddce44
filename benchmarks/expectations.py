"""The speed of a user's own statistic, and of a user's own `jit` without dirwrap's options.

Target: an entropy written through `dirichlet_expectation` has 70% of the built-in score's speed.
"""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr

import dirwrap
from benchmarks.cells import Cell
from benchmarks.sampler import Entrant, operation
from benchmarks.timing import Record, race

# The usual ways to write an entropy, and whether each reads the draw's logarithm.
_ENTROPIES = {
    "entr": (lambda x: entr(x).sum(), False),
    "x log x": (lambda x: -jnp.sum(x * jnp.log(x + 1e-30)), False),
    "log_space": (lambda logs: -jnp.sum(jnp.exp(logs) * logs), True),
}


def written(way: str, draws: int) -> Callable:
    """The expected entropy as a user would write it, as a function of a key and α."""
    function, log_space = _ENTROPIES[way]
    return lambda key, alpha: dirwrap.dirichlet_expectation(
        key, function, alpha, draws, log_space=log_space
    )


def gradient(function: Callable) -> Callable:
    return lambda key, alpha: jax.grad(lambda a: jnp.square(function(key, a)).sum())(alpha)


def _runner(function: Callable, cell: Cell, options: dict | None) -> Callable[[], object]:
    jitted = jax.jit(function, compiler_options=options)
    arguments = jax.random.key(0), jnp.asarray(cell.alpha())
    return lambda: jax.block_until_ready(jitted(*arguments))


def own_entropy(cell: Cell) -> Iterator[Record]:
    """Time a user's own entropy against the built-in score, on the same draws."""

    def built_in(key: jax.Array, alpha: jax.Array) -> jax.Array:
        scores = dirwrap.dirichlet_scores(key, alpha, cell.draws, implementation="xla")
        return scores.expected_entropy

    values = {"built-in": built_in} | {way: written(way, cell.draws) for way in _ENTROPIES}
    gradients = {name: gradient(values[name]) for name in ("built-in", "entr")}
    for kind, functions in ("value", values), ("value and gradient", gradients):
        runs = {name: _runner(f, cell, dirwrap.COMPILER_OPTIONS) for name, f in functions.items()}
        expected = runs["built-in"]()
        for call in runs.values():
            np.testing.assert_allclose(call(), expected, atol=1e-3 * np.abs(expected).max())
        times = race(runs, rounds=10, num_ours=len(runs))
        for way in list(times)[1:]:
            yield {
                "case": f"{kind}, {way}, {cell.classes} classes",
                "over_built_in": times["built-in"] / times[way],
            }


def wide_vectors(cell: Cell) -> Record:
    """The speed of a user's `jit` with `COMPILER_OPTIONS`, over that without."""
    design = "independent" if cell.operation == "draws" else "lattice"
    timed = functools.partial(_runner, operation(cell, Entrant("xla", design)), cell)
    times = race({"plain": timed(None), "wide": timed(dirwrap.COMPILER_OPTIONS)}, rounds=10)
    return {"case": cell.operation, "options_over_plain": times["plain"] / times["wide"]}


def run(*, quick: bool, scale: float) -> list[Record]:
    def sized(name: str, classes: int) -> Cell:
        return Cell(name, max(int(2000 * scale) // classes, 1), 1000, classes)

    return [
        *(one for c in ((10,) if quick else (2, 10, 100)) for one in own_entropy(sized("", c))),
        *(wide_vectors(sized(name, 10)) for name in ("draws", "mean", "gradient")),
    ]
