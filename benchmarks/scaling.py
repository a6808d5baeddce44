"""How the samplers use a second core, how much memory they take, and how long they compile."""

import resource
import statistics
import sys

from benchmarks.timing import Record, in_child, race, seconds


def run(*, quick: bool, scale: float) -> list[Record]:
    rows = max(int(scale * (100 if quick else 1000)), 1)
    return [
        *(
            _second_core(name, 5 * rows, turns=1 if quick else 3)
            for name in ("draws", "mean", "gradient")
        ),
        *(
            {"case": f"{name}, {10 * rows:,} × {draws:,} × 100"}
            | in_child("scaling.memory", name=name, rows=10 * rows, draws=draws)
            for name in ("mean", "scores", "gradient")
            for draws in ((1000,) if quick else (100, 1000))
        ),
        *in_child("scaling.first_calls", cores=1, classes=(10,) if quick else (2, 10, 100, 1000)),
    ]


def _second_core(name: str, rows: int, turns: int) -> Record:
    ratios = []
    for _ in range(turns):
        one, two = (in_child("scaling.warm_seconds", cores=n, name=name, rows=rows) for n in (1, 2))
        ratios.append(one / two)
    return {
        "case": f"{name}, {rows:,} × 1,000 × 10",
        "two_cores_over_one": statistics.median(ratios),
    }


def _prepare(name: str, rows: int, draws: int, classes: int):
    # Imported only once the child has its cores.
    import jax

    import dirwrap
    from benchmarks.cells import Cell
    from benchmarks.sampler import Entrant, operation

    cell = Cell(name, rows, draws, classes)
    arguments = jax.random.key(0), jax.numpy.asarray(cell.alpha())
    function = operation(cell, Entrant(None, "independent" if name == "draws" else "lattice"))
    if name == "gradient":
        function = jax.jit(function, compiler_options=dirwrap.COMPILER_OPTIONS)
    return lambda: jax.block_until_ready(function(*arguments))


def warm_seconds(name: str, rows: int) -> float:
    return race({name: _prepare(name, rows, 1000, 10)}, rounds=5)[name]


def first_calls(classes: tuple[int, ...]) -> list[Record]:
    """The whole of a small first call, with tracing. The gradient is inside a caller's `jit`."""
    _prepare("draws", 1, 1, 2)()  # starts JAX
    return [
        {
            "case": f"{name}, 16 × 1,000 × {count:,}",
            "first_call_s": seconds(_prepare(name, 16, 1000, count)),
        }
        for name in ("draws", "mean", "scores", "gradient")
        for count in classes
    ]


def memory(name: str, rows: int, draws: int) -> Record:
    """The rise in the process's peak memory over a first call, the compiler's included."""
    call = _prepare(name, rows, draws, 100)
    before = peak_mb()
    call()
    return {"added_mb": peak_mb() - before}


def peak_mb() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
