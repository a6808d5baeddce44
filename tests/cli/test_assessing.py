from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def pool():
    """Five classes that are 90% right, but for "e", which is 40% right."""
    rng = np.random.default_rng(0)
    predicted = np.arange(1000) % 5
    right = rng.random(1000) < np.where(predicted == 4, 0.4, 0.9)
    names = np.array(list("abcde"))
    labels = names[np.where(right, predicted, (predicted + 1) % 5)]
    return pd.DataFrame({"prediction": names[predicted], "confidence": 0.85, "label": labels})


def label_round(run, read, truth, options=""):
    out = run(f"next pool.csv -n 40 -o pool.csv {options}").out
    table = read("pool.csv")
    todo = (table.chosen_by != "") & (table.label == "")
    assert todo.sum() == 40
    table.assign(label=table.label.mask(todo, truth)).to_csv("pool.csv", index=False)
    return out


def test_the_labelling_loop_finds_the_weak_class_and_keeps_the_overall_accuracy(run, read, pool):
    pool.drop(columns="label").to_csv("pool.csv", index=False)
    for _ in range(5):
        out = label_round(run, read, pool.label)
    assert "After 160 labels, the least accurate class seems to be 'e'" in out
    results = run("assess pool.csv --json").json
    assert (
        results["accuracy"]["low"]
        < (pool.label == pool.prediction).mean()
        < results["accuracy"]["high"]
    )
    assert "ece" not in results


def test_uniform_rows_come_from_the_whole_pool(run, read, pool):
    searched = pool.prediction == "e"
    pool.assign(label=pool.label.where(searched), chosen_by=np.where(searched, "auto", "")).to_csv(
        "pool.csv", index=False
    )
    for _ in range(5):
        label_round(run, read, pool.label, "--strategy uniform")
    assert searched[read("pool.csv").chosen_by == "uniform"].mean() == pytest.approx(0.2, abs=0.07)


def test_assess_answers_every_question(run, pool):
    pool.assign(rival=pool.label, weak=pool.prediction == "e").to_csv("pool.csv", index=False)
    Path("cost.csv").write_text("prediction,label,cost\ne,a,10\n")
    line = "assess pool.csv --by weak --compare rival --cost cost.csv"
    results = run(f"{line} --json").json
    wrong, weak = pool.label != pool.prediction, results["classes"][4]
    assert (weak["class"], weak["least_accurate"], weak["most_biased"], weak["confused_with"]) == (
        "e",
        1,
        1,
        "a",
    )
    assert results["comparison"]["above"] == results["groups"]["comparison"]["above"] == 1
    cost = (wrong * np.where(pool.prediction == "e", 10, 1)).mean()
    assert results["cost"]["mean"] == pytest.approx(cost, rel=0.05)
    assert "rival is better with probability 100.0%" in run(line).out


def test_no_labels_and_no_unlabelled_rows(run, pool):
    pool[["prediction"]].to_csv("none.csv", index=False)
    result = run("assess none.csv --json")
    assert "priors" in result.err
    assert result.json["accuracy"]["low"] < 0.1 < 0.9 < result.json["accuracy"]["high"]
    assert (
        run("assess none.csv --json --method poster").json["classes"][0]["accuracy"]["mean"] == 0.5
    )
    pool.to_csv("all.csv", index=False)
    assert "Every row has a label" in run("next all.csv -o out.csv").err


def test_a_table_keeps_its_encoding_from_round_to_round(run):
    Path("in.csv").write_text("prediction\ncafé\nthé\n", encoding="cp1252")
    for _ in range(2):
        assert run("next in.csv -o in.csv --strategy uniform --encoding cp1252").status == 0
    assert "café" in Path("in.csv").read_text(encoding="cp1252")


def test_a_label_that_is_never_predicted_is_pointed_out(run, pool):
    pool.replace({"label": {"a": "ay"}}).to_csv("pool.csv", index=False)
    assert "no row is predicted as 'ay'" in run("assess pool.csv").err


def test_an_archive_may_name_its_classes(run):
    np.savez("in", predicted=[0, 1], labels=[1, 1], class_names=["zebra", "ant"])
    zebra, ant = run("assess in.npz --json").json["classes"]
    assert (zebra["class"], zebra["confused_with"], ant["class"]) == ("zebra", "ant", "ant")
