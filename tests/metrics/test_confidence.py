import numpy as np
import pytest

import dirwrap


def test_ece_edges():
    assert dirwrap.ece([0.95, 1.0], [True, False]) == pytest.approx(0.475)
    assert dirwrap.ece([0.0, 0.05], [True, False]) == pytest.approx(0.475)


def test_top_label_ece():
    predictions = np.array([[0.8, 0.2], [0.2, 0.8]])
    correct = predictions.argmax(axis=1) == 1
    assert dirwrap.ece(predictions.max(axis=1), correct) == pytest.approx(0.3)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_bins_ignore_the_precision(dtype):
    np.testing.assert_array_equal(dirwrap.confidence_bins(dtype(np.arange(10) / 10)), range(10))


def test_black_box_scores():
    scores = dirwrap.black_box_scores([[0.5, 0.5, 0], [0, 1, 0], [0.2, 0.7, 0.1]])
    np.testing.assert_allclose(scores.entropy[:2], [np.log(2), 0])
    np.testing.assert_allclose([field[2] for field in scores[1:]], [0.3, 0.45, 0.5, 2 / 7])


def test_very_confident_rows_stay_ordered():
    scores = dirwrap.black_box_scores(np.float32([[1, 1e-20], [1, 1e-12]]))
    assert all(field[0] < field[1] for field in scores)
