"""Promises for each class, sets, costs and the monitor, through the commands."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import dirwrap
from dirwrap.cli import main
from experiments.guarantees import imbalanced

NAMES = np.array(["neg", "pos"])
READ = "--probability probability --positive pos"
COSTS = "prediction,label,cost\nneg,pos,6\n"


def write(name, seed, change=lambda table: table, size=2000):
    """A table with its embeddings beside it. `change` does not reach those."""
    x, p, labels, regions, _ = imbalanced(np.random.default_rng(seed), size)
    columns = {
        "probability": p[:, 1],
        "label": NAMES[labels],
        "region": np.array(["N", "S", "007"])[regions],
    }
    change(table := pd.DataFrame(columns)).to_csv(f"{name}.csv", index=False)
    np.save(name, x)
    return table


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deciding")
    write(folder / "train", 0)
    write(folder / "fresh", 1)
    write(folder / "new", 2)
    assert not main(f"fit {folder}/train.csv -o {folder}/m {READ} --max-risk 10%".split())
    return folder


@pytest.fixture(autouse=True)
def files(run, saved):
    shutil.copytree(saved, ".", dirs_exist_ok=True)


def scored(run, model="m", options=""):
    assert (result := run(f"score {model} new.csv -o out.csv {options}")).status == 0, result.err
    return pd.read_csv("out.csv", dtype={"region": str})


def error_by(table, column):
    accepted = table[~table.rejected]
    return (accepted.predicted_class != accepted.label).groupby(accepted[column]).mean()


def test_fit_names_a_class_that_fares_far_worse_and_its_advice_works(run):
    line = f"fit train.csv -o m {READ} --max-risk 10%"
    out = " ".join(run(line).out.split())
    assert "rows that truly are 'pos'" in out
    assert "add --per label" in out
    assert error_by(scored(run), "label")["pos"] > 0.2
    assert "truly are" not in run(line.replace("10%", "15% --per label")).out
    assert error_by(table := scored(run), "label").max() < 0.15
    assert table.rejected.mean() < 0.7


@pytest.mark.parametrize(("per", "column"), [("answer", "predicted_class"), ("region", "region")])
def test_a_promise_for_each_holds_is_saved_and_is_checked(run, per, column):
    assert (
        f"for each {'value of ' * (per == 'region')}{per}"
        in run(f"certify m fresh.csv --max-risk 10% --per {per}").out
    )
    table = scored(run)
    assert error_by(table, column).max() < 0.1
    assert table.rejected.mean() < 0.5
    assert dirwrap.load("m").threshold is None
    assert run("evaluate m new.csv --json").json["certificate"]["per"] == per

    name = "S" if per == "region" else "neg"
    spoilt = (table[column] == name) & (table.index % 4 == 0)
    write("new", 2, lambda table: table.assign(label=table.label.mask(spoilt, "pos")))
    for command in "evaluate", "monitor":
        status, out, _ = run(f"{command} m new.csv --json")
        assert (status, json.loads(out)["certificate"]["worst"]) == (3, name)


def test_a_value_that_was_not_certified_is_rejected_and_its_column_is_needed(run):
    run("certify m fresh.csv --max-risk 20% --per region")
    write("new", 2, lambda table: table.replace({"N": "elsewhere", "007": "7"}))
    assert scored(run).groupby("region").rejected.all().to_dict() == {
        "7": False,
        "S": False,
        "elsewhere": True,
    }
    write("new", 2, lambda table: table.drop(columns="region"))
    assert "No column is named 'region'" in run("score m new.csv -o out.csv").err


@pytest.mark.parametrize("promise", ["--max-risk 15% --per label", "--sets 90%"])
def test_no_new_promise_rests_on_chosen_unfinished_or_too_few_labels(run, promise):
    before = Path("m").read_bytes()
    for change in (
        lambda table: table.assign(chosen_by="auto"),
        lambda table: table.assign(label=table.label.where(table.probability < 0.05)),
        lambda table: table.assign(label=table.label[:20]),
    ):
        write("fresh", 1, change)
        assert (run(f"certify m fresh.csv {promise}").status, Path("m").read_bytes()) == (3, before)


def test_sets_cover_and_leave_the_threshold_as_it_was(run):
    rejected = scored(run).rejected
    assert "the sets hold the label of 95%" in run("certify m fresh.csv --sets 95%").out
    table = scored(run)
    sets = table.prediction_set.map(json.loads)
    # These 2,000 rows measure the coverage to within a point.
    assert 0.94 < np.mean(list(map(list.__contains__, sets, table.label))) < 0.98
    assert list(sets.str[0]) == list(table.suggested_class)
    assert list(sets.map(len)) == list(table.set_size)
    assert list(table.rejected) == list(rejected)
    assert run("evaluate m new.csv --json").json["sets"]["size"] == pytest.approx(
        table.set_size.mean()
    )
    for suffix in "parquet", "jsonl", "xlsx":
        assert run(f"score m out.csv --embeddings new.npy -o again.{suffix}").status == 0
    assert pd.read_parquet("again.parquet").shape == table.shape


def test_costs_pick_the_cheapest_answer_or_a_review(run):
    Path("cost.csv").write_text(COSTS + "Review,,0.5\n")
    run(f"fit train.csv -o priced {READ} --cost cost.csv")
    table = scored(run, "priced")
    chance = table.error_probability.where(
        table.predicted_class == "neg", 1 - table.error_probability
    )
    expected = np.column_stack([6 * chance, 1 - chance, np.full(len(table), 0.5)])
    np.testing.assert_allclose(table.expected_cost, expected.min(axis=1), atol=1e-4)
    assert list(table.rejected) == list(expected.argmin(axis=1) == 2)
    assert list(table.cheapest_class) == list(NAMES[expected[:, :2].argmin(axis=1)])
    paid = np.where(table.label == "pos", 6, 1) * (table.cheapest_class != table.label)
    found = run("evaluate priced new.csv --json").json["cost"]
    assert found["wrapper"] == pytest.approx(np.where(table.rejected, 0.5, paid).mean())
    assert found["wrapper"] < min(found["black_box"], found["review"])
    dearer = scored(run, "priced", "--review-cost 9")
    assert list(dearer.cheapest_class) == list(table.cheapest_class)
    assert not dearer.rejected.any()
    assert "certificate does not apply" in run("score m new.csv -o out.csv --cost cost.csv").err
    assert "cost" in run(f"assess new.csv {READ} --cost cost.csv --json").json


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("review,pos,1\n", "A review has no cost for 'neg'"),
        ("neg,,1\n", "In row 3, label"),
        ("neg,pos,5\n", "its pair has another"),
        ("maybe,pos,5\n", "In row 3, prediction"),
    ],
)
def test_a_bad_cost_names_its_row(run, rows, message):
    Path("cost.csv").write_text(COSTS + rows)
    assert message in run("score m new.csv -o out.csv --cost cost.csv").err


def test_costs_replace_no_threshold_in_silence_and_no_column_of_the_users(run):
    assert "only one" in run("fit train.csv -o x --review-cost 0.1 --max-risk 10%").err
    write("new", 2, lambda table: table.assign(expected_cost=3))
    assert (scored(run).expected_cost == 3).all()
    assert (
        "would be overwritten"
        in run("score m out.csv --embeddings new.npy -o x.csv --review-cost 0.1").err
    )


def test_a_sorted_table_beside_unsorted_embeddings_is_refused(run):
    assert "The features are the embeddings in new.npy" in run("score m new.csv -o out.csv").out
    before = Path("out.csv").read_bytes()
    write("new", 2, lambda table: table.sort_values("region"))
    status, _, err = run("score m new.csv -o out.csv")
    assert (status, Path("out.csv").read_bytes()) == (1, before)
    assert "Was the table sorted" in err
    assert "order of their rows" in run("evaluate m new.csv").err


def test_monitor_needs_no_labels_and_exits_with_3_on_an_alarm(run):
    write("new", 2, lambda table: table.drop(columns="label"))
    found = run("monitor m new.csv --json").json
    assert (found["alarm"], found["certificate"]["status"]) == (False, "untested")
    assert "correct --label" in run("monitor m new.csv --label truth").err
    for name in "new", "fresh":
        write(name, len(name), lambda table: table.assign(probability=0.3 * table.probability))
    status, out, _ = run("monitor m new.csv")
    assert status == 3
    assert "black box has changed" in " ".join(out.split())
    assert "It does not hold" in out
    assert run("evaluate m new.csv").status == 3
    assert not any(
        one["changed"]
        for one in json.loads(run("monitor m new.csv --reference fresh.csv --json").out)[
            "shifts"
        ].values()
    )
    run("certify m fresh.csv --max-risk 10%")
    assert run("monitor m new.csv").status == 0


@pytest.mark.parametrize(("version", "method"), [(1, "paper"), (2, "auto")])
def test_an_older_wrapper_takes_costs_and_is_told_how_to_be_monitored(run, version, method):
    shutil.copytree(Path(__file__).parents[1] / f"data/format-{version}", "old")
    pair = f"old/{method}.dirwrap old/{method}.csv"
    assert run(f"score {pair} -o out.csv --review-cost 0.2").status == 0
    assert "--reference" in run(f"monitor {pair}").err
