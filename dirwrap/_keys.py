"""Random numbers on the host that follow from a JAX key."""

import jax
import numpy as np
from jax import Array


def host_generator(key: Array) -> np.random.Generator:
    """A NumPy generator that depends on `key` alone, for draws too few to be worth compiling."""
    return np.random.default_rng(np.asarray(jax.random.key_data(key)))
