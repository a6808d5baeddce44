"""The choice among the back ends."""

import functools
import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Literal, TypeVar, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.backend import get_default_device
from jax.typing import ArrayLike

from dirwrap._jit import outside_trace
from dirwrap._mesh import traced_mesh
from dirwrap.sampling.backends import sticks
from dirwrap.sampling.backends.sharding import over_devices
from dirwrap.sampling.backends.xla_tile import any_across_vmap, in_branch
from dirwrap.sampling.request import Request
from dirwrap.sampling.simplex import Field
from dirwrap.sampling.statistics import Summand, Terms

T = TypeVar("T")

Implementation = Literal["xla", "sticks", "mosaic_gpu", "mosaic_tpu"]
StoringImplementation = Literal["xla", "mosaic_gpu"]

# Each has a function `totals`, and those that can store their draws have `draws` too.
_MODULES = {"xla": "xla", "sticks": "sticks", "mosaic_gpu": "gpu", "mosaic_tpu": "tpu"}
_HOPPER = 9.0  # the CUDA compute capability of an H100
# Pallas is experimental, and each release has changed it. The GPU kernel cannot be built before
# the first of these releases, and is not chosen automatically after the second.
_OLDEST_GPU_JAX, _NEWEST_CHECKED_JAX = (0, 10), (0, 12)
_MOST_AUTOMATIC_CLASSES = 2048  # beyond this the kernel's coefficients spill, and XLA catches up


def check(implementation: Implementation | None, *, stored: bool) -> None:
    """Raise an error if the named back end is unknown, or cannot run on the default device."""
    if implementation is None:
        return
    names = get_args(StoringImplementation if stored else Implementation)
    if implementation not in names:
        raise ValueError(f"implementation is {implementation!r}; use None or one of {names}.")
    if reason := obstacle(implementation):
        raise ValueError(f"implementation={implementation!r} {reason}; use 'xla' or None.")


def draws(
    implementation: Implementation | None, request: Request, kept: int, field: Field = "point"
) -> Array:
    """A field of the first `kept` classes of all draws, `[num_samples, rows, kept]`."""

    def call(module: ModuleType, part: Request) -> Array:
        return module.draws(part, kept, field)

    return _run(implementation, call, request, row_axis=1)


def totals(implementation: Implementation | None, summand: Summand, request: Request) -> Terms:
    """Each term of `summand` summed over the draws, `[rows, classes]`."""

    def on(name: Implementation | None) -> Terms:
        return _run(name, lambda module, part: module.totals(summand, part), request)

    num_samples, _, num_classes = request.shape
    served = summand.from_scores is not None
    if implementation or not (served and sticks.may_be_faster(num_samples, num_classes)):
        return on(implementation)
    use_sticks = sticks.are_faster(num_samples, request.parameters.alpha)
    return lax.platform_dependent(
        cpu=lambda: _either(use_sticks, lambda: on("sticks"), lambda: on("xla")),
        default=lambda: on(None),
    )


def choose_early(alpha: ArrayLike, num_samples: int) -> Implementation | None:
    """Choose between sticks and XLA as `totals` would, if the values of α are known.

    A direct call then compiles only the back end that it runs. `None` leaves the choice to
    `totals`, which compiles both.
    """
    if not outside_trace() or jax.default_backend() != "cpu" or jax.process_count() > 1:
        return None
    shape = np.shape(alpha)
    if not (shape and all(shape) and sticks.may_be_faster(num_samples, shape[-1])):
        return None
    with np.errstate(all="ignore"):
        return "sticks" if sticks.are_faster(num_samples, np.asarray(alpha, np.float32)) else "xla"


def _either(condition: Array, first: Callable[[], Terms], second: Callable[[], Terms]) -> Terms:
    """Like `lax.cond`, but under `vmap` it still skips a branch that no mapped element takes."""
    return jax.tree.map(
        functools.partial(jnp.where, condition),
        in_branch(first, any_across_vmap(condition)),
        in_branch(second, any_across_vmap(~condition)),
    )


def _run(
    implementation: Implementation | None,
    call: Callable[[ModuleType, Request], T],
    request: Request,
    *,
    row_axis: int = 0,
) -> T:
    def on(name: Implementation) -> T:
        # Pallas is slow to import, so a kernel is loaded only where it is used.
        module = importlib.import_module(f"{__name__}.{_MODULES[name]}")
        return over_devices(lambda part: call(module, part), request, row_axis=row_axis)

    if implementation is None and _kernel_is_automatic(request):
        # Even on a machine with a GPU, this call's arrays may be on the CPU.
        return lax.platform_dependent(cuda=lambda: on("mosaic_gpu"), default=lambda: on("xla"))
    return on(implementation or "xla")


def _kernel_is_automatic(request: Request) -> bool:
    """Whether this is a setting in which the GPU kernel has beaten XLA on a card."""
    mesh = traced_mesh(request)
    return (
        not obstacle("mosaic_gpu")
        and float(get_default_device().compute_capability) == _HOPPER
        and jax.__version_info__[:2] <= _NEWEST_CHECKED_JAX
        and request.shape[-1] <= _MOST_AUTOMATIC_CLASSES
        and mesh.size <= 1
        and not mesh.manual_axes
    )


def obstacle(implementation: Implementation) -> str | None:
    """Why that back end cannot run on JAX's default device, or `None` if it can."""
    device = get_default_device()
    found = f"the default device is {device.device_kind!r}"
    if implementation == "mosaic_tpu" and device.platform != "tpu":
        return f"needs a TPU, and {found}"
    if implementation == "mosaic_gpu":
        # AMD cards report a name such as "gfx942" here.
        capability = getattr(device, "compute_capability", "")
        if not capability[:1].isdigit():
            return f"needs an NVIDIA GPU, and {found}"
        if float(capability) < _HOPPER:
            return (
                f"needs Hopper or newer (compute capability {_HOPPER}), and {found} ({capability})"
            )
        return gpu_release_obstacle()
    return None


def gpu_release_obstacle() -> str | None:
    """Why this release of JAX cannot build the GPU kernel, or `None` if it can."""
    if jax.__version_info__[:2] >= _OLDEST_GPU_JAX:
        return None
    return "needs jax {}.{} or newer, and this is {}".format(*_OLDEST_GPU_JAX, jax.__version__)
