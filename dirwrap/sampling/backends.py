"""The choice among the back ends that sum over draws."""

from collections.abc import Callable
from typing import Literal, get_args

from jax import Array
from jax.extend.backend import get_default_device

from dirwrap.sampling import simplex, sticks, xla

Implementation = Literal["xla", "sticks", "mosaic_gpu", "mosaic_tpu"]
Backend = Callable[[simplex.Statistic, simplex.Rows, int], tuple[Array, ...]]

_HOPPER = 9.0  # its CUDA compute capability


def choose(implementation: Implementation | None) -> Backend:
    """The back end of that name, or the automatic choice for `None`.

    That is XLA everywhere: a kernel becomes a platform's default only once it has run there.
    """
    if implementation is None or implementation == "xla":
        return xla.totals
    if implementation == "sticks":
        return sticks.totals
    if implementation not in get_args(Implementation):
        raise ValueError(
            f"implementation is {implementation!r}; use None or one of {get_args(Implementation)}."
        )
    if reason := obstacle(implementation):
        raise ValueError(f"implementation={implementation!r} {reason}; use 'xla' or None.")
    # Pallas is experimental and slow to import, so only those who ask for a kernel load it.
    if implementation == "mosaic_gpu":
        from dirwrap.sampling import gpu

        return gpu.totals
    from dirwrap.sampling import tpu

    return tpu.totals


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
    return None
