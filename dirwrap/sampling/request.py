"""What a back end is asked to sample."""

import dataclasses
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from dirwrap.sampling import bits

Design = Literal["independent", "lattice"]


class Parameters(NamedTuple):
    """Float32 values, one for each class of each row."""

    alpha: Array
    log_floor: Array | None
    operands: tuple[Array, ...] = ()  # whatever else a statistic reads, such as cotangents

    def expanded(self) -> "Parameters":
        """With a row of floors for each row of α, where they had shared one."""
        return jax.tree.map(lambda x: jnp.broadcast_to(x, self.alpha.shape), self)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Request:
    """Draws for some rows. α is `[rows, classes]`, and the other parameters broadcast to it.

    Class `c` of row `r` has the counter `(first_row + r) * classes + c`, so the stream does not
    depend on the back end, the tiling or the sharding.
    """

    seed: bits.Seed
    first_row: Array
    parameters: Parameters
    num_samples: int = dataclasses.field(metadata={"static": True})
    design: Design = dataclasses.field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int, int]:
        """The numbers of draws, rows and classes."""
        num_rows, num_classes = self.parameters.alpha.shape
        return self.num_samples, num_rows, num_classes
