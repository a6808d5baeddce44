import numpy as np
import pytest

import dirwrap


def test_query_calls_once_a_row():
    seen = []

    def black_box(batch):
        seen.extend(batch)
        return np.eye(2)[np.array(batch) % 2]

    answers = dirwrap.query(black_box, list(range(10)), batch_size=4)
    assert seen == list(range(10))
    np.testing.assert_array_equal(answers.argmax(axis=1), np.arange(10) % 2)


def test_a_failure_keeps_the_answers_paid_for():
    with pytest.raises(dirwrap.QueryError, match="at row 4") as caught:
        dirwrap.query(lambda batch: [8 // (5 - x) for x in batch], range(9), batch_size=2)
    assert caught.value.answers == [1, 2, 2, 4]


def test_a_low_confidence_keeps_its_class_and_its_order():
    p = dirwrap.to_predictions("bbb", "abc", confidence=[0.0, 0.2, 0.9])
    np.testing.assert_array_equal(p.argmax(axis=1), 1)
    assert p[0, 1] < p[1, 1] < p[2, 1]
    np.testing.assert_allclose(p.sum(axis=1), 1, rtol=1e-6)


def test_an_unknown_name_is_named():
    with pytest.raises(dirwrap.InputError, match="'fox'"):
        dirwrap.to_predictions(["cat", "fox"], ["cat", "dog"])


def test_a_texts_embedding_ignores_its_neighbours():
    texts = ["fine", "a very long review " * 200, "", "good"]
    together = dirwrap.embed_text(texts)
    np.testing.assert_allclose(together, [dirwrap.embed_text([t])[0] for t in texts], atol=1e-6)


def test_the_default_encoder_agrees_with_sentence_transformers():
    # The leading numbers that sentence-transformers 6.3.0 gives for all-MiniLM-L6-v2.
    expected = [[-0.122651, 0.02433, -0.013365], [-0.012364, -0.050425, -0.011322]]
    vectors = dirwrap.embed_text(["A good film.", "dull " * 200 + "superb " * 200])
    np.testing.assert_allclose(vectors[:, :3], expected, atol=1e-5)
