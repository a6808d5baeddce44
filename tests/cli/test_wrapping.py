import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import dirwrap
from dirwrap.cli import main
from dirwrap.data.formats import reading
from tests.problems import blind_spot


@pytest.fixture(scope="module")
def model(tmp_path_factory, make_table):
    folder = tmp_path_factory.mktemp("model")
    make_table().to_csv(folder / "train.csv", index=False)
    assert not main(["fit", str(folder / "train.csv"), "-o", str(folder / "m"), "--reject", "0.2"])
    return folder / "m"


def save_arrays(name, x, p, labels):
    np.savez(name, embeddings=x, predictions=p, labels=labels)


def test_arrays_score_as_they_do_in_python(run, read):
    train, test = blind_spot(500), blind_spot(400, seed=1)
    save_arrays("train", *train)
    save_arrays("test", *test)
    assert "On 500 held-out rows" in run("fit train.npz -o m").out
    dirwrap.save(wrapper := dirwrap.fit(jax.random.key(0), *train), "python")
    expected = dirwrap.score(wrapper, *test[:2])
    for name in "m", "python":
        run(f"score {name} test.npz -o out.csv")
        np.testing.assert_allclose(
            read("out.csv").uncertainty.astype(float), expected.uncertainty, atol=1e-4
        )
    area = dirwrap.excess_aurc(expected.uncertainty, expected.answer == test[2])
    assert run("evaluate m test.npz --json").json["rejection"]["wrapper"][
        "excess_aurc"
    ] == pytest.approx(area, abs=1e-3)


def test_score_keeps_the_rows_and_adds_decisions(run, read, make_table, model, monkeypatch):
    monkeypatch.setattr(reading, "_CELLS_AT_ONCE", 2**14)  # several pieces
    table = make_table(seed=1)
    table[table.columns[::-1]].drop(columns="label").to_csv("new.csv", index=False)
    before = read("new.csv")
    for _ in range(2):
        assert run(f"score {model} new.csv -o new.csv --samples 200").status == 0
    after = read("new.csv")
    pd.testing.assert_frame_equal(after[before.columns], before)
    assert after.shape[1] == before.shape[1] + 15
    low, high = (after[f"error_probability_{end}"].astype(float) for end in ("low", "high"))
    assert low.mean() < after.error_probability.astype(float).mean() < high.mean()
    assert (after.predicted_class == table.prediction).all()
    rejected, wrong = after.rejected == "True", table.prediction != table.label
    assert rejected.mean() == pytest.approx(0.2, abs=0.06)
    assert wrong[rejected].mean() > 2 * wrong[~rejected].mean()


def test_evaluate_counts_accepted_errors_by_class(run, read, make_table, model):
    make_table(seed=1).to_csv("test.csv", index=False)
    run(f"score {model} test.csv -o out.csv")
    accepted = read("out.csv").query("rejected == 'False'")
    errors = (accepted.prediction != accepted.label).groupby(accepted.prediction).sum()
    threshold = run(f"evaluate {model} test.csv --json").json["threshold"]
    assert {one["class"]: one["errors"] for one in threshold["by_answer"]} == errors.to_dict()
    assert "True class" in run(f"evaluate {model} test.csv").out


def test_max_risk_holds_on_new_rows_and_never_certifies_on_active_ones(run, make_table):
    make_table(1000).assign(chosen_by=["auto"] * 500 + [""] * 500).to_csv("train.csv", index=False)
    assert "Certified on 500 rows" in run("fit train.csv -o m --max-risk 0.15").out
    make_table(2000, seed=1).to_csv("test.csv", index=False)
    threshold = run("evaluate m test.csv --json").json["threshold"]
    assert threshold["risk"] < 0.15
    assert threshold["coverage"] > 0.5
    # The active rows were the training rows, so these are all new to the wrapper.
    make_table(1000)[500:].to_csv("reserved.csv", index=False)
    assert "Certified on 500 rows" in run("certify m reserved.csv --max-risk 0.15").out

    make_table(seed=2).assign(chosen_by="thompson").to_csv("active.csv", index=False)
    for command in "certify m active.csv", "fit active.csv -o m":
        assert "--strategy uniform" in run(f"{command} --max-risk 0.15").err


def test_too_few_labels_accept_nothing(run, read, make_table, model):
    table = make_table(40, seed=1)
    table.assign(label=table.prediction).to_csv("few.csv", index=False)
    status, out, _ = run(f"certify {model} few.csv --max-risk 0.05 -o strict")
    assert status == 3
    assert "7.3%" in out
    assert "About 59" in out
    run("score strict few.csv -o out.csv")
    assert (read("out.csv").rejected == "True").all()


def test_logits_class_map_and_outliers_are_remembered(run, read):
    def table(rows, seed, shift=0):
        x, p, labels = blind_spot(rows, seed=seed)
        logits = pd.DataFrame(np.log(p) + 3, columns=["z 1", "z 2", "z 5"])
        return logits.assign(
            a=x[:, 0], b=x[:, 1] + shift, truth=np.where(labels == 2, "good", "bad")
        )

    table(500, 0).to_csv("train.csv", index=False)
    table(100, 1, shift=9).drop(columns="truth").to_csv("ood.csv", index=False)
    pd.concat([table(200, 2), table(20, 3, shift=9)]).to_parquet("test.parquet", index=False)
    Path("map.csv").write_text("prediction,label\n1,bad\n2,bad\n5.0,Good\n")
    options = (
        "--logits --prob-prefix z_ --label truth --features a,b --class-map map.csv --ood ood.csv"
    )
    assert run(f"fit train.csv -o m {options} --reject 0.1").status == 0
    run("score m test.parquet -o out.csv")
    out = read("out.csv")
    assert (out.rejected[200:] == "True").all()
    assert (out.predicted_class == out.truth)[:200].mean() > 0.75


def test_python_and_the_commands_agree_under_a_map_that_drops_classes(run):
    def rows(seed, rest):
        x, p, labels = blind_spot(500, seed=seed)
        rest = np.random.default_rng(seed).uniform(*rest, (500, 1))
        return {"embeddings": x, "predictions": np.hstack([(1 - rest) * p, rest]), "labels": labels}

    train, odd = rows(0, (0, 0.4)), rows(1, (0.7, 1))
    np.savez("train.npz", **train)
    np.savez("odd.npz", **odd)
    Path("map.csv").write_text("prediction,label\n3,\n")
    assert run("fit train.npz -o commands --class-map map.csv --ood odd.npz").status == 0
    odd_inputs = odd["embeddings"], odd["predictions"]
    wrapper = dirwrap.fit(jax.random.key(0), **train, ood=odd_inputs, class_map=[0, 1, 2, -1])
    dirwrap.save(wrapper, "python")
    expected = dirwrap.score(wrapper, *odd_inputs).uncertainty
    assert np.quantile(expected, 0.05) > 0.9
    for model in ("commands", "python"):
        assert run(f"score {model} odd.npz -o out.csv").status == 0
        np.testing.assert_allclose(pd.read_csv("out.csv").uncertainty, expected, atol=1e-3)
        assert "trained on 500 of these rows" in run(f"evaluate {model} train.npz").err


def test_text_is_embedded_and_the_suggestion_can_be_the_answer(run, read):
    words = {"good": ["great", "lovely", "superb", "fun"], "bad": ["awful", "dull", "poor", "sad"]}
    rows = [
        (f"a {word} {thing}", "good", label)
        for thing in ["film", "book", "meal", "song", "game", "trip"]
        for label in words
        for word in words[label]
    ]
    table = pd.DataFrame(rows, columns=["text", "prediction", "label"])
    table.assign(label=table.label.mask(table.index >= 40)).to_excel("in.xlsx", index=False)
    assert "own class is better" in run("fit in.xlsx -o m --answer suggestion").out
    run("score m in.xlsx -o out.csv")
    assert (read("out.csv").suggested_class == table.label).all()


def test_embeddings_beside_the_table_or_none(run, make_table):
    table = make_table()
    table.filter(regex="^(?!emb_)").to_csv("bare.csv", index=False)
    assert "predictions alone" in run("fit bare.csv -o m").err
    np.save("bare.npy", table.filter(like="emb_").to_numpy())
    run("fit bare.csv -o m")
    assert dirwrap.load("m").num_features == 8
    np.save("bare.npy", np.zeros((501, 8)))
    assert "500 rows but 501 embeddings" in run("score m bare.csv -o out.csv").err


def spoil(array, value):
    array = np.array(array, float)
    array[7] = value
    return array


X, P, LABELS = blind_spot(500)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ((X[:, 0], P, LABELS), "embeddings has shape (500,); reshape"),
        ((X, P, LABELS[1:]), "predictions has 500, labels has 499"),
        ((spoil(X, np.nan), P, LABELS), "row 7, column 0 (counting from 0), embeddings is nan"),
        ((X, spoil(P, (2, -1, 0)), LABELS), "row 7, prob_1 is '-1.0'"),
        ((X, spoil(P, 0.7), LABELS), "row 7, the sum of the probabilities is '2.1'"),
        ((X, P, spoil(LABELS, 3)), "row 7, label is '3'; the classes are '0', '1', '2'"),
        ((X.astype(object), P, LABELS), "cannot be read"),
    ],
)
def test_bad_arrays_get_one_line_and_leave_the_output(run, arrays, message):
    save_arrays("bad", *arrays)
    Path("m").write_text("precious")
    status, out, err = run("fit bad.npz -o m")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert Path("m").read_text() == "precious"


def test_a_late_failure_leaves_every_file_as_it_was(run, make_table, model, monkeypatch, tmp_path):
    monkeypatch.setattr(reading, "_CELLS_AT_ONCE", 2**14)
    table = make_table()
    table.loc[499, "confidence"] = 7
    table.to_csv("in.csv", index=False)
    before = Path("in.csv").read_bytes()
    for output in "in.csv", "out.xlsx", "out.parquet":
        assert "In row 501, confidence is '7.0'" in run(f"score {model} in.csv -o {output}").err
    assert Path("in.csv").read_bytes() == before
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_nothing_of_the_users_is_overwritten(run, make_table, model):
    make_table().to_excel("in.xlsx", index=False)
    make_table().assign(Entropy=1).to_csv("own.csv", index=False)
    assert "would destroy an input" in run(f"score {model} in.xlsx -o in.xlsx").err
    assert "would destroy an input" in run("fit own.csv -o own.csv").err
    assert "'Entropy' would be overwritten" in run(f"score {model} own.csv -o out.csv").err


def test_a_damaged_model_shows_no_traceback(model, tmp_path):
    (tmp_path / "m").write_bytes(model.read_bytes()[:5000])
    command = [sys.executable, "-m", "dirwrap", "evaluate", "m", "data.npz"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "m is damaged" in result.stderr


@pytest.mark.parametrize(("version", "method"), [(1, "auto"), (1, "paper"), (2, "auto")])
def test_saved_wrappers_keep_their_scores(run, version, method):
    shutil.copytree(Path(__file__).parents[1] / f"data/format-{version}", "saved")
    # Saved again, as certify does, it has the newest format and must score the same.
    dirwrap.save(dirwrap.load(f"saved/{method}.dirwrap"), f"saved/{method}.dirwrap")
    assert (
        run(f"score saved/{method}.dirwrap saved/{method}.csv -o now.csv --samples 0").status == 0
    )
    pd.testing.assert_frame_equal(
        pd.read_csv("now.csv"), pd.read_csv(f"saved/{method}.csv"), rtol=1e-3, atol=1e-5
    )
