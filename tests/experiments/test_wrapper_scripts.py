import matplotlib.image
import numpy as np
import pandas as pd
import pytest

import dirwrap
from experiments import (
    calibration,
    cases,
    evidence,
    images,
    many_classes,
    outliers,
    routing,
    sentiment,
    stress,
    summary,
    sweeps,
    toy,
)
from experiments.task import Rows
from tests.problems import blind_spot, clusters, hide


def assert_drawn(out, *names):
    for name in names:
        assert matplotlib.image.imread(out / f"{name}.png")[..., :3].std() > 0.05


def test_sentiment_finds_errors_that_entropy_misses(run_script, out):
    table = run_script(sentiment)("sentiment", "outputs", "method", "task").sort_index()
    auto, entropy = (table.loc["probabilities", method] for method in ("auto", "entropy"))
    assert {"yelp_to_sst2", "dvd_to_kitchen", "distilbert_to_amazon"} <= set(auto.index)
    assert "dvd_to_dvd" not in auto.index
    assert (auto["excess_aurc"] < entropy["excess_aurc"]).all()
    hard = table.loc["hard", "auto"]
    assert (hard["accuracy"] == auto["accuracy"]).all()
    assert (hard["nra_20"] > hard["accuracy"]).all()
    assert table.loc[("hard", "published", "yelp_to_sst2"), "accuracy"] == 0.7713
    assert_drawn(out, "sentiment")


def test_a_second_run_fits_nothing(run_script, monkeypatch):
    first = run_script(sentiment)("sentiment", "task")
    monkeypatch.setattr(dirwrap, "fit", None)
    assert run_script(sentiment)("sentiment", "task").equals(first)


def test_images_single_out_the_confused_classes(run_script, out):
    read = run_script(images)
    assert read("images", "task").index.nunique() == 3
    classes = read("images_by_class", "class")
    assert set(classes.index[classes["recall"] < 0.5]) == {"deer", "horse"}
    assert set(classes["auto"].nlargest(2).index) == {"deer", "horse"}
    assert_drawn(out, "images", "images_by_class")


def test_calibration_reports_every_method(run_script, out):
    read = run_script(calibration)
    mean = read("calibration_ece", "task").loc["mean"]
    assert mean["auto"] < mean["confidence"]
    table = read("calibration", "task", "method").loc["yelp_to_sst2", "excess_aurc"]
    # With two classes, a temperature cannot change the order of the rows.
    assert table["temperature"] == pytest.approx(table["confidence"], abs=0.01)
    assert table["auto, calibrated input"] < table["temperature"]
    assert list(read("calibration_at_source", "source").index) == ["yelp", "dvd"]
    assert_drawn(out, "calibration", "calibration_curves")


def test_summary_agrees_with_the_tables_of_each_domain(run_script):
    tables = [
        run_script(sentiment)("sentiment_excess_aurc", "task"),
        run_script(images)("images_excess_aurc", "task"),
    ]
    entropy = np.concatenate([table["entropy"].dropna() for table in tables])
    table = run_script(summary)("summary", "outputs", "method").sort_index().loc["probabilities"]
    expected = np.exp(np.log(entropy).mean())
    assert table.loc["entropy", "excess_aurc"] == pytest.approx(expected, rel=1e-4)
    assert table.loc["auto", "auto_over_this"] == 1
    assert table.loc["entropy", "auto_over_this"] < 0.5


def test_sweeps_cover_each_option(run_script, out):
    read = run_script(sweeps)
    table = read("sweeps", "sweep", "task", "value", "method").sort_index()["excess_aurc"]
    assert set(table.index.levels[0]) == {"penalty", "num_samples", "log_floor", "labels"}
    entropy = read("black_box_scores", "task").loc["yelp_to_sst2", "entropy"]
    assert table["log_floor", "yelp_to_sst2", "none", "paper"] == pytest.approx(entropy, abs=0.01)
    assert table["labels", "yelp_to_sst2", "all", "auto"] < entropy
    assert_drawn(out, "sweeps")


def test_many_classes_reads_both_kinds_of_file(run_script, out):
    table = run_script(many_classes)("many_classes", "method", "task").loc["confidence"]
    assert set(table.index) == {"cifar100_net", "imagenet_top1", "generated"}
    # The two files hold the same answers, with confidences in the same order.
    assert table.loc["cifar100_net", "excess_aurc"] == table.loc["imagenet_top1", "excess_aurc"]
    assert_drawn(out, "many_classes")


def test_ready_made_cases_with_bare_classes_and_missing_labels(run_script, data):
    (data / "cases").mkdir(exist_ok=True)
    for seed, part in enumerate(("train", "test")):
        x, p, labels = blind_spot(300, seed=seed)
        arrays = {"embeddings": x, "predictions": p.argmax(axis=1), "labels": hide(labels, 250)}
        np.savez(data / f"cases/mine.{part}.npz", **arrays)
    table = run_script(cases)("cases", "task", "method").loc["mine"]
    assert table.loc["auto", "nra_30"] > table.loc["auto", "accuracy"] + 0.1
    assert "confidence" not in table.index


def test_stress_takes_the_embeddings_away(run_script):
    read = run_script(stress)
    means = read("stress_summary", "part", "method", "condition").sort_index()["geometric_mean"]
    assert means["all", "auto", "all labels"] < 0.5 * means["all", "auto", "shuffled, all labels"]
    assert means["all", "self_training", "0 labels"] != means["all", "label_spreading", "0 labels"]
    table = read("stress", "task")
    assert (table["low"] <= table["high"]).all()


def test_routing_automates_more_than_the_black_box(tmp_path):
    (tmp_path / "cases").mkdir()
    for seed, part in enumerate(("train", "test")):
        rows = Rows(*clusters(2000, seed=seed))
        np.savez(tmp_path / f"cases/zero_shot_to_clinc.{part}.npz", **rows._asdict())
    routing.main(["--data", str(tmp_path), "--out", str(tmp_path), "--seeds", "1", "--quick"])
    best = pd.read_csv(tmp_path / "routing.csv").set_index("method")["mean"]
    certified = pd.read_csv(tmp_path / "routing_certified.csv").iloc[0]
    assert min(best["auto"].min(), certified["coverage"]) > best["black box"] + 0.2
    assert certified["error"] <= routing.MAX_RISK


def test_evidence_grows_with_labels(run_script):
    read = run_script(evidence)
    width = read("intervals", "labels")["width"]
    assert width[0] > width[100]
    assert read("teaching_summary", "choice").loc["wrapper", "ratio"] < 1


def test_outliers_are_rejected_after_training_with_some(run_script, out):
    auroc = run_script(outliers)("outliers", "task", "method")["outlier_auroc"]
    for task in ("mobilenet_to_stl10", "stl10_mapped_first", "yelp_to_sst2"):
        assert auroc[task, "auto, with ood"] > 0.95
    assert auroc["yelp_to_sst2", "auto, with ood"] > auroc["yelp_to_sst2", "auto"]
    assert_drawn(out, "outliers", "outliers_curves")


def test_toy_rejects_the_new_cluster(run_script, out):
    read = run_script(toy)
    areas = read("toy", "method")["excess_aurc"]
    assert len(areas) == 6
    assert areas["auto"] < 0.2 * areas["softmax response"]
    simplex = read("toy_simplex", "example")
    assert simplex["beta"].idxmin() == "in the new cluster"
    far = read("toy_outliers", "method")["uncertainty_beyond_20"]
    assert far["auto, with ood"] > far["auto"]
    assert_drawn(out, "toy_maps", "toy_curves", "toy_simplex", "toy_outliers")


@pytest.mark.parametrize("script", [sentiment, summary])
def test_a_folder_without_data_is_explained(script, tmp_path):
    with pytest.raises(SystemExit, match=tmp_path.name):
        script.main(["--data", str(tmp_path), "--out", str(tmp_path / "out")])
