"""Other libraries' samplers, each written in the ways that suit it best.

The comparison favours them. Their floor is the cheapest possible, a maximum with the smallest
normal float32. Without a floor they may underflow to NaN at a small α, which is not held against
them. None has to join or transpose its draws, or to share a vote among tied classes.
"""

import functools
import importlib.util
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special
from scipy.stats import qmc

import dirwrap
from benchmarks.cells import Cell

# A run returns one result for each piece of the rows.
Runs = dict[str, Callable[[], list]]
TINY = float(np.finfo(np.float32).tiny)
_CPU_BLOCK = 2**17  # components that stay in the cache
_SOBOL_BITS = 30
# Orders of the axes: r for rows, c for classes and d for draws.
_LAYOUTS = ("rcd", "cdr", "drc")


def installed(on_gpu: bool) -> dict[str, bool]:
    """The peers on this kind of device, and whether each can run."""
    own = ("cupy",) if on_gpu else ("numpy", "scipy", "mkl_random")
    names = ("jax", "tensorflow_probability", "torch", *own)
    found = {name: importlib.util.find_spec(name) is not None for name in names}
    if on_gpu and found["torch"]:
        found["torch"] = importlib.import_module("torch").cuda.is_available()
    return found | {"jax_approximate": "method" in inspect.signature(jax.random.gamma).parameters}


def runs(cell: Cell, on_gpu: bool) -> Runs:
    """Every idiom of every peer, named `peer idiom`."""
    differentiable = {
        "jax": functools.partial(_on_jax, "dirichlet", _jax_dirichlet),
        "jax_approximate": functools.partial(_on_jax, "gamma", _jax_approximate),
        "tensorflow_probability": functools.partial(_on_jax, "dirichlet", _tfp_dirichlet),
        "torch": _torch,
    }
    others = {"numpy": _numpy, "scipy": _scipy, "mkl_random": _mkl, "cupy": _cupy}
    builders = differentiable if cell.operation == "gradient" else differentiable | others
    return {
        f"{name} {idiom}": run
        for name, found in installed(on_gpu).items()
        if found and name in builders
        for idiom, run in builders[name](cell, on_gpu).items()
    }


def _finish(xp: Any, cell: Cell, gammas: Any, layout: str, *, normalised: bool = False) -> Any:
    """From gamma variates to the cell's result. `xp` is NumPy, or a library like it.

    Draws keep their layout. Averages are a tuple of views, each with the rows first.
    """
    classes, draws = layout.index("c"), layout.index("d")
    if normalised:
        points = gammas
    else:
        if cell.floored:
            gammas = xp.clip(gammas, TINY, None)
        inverse = 1 / gammas.sum(axis=classes, keepdims=True)
        if cell.operation == "mean" and xp is np:
            rest = layout.replace("c", "")
            total = np.einsum(f"{layout},{rest}->rc", gammas, inverse.squeeze(classes))
            return (total / gammas.shape[draws],)
        points = gammas * inverse
    if cell.operation in ("draws", "beta"):
        return points
    if cell.operation == "entropy":
        return (
            -(points * xp.log(points + TINY)).mean(axis=draws, keepdims=True).sum(axis=classes),
        )

    def rows_first(averaged: Any) -> Any:
        averaged = averaged.squeeze(draws)
        return averaged.T if layout[0] == "c" else averaged

    mean = rows_first(points.mean(axis=draws, keepdims=True))
    if cell.operation != "scores":
        return (mean,)
    votes = (points == xp.amax(points, axis=classes, keepdims=True)).sum(axis=draws, keepdims=True)
    entropy = -(mean * xp.log(mean + TINY)).sum(axis=-1)
    return mean, entropy, 1 - xp.amax(rows_first(votes), axis=-1) / points.shape[draws]


def _spread(xp: Any, cell: Cell, alpha: Any, layout: str) -> Any:
    """A view of `[rows, classes]` with an axis of draws, in that layout."""
    return xp.einsum(f"drc->{layout}", xp.broadcast_to(alpha, (cell.draws, *alpha.shape)))


def _in_blocks(
    cell: Cell, run: Callable[[Any], object], convert: Callable = np.asarray
) -> Callable[[], list]:
    count = min(cell.rows, cell.components // _CPU_BLOCK + 1)
    blocks = [convert(block) for block in np.array_split(cell.alpha(), count)]

    def run_all() -> list:
        with np.errstate(all="ignore"):
            return [run(block) for block in blocks]

    return run_all


def _by_rows(cell: Cell, draw: Callable[[np.ndarray, int], np.ndarray]) -> Callable[[], list]:
    rows = np.float64(cell.alpha())
    return lambda: [_finish(np, cell, draw(row, cell.draws), "dc", normalised=True) for row in rows]


def _numpy(cell: Cell, on_gpu: bool) -> Runs:
    rng = np.random.Generator(np.random.SFC64(0))

    def gamma(layout: str, alpha: np.ndarray) -> object:
        return _finish(
            np, cell, rng.standard_gamma(_spread(np, cell, alpha, layout), dtype=np.float32), layout
        )

    found = {f"gamma {one}": _in_blocks(cell, functools.partial(gamma, one)) for one in _LAYOUTS}
    if cell.operation == "beta":
        found["beta"] = _in_blocks(
            cell, lambda x: rng.beta(x[:, :1], x[:, 1:], (len(x), cell.draws))
        )
    # NumPy's own Dirichlet sampler has no floor, but it is timed in the floored cells too.
    return found | {"dirichlet": _by_rows(cell, rng.dirichlet)}


def sobol_gammas(alpha: np.ndarray, draws: int, rng: np.random.Generator) -> np.ndarray:
    """Gamma variates from scrambled Sobol points, `[rows, classes, draws]`.

    Their number is rounded up to the power of two that they need. Scrambling is slow, so the rows
    share one set of points, and each shifts its digits.
    """
    engine = qmc.Sobol(alpha.shape[1], bits=_SOBOL_BITS, seed=rng)
    points = np.uint32(engine.random_base2(math.ceil(math.log2(draws))).T * 2**_SOBOL_BITS)
    shifts = rng.integers(2**_SOBOL_BITS, size=(*alpha.shape, 1), dtype=np.uint32)
    return special.gammaincinv(alpha[..., None], ((points ^ shifts) + 0.5) / 2**_SOBOL_BITS)


def _scipy(cell: Cell, on_gpu: bool) -> Runs:
    if not (_has_time_for_slow_peers(cell) or cell.group in ("errors", "curve")):
        return {}
    rng = np.random.default_rng(0)

    def run(alpha: np.ndarray) -> object:
        return _finish(np, cell, sobol_gammas(alpha, cell.draws, rng), "rcd")

    return {"sobol": _in_blocks(cell, run)}


def _has_time_for_slow_peers(cell: Cell) -> bool:
    """Whether this is one of the few cells in which a CPU times the slowest peers too."""
    return (cell.draws, cell.classes) == (1000, 10) and cell.components < 2e6


def _mkl(cell: Cell, on_gpu: bool) -> Runs:
    import mkl_random

    rng = mkl_random.RandomState(0, brng="SFMT19937")

    # MKL uses its vectorised code only when a call has a single α.
    def gamma(alpha: np.ndarray) -> object:
        drawn = np.array(
            [rng.standard_gamma(one, cell.draws) for one in alpha.ravel().tolist()], np.float32
        )
        return _finish(np, cell, drawn.reshape(*alpha.shape, -1), "rcd")

    def beta(alpha: np.ndarray) -> object:
        return [rng.beta(a, b, cell.draws) for a, b in alpha.tolist()]

    found = {"gamma": _in_blocks(cell, gamma)}
    return found | {"beta": _in_blocks(cell, beta)} if cell.operation == "beta" else found


def _torch(cell: Cell, on_gpu: bool) -> Runs:
    import torch

    def gamma(finish: Callable, alpha: Any) -> Any:
        return finish(torch._standard_gamma(_spread(torch, cell, alpha, "rcd")))

    def dirichlet(alpha: Any) -> Any:
        drawn = torch.distributions.Dirichlet(alpha, validate_args=False).rsample((cell.draws,))
        return _finish(torch, cell, drawn, "drc", normalised=True)

    def run(sample: Callable, alpha: Any) -> object:
        if cell.operation == "gradient":
            alpha = alpha.detach().requires_grad_()
            result = torch.autograd.grad(sample(alpha)[0].square().sum(), alpha)
        else:
            result = sample(alpha)
        if on_gpu:
            torch.cuda.synchronize()
        return result

    eager = functools.partial(_finish, torch, cell, layout="rcd")
    idioms = {"dirichlet": dirichlet, "gamma": functools.partial(gamma, eager)}
    if on_gpu:
        # Its gamma variates come with the floor.
        compiled = _compile_torch(cell._replace(regime="", floored=False))
        idioms["compiled"] = functools.partial(gamma, compiled)
        alpha = torch.as_tensor(cell.alpha(), device="cuda")
        return {name: lambda f=sample: [run(f, alpha)] for name, sample in idioms.items()}
    return {
        name: _in_blocks(cell, functools.partial(run, sample), torch.as_tensor)
        for name, sample in idioms.items()
    }


@functools.cache
def _compile_torch(cell: Cell) -> Callable:
    """Everything after the variates, fused by `torch.compile`."""
    import torch

    # Each cell compiles the same function anew, and past the limit PyTorch would run it eagerly.
    torch._dynamo.config.recompile_limit = torch._dynamo.config.accumulated_recompile_limit
    return torch.compile(lambda x: _finish(torch, cell, x, "rcd"), dynamic=False, fullgraph=True)


def _cupy(cell: Cell, on_gpu: bool) -> Runs:
    import cupy

    alpha = _spread(cupy, cell, cupy.asarray(cell.alpha()), "rcd")

    def reduction(inputs: str, term: str, result: str) -> Callable:
        return cupy.ReductionKernel(inputs, "float32 y", term, "a + b", f"y = {result}", "0")

    # These floor, normalise and average the variates with no array of the same size between.
    floored = f"max(x, {TINY}f)"
    invert = reduction("float32 x", floored, "1 / a")
    average = reduction("float32 x, float32 inverse", f"{floored} * inverse", f"a / {cell.draws}")
    normalise = cupy.ElementwiseKernel(
        "float32 x, float32 inverse", "float32 y", f"y = {floored} * inverse"
    )

    def fused(gammas: Any) -> Any:
        inverse = invert(gammas, axis=1, keepdims=True)
        if cell.operation == "mean":
            return (average(gammas, inverse, axis=2),)
        return _finish(cupy, cell, normalise(gammas, inverse), "rcd", normalised=True)

    def run(finish: Callable) -> list:
        result = finish(cupy.random.standard_gamma(alpha, alpha.shape, cupy.float32))
        cupy.cuda.Device().synchronize()
        return [result]

    plain = functools.partial(_finish, cupy, cell, layout="rcd")
    return {"gamma": functools.partial(run, plain), "fused": functools.partial(run, fused)}


def _jax_dirichlet(cell: Cell, key: jax.Array, alpha: jax.Array) -> Any:
    drawn = jax.random.dirichlet(key, alpha, (cell.draws, cell.rows))
    return _finish(jnp, cell, drawn, "drc", normalised=True)


def _jax_approximate(cell: Cell, key: jax.Array, alpha: jax.Array) -> Any:
    shape = (*alpha.shape, cell.draws)
    gammas = jax.random.gamma(key, alpha[..., None], shape, method="approximate")
    return _finish(jnp, cell._replace(floored=True), gammas, "rcd")


def _tfp_dirichlet(cell: Cell, key: jax.Array, alpha: jax.Array) -> Any:
    from tensorflow_probability.substrates.jax import distributions

    with jax.numpy_rank_promotion("allow"):
        drawn = distributions.Dirichlet(alpha).sample(cell.draws, seed=key)
    return _finish(jnp, cell, drawn, "drc", normalised=True)


def _on_jax(idiom: str, sample: Callable, cell: Cell, on_gpu: bool) -> Runs:
    is_plotted = cell.group == "curve" and sample is _jax_dirichlet
    if not (on_gpu or is_plotted or _has_time_for_slow_peers(cell)):
        return {}
    key, alpha = jax.random.key(0), jnp.asarray(cell.alpha())
    compiled = _compile_jax(sample, cell._replace(regime="", floored=False, group=""))
    return {idiom: lambda: [jax.block_until_ready(compiled(key, alpha))]}


@functools.cache
def _compile_jax(sample: Callable, cell: Cell) -> Callable:
    function = functools.partial(sample, cell)
    if cell.operation == "gradient":
        function = differentiated(lambda key, alpha: sample(cell, key, alpha)[0])
    alpha = jax.ShapeDtypeStruct((cell.rows, cell.classes), jnp.float32)
    # They get the wide vectors that dirwrap asks for.
    jitted = jax.jit(function, compiler_options=dirwrap.COMPILER_OPTIONS)
    return jitted.lower(jax.random.key(0), alpha).compile()


def differentiated(mean: Callable) -> Callable:
    """The gradient in α of a loss on the mean. It needs the mean's value too."""
    return lambda key, alpha: (jax.grad(lambda a: jnp.square(mean(key, a)).sum())(alpha),)
