"""dirwrap's samplers against their peers, cell by cell."""

import functools
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import dirwrap
from benchmarks import peers
from benchmarks.cells import Cell, cells
from benchmarks.timing import Record, race


def operation(cell: Cell, implementation: str | None = None) -> Callable:
    """The cell's function of a key and α."""
    options = {
        "num_samples": cell.draws,
        "log_floor": dirwrap.PAPER_LOG_FLOOR if cell.floored else None,
        "implementation": implementation,
    }
    mean = functools.partial(dirwrap.dirichlet_mean, **options)
    return {
        "draws": functools.partial(dirwrap.sample_dirichlet, **options),
        "mean": mean,
        "scores": functools.partial(dirwrap.dirichlet_scores, **options),
        "gradient": peers.differentiated(mean),
        "beta": lambda key, alpha: dirwrap.sample_beta(
            key, *alpha.T, cell.draws, implementation=implementation
        ),
    }[cell.operation]


@functools.cache
def _compile(cell: Cell, implementation: str | None) -> tuple[Any, float]:
    """With the options that a direct call adds by itself."""
    function = jax.jit(operation(cell, implementation), compiler_options=dirwrap.COMPILER_OPTIONS)
    key, alpha = jax.random.key(0), jax.ShapeDtypeStruct((cell.rows, cell.classes), jnp.float32)
    start = time.perf_counter()
    return function.lower(key, alpha).compile(), time.perf_counter() - start


def measure(cell: Cell, implementations: list[str]) -> list[Record]:
    """A record for each of these back ends, from one race with the peers."""
    key, alpha = jax.random.key(0), jnp.asarray(cell.alpha())
    built = {name: _compile(cell._replace(regime=""), name) for name in implementations}
    runs = {
        name: lambda compiled=compiled: jax.block_until_ready(compiled(key, alpha))
        for name, (compiled, _) in built.items()
    }
    on_gpu = jax.default_backend() == "gpu"
    rounds, heats = (8, 1) if on_gpu else (4, 1) if cell.components > 10**7 else (8, 2)
    everyone = runs | peers.runs(cell, on_gpu)
    times = race(everyone, rounds=rounds, heats=heats, num_ours=len(runs), rehearse=on_gpu)
    rates = {name: cell.components / taken for name, taken in times.items()}
    ours = {name: rates.pop(name) for name in runs}
    best = max(rates, key=rates.__getitem__, default=None)

    def record(name: str) -> Record:
        compiled, compile_seconds = built[name]
        memory = compiled.memory_analysis()
        return cell._asdict() | {
            "implementation": name,
            "components_per_s": ours[name],
            "samples_per_s": ours[name] / cell.classes,
            "compile_s": compile_seconds,
            "peak_mb": (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6,
            "peer": best,
            "ratio": ours[name] / rates[best] if best else None,
            "peers": rates,
        }

    return [record(name) for name in implementations]


def ceilings() -> Record:
    """Components a second if they cost only their 64 random bits, or only their 4 stored bytes."""
    on_cpu = jax.default_backend() == "cpu"
    length, steps = (2**14, 256) if on_cpu else (2**24, 16)

    @functools.partial(jax.jit, compiler_options=dirwrap.COMPILER_OPTIONS)
    def hash_only(seed: jax.Array) -> jax.Array:
        # JAX's own Threefry does not fuse on a CPU, and would be a ceiling far too low.
        from dirwrap.sampling.bits import philox

        def step(index: jax.Array, words: jax.Array) -> jax.Array:
            return jnp.bitwise_xor(*philox((seed, seed), words, index))

        return jax.lax.fori_loop(
            jnp.uint32(0), jnp.uint32(steps), step, jnp.arange(length, dtype=jnp.uint32)
        )

    fill = jax.jit(lambda value: jnp.full(10**8, value, jnp.float32))
    runs = {
        "bits": lambda: hash_only(np.uint32(1)).block_until_ready(),
        "memory": lambda: fill(1.0).block_until_ready(),
    }
    times = race(runs, rounds=6, rehearse=not on_cpu)
    return {"bits": length * steps / times["bits"], "memory": 10**8 / times["memory"]}


def run(*, quick: bool, scale: float) -> list[Record]:
    on_gpu = jax.default_backend() == "gpu"
    missing = [name for name, found in peers.installed(on_gpu).items() if not found]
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
        portable = "sticks" if cell.group == "many classes" and not on_gpu else "xla"
        for record in measure(cell, ["mosaic_gpu"] * has_kernel + [portable]):
            shares = {
                f"of_{kind}": record["components_per_s"] / rate for kind, rate in limits.items()
            }
            records.append(record | shares | {"missing_peers": missing})
    return records
