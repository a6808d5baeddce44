"""Batch axes, weights and traced inputs, against lone NumPy calls."""

import functools

import jax
import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import dirwrap
from tests.compiling import quick_compiling

pytestmark = pytest.mark.optimised

METRICS = {
    **{name: getattr(dirwrap, name) for name in ("aurc", "excess_aurc", "augrc", "error_auroc")},
    "ece": dirwrap.ece,
    "rejection_metrics": functools.partial(dirwrap.rejection_metrics, fractions=[0, 0.1, 0.55, 1]),
}
every_metric = pytest.mark.parametrize("metric", METRICS.values(), ids=METRICS)


@pytest.fixture(scope="module")
def rows():
    """Three rankings with many ties. The first row of each order has no weight."""
    rng = np.random.default_rng(0)
    values = np.float32(rng.integers(9, size=(3, 60)) / 8)
    return values, rng.random(60) > values[0] / 2 + 0.1, rng.integers(4, size=60) * (values > 0)


def stacked(results):
    return jax.tree.map(lambda *parts: np.stack(parts), *results)


@every_metric
@quick_compiling()
def test_batch_axes_and_tracing_change_nothing(rows, metric):
    values, correct, _ = rows
    expected = stacked(metric(one, correct) for one in values)
    np.testing.assert_allclose(metric(values, correct), expected, atol=1e-12)
    np.testing.assert_allclose(jax.jit(metric)(values, correct), expected, rtol=1e-5, atol=1e-6)


@every_metric
def test_whole_weights_count_as_copies_at_any_scale(rows, metric):
    values, correct, weights = rows
    expected = stacked(
        metric(one.repeat(w), correct.repeat(w)) for one, w in zip(values, weights, strict=True)
    )
    lone = stacked(metric(one, correct, weights=w) for one, w in zip(values, weights, strict=True))
    tolerance = 3e-4 if metric is dirwrap.excess_aurc else 1e-6  # it spreads the errors evenly
    np.testing.assert_allclose(lone, expected, atol=tolerance)
    np.testing.assert_allclose(metric(values, correct, weights=weights / 7), lone, atol=1e-9)
    traced = jax.jit(metric)(values, correct, weights=weights)
    np.testing.assert_allclose(traced, lone, rtol=1e-5, atol=1e-6)


def test_a_mask_leaves_rows_out_exactly(rows):
    values, correct, weights = rows
    mask = weights[0] > 0
    expected = dirwrap.excess_aurc(values[0, mask], correct[mask])
    assert dirwrap.excess_aurc(values[0], correct, weights=mask) == pytest.approx(expected)
    np.testing.assert_allclose(
        dirwrap.rejection_metrics(values[0], correct, weights=mask),
        dirwrap.rejection_metrics(values[0, mask], correct[mask]),
    )


def test_weighted_auroc_is_that_of_scikit_learn(rows):
    values, correct, _ = rows
    weights = np.random.default_rng(1).random(60)
    expected = roc_auc_score(~correct, values[0], sample_weight=weights)
    assert dirwrap.error_auroc(values[0], correct, weights=weights) == pytest.approx(expected)


def test_traced_rows_repeat_the_point_of_their_tie(rows):
    values, correct, _ = rows
    ties = np.unique(values[0], return_counts=True)[1][::-1]
    expected = np.repeat(dirwrap.rejection_metrics(values[0], correct), ties, axis=1)
    traced = jax.jit(dirwrap.rejection_metrics)(values[0], correct)
    np.testing.assert_allclose(traced, expected, rtol=1e-5, atol=1e-6)


@every_metric
@quick_compiling()
def test_a_bad_traced_row_spoils_only_its_batch_entry(metric):
    values, correct = np.tile([0.2, 0.4, 0.9], (4, 1)), np.tile([0, 1, 0], (4, 1))
    weights = np.ones((4, 3))
    values[1, 0], correct[2, 2], weights[3, 2] = np.nan, 2, -1
    first = jax.tree.leaves(jax.jit(metric)(values, correct, weights=weights))[0].reshape(4, -1)
    np.testing.assert_array_equal(np.isnan(first).all(axis=1), [False, True, True, True])


def test_a_negative_weight_is_refused():
    with pytest.raises(dirwrap.InputError, match=r"row 1.*weights is -1"):
        dirwrap.aurc([1, 2], [1, 0], weights=[1, -1])


def test_black_box_scores_take_batch_axes_and_traced_rows():
    p = np.float32([[[0.5, 0.5, 0], [0.2, 0.7, 0.1]], [[1, 1e-20, 0], [0.33, 0.33, 0.33]]])
    expected = np.reshape(dirwrap.black_box_scores(p.reshape(4, 3)), (5, 2, 2))
    np.testing.assert_array_equal(dirwrap.black_box_scores(p), expected)
    np.testing.assert_allclose(jax.jit(dirwrap.black_box_scores)(p), expected, rtol=1e-6)
    assert np.isnan(jax.jit(dirwrap.black_box_scores)(p + 1)).all()
    with pytest.raises(dirwrap.InputError, match=r"\[rows, columns\]"):
        dirwrap.black_box_scores([0, 1, 0])
