import io
import runpy

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import special

from experiments import baselines, pretrained, running, tables, wordnet
from experiments.rejectors import REJECTORS, Rejector, judge
from experiments.task import Rows


def test_wu_palmer_takes_the_best_common_ancestor(tmp_path, monkeypatch):
    parents = {1: [], 2: [1], 3: [2], 4: [2], 5: [1, 3]}
    lines = [
        f"{noun:08} 03 n 01 x 0 00{len(above)}" + "".join(f" @ {a:08} n 0000" for a in above) + " |"
        for noun, above in parents.items()
    ]
    (tmp_path / "data.noun").write_text("\n".join(lines))
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    found = wordnet.wu_palmer(["n00000003"], [f"n{noun:08}" for noun in parents])
    np.testing.assert_allclose(found, [[2 / 4, 4 / 5, 1, 4 / 6, 6 / 7]])


def overconfident_rows(seed):
    rng = np.random.default_rng(seed)
    logits = rng.normal(0, 2, (1000, 3))
    labels = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    return Rows(rng.normal(size=(1000, 4)), special.softmax(3 * logits, axis=1), labels)


def test_temperature_scaling_recovers_the_temperature():
    assert baselines.fit_temperature(overconfident_rows(0)) == pytest.approx(3, rel=0.15)


@pytest.mark.parametrize("baseline", [baselines.probe, baselines.correctness, baselines.neighbours])
def test_baselines_learn_where_the_black_box_fails(baseline):
    def shifted(rows):
        return rows._replace(labels=np.where(rows.embeddings[:, 0] > 0.5, 0, rows.labels))

    train, test = (shifted(overconfident_rows(seed)) for seed in (0, 1))
    unlabelled = test._replace(labels=None)
    ours, theirs = (
        tables.measure(method(train, unlabelled), test)["excess_aurc"]
        for method in (baseline, baselines.confidence)
    )
    assert ours < 0.7 * theirs


def test_intervals_are_students():
    rows = pd.DataFrame({"method": "auto", "seed": [0, 1, 2], "x": [1.0, 2.0, 3.0]})
    found = tables.over_seeds(rows, ["method"]).loc[0]
    assert (found["x"], found["x_pm"]) == pytest.approx((2, 4.303 / np.sqrt(3)), rel=1e-3)


def test_an_image_network_gives_probabilities_and_features():
    pytest.importorskip("timm")
    file = io.BytesIO()
    Image.new("L", (96, 96)).save(file, "PNG")
    p, features = pretrained.classify_images("mobilenetv2_100.ra_in1k", [file.getvalue()] * 5)
    assert p.shape == (5, len(pretrained.imagenet_synsets())) and features.shape == (5, 1280)
    np.testing.assert_allclose(p.sum(axis=1), 1, rtol=1e-5)


def test_distilbert_agrees_with_transformers():
    pytest.importorskip("timm")
    texts = ["The kettle boils, I suppose.", "It is a film.", "Not bad, not good."]
    positive = pretrained.classify_sentiment(texts, 128)[:, 1]
    np.testing.assert_allclose(
        positive, [0.02898, 0.99958, 0.00488], atol=1e-4
    )  # from transformers 5.27


def test_a_cached_fit_is_made_again_when_dirwrap_changes(tmp_path, monkeypatch):
    run, calls = running.parse("", ["--out", str(tmp_path)]), []

    def fit():
        calls.append(source)

    for source in ("first", "first", "second"):
        monkeypatch.setattr(running, "_source_hash", source.upper)
        run.cached(fit, of_dirwrap=True)()
    assert calls == ["first", "second"]


def test_an_edited_baseline_runs_again_and_gets_its_seed(tmp_path, monkeypatch):
    run, rows = running.parse(None, ["--out", str(tmp_path)]), overconfident_rows(0)
    for offset in (10, 20):
        (path := tmp_path / "mine.py").write_text(
            f"OFFSET = {offset}\ndef mine(train, test, seed): return seed + OFFSET"
        )
        monkeypatch.setitem(REJECTORS, "mine", Rejector(runpy.run_path(str(path))["mine"]))
        assert judge(run, "mine", rows, rows, 3) == offset + 3
