import jax
import pytest

# Users may forbid implicit broadcasting and dtype promotion, so dirwrap must need neither.
jax.config.update("jax_numpy_rank_promotion", "raise")
jax.config.update("jax_numpy_dtype_promotion", "strict")


@pytest.fixture
def key():
    return jax.random.key(0)
