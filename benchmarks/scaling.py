"""How the samplers use a second core, how much memory they take, and how long they compile.

Targets: two cores are 1.7 times as fast as one, a first call takes under 2 s, and a call adds under
300 MB of memory.
"""

import resource
import statistics
import sys

from benchmarks.timing import Record, in_child, race, seconds

OWN_GRADIENT = "gradient of a user's entropy"


def run(*, quick: bool, scale: float) -> list[Record]:
    rows = max(int(scale * (100 if quick else 1000)), 1)
    return [
        *second_core(6 * rows, turns=1 if quick else 3),
        *(
            {"case": f"{name}, {10 * rows:,} × {draws:,} × 100"}
            | in_child("scaling.memory", name=name, rows=10 * rows, draws=draws)
            for name in ("mean", "scores", "gradient", OWN_GRADIENT)
            for draws in ((1000,) if quick else (100, 1000))
        ),
        *in_child("scaling.first_calls", cores=1, classes=(10,) if quick else (2, 10, 100, 1000)),
    ]


def second_core(rows: int, turns: int) -> list[Record]:
    """Two cores as one device, which is the default, and as a mesh of two devices."""
    names = ("draws", "mean", "gradient")
    times = [
        [
            in_child("scaling.warm_seconds", cores=cores, names=names, rows=rows, devices=devices)
            for cores, devices in ((1, 1), (2, 1), (2, 2))
        ]
        for _ in range(turns)
    ]
    return [
        {
            "case": f"{name}, {rows:,} × 1,000 × 10",
            "two_cores_over_one": statistics.median(one[name] / two[name] for one, two, _ in times),
            "as_two_devices": statistics.median(one[name] / two[name] for one, _, two in times),
        }
        for name in names
    ]


def _prepare(name: str, rows: int, draws: int, classes: int, implementation: str | None = None):
    # Imported only once the child has its cores.
    import jax

    import dirwrap
    from benchmarks import expectations
    from benchmarks.cells import Cell
    from benchmarks.sampler import Entrant, operation

    cell = Cell(name, rows, draws, classes)
    arguments = jax.random.key(0), jax.numpy.asarray(cell.alpha())
    if name == OWN_GRADIENT:
        function = expectations.gradient(expectations.written("entr", draws))
    else:
        design = "independent" if name == "draws" else "lattice"
        function = operation(cell, Entrant(implementation, design))
    if "gradient" in name:
        function = jax.jit(function, compiler_options=dirwrap.COMPILER_OPTIONS)
    return lambda: jax.block_until_ready(function(*arguments))


def warm_seconds(names: tuple[str, ...], rows: int, devices: int) -> dict[str, float]:
    import jax

    jax.config.update("jax_num_cpu_devices", devices)
    jax.set_mesh(jax.make_mesh((devices,), ("rows",), (jax.sharding.AxisType.Auto,)))
    return race({name: _prepare(name, rows, 1000, 10) for name in names}, rounds=5)


def first_calls(classes: tuple[int, ...]) -> list[Record]:
    """The whole of a small first call, with tracing. The gradient is inside a caller's `jit`."""
    _prepare("draws", 1, 1, 2)()  # starts JAX
    cases = [(name, None, 16) for name in ("draws", "mean", "scores", "gradient")]
    return [
        {
            "case": f"{name}, {rows} × 1,000 × {count:,}" + f", {chosen}" * bool(chosen),
            "first_call_s": seconds(_prepare(name, rows, 1000, count, chosen)),
        }
        # Another number of rows keeps the last case from reusing a trace.
        for name, chosen, rows in (*cases, ("gradient", "xla", 15))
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
