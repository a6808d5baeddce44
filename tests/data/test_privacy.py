"""A saved wrapper holds no training row, and ties none to its label."""

import jax
import numpy as np
import pytest
from scipy import spatial, special

import dirwrap
from dirwrap.rows.copies import hash_rows
from tests.problems import blind_spot, clusters, hide

pytestmark = pytest.mark.filterwarnings("ignore::dirwrap.UnlabelledClassWarning")
KEY = jax.random.key(0)


def saved(folder, *rows):
    wrapper = dirwrap.fit(KEY, *rows)
    dirwrap.save(wrapper, folder / "model")
    return wrapper, dict(np.load(folder / "model"))


def test_salaries_and_ages_cannot_be_read_back(tmp_path):
    rng = np.random.default_rng(0)
    x = np.float32([rng.lognormal(11, 0.4, 600).round(), rng.integers(20, 66, 600)]).T
    chance = special.expit((x[:, 1] - 40) / 10)
    labels = np.int32(rng.random(600) < chance)
    wrapper, arrays = saved(tmp_path, x, np.column_stack([1 - chance, chance]), labels)
    scaler = wrapper.model.scaler
    for name, array in arrays.items():
        assert not np.isin(array, x[:, 0]).any(), name
        assert array.dtype != np.uint64 or not np.isin(array, hash_rows(x)).any(), name
    landmarks = np.sqrt(2) * np.asarray(wrapper.model.kernel.landmarks / scaler.scale[None])
    distances = spatial.distance.cdist(landmarks + np.asarray(scaler.centre), x)
    assert distances.min() > 1
    # Trying every salary and age finds a match for each row's hash among the first few hundred.
    assert arrays["memory/traces/features"].max() < 64


def test_no_array_points_at_an_embedding(tmp_path):
    """Most classes have one label or none, and one is predicted only once."""
    x, p, labels = clusters(600, classes=100, features=256)
    p[:, 0], p[0] = 0, np.eye(100)[0]
    wrapper, arrays = saved(tmp_path, x, p / p.sum(axis=1, keepdims=True), hide(labels, 60))
    rows = np.asarray(wrapper.model.embed(x))
    vectors = [
        side
        for array in (*arrays.values(), arrays["model/corrections/weights"][1:257])
        for side in (array, array.T)
        if side.ndim == 2 and side.shape[1] == 256
    ]
    vectors = np.vstack(vectors)
    vectors = vectors[vectors.any(axis=1)]
    assert 1 - spatial.distance.cdist(vectors, rows, "cosine").min() < 0.9
    assert arrays["memory/signatures/sketches"].shape[1] <= 256 / 3


@pytest.mark.parametrize("embed", [lambda x: x, lambda x: None], ids=["features", "none"])
def test_no_flag_or_position_is_tied_to_a_row(tmp_path, embed):
    x, p, labels = blind_spot(1000)
    wrapper, arrays = saved(tmp_path, embed(x), p, labels)
    exact, kept = wrapper.held_out, dirwrap.load(tmp_path / "model").held_out
    assert (kept.rows, kept.mean) == (None, None)
    # The black box's confidence identifies each row. Its flag is then no better than a guess.
    flags = [one.prediction_correct[np.argsort(one.black_box_uncertainty)] for one in (exact, kept)]
    assert abs(np.corrcoef(flags)[0, 1]) < 0.15
    curves = [
        dirwrap.rejection_metrics(one.uncertainty, one.prediction_correct, [0.1, 0.3, 0.5])
        for one in (exact, kept)
    ]
    np.testing.assert_allclose(curves[0].nra, curves[1].nra, atol=0.01)
    # The memory is the same whatever the rows' order and labels.
    order = np.argsort(labels)
    _, others = saved(tmp_path, embed(x[order]), p[order], (labels[order] + 1) % 3)
    for name in ("memory/signatures/hashes", "memory/traces/outcomes", "memory/traces/confidence"):
        np.testing.assert_array_equal(arrays.get(name), others.get(name))
