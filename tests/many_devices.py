"""Compares results on a mesh with those on one device. `test_many_devices.py` runs it.

It needs a process of its own, because JAX fixes its devices when it starts.
"""

import sys

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import AxisType

import dirwrap
from tests.compiling import quick_compiling
from tests.problems import blind_spot


def assert_same(sharded, alone, atol):
    assert len(sharded.sharding.device_set) == jax.device_count() == 4
    assert not sharded.sharding.is_fully_replicated
    np.testing.assert_allclose(
        multihost_utils.process_allgather(sharded, tiled=True), alone, atol=atol
    )


def main(processes, index, port):
    jax.config.update("jax_num_cpu_devices", 4 // processes)
    if processes > 1:
        address = f"127.0.0.1:{port}"
        jax.distributed.initialize(address, processes, index, coordinator_bind_address=address)
    with quick_compiling():
        compare(processes)


def compare(processes):
    key = jax.random.key(0)
    x, p, labels = blind_spot(60)
    p, labels = np.float32(p), np.int32(labels)
    mesh = jax.make_mesh((2, 2), ("a", "b"), (AxisType.Auto, AxisType.Auto))
    explicit = jax.make_mesh((4,), ("a",), (AxisType.Explicit,))

    def shard(array, mesh=mesh):
        return jax.device_put(array, jax.NamedSharding(mesh, jax.P("a")))

    def draws(alpha):
        return dirwrap.sample_dirichlet(key, alpha, 5, log_floor=-3.0)

    @jax.jit
    @jax.grad
    def gradient(alpha):
        return (dirwrap.dirichlet_mean(key, alpha, 5) ** 2).sum()

    assert_same(draws(shard(p)), draws(p), 1e-6)
    assert_same(gradient(shard(p + 1)), gradient(p + 1), 1e-6)

    @jax.jit
    def expectation_gradients(alpha):
        def total(alpha, shared):
            return dirwrap.dirichlet_expectation(
                key, lambda x: (shared * x[0]) ** 2, alpha, 5
            ).sum()

        return jax.grad(total, (0, 1))(alpha, 2.0)

    # Each device makes a quarter of the draws, and sends none.
    compiled = jax.jit(draws).lower(shard(p)).compile()
    assert compiled.memory_analysis().output_size_in_bytes == draws(p).nbytes / 4
    assert "all-gather" not in compiled.as_text()

    wrapper = dirwrap.fit(key, x, p, labels)
    scores = dirwrap.score(wrapper, x, p).uncertainty
    shared = dirwrap.fit(key, shard(x, explicit), shard(p, explicit), shard(labels, explicit))
    assert_same(dirwrap.score(shared, shard(x), shard(p)).uncertainty, scores, 2e-3)
    if processes > 1:
        return

    sampled = dirwrap.sample_scores(key, wrapper, x, p, 5).mean
    assert_same(dirwrap.sample_scores(key, wrapper, shard(x), shard(p), 5).mean, sampled, 1e-4)
    uneven, gammas = draws(p[:7]), dirwrap.random.gamma(key, 2.0, (8, 3))
    by_alpha, by_shared = expectation_gradients(p + 1)
    with jax.set_mesh(explicit):
        np.testing.assert_allclose(draws(p[:7]), uneven, atol=1e-6)
        assert_same(dirwrap.random.gamma(key, 2.0, (8, 3), out_sharding=jax.P("a")), gammas, 1e-5)
        divided = expectation_gradients(shard(p + 1, explicit))
        assert_same(divided[0], by_alpha, 1e-6)
        np.testing.assert_allclose(divided[1], by_shared, rtol=1e-5)
        traced = jax.jit(dirwrap.score)(wrapper, shard(x, explicit), shard(p, explicit))
        assert_same(traced.uncertainty, scores, 1e-5)
        by_hand = jax.jit(jax.shard_map(gradient, in_specs=jax.P("a"), out_specs=jax.P("a")))
        first_part = np.asarray(by_hand(shard(p + 1, explicit)))[:15]
    np.testing.assert_allclose(first_part, gradient(p + 1)[:15], atol=1e-6)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
