"""Shapes, transformations, dtypes and errors."""

import subprocess
import sys

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import dirwrap
from dirwrap import PAPER_LOG_FLOOR
from dirwrap._compat import enable_x64
from dirwrap.sampling import backends, bits, gamma
from tests.compiling import quick_compiling
from tests.sampling.checks import uniform

pytestmark = pytest.mark.optimised


def reference_draws(key, alpha, num_samples, log_floor):
    """The documented stream, with no tiles."""
    index = jnp.arange(alpha.size, dtype=jnp.uint32).reshape(1, *alpha.shape)
    draw = jnp.arange(num_samples, dtype=jnp.uint32).reshape(-1, 1, 1)
    noise = gamma.noise(*bits.philox(tuple(jax.random.bits(key, (2,))), index, draw))
    log_gamma = gamma.evaluate(gamma.coefficients(alpha[None], 1.0), noise) / gamma.LOG2_E
    return jax.nn.softmax(jnp.maximum(log_gamma, log_floor))


# Each axis comes last in some tile, and each length is ragged against some tile.
@pytest.mark.parametrize(
    "shape", [(1, 1, 1), (1, 70_001, 3), (131, 301, 7), (9001, 3, 10), (37, 21, 333), (7, 900, 41)]
)
def test_tiles_do_not_change_the_stream(key, fused, shape):
    rows, num_samples, classes = shape
    alpha = uniform((rows, classes), low=0.2, high=3)
    # In one piece, the reference takes a GPU's compiler minutes.
    on_host = jax.device_put((key, alpha), jax.devices("cpu")[0])
    with quick_compiling():
        reference = jax.jit(reference_draws, static_argnums=2)(*on_host, num_samples, -4.0)
    expected = np.float64(reference)
    draws = dirwrap.sample_dirichlet(key, alpha, num_samples, log_floor=-4.0)
    np.testing.assert_allclose(draws, expected, atol=5e-6)
    scores = fused.scores(key, alpha, num_samples, log_floor=-4.0, design="independent")
    np.testing.assert_allclose(scores.mean, expected.mean(axis=0), atol=5e-6)
    votes = (expected == expected.max(axis=-1, keepdims=True)).mean(axis=0)
    assert np.median(np.abs(scores.variation_ratio - (1 - votes.max(axis=-1)))) < 1e-4


@pytest.mark.parametrize("batch", [(), (2, 3), (0,)])
@quick_compiling()
def test_shapes(key, batch):
    alpha = np.ones((*batch, 4))
    assert dirwrap.sample_dirichlet(key, alpha, 5, log_floor=np.zeros(4)).shape == (5, *batch, 4)
    assert dirwrap.dirichlet_mean(key, alpha, 5).shape == (*batch, 4)
    assert dirwrap.sample_beta(key, np.ones(batch), 2, 5).shape == (5, *batch)


@pytest.mark.parametrize("sampler", [dirwrap.sample_dirichlet, dirwrap.dirichlet_mean])
@quick_compiling()
def test_jit_and_vmap_agree_with_plain_calls(key, sampler):
    keys, alpha = jax.random.split(key, 3), uniform((3, 2, 4)) + 0.1

    def call(key, alpha):
        return sampler(key, alpha, 50)

    expected = jnp.stack([call(*pair) for pair in zip(keys, alpha, strict=True)])
    np.testing.assert_allclose(jax.jit(jax.vmap(call))(keys, alpha), expected, atol=1e-5)


@quick_compiling()
def test_a_repeated_shape_is_traced_once(key, monkeypatch):
    chex.clear_trace_counter()
    monkeypatch.setattr(backends, "totals", chex.assert_max_traces(backends.totals, n=1))
    for step in range(3):
        mean = dirwrap.dirichlet_mean(jax.random.fold_in(key, step), np.full(13, step + 1.0), 11)
        assert mean.sum() == pytest.approx(1)


@quick_compiling()
def test_a_gradient_traces_the_value_once(key, monkeypatch):
    chex.clear_trace_counter()
    monkeypatch.setattr(backends, "totals", chex.assert_max_traces(backends.totals, n=2))
    gradient = jax.grad(lambda alpha: dirwrap.dirichlet_mean(key, alpha, 3)[0])
    assert jax.eval_shape(gradient, np.ones(17, np.float32)).shape == (17,)


@quick_compiling()
def test_raw_keys_are_accepted():
    raw, typed = (
        dirwrap.sample_beta(make(3), 1.0, 2.0, 8) for make in (jax.random.PRNGKey, jax.random.key)
    )
    np.testing.assert_array_equal(raw, typed)


@jax.jit
def top_gradient(key, alpha):
    return jax.grad(lambda a: dirwrap.dirichlet_mean(key, a, 999, log_floor=-87.0)[0])(alpha)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
@quick_compiling()
def test_the_dtype_moves_neither_draws_nor_floor(key, dtype):
    alpha = np.array([2.0**-7, 2.0**-9, 0.0], np.float32)

    def run(alpha):
        draws = dirwrap.sample_dirichlet(key, alpha, 999, log_floor=PAPER_LOG_FLOOR)
        return draws, np.float32(top_gradient(key, alpha))

    expected_draws, expected_gradient = run(alpha)
    with enable_x64(dtype == "float64"):
        draws, gradient = run(jnp.asarray(alpha, dtype))
    assert draws.dtype == ("float64" if dtype == "float64" else "float32")
    np.testing.assert_allclose(draws, expected_draws, atol=1e-5)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=0.01)


def test_an_invalid_row_is_nan_alone(key, fused):
    alpha = jnp.array([[1, 2], [-0.5, 2], [jnp.nan, 2], [0, 0], [-3, 2], [3, 4]])
    invalid = np.array([False, True, True, True, True, False])
    draws = jax.jit(dirwrap.sample_dirichlet, static_argnums=2)(key, alpha, 20)
    np.testing.assert_array_equal(np.isnan(draws), np.broadcast_to(invalid[:, None], draws.shape))
    for field in fused.scores(key, alpha, 20):
        np.testing.assert_array_equal(np.isnan(field).reshape(6, -1).all(axis=1), invalid)


@pytest.mark.parametrize(
    ("alpha", "num_samples", "log_floor", "message"),
    [
        (1.0, 5, None, "last axis"),
        (np.ones(3), 0, None, "num_samples is 0"),
        (np.ones((2, 3)), 5, np.zeros(2), r"log_floor has shape \(2,\)"),
    ],
)
def test_errors(key, alpha, num_samples, log_floor, message):
    with pytest.raises(ValueError, match=message):
        dirwrap.sample_dirichlet(key, alpha, num_samples, log_floor=log_floor)


def test_the_first_call_may_come_inside_jit():
    code = (
        "import dirwrap, jax; jax.jit(lambda k: dirwrap.sample_beta(k, 1, 1, 1))(jax.random.key(0))"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@quick_compiling()
def test_a_training_loop_may_scan_checkpoint_and_map_over_keys(key, fused):
    keys, alpha = jax.random.split(key, (2, 3)), jnp.array([0.5, 1.0, 2.0])

    def loss(alpha, keys):
        return jax.vmap(lambda key: fused.mean(key, alpha, 30)[0])(keys).sum()

    def scanned(alpha):
        step = jax.checkpoint(lambda total, keys: (total + loss(alpha, keys), None))
        return jax.lax.scan(step, 0.0, keys)[0]

    expected = jax.jit(jax.grad(loss))(alpha, keys.ravel())
    np.testing.assert_allclose(jax.jit(jax.grad(scanned))(alpha), expected, atol=1e-5)


@pytest.mark.parametrize("classes", [3, 128], ids=["gamma variates", "sticks"])
@quick_compiling()
def test_a_lattice_works_inside_shard_map(key, classes):
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:1])
    alpha = jnp.full((2, classes), 1e-4)

    def mean(alpha):
        return dirwrap.dirichlet_mean(key, alpha, 20)

    mapped = jax.shard_map(mean, mesh=mesh, in_specs=jax.P("rows"), out_specs=jax.P("rows"))
    np.testing.assert_allclose(jax.jit(mapped)(alpha), mean(alpha), atol=1e-6)


@quick_compiling()
def test_an_export_for_any_number_of_rows_keeps_the_stream(key):
    def both(alpha):
        mean = dirwrap.dirichlet_expectation(key, jnp.sqrt, alpha, 2, design="independent")
        return dirwrap.sample_dirichlet(key, alpha, 2), mean

    rows = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), jnp.float32)
    alpha = uniform((150, 3)) + 0.5  # more than two blocks
    draws, mean = jax.export.export(jax.jit(both))(rows).call(alpha)
    np.testing.assert_allclose(draws, dirwrap.sample_dirichlet(key, alpha, 2), atol=1e-6)
    np.testing.assert_allclose(mean, np.sqrt(draws).mean(axis=0), atol=1e-6)


def test_a_concentration_does_not_change_another_rows_draws(key):
    # A tile skips the second uniform unless one of its α is small.
    large, mixed = np.float32([[[2.0, 0.5], [3.0, 1.0]], [[2.0, 0.5], [3.0, 0.1]]])
    first, second = (dirwrap.sample_dirichlet(key, alpha, 50)[:, 0] for alpha in (large, mixed))
    np.testing.assert_array_equal(first, second)


@quick_compiling()
def test_arrays_on_the_host_stay_there(key):
    host = jax.devices("cpu")[0]
    mean = dirwrap.dirichlet_mean(*jax.device_put((key, jnp.ones(3)), host), 30)
    assert mean.devices() == {host}
    np.testing.assert_allclose(mean, dirwrap.dirichlet_mean(key, jnp.ones(3), 30), atol=1e-5)


@quick_compiling()
def test_vmap_over_many_keys(key, fused):
    keys = jax.random.split(key, 70_001)
    means = jax.vmap(lambda key: fused.mean(key, jnp.ones(2), 3))(keys)
    np.testing.assert_allclose(means[-1], fused.mean(keys[-1], jnp.ones(2), 3), atol=1e-5)
