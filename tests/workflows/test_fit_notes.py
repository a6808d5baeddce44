"""What `fit_table` says of a table."""

import jax
import numpy as np
import pandas as pd
import pytest

import dirwrap

KEY = jax.random.key(0)


def notes(predictions, labels):
    frame = pd.DataFrame({"prediction": predictions, "label": labels})
    return " ".join(dirwrap.fit_table(KEY, frame).notes)


def test_a_table_without_labels_is_fitted_and_called_unchecked():
    confidence = np.random.default_rng(0).uniform(0.5, 1, 200)
    frame = pd.DataFrame({"prediction": ["a", "b"] * 100, "confidence": confidence, "truth": "a"})
    fit = dirwrap.fit_table(KEY, frame, reject=0.25)
    assert (fit.rows, fit.unlabelled_rows, fit.held_out, fit.rejected_share) == (0, 200, None, 0.25)
    assert "unchecked. If the labels are in another, name it with --label" in " ".join(fit.notes)
    with pytest.raises(dirwrap.InputError, match="add labels"):
        dirwrap.fit_table(KEY, frame, max_risk=0.1)


def test_many_classes_without_labels_are_counted_and_not_listed():
    names = [f"intent {number}" for number in range(60)] * 4
    said = notes(names, names[:10] + [""] * 230)
    assert "50 of the 60 classes have no label" in said
    assert said.count("intent") == 3


@pytest.mark.parametrize(
    ("answer", "label", "doubted"),
    [("positive", "postive", True), ("positive", "neutral", False), ("grade 1", "grade 2", False)],
)
def test_only_a_likely_misspelling_is_doubted(answer, label, doubted):
    said = notes([answer, "other"] * 20, [label, "other", answer, "other"] * 10)
    assert ("check the spelling" in said) == doubted


def test_the_seed_does_not_move_the_certificate():
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.5, 1, 900)
    labels = np.where(rng.random(900) < confidence, "a", "b")
    frame = pd.DataFrame({"prediction": "a", "confidence": confidence, "label": labels})
    first, second = (
        dirwrap.fit_table(jax.random.key(seed), frame, max_risk=0.2).certification.certificate
        for seed in (1, 2)
    )
    assert first.coverage == pytest.approx(second.coverage, abs=0.01)
    assert first.coverage > 0.3
