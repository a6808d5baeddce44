import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.special import entr
from scipy import special

import dirwrap
from tests.compiling import quick_compiling
from tests.sampling.checks import uniform

pytestmark = pytest.mark.optimised

assert_close = functools.partial(np.testing.assert_allclose, rtol=2e-4, atol=2e-5)


# Each axis comes last in some tile, and the rows and the draws are ragged against their tiles.
@pytest.mark.parametrize("shape", [(3, 701, 3), (4099, 3, 3), (37, 37, 64)])
def test_values_and_gradients_are_those_of_stored_draws(key, shape):
    rows, num_samples, classes = shape
    alpha, floor, prices = uniform((3, rows, classes), low=0.1)
    chosen = np.arange(rows) % classes

    def stored(key, function, alpha, num_samples, *, args, log_floor):
        draws = dirwrap.sample_dirichlet(
            key, alpha, num_samples, log_floor=log_floor, design="lattice"
        )
        values = jax.vmap(lambda points: jax.vmap(function)(points, *args))(draws)
        return jax.tree.map(lambda x: x.astype(float).mean(axis=0), values)

    @functools.partial(jax.jit, static_argnums=0)
    def run(expectation, chosen):
        def loss(alpha, floor, prices, shared):
            def function(draw, row):
                cost = jnp.sum(jnp.sin(shared * draw) * row["prices"])
                return {
                    "cost": cost,
                    "picks": draw[chosen[:2]] * draw[row["chosen"]],
                    "event": cost > 0.3,
                }

            row = {"prices": prices, "chosen": chosen}
            means = expectation(key, function, alpha, num_samples, args=(row,), log_floor=floor)
            return (means["cost"] ** 2).sum() + means["picks"].sum(), means

        return jax.grad(loss, (0, 1, 2, 3), has_aux=True)(alpha, -4 * floor[0], prices, floor[1])

    with quick_compiling():
        expected = run(stored, chosen)
    jax.tree.map(assert_close, run(dirwrap.dirichlet_expectation, chosen), expected)


def test_logarithms_do_not_underflow(key):
    mean = dirwrap.dirichlet_expectation(key, jnp.mean, jnp.full(50, 0.02), 1000, log_space=True)
    assert mean == pytest.approx(special.digamma(0.02) - special.digamma(1), abs=0.05)  # -49.97


def test_an_infinite_slope_at_an_underflowed_draw_spoils_no_derivative(key):
    alpha = jnp.array([0.02, 0.01, 0.0])

    def own(alpha):
        return dirwrap.dirichlet_expectation(key, lambda x: entr(x).sum(), alpha, 1000)

    def built_in(alpha):
        return dirwrap.dirichlet_scores(key, alpha, 1000).expected_entropy

    expected = jax.jit(jax.grad(built_in))(alpha)
    assert_close(jax.jit(jax.grad(own))(alpha), expected, rtol=2e-3)
    forward = jax.jit(lambda alpha: jax.jvp(own, (alpha,), (alpha,))[1])(alpha)
    assert_close(forward, expected @ alpha, rtol=2e-3)


def scratch_bytes(function, *arguments):
    return jax.jit(function).lower(*arguments).compile().memory_analysis().temp_size_in_bytes


@quick_compiling()
def test_memory_grows_with_neither_the_draws_nor_the_functions_width(key):
    def gradient(num_samples, alpha, weights):
        def loss(alpha, weights):
            def network(draw):
                return jnp.tanh(draw @ weights).max()

            options = {"design": "independent"}
            return dirwrap.dirichlet_expectation(key, network, alpha, num_samples, **options).sum()

        return jax.grad(loss, (0, 1))(alpha, weights)

    few, many = (
        scratch_bytes(functools.partial(gradient, count), jnp.ones((2000, 2)), jnp.ones((2, 4096)))
        for count in (2**10, 2**30)
    )
    assert few == many < 100e6  # a thousand draws' hidden units take 33 GB


@quick_compiling()
def test_batch_axes_and_an_empty_batch(key):
    for batch in (2, 3), (0, 3):
        alpha, scale = np.ones((*batch, 2)), np.arange(np.prod(batch) * 4.0).reshape(*batch, 4)
        means = dirwrap.dirichlet_expectation(key, lambda x, s: x.sum() * s, alpha, 2, args=[scale])
        assert_close(means, scale)


@quick_compiling()
def test_it_differentiates_inside_shard_map(key):
    mesh = jax.make_mesh((1,), ("rows",), (jax.sharding.AxisType.Auto,), devices=jax.devices()[:1])

    def means(alpha, shared):
        return dirwrap.dirichlet_expectation(key, lambda x: shared * x[0], alpha, 2)

    specs = {"in_specs": (jax.P("rows"), jax.P()), "out_specs": jax.P("rows")}
    mapped, plain = (
        jax.jit(jax.grad(lambda *given, f=f: f(*given).sum(), (0, 1)))(jnp.ones((2, 3)), 2.0)
        for f in (jax.shard_map(means, mesh=mesh, **specs), means)
    )
    jax.tree.map(assert_close, mapped, plain)


@pytest.mark.parametrize(
    ("args", "message"),
    [(np.ones((2, 3)), "give a tuple"), ((np.ones(3),), r"args\[0\] has shape \(3,\).*close over")],
)
def test_errors(key, args, message):
    with pytest.raises(ValueError, match=message):
        dirwrap.dirichlet_expectation(key, jnp.dot, np.ones((2, 3)), 5, args=args)
