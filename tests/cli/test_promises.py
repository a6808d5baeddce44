"""What the commands say of a certificate, and what they refuse to destroy."""

from pathlib import Path

import jax
import numpy as np
import openpyxl
import pandas as pd
import pytest

import dirwrap


@pytest.fixture
def certified(run, make_table):
    make_table(1000).to_csv("train.csv", index=False)
    assert run("fit train.csv -o m --max-risk 15% --delta 0.1 --id id").status == 0


@pytest.fixture
def pool(run):
    predicted = np.array(list("abcde"))[np.arange(400) % 5]
    pd.DataFrame({"prediction": predicted, "note": ""}).to_csv("pool.csv", index=False)


@pytest.mark.usefixtures("certified")
def test_evaluate_says_whether_the_promise_holds(run, make_table):
    fresh = make_table(seed=1).assign(id=lambda table: "new " + table.id)
    fresh.to_csv("fresh.csv", index=False)
    found = run("evaluate m fresh.csv --json").json["certificate"]
    assert [found[key] for key in ("max_risk", "delta", "rows", "status")] == [
        0.15,
        0.1,
        667,
        "holds",
    ]

    fresh.assign(label=np.roll(fresh.label, 1)).to_csv("drifted.csv", index=False)
    status, out, _ = run("evaluate m drifted.csv --report out.html")
    assert status == 3
    assert "It does not hold" in out
    assert "It does not hold" in Path("out.html").read_text(encoding="utf-8")

    trained = dirwrap.fit_table(
        jax.random.key(0), make_table(1000), max_risk=0.15
    ).wrapper.held_out.rows
    make_table(1000).iloc[trained].to_csv("trained.csv", index=False)
    assert run("evaluate m trained.csv --json").json["certificate"]["status"] == "untested"


@pytest.mark.usefixtures("certified")
def test_a_promise_belongs_to_its_threshold():
    wrapper = dirwrap.load("m")
    assert jax.jit(lambda one: one)(jax.device_put(wrapper)).promise == wrapper.promise
    assert wrapper.promise[1:4] == (0.15, 0.1, 667)
    dirwrap.save(wrapper.replace(threshold=0.99), "moved")
    assert dirwrap.load("moved").promise is None


@pytest.mark.usefixtures("certified")
@pytest.mark.parametrize("command", ["fit train.csv -o m", "certify m train.csv"])
def test_a_failed_certificate_replaces_no_wrapper(run, command):
    before = Path("m").read_bytes()
    status, out, _ = run(f"{command} --max-risk 0.1%")
    assert (status, Path("m").read_bytes()) == (3, before)
    assert "m is left as it was" in out


def test_the_advice_after_an_unfinished_sample_leads_to_a_certificate(run, read, make_table):
    truth = make_table(2000).sort_values("confidence", ignore_index=True)
    truth.assign(label="").to_csv("t.csv", index=False)
    run("next t.csv -o t.csv -n 1000 --strategy uniform")
    table = read("t.csv")
    marked = table.chosen_by == "uniform"
    table.assign(label=truth.label.where(marked & (table.index > 1000))).to_csv(
        "t.csv", index=False
    )
    status, _, err = run("fit t.csv -o m --max-risk 15%")
    assert status == 3
    assert f"have no label (row {marked.idxmax() + 2}, " in err
    table.assign(label=truth.label.where(marked)).to_csv("t.csv", index=False)
    assert "Certified on 667 rows" in run("fit t.csv -o m --max-risk 15%").out


def test_a_wrapper_trained_on_a_search_of_an_older_table_cannot_be_certified_on_it(
    run, read, make_table
):
    truth = make_table(3000)
    sought = truth.index.isin(truth.index[truth.prediction == "cat"][:500])
    old = truth.assign(label=truth.label.where(sought), chosen_by=np.where(sought, "auto", ""))
    old.to_csv("t.csv", index=False)
    run("fit t.csv -o m")
    run("next t.csv -o t.csv -n 600 --strategy uniform")
    table = read("t.csv")
    table.assign(label=truth.label.where(table.chosen_by != "")).to_csv("t.csv", index=False)
    status, _, err = run("certify m t.csv --max-risk 15%")
    assert status == 3
    assert "fit --max-risk" in err
    assert run("fit t.csv -o m --max-risk 15%").status == 0


def test_a_share_is_measured_on_the_table_when_the_labels_are_not_random(run, read, make_table):
    table = make_table(3000)
    table.assign(label=table.label.where(table.confidence.rank(method="first") <= 500)).to_csv(
        "t.csv", index=False
    )
    assert "not a random sample" in run("fit t.csv -o m --reject 30%").err
    run("score m t.csv -o out.csv")
    assert (read("out.csv").rejected == "True").mean() == pytest.approx(0.3, abs=0.03)


def test_ties_are_named_and_the_share_is_the_real_one(run):
    predicted = np.repeat(["yes", "no"], [300, 200])
    right = np.r_[np.arange(300) < 270, np.arange(200) < 120]
    labels = np.where(right == (predicted == "yes"), "yes", "no")
    pd.DataFrame({"prediction": predicted, "label": labels}).to_csv("t.csv", index=False)
    assert "rejects 40.0% of rows like these. Ties allow" in run("fit t.csv -o m --reject 30%").out
    assert "(40.0%)" in run("score m t.csv -o out.csv").out


@pytest.mark.usefixtures("pool")
def test_marks_and_the_order_outlive_sorting_and_new_rows(run, read):
    run("next pool.csv -o pool.csv -n 30")
    first = read("pool.csv").assign(row=range(400))
    grown = pd.concat(
        [first[::-1], pd.DataFrame({"prediction": ["a"] * 9, "row": range(400, 409)})]
    )
    grown.to_csv("pool.csv", index=False)
    assert "50 rows are marked" in run("next pool.csv -o pool.csv -n 50 --seed 1").out
    second = read("pool.csv")
    assert second.dirwrap_order.astype(int).is_unique
    second = second[:400][::-1].reset_index(drop=True)
    assert (second.dirwrap_order == first.dirwrap_order).all()
    assert (second.chosen_by[first.chosen_by != ""] == "auto").all()


@pytest.mark.usefixtures("pool")
@pytest.mark.parametrize("column", ["label", "note", "checked"])
def test_next_replaces_only_a_file_that_has_nothing_of_its_own(run, read, column):
    for count in 20, 30:
        assert run(f"next pool.csv -o work.csv -n {count} --strategy uniform").status == 0
    work = read("work.csv")
    work.loc[7, column] = "a"
    work.to_csv("work.csv", index=False)
    before = Path("work.csv").read_bytes()
    status, _, err = run("next pool.csv -o work.csv -n 30 --strategy uniform")
    assert (status, Path("work.csv").read_bytes()) == (1, before)
    assert column in err


@pytest.mark.usefixtures("pool")
def test_two_workbooks_can_take_turns_unless_one_gains_a_sheet(run):
    for data, out in ("pool.csv", "a.xlsx"), ("a.xlsx", "b.xlsx"), ("b.xlsx", "a.xlsx"):
        assert run(f"next {data} -o {out} --strategy uniform").status == 0
    book = openpyxl.load_workbook("b.xlsx")
    book.create_sheet("notes")
    book.save("b.xlsx")
    assert "its other sheets" in run("next a.xlsx -o b.xlsx --strategy uniform").err


@pytest.mark.usefixtures("certified")
def test_no_command_writes_over_a_table_being_labelled(run, read, make_table):
    make_table(seed=1).assign(label="").to_csv("pool.csv", index=False)
    run("next pool.csv -o work.csv --strategy uniform")
    assert "would lose" in run("score m pool.csv -o work.csv").err
    assert "would destroy data" in run("fit train.csv -o work.csv").err
    assert "chosen_by" in read("work.csv")
