"""The speed of dirwrap's samplers against their peers, cell by cell.

Targets, over the fastest peer on a CPU: 7 times for independent draws and never under 4, 10 for the
lattice's mean, 4 with one draw for each α, 3 for 100 million stored components, and 50 for many
classes. The gradient's is 20 times PyTorch. On an H100 they are 5 times on the lattice, 3.5 for
independent draws, and 250 G components/s for the floored mean.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import dirwrap
from benchmarks import checks, peers
from benchmarks.cells import Cell, cells
from benchmarks.timing import Record, race
from dirwrap.sampling import bits

DESIGNS = ("lattice", "independent")


class Entrant(NamedTuple):
    """One way to call dirwrap. `None` is the automatic choice of back end."""

    implementation: str | None
    design: str


def operation(cell: Cell, entrant: Entrant) -> Callable:
    """The cell's function of a key and α."""
    floor = dirwrap.PAPER_LOG_FLOOR if cell.floored else None
    options = entrant._asdict() | {"num_samples": cell.draws}
    mean = functools.partial(dirwrap.dirichlet_mean, log_floor=floor, **options)
    scores = functools.partial(dirwrap.dirichlet_scores, log_floor=floor, **options)
    return {
        "draws": functools.partial(dirwrap.sample_dirichlet, log_floor=floor, **options),
        "mean": lambda key, alpha: (mean(key, alpha),),
        "scores": lambda key, alpha: scores(key, alpha)[:3],
        "entropy": lambda key, alpha: (scores(key, alpha).expected_entropy,),
        "gradient": peers.differentiated(mean),
        "beta": lambda key, alpha: dirwrap.sample_beta(key, *alpha.T, **options),
    }[cell.operation]


@functools.cache
def _compile(cell: Cell, entrant: Entrant) -> tuple[Any, float]:
    """Compile with the options that a direct call uses. Also returns the seconds taken."""
    function = jax.jit(operation(cell, entrant), compiler_options=dirwrap.COMPILER_OPTIONS)
    key, alpha = jax.random.key(0), jax.ShapeDtypeStruct((cell.rows, cell.classes), jnp.float32)
    start = time.perf_counter()
    return function.lower(key, alpha).compile(), time.perf_counter() - start


def measure(cell: Cell, entrants: list[Entrant]) -> list[Record]:
    """A record for each entrant, from one race with the peers."""
    key, alpha = jax.random.key(0), jnp.asarray(cell.alpha())
    built = {entrant: _compile(cell._replace(regime=""), entrant) for entrant in entrants}
    runs = {
        entrant: lambda compiled=compiled: jax.block_until_ready(compiled(key, alpha))
        for entrant, (compiled, _) in built.items()
    }
    on_gpu = jax.default_backend() == "gpu"
    rounds, heats = (8, 1) if on_gpu else (4, 1) if cell.components > 10**7 else (8, 2)
    everyone = runs | peers.runs(cell, on_gpu)
    short = math.inf if on_gpu else 0.1
    times = race(everyone, rounds=rounds, heats=heats, num_ours=len(runs), rehearse_up_to=short)
    rates = {name: cell.components / taken for name, taken in times.items()}
    ours = {entrant: rates.pop(entrant) for entrant in runs}
    best = max(rates, key=rates.__getitem__, default=None)
    torch = [rate for name, rate in rates.items() if name.startswith("torch")]

    def record(entrant: Entrant) -> Record:
        compiled, compile_seconds = built[entrant]
        memory = compiled.memory_analysis()
        return cell._asdict() | {
            "implementation": entrant.implementation or "automatic",
            "design": entrant.design,
            "components_per_s": ours[entrant],
            "samples_per_s": ours[entrant] / cell.classes,
            "compile_s": compile_seconds,
            "peak_mb": (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6,
            "peer": best,
            "ratio": ours[entrant] / rates[best] if best else None,
            "over_torch": ours[entrant] / max(torch) if torch else None,
            "peers": rates,
        }

    return [record(entrant) for entrant in entrants]


def check_everyone(name: str, on_gpu: bool) -> list[str]:
    """Raise unless dirwrap and all the peers get this operation right. Returns their names."""
    cell = checks.cell(name)
    results = {peer: run() for peer, run in peers.runs(cell, on_gpu).items()}
    compiled, _ = _compile(cell, Entrant(None, "lattice"))
    results["dirwrap"] = [compiled(jax.random.key(0), cell.alpha())]
    checks.require_right(name, results)
    return list(results)


def ceilings() -> Record:
    """The components a second that hashing alone, and writing to new memory alone, would allow."""
    on_cpu = jax.default_backend() == "cpu"
    length, steps = (2**14, 256) if on_cpu else (2**24, 16)

    @functools.partial(jax.jit, compiler_options=dirwrap.COMPILER_OPTIONS)
    def hash_only(seed: jax.Array) -> jax.Array:
        def step(index: jax.Array, words: jax.Array) -> jax.Array:
            return jnp.bitwise_xor(*bits.philox((seed, seed), words, index))

        return jax.lax.fori_loop(
            jnp.uint32(0), jnp.uint32(steps), step, jnp.arange(length, dtype=jnp.uint32)
        )

    fill = jax.jit(lambda value: jnp.full(10**8, value, jnp.float32))
    runs = {
        "bits": lambda: hash_only(np.uint32(1)).block_until_ready(),
        "memory": lambda: fill(1.0).block_until_ready(),
    }
    times = race(runs, rounds=6, rehearse_up_to=0 if on_cpu else math.inf)
    return {"bits": length * steps / times["bits"], "memory": 10**8 / times["memory"]}


def run(*, quick: bool, scale: float) -> list[Record]:
    on_gpu = jax.default_backend() == "gpu"
    missing = [name for name, found in peers.installed(on_gpu).items() if not found]
    for name in checks.OPERATIONS:
        check_everyone(name, on_gpu)
    limits = ceilings()
    print(f"Missing peers: {', '.join(missing) or 'none'}.")
    print(
        "Ceilings, M components/s: random bits {:.0f}, new memory {:.0f}.".format(
            *(rate / 1e6 for rate in limits.values())
        )
    )
    has_kernel = on_gpu and float(jax.devices()[0].compute_capability) >= 9
    records = []
    for cell in cells(components=int(scale * (10**8 if on_gpu else 10**6)), quick=quick):
        # Only the cell of many classes may use sticks. The others time one variate for every class.
        names = [None] if cell.group == "many classes" else ["mosaic_gpu"] * has_kernel + ["xla"]
        designs = DESIGNS if cell.draws > 1 else ("independent",)
        for record in measure(cell, [Entrant(name, one) for name in names for one in designs]):
            shares = {
                f"of_{kind}": record["components_per_s"] / rate for kind, rate in limits.items()
            }
            records.append(record | shares | {"missing_peers": missing})
    return records
