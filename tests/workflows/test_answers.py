"""Answers that are missing or not the most probable, and features as tables have them."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import special

import dirwrap
from tests.problems import blind_spot

KEY = jax.random.key(0)


def scores(rows, seed=0):
    """A calibrated score, cut at 0.15. Every tenth call fails."""
    rng = np.random.default_rng(seed)
    chance = special.expit(rng.normal(-2, 2, rows))
    frame = pd.DataFrame(
        {"score": chance, "label": np.where(rng.random(rows) < chance, "pos", "neg")}
    )
    return frame.assign(score=frame.score.where(frame.index % 10 > 0))


def test_the_answer_is_judged_and_a_row_without_one_is_rejected(tmp_path):
    options = {"probability": "score", "cutoff": 0.15}
    fitted = dirwrap.fit_table(KEY, dirwrap.Table(scores(1000), **options), max_risk=0.1)
    assert "100 rows have no answer" in " ".join(fitted.notes)
    dirwrap.save(fitted.wrapper, tmp_path / "m")
    wrapper, new = dirwrap.load(tmp_path / "m"), scores(3000, seed=1)
    answers = np.where(new.score.isna(), "", np.where(new.score >= 0.15, "pos", "neg"))
    right = answers == new.label

    decisions = dirwrap.score_table(KEY, wrapper, new)
    scored = decisions.frame
    np.testing.assert_array_equal(scored.predicted_class, answers)
    assert decisions.unanswered == scored.rejected[answers == ""].sum() == 300
    assert scored.error_probability[new.score.between(0.15, 0.3)].mean() > 0.7
    assert 0.9 < right[~scored.rejected].mean() < 1

    evaluation = dirwrap.evaluate_table(KEY, wrapper, new)
    assert (evaluation.accuracy, evaluation.unanswered) == (right.mean(), 300)
    assert evaluation.threshold.by_answer[-1].accepted == 0
    dirwrap.write_report(evaluation, tmp_path / "page.html")


def test_an_assessment_knows_that_no_answer_is_wrong_without_a_label():
    answers = np.tile(["a", "b", "a", ""], 100)
    frame = pd.DataFrame({"prediction": answers, "label": np.where(np.arange(400) < 24, "a", None)})
    frame.loc[frame.prediction == "b", "label"] = frame.label.replace("a", "b")
    found = dirwrap.assess_table(
        KEY, frame, cost=pd.DataFrame({"prediction": ["a"], "label": "b", "cost": 1})
    )
    assert (found.unanswered, [one.name for one in found.classes]) == (100, ["a", "b"])
    assert 0.65 < found.accuracy.mean < 0.75
    # More rows like these may have a somewhat larger share of answers.
    assert found.accuracy.high < 0.75 + 1.96 * np.sqrt(0.75 * 0.25 / 400)
    assert found.cost.mean == pytest.approx(1 - found.accuracy.mean, abs=0.02)
    choice = dirwrap.choose_rows(KEY, frame, 200)
    assert "" not in set(answers[choice.waiting])


def table(rows, seed):
    x, p, labels = blind_spot(rows, seed=seed)
    frame = pd.DataFrame(p).add_prefix("prob_").assign(label=labels, a=x[:, 0], b=x[:, 1])
    return frame.assign(
        region=np.where(x[:, 0] > 0.3, np.where(x[:, 2] > 0, "North", "east "), "South"),
        gappy=np.where(x[:, 0] > 0.3, "n/a", x[:, 3].round(2).astype(str)),
        rival=np.array(["x", "y", "z"])[labels],
    )


def auroc(train, features, test=None):
    wrapper = dirwrap.fit_table(KEY, dirwrap.Table(train, features=features)).wrapper
    found = dirwrap.evaluate_table(KEY, wrapper, table(2000, 1) if test is None else test)
    return found.rejection["wrapper"].error_auroc


@pytest.mark.parametrize("feature", ["region", "gappy", "rival"])
def test_categories_gaps_and_a_rivals_answer_are_features(feature):
    test = table(2000, 1)
    test.loc[:9, "region"], test.loc[10:19, "rival"] = "West", None
    assert auroc(table(1200, 0), [feature, "b"], test) > 0.87


def test_one_wild_value_costs_nothing():
    clean = table(1200, 0)
    wild = clean.assign(a=clean.a.mask(clean.index == 7, -999))
    assert auroc(wild, ["a", "b"]) == pytest.approx(auroc(clean, ["a", "b"]), abs=0.005)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (["1.5", "2", "3", "4,x"] * 5, "row 3, f is '4,x'"),
        (list("abcdefghijklmnopqrst"), "repeats"),
    ],
)
def test_a_feature_that_is_neither_is_named(column, message):
    frame = pd.DataFrame({"prediction": ["a", "b"] * 10, "label": "a", "f": column})
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.fit_table(KEY, dirwrap.Table(frame, features=["f"]))
