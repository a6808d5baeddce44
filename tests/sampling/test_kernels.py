"""The kernels against XLA: on their own hardware where it is present, and interpreted elsewhere."""

import dataclasses
import functools
import os
import subprocess
import sys
import types

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu

import dirwrap
from dirwrap._compat import enable_x64
from dirwrap.sampling import backends
from dirwrap.sampling.backends import gpu, gpu_plan, kernel, tpu
from dirwrap.sampling.elementary import PORTABLE
from dirwrap.sampling.request import Parameters, Request
from dirwrap.sampling.statistics import Gradient, Point, ScoreTerms
from tests.compiling import quick_compiling
from tests.sampling.checks import uniform

pytestmark = pytest.mark.optimised

KERNELS = {"mosaic_gpu": "cuda", "mosaic_tpu": "tpu"}


def skip_if_jax_is_too_old(kernel_name):
    if kernel_name == "mosaic_gpu" and (reason := backends.gpu_release_obstacle()):
        pytest.skip(f"the GPU kernel {reason}")


def interpret_gpu_kernel(body, *, out_type, grid, grid_names, compiler_params):
    """Run each block in turn on plain references. Memory that no block writes stays NaN."""

    def run_blocks(refs):
        def run_block(flat, _):
            position = dict(zip(grid_names, jnp.unravel_index(flat, grid), strict=True))
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(lax, "axis_index", position.__getitem__)
                body(*refs)

        lax.fori_loop(0, np.prod(grid), run_block, None)

    @jax.custom_batching.sequential_vmap
    def run(*operands):
        outs = [jnp.full(out.shape, jnp.nan, out.dtype) for out in out_type]
        return pl.run_state(run_blocks)((*operands, *outs))[len(operands) :]

    return run


def interpret_store(ref, starts, value, layout):
    within = jnp.indices(value.shape)
    index = tuple(start + i for start, i in zip((*starts, 0), within, strict=True))
    ref[...] = ref[...].at[index].set(value, mode="drop")


@pytest.fixture(params=KERNELS)
def name(request, monkeypatch):
    """The name of a kernel that can be called on this device."""
    skip_if_jax_is_too_old(request.param)
    if not backends.obstacle(request.param):
        return request.param
    monkeypatch.setattr(backends, "obstacle", lambda _: None)
    if request.param == "mosaic_tpu":
        monkeypatch.setattr(pl, "pallas_call", functools.partial(pl.pallas_call, interpret=True))
    else:
        # The Mosaic GPU interpreter of jax 0.10 has no layouts. They only place values in threads.
        monkeypatch.setattr(plgpu, "kernel", interpret_gpu_kernel)
        monkeypatch.setattr(plgpu, "layout_cast", lambda x, layout: x)
        monkeypatch.setattr(
            plgpu, "broadcasted_iota", lambda *args, layout: lax.broadcasted_iota(*args)
        )
        monkeypatch.setattr(gpu, "_load", lambda ref, layout: ref[...])
        monkeypatch.setattr(gpu, "_multiply", lambda *args, layout: PORTABLE.multiply(*args))
        monkeypatch.setattr(gpu, "_store_within", interpret_store)
    return request.param


def random_request(key, shape, design, *, floored, sloped=False):
    num_samples, num_rows, classes = shape
    alpha, floor, cotangent = uniform((3, num_rows, classes), low=0.05)
    return Request(
        seed=tuple(jax.random.bits(key, (2,))),
        first_row=jnp.uint32(2**31 // classes - 1),  # the counter crosses int32's limit
        parameters=Parameters(alpha, -3 * floor if floored else None, (cotangent, floor) * sloped),
        num_samples=num_samples,
        design=design,
    )


@pytest.mark.parametrize(
    ("summand", "shape", "design", "floored"),
    [
        (Point(), (1, 301, 3), "independent", False),
        (ScoreTerms(), (70_001, 2, 2), "lattice", True),
        (ScoreTerms(), (21, 5, 1001), "lattice", False),
        (Gradient(ScoreTerms(), in_floor=True), (36, 131, 11), "lattice", True),
        (Gradient(Point(), in_floor=False), (301, 3, 100), "independent", False),
    ],
)
def test_kernels_sum_the_same_stream(key, name, summand, shape, design, floored):
    request = random_request(key, shape, design, floored=floored, sloped=summand.sloped)
    totals = jax.jit(backends.totals, static_argnums=(0, 1))
    expected = np.array(totals("xla", summand, request))
    with quick_compiling():  # on a CPU the kernel is interpreted, which no user does
        ours = np.array(totals(name, summand, request))
    np.testing.assert_allclose(ours / shape[0], expected / shape[0], rtol=1e-4, atol=2e-6)


@pytest.mark.parametrize("name", ["mosaic_gpu"], indirect=True)
@pytest.mark.parametrize(
    ("shape", "kept", "design", "field", "stride"),
    [
        ((1, 301, 3), 3, "independent", "log_point", None),
        ((37, 131, 2), 1, "independent", "point", None),
        ((37, 131, 1), 1, "independent", "log_gamma", 131),
        ((1001, 2, 11), 11, "lattice", "point", None),
        ((5, 3, 1001), 1001, "independent", "point", None),
    ],
)
@quick_compiling()
def test_the_gpu_kernel_stores_the_same_stream(key, name, shape, kept, design, field, stride):
    request = dataclasses.replace(
        random_request(key, shape, design, floored=kept > 1), stride=stride
    )
    ours, expected = (
        jax.jit(backends.draws, static_argnums=(0, 2, 3))(one, request, kept, field)
        for one in (name, "xla")
    )
    np.testing.assert_allclose(ours, expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("factor", [2, 0xFFFF, 0xD256D193, 2**32 - 1])
@quick_compiling()
def test_the_tpu_builds_the_upper_half_of_a_product(key, factor):
    words = np.r_[np.uint32([0, 0xFFFF, 2**32 - 1]), jax.random.bits(key, (1000,))]
    expected = [int(word) * factor >> 32 for word in words]
    np.testing.assert_array_equal(tpu._multiply(jnp.asarray(words), factor)[0], expected)


@quick_compiling()
def test_vmap_and_grad(key, name):
    keys, alpha = jax.random.split(key, 2), uniform((2, 3, 3)) + 0.1

    def values_and_gradients(implementation):
        def entropy(alpha, key):
            scores = dirwrap.dirichlet_scores(key, alpha, 50, implementation=implementation)
            return scores.entropy.sum()

        return jax.jit(jax.vmap(jax.value_and_grad(entropy)))(alpha, keys)

    for ours, expected in zip(values_and_gradients(name), values_and_gradients("xla"), strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["mosaic_gpu"], indirect=True)
@pytest.mark.parametrize("sizes", [(0, 2), (3, 2), (2, 7)])
@quick_compiling()
def test_vmap_may_exceed_the_gpu_grid(key, name, monkeypatch, sizes):
    monkeypatch.setattr(gpu, "_MOST_COPIES", 5)
    keys = jax.random.split(key, sizes)

    def draws(implementation):
        def draw(key):
            return dirwrap.sample_beta(key, 2.0, 3.0, 4, implementation=implementation)

        return jax.vmap(jax.vmap(draw))(keys)

    np.testing.assert_allclose(draws(name), draws("xla"), atol=1e-5)


def test_invalid_rows_and_tied_votes_ignore_the_padding(key, name):
    alpha = jnp.array([[1e-4] + [0] * 10, [-1] + [1] * 10, [jnp.nan] * 11, [0] * 11, [2] * 11])
    ours, expected = (
        dirwrap.dirichlet_scores(key, alpha, 99, log_floor=-87.0, implementation=implementation)
        for implementation in (name, "xla")
    )
    np.testing.assert_array_equal(np.isnan(ours.entropy), [False, True, True, False, False])
    for field, expected_field in zip(ours, expected, strict=True):
        np.testing.assert_allclose(field, expected_field, atol=1e-5)


def test_every_gpu_layout_gives_a_thread_its_share_of_one_row():
    skip_if_jax_is_too_old("mosaic_gpu")
    tiles = [
        gpu._GpuTile.of(threads, classes=7) for threads in gpu_plan.divisions(7, "independent")
    ]
    assert {tile.class_threads for tile in tiles} == {1, 2, 4, 8, 16, 32, 128}
    for tile in tiles:
        registers = tile.layout.to_mgpu().registers_shape(tile.shape)
        assert registers[:2] == (1, 1)
        assert np.prod(registers) == -(-7 // tile.class_threads)


def test_too_many_classes_are_refused(key, name):
    with pytest.raises(ValueError, match="at most 4096; use implementation='xla'"):
        dirwrap.dirichlet_mean(key, np.ones(kernel.MOST_CLASSES + 1), 5, implementation=name)


@pytest.mark.parametrize(("kernel_name", "platform"), KERNELS.items())
@pytest.mark.parametrize(
    ("num_samples", "num_rows", "classes", "x64"),
    [(1, 301, 3, True), (2**31 - 1, 1, 10, False), (20, 9, 300, False)],
)
def test_kernels_lower(
    key, monkeypatch, kernel_name, platform, num_samples, num_rows, classes, x64
):
    skip_if_jax_is_too_old(kernel_name)
    monkeypatch.setattr(backends, "obstacle", lambda _: None)

    def entropy(alpha, key):
        return dirwrap.dirichlet_scores(
            key, alpha, num_samples, log_floor=-87.0, implementation=kernel_name
        ).entropy.sum()

    alpha, keys = np.ones((2, num_rows, classes), np.float32), jax.random.split(key)
    with enable_x64(x64):
        traced = jax.jit(jax.vmap(jax.value_and_grad(entropy))).trace(alpha, keys)
        text = traced.lower(lowering_platforms=(platform,)).as_text()
    target = {"cuda": "mosaic_gpu", "tpu": "tpu_custom_call"}[platform]
    assert text.count(f"custom_call @{target}") == 2  # forward and backward


@pytest.mark.parametrize(
    ("kernel_name", "device", "message"),
    [
        ("mosaic_gpu", {"platform": "cpu"}, "needs an NVIDIA GPU.*'some device'"),
        ("mosaic_gpu", {"platform": "gpu", "compute_capability": "gfx942"}, "an NVIDIA GPU"),
        ("mosaic_gpu", {"platform": "gpu", "compute_capability": "8.9"}, r"Hopper.*\(8\.9\)"),
        ("mosaic_tpu", {"platform": "gpu"}, "needs a TPU"),
        ("triton", {"platform": "gpu"}, "use None or one of"),
    ],
)
def test_a_back_end_that_cannot_run_says_why(key, monkeypatch, kernel_name, device, message):
    device = types.SimpleNamespace(device_kind="some device", **device)
    monkeypatch.setattr(backends, "get_default_device", lambda: device)
    with pytest.raises(ValueError, match=message):
        dirwrap.dirichlet_mean(key, np.ones(3), 5, implementation=kernel_name)


def test_an_old_jax_refuses_the_gpu_kernel_by_name(key, monkeypatch):
    device = types.SimpleNamespace(device_kind="H100", platform="gpu", compute_capability="9.0")
    monkeypatch.setattr(backends, "get_default_device", lambda: device)
    monkeypatch.setattr(jax, "__version_info__", (0, 7, 2))
    with pytest.raises(ValueError, match=r"needs jax 0\.10 or newer.*use 'xla' or None"):
        dirwrap.dirichlet_mean(key, np.ones(3), 5, implementation="mosaic_gpu")


@pytest.mark.parametrize("platform", KERNELS.values())
def test_plain_xla_is_exported_for_accelerators(key, platform):
    def loss(alpha, key):
        draws = dirwrap.random.dirichlet(key, alpha)
        scores = dirwrap.dirichlet_scores(key, alpha, 20, log_floor=-87.0, implementation="xla")
        own = dirwrap.dirichlet_expectation(key, jnp.max, alpha, 20, design="independent")
        return jnp.sum(draws[:, 0] + scores.entropy + own)

    exported = jax.export.export(jax.jit(jax.value_and_grad(loss)), platforms=[platform])
    text = exported(np.ones((5, 3), np.float32), key).mlir_module()
    assert "stablehlo.while" in text
    assert "complex" not in text  # only a CPU's tiles pack words into complex numbers


def test_only_some_back_ends_store_draws(key):
    with pytest.raises(ValueError, match=r"one of \('xla', 'mosaic_gpu'\)"):
        dirwrap.sample_beta(key, 1, 1, 5, implementation="sticks")


@pytest.mark.parametrize(
    ("capability", "classes", "platform", "version", "kernels"),
    [
        ("9.0", 3, "cuda", None, 3),
        ("9.0", 3, "cpu", None, 0),
        ("9.0", 3, "cuda", (0, 99, 0), 0),
        ("9.0", 3, "cuda", (0, 7, 2), 0),
        ("9.0", 2049, "cuda", None, 0),
        ("8.0", 3, "cuda", None, 0),
        ("10.0", 3, "cuda", None, 0),
    ],
)
def test_the_kernel_is_automatic_only_where_it_has_passed(
    key, monkeypatch, capability, classes, platform, version, kernels
):
    device = types.SimpleNamespace(device_kind="", platform="gpu", compute_capability=capability)
    monkeypatch.setattr(backends, "get_default_device", lambda: device)
    if version:
        monkeypatch.setattr(jax, "__version_info__", version)
    elif not backends._OLDEST_GPU_JAX <= jax.__version_info__[:2] <= backends._NEWEST_CHECKED_JAX:
        kernels = 0

    def loss(alpha, key):
        draws = dirwrap.sample_dirichlet(key, alpha, 17)
        return jnp.sum(draws[0] * dirwrap.dirichlet_mean(key, alpha, 17))

    # JAX knows nothing of the pretended device, and would reuse traces made for another.
    jax.clear_caches()
    traced = jax.jit(jax.grad(loss)).trace(np.ones(classes, np.float32), key)
    text = traced.lower(lowering_platforms=(platform,)).as_text()
    jax.clear_caches()
    assert text.count("custom_call @mosaic_gpu") == kernels


def test_a_cpu_does_not_import_pallas():
    script = (
        "import sys, jax, dirwrap; dirwrap.dirichlet_mean(jax.random.key(0), jax.numpy.ones(2), 1);"
        "sys.exit('jax.experimental.pallas' in sys.modules)"
    )
    environment = os.environ | {"JAX_PLATFORMS": "cpu"}
    assert subprocess.run([sys.executable, "-c", script], env=environment).returncode == 0
