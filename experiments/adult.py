"""UCI Adult (Becker and Kohavi 1996) under a boosted model: `tables/adult_scores.csv.gz`.

A tenth of its rows are `pos`. `score` is the probability of that, and `prediction` cuts it at 0.15.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import dirwrap

CUTOFF = 0.15
_OUTCOMES = ["score", "prediction", "label"]


def halves(data: Path, rng: np.random.Generator) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows, divided at random."""
    rows = pd.read_csv(data / "tables" / "adult_scores.csv.gz").sample(frac=1, random_state=rng)
    return rows[: len(rows) // 2], rows[len(rows) // 2 :]


def table(rows: pd.DataFrame, *, features: bool = True) -> dirwrap.Table:
    names = list(rows.columns.drop(_OUTCOMES)) if features else []
    return dirwrap.Table(rows, probability="score", positive="pos", features=names)


def rescaled(rows: pd.DataFrame, factor: float) -> pd.DataFrame:
    """The vendor multiplies its scores, and keeps its cutoff."""
    score = factor * rows.score
    return rows.assign(score=score, prediction=np.where(score >= CUTOFF, "pos", "neg"))
