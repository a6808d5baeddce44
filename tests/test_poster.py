import numpy as np
import pytest

from experiments import poster
from experiments.predictions import Predictions

PREDICTED = np.arange(150) % 3
POOL = Predictions(PREDICTED, np.full(150, 0.9), np.where(PREDICTED == 1, 0, PREDICTED))
NAMES = ["cat", "dog", "fox"]


def test_the_class_that_is_always_wrong_comes_out_worst():
    least_accurate, _, most_biased = poster.extremes(POOL, NAMES).axes
    for ax in least_accurate, most_biased:
        assert (ax.get_yticklabels()[-1].get_text(), ax.patches[-1].get_width()) == ("dog", 1)


def test_every_figure_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(poster, "STRATEGIES", ["random"])  # each of them compiles for seconds
    (tmp_path / "predictions").mkdir()
    np.savez(tmp_path / "predictions" / "tiny_ji.npz", class_names=NAMES, **POOL._asdict())
    arguments = ["--data", str(tmp_path), "--out", str(tmp_path), "--runs", "4", "--budget", "30"]
    poster.main(arguments)
    kinds = sorted(path.stem.removeprefix("tiny_ji_") for path in tmp_path.glob("*.png"))
    assert kinds == ["classwise", "extremes", "reliability", "success"]
    with pytest.raises(SystemExit):
        poster.main([*arguments, "--only", "unknown"])
