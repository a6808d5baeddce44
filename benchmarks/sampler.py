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
    }
    mean = functools.partial(dirwrap.dirichlet_mean, implementation=implementation, **options)
    return {
        "draws": functools.partial(dirwrap.sample_dirichlet, **options),
        "mean": mean,
        "scores": functools.partial(
            dirwrap.dirichlet_scores, implementation=implementation, **options
        ),
        "gradient": peers.differentiated(mean),
        "beta": lambda key, alpha: dirwrap.sample_beta(key, *alpha.T, cell.draws),
    }[cell.operation]


@functools.cache
def _compile(cell: Cell, implementation: str | None) -> tuple[Any, float]:
    """With the options that a direct call adds by itself."""
    function = jax.jit(operation(cell, implementation), compiler_options=dirwrap.COMPILER_OPTIONS)
    key, alpha = jax.random.key(0), jax.ShapeDtypeStruct((cell.rows, cell.classes), jnp.float32)
    start = time.perf_counter()
    return function.lower(key, alpha).compile(), time.perf_counter() - start


def measure(cell: Cell, implementation: str | None) -> Record:
    compiled, compile_seconds = _compile(cell._replace(regime=""), implementation)
    key, alpha = jax.random.key(0), jnp.asarray(cell.alpha())
    runs = {"dirwrap": lambda: jax.block_until_ready(compiled(key, alpha))}
    on_gpu = jax.default_backend() == "gpu"
    rounds, heats = (4, 1) if cell.components > 10**7 and not on_gpu else (8, 2)
    times = race(runs | peers.runs(cell, on_gpu), rounds=rounds, heats=heats)
    rates = {name: cell.components / taken for name, taken in times.items()}
    ours, memory = rates.pop("dirwrap"), compiled.memory_analysis()
    best = max(rates, key=rates.__getitem__, default=None)
    return cell._asdict() | {
        "implementation": implementation or "xla",
        "components_per_s": ours,
        "samples_per_s": ours / cell.classes,
        "compile_s": compile_seconds,
        "peak_mb": (memory.temp_size_in_bytes + memory.output_size_in_bytes) / 1e6,
        "peer": best,
        "ratio": ours / rates[best] if best else None,
        "peers": rates,
    }


def ceilings() -> Record:
    """Components a second if they cost only their 64 random bits, or only their 4 stored bytes."""
    on_cpu = jax.default_backend() == "cpu"
    length, steps = (2**14, 256) if on_cpu else (2**24, 16)

    @functools.partial(jax.jit, compiler_options=dirwrap.COMPILER_OPTIONS)
    def hash_only(seed: jax.Array) -> jax.Array:
        # JAX's own Threefry does not fuse on a CPU, and would be a ceiling far too low.
        from dirwrap.sampling.bits import threefry

        def step(index: jax.Array, words: jax.Array) -> jax.Array:
            return jnp.bitwise_xor(*threefry((seed, seed), words, index))

        return jax.lax.fori_loop(
            jnp.uint32(0), jnp.uint32(steps), step, jnp.arange(length, dtype=jnp.uint32)
        )

    fill = jax.jit(lambda value: jnp.full(10**8, value, jnp.float32))
    runs = {
        "bits": lambda: hash_only(np.uint32(1)).block_until_ready(),
        "memory": lambda: fill(1.0).block_until_ready(),
    }
    times = race(runs, rounds=6)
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
    kernel = (
        "mosaic_gpu" if float(getattr(jax.devices()[0], "compute_capability", 0)) >= 9 else None
    )
    records = []
    for cell in cells(components=int(scale * (10**8 if on_gpu else 10**6)), quick=quick):
        names = ["sticks" if cell.group == "many classes" and not on_gpu else None]
        names += [kernel] * bool(kernel and cell.operation not in ("draws", "beta"))
        for name in names:
            record = measure(cell, name)
            shares = {
                f"of_{kind}": record["components_per_s"] / rate for kind, rate in limits.items()
            }
            records.append(record | shares | {"missing_peers": missing})
    return records
