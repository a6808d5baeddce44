"""The examples on the pages for JAX users."""

import re
from pathlib import Path

import jax
import numpy as np
import pytest

pytestmark = pytest.mark.optimised


def run_page(name):
    text, names = (Path(__file__).parents[1] / "docs" / name).read_text("utf-8"), {}
    # NumPyro relies on JAX's usual promotion.
    with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
        exec("".join(re.findall(r"```python\n(.*?)```", text, re.S)), names)
    return names


def test_the_metrics_page():
    areas = run_page("metrics.md")["areas"]
    assert areas[0] < areas[1]


def test_the_sampler_page():
    names = run_page("sampler.md")
    np.testing.assert_array_less(abs(names["mean"] - np.float32([2, 6, 1]) / 9), 1e-4)
    assert 0 < names["error"].max() < 1e-4


def test_the_derivation_gives_gamma_variates():
    assert 1e-5 < run_page("derivation.md")["cdf_error"] < 3e-5


def test_numpyro_fits_a_sparse_model_with_finite_losses():
    names = run_page("jax.md")
    assert np.isfinite(names["fitted"].losses).all()
    posterior = 0.02 + np.asarray(names["counts"])
    np.testing.assert_allclose(names["fitted"].params["alpha"], posterior, rtol=0.15)
    assert not np.asarray(names["noise"])[:, ::3].any()
    assert all(np.isfinite(x).all() for x in (names["log_topics"], *names["gradients"]))
