"""A GPU or TPU rounds the factors of a matrix product, unless the program forbids it."""

import jax
import numpy as np

import dirwrap
from dirwrap.assessment import simulation
from dirwrap.assessment.pool import read_pool
from tests.problems import blind_spot


def assert_full_precision(traced):
    products = [line for line in traced.lower().as_text().splitlines() if "dot_general" in line]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


def test_scores_under_jit_through_a_class_map(key):
    x, p, labels = blind_spot(60)
    wrapper = dirwrap.fit(key, x, p, labels, class_map=np.arange(p.shape[1]))
    assert_full_precision(jax.jit(dirwrap.score).trace(wrapper, x, p))


def test_simulated_labelling(key):
    _, p, labels = blind_spot(60)
    pool = read_pool(p.argmax(axis=1), p.max(axis=1), labels, 3)
    search = jax.tree.map(np.float32, simulation.Search.of(pool, pooled=True))
    rule = simulation.Rule("least_accurate", "auto", 1)
    with jax.numpy_rank_promotion("allow"):
        traced = jax.jit(lambda: simulation._simulate(key, search, rule, 2, 2)).trace()
    assert_full_precision(traced)
