import functools

import chex
import jax
import numpy as np
import pandas as pd
import pytest

import dirwrap
from tests.problems import blind_spot, calibrated

pytestmark = pytest.mark.optimised

# One size throughout, since each new shape compiles.
TRAIN, TEST = blind_spot(500), blind_spot(2000, seed=1)
KEY = jax.random.key(0)


def auroc(wrapper, embeddings=TEST[0], predictions=TEST[1]):
    scores = dirwrap.score(wrapper, embeddings, predictions)
    return dirwrap.error_auroc(scores.uncertainty, scores.answer == TEST[2])


def excess_over_confidence(wrapper, embeddings, p, labels):
    correct = p.argmax(axis=1) == labels
    ours = dirwrap.excess_aurc(dirwrap.score(wrapper, embeddings, p).uncertainty, correct)
    return ours / dirwrap.excess_aurc(1 - p.max(axis=1), correct)


@pytest.fixture(scope="module")
def wrapper():
    return dirwrap.fit(KEY, *TRAIN)


def test_finds_a_blind_spot_and_halves_the_calibration_error(wrapper):
    scores = dirwrap.score(wrapper, *TEST[:2])
    assert auroc(wrapper) > 0.87
    correct = scores.answer == TEST[2]
    theirs = dirwrap.ece(TEST[1].max(axis=1), correct)
    assert dirwrap.ece(1 - scores.error_probability, correct) < theirs / 2
    at_answer = scores.mean[np.arange(2000), scores.answer]
    np.testing.assert_allclose(scores.error_probability, 1 - at_answer, atol=1e-6)


def test_held_out_estimate_is_honest(wrapper):
    held_out = wrapper.held_out
    estimate = dirwrap.error_auroc(held_out.uncertainty, held_out.prediction_correct)
    assert estimate == pytest.approx(auroc(wrapper), abs=0.04)


@pytest.mark.parametrize("method", ["auto", "paper"])
def test_learns_from_hard_predictions(method):
    wrapper = dirwrap.fit(KEY, TRAIN[0], TRAIN[1].argmax(axis=1), TRAIN[2], method=method)
    assert auroc(wrapper, predictions=TEST[1].argmax(axis=1)) > 0.8


@pytest.mark.parametrize(
    ("log_floor", "least", "most"), [(dirwrap.PAPER_LOG_FLOOR, 0.8, 1), (None, 0.4, 0.6)]
)
def test_the_papers_method_needs_the_floor(log_floor, least, most):
    wrapper = dirwrap.fit(KEY, *TRAIN, method="paper", log_floor=log_floor)
    scores = dirwrap.sample_scores(KEY, wrapper, *TEST[:2], 1000)
    np.testing.assert_allclose(scores.uncertainty, scores.entropy, atol=1e-6)
    assert least < dirwrap.error_auroc(scores.uncertainty, scores.answer == TEST[2]) < most


def test_row_order_scale_and_constant_columns_do_not_matter(wrapper):
    def distort(x):
        return np.column_stack([1e4 * x[:, :-1] + 1e5, np.full(len(x), 0.1)])

    order = np.argsort(TRAIN[2])
    distorted = dirwrap.fit(KEY, distort(TRAIN[0])[order], TRAIN[1][order], TRAIN[2][order])
    assert auroc(distorted, distort(TEST[0])) == pytest.approx(auroc(wrapper), abs=0.015)


@pytest.mark.parametrize("seed", range(3))
def test_noise_embeddings_do_no_harm(seed):
    wrapper = dirwrap.fit(KEY, *calibrated(500, seed=seed))
    assert excess_over_confidence(wrapper, *calibrated(2000, seed=9)) < 1.05


def test_a_hundred_labels_for_a_hundred_classes():
    with pytest.warns(dirwrap.UnlabelledClassWarning):
        wrapper = dirwrap.fit(KEY, *calibrated(100, classes=100))
    assert excess_over_confidence(wrapper, *calibrated(2000, classes=100, seed=1)) < 1.05


def test_a_class_without_labels_is_named_and_still_scored():
    x, p, labels = calibrated(1000)
    kept = np.flatnonzero(labels != 1)[:500]
    with pytest.warns(dirwrap.UnlabelledClassWarning, match=r"1 of 3 classes have no label \(1\)"):
        wrapper = dirwrap.fit(KEY, x[kept], p[kept], labels[kept])
    scores = dirwrap.score(wrapper, *TEST[:2])
    assert scores.mean.shape == (2000, 3)
    assert all(np.isfinite(field).all() for field in scores)


@pytest.mark.parametrize("shift", [0, 1])
def test_a_black_box_that_is_always_right_or_always_wrong(shift):
    wrapper = dirwrap.fit(KEY, *TRAIN[:2], (TRAIN[1].argmax(axis=1) + shift) % 3)
    scores = dirwrap.score(wrapper, *TEST[:2])
    assert all(np.isfinite(field).all() for field in scores)
    assert scores.error_probability.mean() == pytest.approx(shift, abs=0.05)


def test_noise_rarely_misleads_a_fit_to_100_labels():
    def rows(count, seed):
        x, p, labels = calibrated(count, classes=4, features=32, seed=seed)
        return x, p**3 / np.sum(p**3, axis=1, keepdims=True), labels

    test = rows(2000, 1000)
    ratios = [excess_over_confidence(dirwrap.fit(KEY, *rows(100, s)), *test) for s in range(40)]
    assert np.quantile(ratios, 0.9) < 1.02


def test_a_label_for_one_class_in_ten_does_not_spoil_the_ranking():
    def rows(count, seed):
        rng = np.random.default_rng(seed)
        predicted, confidence = rng.integers(500, size=count), rng.uniform(0.4, 0.99, count)
        labels = np.where(rng.random(count) < confidence, predicted, rng.integers(500, size=count))
        return None, dirwrap.to_predictions(predicted, range(500), confidence=confidence), labels

    with pytest.warns(dirwrap.UnlabelledClassWarning):
        wrapper = dirwrap.fit(KEY, *rows(100, 0))
    assert excess_over_confidence(wrapper, *rows(500, 1)) < 1.01


@pytest.mark.parametrize("seed", range(4))
def test_an_overconfident_black_box_is_not_half_recalibrated(seed):
    def rows(count, seed):
        _, p, labels = calibrated(count, classes=100, seed=seed)
        return None, p**2 / np.square(p).sum(axis=1, keepdims=True), labels

    with pytest.warns(dirwrap.UnlabelledClassWarning):
        wrapper = dirwrap.fit(KEY, *rows(100, seed))
    _, p, labels = rows(2000, 10)
    ours, theirs = (
        dirwrap.excess_aurc(uncertainty, p.argmax(axis=1) == labels)
        for uncertainty in (dirwrap.score(wrapper, None, p).uncertainty, 1 - p.max(axis=1))
    )
    assert ours < 1.05 * theirs


def test_rows_far_beyond_the_known_outliers_are_rejected_too():
    def ring(radius, rows):
        angle = np.linspace(0, 2 * np.pi, rows)
        x = radius * np.column_stack([np.cos(angle), np.sin(angle)])
        return x, np.tile([0.99, 0.005, 0.005], (rows, 1))

    train, _ = dirwrap.toy_problem(KEY, size=1000)
    wrapper = dirwrap.fit(KEY, *train, ood=ring(18, 200))
    assert dirwrap.score(wrapper, *ring(60, 64)).uncertainty.min() > 0.5


def test_without_embeddings_it_corrects_a_biased_black_box():
    def biased(rows, seed):
        _, p, labels = calibrated(rows, seed=seed)
        p = p * [30, 1, 1]
        return None, p / p.sum(axis=1, keepdims=True), labels

    wrapper = dirwrap.fit(KEY, *biased(500, 0), answer="suggestion")
    _, p, labels = biased(2000, 1)
    answer = dirwrap.score(wrapper, None, p).answer
    assert (answer == labels).mean() > (p.argmax(axis=1) == labels).mean() + 0.05


def test_a_row_scores_the_same_alone_in_a_batch_and_under_jit(wrapper):
    x, p = np.tile(TEST[0], (2, 1)), np.tile(TEST[1], (2, 1))
    together = dirwrap.score(wrapper, x, p).uncertainty
    alone = [dirwrap.score(wrapper, x[[i]], p[[i]]).uncertainty[0] for i in range(0, 4000, 40)]
    np.testing.assert_allclose(alone, together[::40], atol=1e-5)
    np.testing.assert_allclose(
        jax.jit(dirwrap.score)(wrapper, x, p).uncertainty, together, atol=1e-5
    )
    assert dirwrap.score(wrapper, x[:0], p[:0]).mean.shape == (0, 3)


def test_any_batch_axes_and_vmap(wrapper):
    x, p = TEST[0][:8], np.float32(TEST[1][:8])
    score = functools.partial(dirwrap.score, wrapper)
    for predictions in p, p.argmax(axis=1):
        expected = score(x, predictions)
        chex.assert_trees_all_close(jax.vmap(score)(x, predictions), expected, atol=1e-4, rtol=1e-4)
    folded = jax.tree.map(lambda one: one.reshape(2, 4, *one.shape[1:]), (x, p, score(x, p)))
    chex.assert_trees_all_equal(score(*folded[:2]), folded[2])


def test_many_row_counts_share_a_few_compilations(wrapper, caplog):
    with jax.log_compiles():
        for rows in range(1, 2000, 40):
            dirwrap.score(
                wrapper.replace(model=wrapper.model.replace(answer="suggestion")),
                TEST[0][:rows],
                TEST[1][:rows],
            )
    assert 1 <= caplog.text.count("Compiling") <= 4


def test_class_map_sums_or_averages():
    p, class_map = [[0.2, 0.2, 0.1, 0.5]], [0, 0, 1, -1]
    np.testing.assert_allclose(dirwrap.map_classes(p, class_map), [[0.8, 0.2]], rtol=1e-6)
    np.testing.assert_allclose(
        dirwrap.map_classes(p, class_map, average=True), [[2 / 3, 1 / 3]], rtol=1e-6
    )


def test_a_row_with_only_unmapped_mass_is_always_rejected():
    def widen(p):
        return np.column_stack([p[:, ::-1], np.zeros(len(p))])

    wrapper = dirwrap.fit(KEY, TRAIN[0], widen(TRAIN[1]), TRAIN[2], class_map=[2, 1, 0, -1])
    assert auroc(wrapper, predictions=widen(TEST[1])) > 0.87
    wrapper, certificate = dirwrap.certify(wrapper, TEST[0], widen(TEST[1]), TEST[2], max_risk=0.9)
    scores = dirwrap.score(wrapper, TEST[0][:1], [3])
    assert certificate.coverage == 1
    assert scores.uncertainty[0] >= wrapper.threshold
    assert all(np.isfinite(field).all() for field in scores)


def test_training_rows_never_certify(wrapper):
    with pytest.raises(dirwrap.InputError, match="fresh rows"):
        dirwrap.certify(wrapper, *TRAIN, max_risk=0.1)
    mixed = map(np.concatenate, zip(TRAIN, TEST, strict=True))
    assert (
        dirwrap.certify(wrapper, *mixed, max_risk=0.1)[1]
        == dirwrap.certify(wrapper, *TEST, max_risk=0.1)[1]
    )


def test_training_rows_are_known_despite_rounding(wrapper):
    x, p, labels = TRAIN
    rounded = p * np.random.default_rng(0).uniform(1 - 3e-7, 1 + 3e-7, p.shape)
    with pytest.raises(dirwrap.InputError, match="fresh rows"):
        dirwrap.certify(wrapper, x, rounded, labels, max_risk=0.1)


def test_pandas_and_tensor_inputs(wrapper):
    class Tensor:
        """Like a PyTorch tensor with a gradient, it converts only once detached."""

        dtype = "torch.float32"

        def detach(self):
            return self

        def cpu(self):
            return TEST[0]

    expected = dirwrap.score(wrapper, *TEST[:2]).uncertainty
    for x in pd.DataFrame(TEST[0]).convert_dtypes(), Tensor():
        scores = dirwrap.score(wrapper, x, pd.DataFrame(TEST[1]))
        np.testing.assert_allclose(scores.uncertainty, expected, atol=1e-6)


@pytest.mark.parametrize(
    "row", [(1.0000001, 0, 0), (0.33, 0.33, 0.33), np.float16([0.1, 0.2, 0.7])]
)
def test_rounded_probabilities_are_renormalised(wrapper, row):
    assert dirwrap.score(wrapper, TEST[0][:1], [row]).mean.sum() == pytest.approx(1, abs=1e-6)


def test_a_thousand_rounded_classes_are_renormalised():
    p = calibrated(200, classes=1000)[1].round(4)
    np.testing.assert_allclose(dirwrap.map_classes(p, np.arange(1000)).sum(axis=1), 1, atol=1e-5)


def changed(array, value):
    array = np.array(array, float)
    array[7] = value
    return array


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        (0, changed(TRAIN[0], np.nan), r"row 7, column 0 .* embeddings is nan; fill in"),
        (0, TRAIN[0][:, 0], r"embeddings has shape \(500,\); reshape"),
        (0, TRAIN[0][:-1], "embeddings has 499, predictions has 500"),
        (1, changed(TRAIN[1], (2, -1, 0)), "row 7, column 1 .* apply softmax"),
        (1, changed(TRAIN[1], 0.7), "row 7 .* is 2.1; .* apply softmax"),
        (1, changed(TRAIN[1], 0), "row 7 .* is 0; .* sum to 1"),
        (1, changed(TRAIN[1], np.nan), "row 7, column 0 .* predictions is nan"),
        (1, TRAIN[1][:, 0], "row 0 .* whole class numbers"),
        (1, TRAIN[1][:, :1], r"\[1 - p, p\]"),
    ],
)
def test_bad_inputs_name_the_place_and_the_remedy(wrapper, field, value, message):
    inputs = list(TRAIN)
    inputs[field] = value
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.fit(KEY, *inputs)
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.score(wrapper, *inputs[:2])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": changed(TRAIN[2], 3)}, "row 7 .* labels is 3; .* from 0 to 2"),
        ({"labels": np.full(500, -1), "method": "paper"}, "needs two labelled rows"),
        ({"num_classes": 4}, "3 columns; .* 4 classes"),
        ({"method": "best"}, "'auto', 'paper'"),
        ({"ood": (TEST[0][:, :2], TEST[1])}, "ood embeddings has 2 columns"),
        ({"class_map": [0, 1]}, "3 columns; .* 2 classes"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.fit(KEY, *TRAIN[:2], **{"labels": TRAIN[2], **options})


def test_sampled_scores_match_the_closed_form_with_many_classes():
    x, p, labels = blind_spot(100, classes=100)
    with pytest.warns(dirwrap.UnlabelledClassWarning):
        wrapper = dirwrap.fit(KEY, x, p.argmax(axis=1), labels, num_classes=100)
    sampled = dirwrap.sample_scores(KEY, wrapper, x, p, 20_000)
    np.testing.assert_allclose(sampled.mean, dirwrap.score(wrapper, x, p).mean, atol=0.02)


def test_a_flax_too_old_for_its_jax_is_named(monkeypatch):
    monkeypatch.setattr("flax.__version__", "0.11.2")
    monkeypatch.setattr("jax.__version_info__", (0, 11, 1))
    with pytest.raises(dirwrap.InputError, match=r"pip install 'flax>=0\.12\.7'"):
        dirwrap.fit(KEY, *blind_spot(50, features=5), method="paper")
