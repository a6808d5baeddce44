"""The workflows, from DataFrames as pandas users have them."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import dirwrap
from tests.problems import blind_spot

KEY = jax.random.key(0)


def frame(rows, seed=0):
    """With typed columns, an index of its own, and its embeddings apart."""
    x, p, labels = blind_spot(rows, seed=seed)
    names = np.array(["tabby", "beagle", "siamese"])
    columns = {
        "guess": pd.Categorical(names[p.argmax(axis=1)]),
        "confidence": p.max(axis=1),
        "label": np.where(labels == 1, "dog", "cat"),
        3: pd.Timestamp(2026, 1, 1),
    }
    return pd.DataFrame(columns, index=[f"row {i % 7}" for i in range(rows)]), x


@pytest.fixture(scope="module")
def fitted():
    rows, x = frame(1000)
    class_map = {"tabby": "cat", "siamese": "cat", "beagle": "dog"}
    table = dirwrap.Table(rows, prediction="guess", embeddings=x, class_map=class_map)
    return dirwrap.fit_table(KEY, table, max_risk=0.1)


def test_a_frame_is_fitted_certified_and_scored_by_name(fitted):
    assert (fitted.rows, fitted.certification.rows, fitted.wrapper.promise.rows) == (333, 667, 667)
    rows, x = frame(2000, seed=1)
    before = rows.copy()
    scored = dirwrap.score_table(KEY, fitted.wrapper, dirwrap.Table(rows, embeddings=x)).frame
    pd.testing.assert_frame_equal(rows, before)
    pd.testing.assert_frame_equal(scored[before.columns], before, check_column_type=False)
    assert (scored.predicted_class != scored.label)[~scored.rejected].mean() < 0.1
    assert scored.rejected.mean() < 0.5


def test_results_are_typed_and_plain(fitted, tmp_path):
    rows, x = frame(500, seed=1)
    table = dirwrap.Table(rows, embeddings=x)
    evaluation = dirwrap.evaluate_table(KEY, fitted.wrapper, table)
    assert isinstance(evaluation.certificate, dirwrap.results.PromiseCheck)
    assert (
        json.loads(json.dumps(evaluation.to_dict()))["threshold"]["by_label"][1]["class"] == "dog"
    )
    dirwrap.write_report(evaluation, tmp_path / "page.html")
    assert "It holds on these rows" in (tmp_path / "page.html").read_text(encoding="utf-8")
    renewed = dirwrap.certify_table(fitted.wrapper, table, max_risk=0.2)
    assert renewed.wrapper.promise.max_risk == 0.2


def test_a_wrapper_from_a_table_is_a_pytree_of_its_model_alone(fitted):
    _, p, _ = blind_spot(8)
    x, wrapper = np.zeros((8, 8)), jax.device_put(fitted.wrapper)
    assert {leaf.dtype.kind for leaf in jax.tree.leaves(wrapper)} == {"f", "u"}
    assert wrapper.record is fitted.wrapper.record
    traced, eager = jax.jit(dirwrap.score)(wrapper, x, p), dirwrap.score(fitted.wrapper, x, p)
    np.testing.assert_allclose(traced.uncertainty, eager.uncertainty, atol=1e-5)


def test_the_labelling_loop_runs_on_a_frame():
    truth = np.arange(300) % 3
    rows = pd.DataFrame({"prediction": np.where(np.arange(300) % 2, truth, 0)})
    for strategy in "auto", "uniform":
        choice = dirwrap.choose_rows(KEY, rows, 60, strategy=strategy)
        rows = choice.frame
        rows.loc[choice.waiting, "label"] = truth[choice.waiting]
    assessment = dirwrap.assess_table(KEY, rows)
    assert (assessment.labelled, choice.classes) == (120, ["0"])
    assert assessment.accuracy.low < 2 / 3 < assessment.accuracy.high


def test_an_id_counts_once_in_an_assessment():
    rows = pd.DataFrame({"prediction": ["a", "b"] * 50, "label": "a", "key": np.arange(100) % 20})
    assert dirwrap.assess_table(KEY, dirwrap.Table(rows, id="key")).labelled == 20


def test_arrays_with_only_confident_labels_do_not_certify(fitted):
    x, p, labels = blind_spot(1000, seed=1)
    confident = np.where(p.max(axis=1) > 0.97, labels % 2, -1)
    with pytest.raises(dirwrap.CertificationError, match="not a random sample"):
        dirwrap.certify(fitted.wrapper, x, p, confident, max_risk=0.3)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ([1, 2], "give a DataFrame or a path"),
        (dirwrap.Table(frame(9)[0], prediction="guess", label="guess", group="who"), "--group"),
        (dirwrap.Table(frame(9)[0], prediction="guess", label="guess", embeddings=[[1]]), "1 emb"),
    ],
)
def test_a_bad_table_names_the_cause(table, message):
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.fit_table(KEY, table)
