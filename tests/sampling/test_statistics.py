"""A statistic that the back ends have never heard of."""

import dataclasses
import functools

import jax
import numpy as np
import pytest

import dirwrap
from dirwrap.sampling import api
from dirwrap.sampling.simplex import softmax_derivative
from dirwrap.sampling.statistics import Statistic
from tests.compiling import quick_compiling
from tests.sampling.checks import uniform

pytestmark = pytest.mark.optimised


@dataclasses.dataclass(frozen=True)
class Cube(Statistic):
    num_terms = 1

    def terms(self, tile, draw, operands):
        return (draw.point**3,)

    def pullback(self, tile, draw, cotangents):
        return softmax_derivative(tile, draw.point, cotangents[0] * 3 * draw.point**2)


def test_a_new_statistic_has_its_own_gradient(key, implementation):
    alpha, floor, weights = uniform((3, 5, 4), low=0.2)

    def fused(alpha, floor):
        options = {"log_floor": floor, "implementation": implementation}
        return (weights * api.average(Cube(), key, alpha, 50, **options)[0]).sum()

    def stored(alpha, floor):
        draws = dirwrap.sample_dirichlet(key, alpha, 50, log_floor=floor, design="lattice")
        return (weights * (draws**3).mean(axis=0)).sum()

    ours = jax.jit(jax.value_and_grad(fused, (0, 1)))(alpha, -3 * floor)
    with quick_compiling():
        expected = jax.jit(jax.value_and_grad(stored, (0, 1)))(alpha, -3 * floor)
    jax.tree.map(functools.partial(np.testing.assert_allclose, atol=2e-5), ours, expected)


@quick_compiling()
def test_sticks_leave_a_statistic_that_they_cannot_give_to_gamma_draws(key):
    sticks, xla = (
        api.average(Cube(), key, np.full(3, 0.1), 5, implementation=name)
        for name in ("sticks", "xla")
    )
    np.testing.assert_array_equal(sticks, xla)


def test_a_statistic_without_a_derivative_is_refused():
    @dataclasses.dataclass(frozen=True)
    class Square(Statistic):
        num_terms = 1

        def terms(self, tile, draw, operands):
            return (draw.point**2,)

    with pytest.raises(TypeError, match="pullback"):
        Square()
