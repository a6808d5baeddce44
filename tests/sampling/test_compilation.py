"""Full compiles for NVIDIA cards, with no card. `make compile` installs the compiler they need."""

import functools
import os
import re

import jax
import jax.numpy as jnp
import pytest
from jax.experimental import topologies

import dirwrap
from dirwrap.sampling import backends

pytestmark = pytest.mark.optimised

ROWS = 10_000

# From NVIDIA's data sheets. Without the speeds, XLA's cost model refuses to fuse anything.
H100 = """
    cuda_compute_capability { major: 9 minor: 0 }
    core_count: 132  fpus_per_core: 128  threads_per_core_limit: 2048  clock_rate_ghz: 1.98
    device_memory_size: 80000000000  memory_bandwidth: 3350000000000  l2_cache_size: 50000000
"""
T4 = """
    cuda_compute_capability { major: 7 minor: 5 }
    core_count: 40  fpus_per_core: 64  threads_per_core_limit: 1024  clock_rate_ghz: 1.59
    device_memory_size: 16000000000  memory_bandwidth: 320000000000  l2_cache_size: 4000000
"""
EVERY_CARD = f"""
    threads_per_warp: 32  threads_per_block_limit: 1024  shared_memory_per_block: {48 * 2**10}
    registers_per_core_limit: {2**16}  registers_per_block_limit: {2**16}
    block_dim_limit_x: {2**31 - 1}  block_dim_limit_y: {2**16 - 1}
"""


def cards(figures, count=1):
    """Devices that XLA can compile for, though not run on."""
    target = f'platform_name: "CUDA" gpu_device_info {{ {figures} {EVERY_CARD} }}'
    try:
        topology = topologies.get_topology_desc(
            platform="cuda", target_config=target, topology=f"1x1x{count}"
        )
    except (NotImplementedError, RuntimeError):
        if os.environ.get("DIRWRAP_REQUIRE_CUDA"):
            raise
        pytest.skip("JAX's CUDA plugin is not installed; `make compile` runs this test")
    return topology.devices


@pytest.fixture(scope="module")
def h100():
    return cards(H100)


@pytest.fixture(scope="module")
def t4():
    return cards(T4)


def mean(key, alpha, num_samples, implementation, design="lattice"):
    options = {"log_floor": dirwrap.PAPER_LOG_FLOOR, "design": design}
    return dirwrap.dirichlet_mean(key, alpha, num_samples, implementation=implementation, **options)


def draws(key, alpha, num_samples, implementation):
    return dirwrap.sample_dirichlet(key, alpha, num_samples, implementation=implementation)


def scores(key, alpha, num_samples, implementation):
    return dirwrap.dirichlet_scores(key, alpha, num_samples, implementation=implementation)


def value_and_gradient(key, alpha, num_samples, implementation):
    def loss(beta):
        return -jnp.log(mean(key, beta * alpha, num_samples, implementation)[:, 0]).sum()

    return jax.value_and_grad(loss)(alpha[:, :1])


def compile_for(devices, operation, shape, num_samples, implementation):
    if implementation == "mosaic_gpu" and (reason := backends.gpu_release_obstacle()):
        pytest.skip(f"the GPU kernel {reason}")
    mesh = jax.sharding.Mesh(devices, "card")
    key = jax.ShapeDtypeStruct((2,), jnp.uint32, sharding=jax.NamedSharding(mesh, jax.P()))
    alpha = jax.ShapeDtypeStruct(
        shape, jnp.float32, sharding=jax.NamedSharding(mesh, jax.P("card"))
    )
    with jax.default_device(devices[0]):
        traced = jax.jit(operation, static_argnums=(2, 3)).trace(
            key, alpha, num_samples, implementation
        )
    return traced.lower().compile()


def scratch_bytes(compiled):
    return compiled.memory_analysis().temp_size_in_bytes


def count(compiled, pattern):
    return len(re.findall(pattern, compiled.as_text()))


@pytest.mark.parametrize(
    ("operation", "shape", "samplers", "others", "scratch"),
    [
        (mean, (ROWS, 10), 1, 3, 0.5e6),
        (functools.partial(mean, design="independent"), (ROWS, 10), 1, 3, 0.5e6),
        (scores, (1, 1000), 1, 7, 10e6),
        (value_and_gradient, (ROWS, 100), 2, 9, 30e6),
    ],
)
def test_one_kernel_a_pass_and_no_stored_draws(h100, operation, shape, samplers, others, scratch):
    few, many = (compile_for(h100, operation, shape, m, "mosaic_gpu") for m in (10**6, 10**9))
    for compiled in (few, many):
        assert count(compiled, r"custom_call_target=\"mosaic_gpu") == samplers
        assert count(compiled, r" fusion\(") <= others
        assert count(compiled, r" while\(") == 0
    assert scratch_bytes(few) == scratch_bytes(many) <= scratch


def test_stored_draws_are_written_once(h100):
    compiled = compile_for(h100, draws, (ROWS + 1, 11), 1001, "mosaic_gpu")
    assert count(compiled, r"custom_call_target=\"mosaic_gpu") == 1
    assert scratch_bytes(compiled) < 1e6  # the draws take 440 MB


@pytest.mark.parametrize(("name", "samplers"), [(None, 0), ("mosaic_gpu", 1)])
def test_several_cards_get_the_kernel_only_by_name(name, samplers):
    compiled = compile_for(cards(H100, 2), mean, (ROWS, 10), 1000, name)
    assert count(compiled, r"custom_call_target=\"mosaic_gpu") == samplers
    assert count(compiled, "all-gather") == 0


@pytest.mark.parametrize("operation", [scores, value_and_gradient])
def test_xla_has_bounded_scratch_on_a_t4(t4, operation):
    # Stored, these draws would take 4 TB.
    assert scratch_bytes(compile_for(t4, operation, (ROWS, 100), 10**6, None)) < 150e6


def test_the_kernel_refuses_a_t4(t4):
    with pytest.raises(ValueError, match=r"needs Hopper or newer.*\(7\.5\)"):
        compile_for(t4, mean, (ROWS, 10), 1000, "mosaic_gpu")
