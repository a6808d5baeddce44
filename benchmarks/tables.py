"""Time reading, scoring and writing a table, for each file format and for long and wide shapes.

Run it as `python -m benchmarks.tables`. Its files take about 2 GB in the temporary folder.
"""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import dirwrap
from benchmarks.scaling import peak_mb
from benchmarks.timing import Record, in_child
from dirwrap.data.formats.writing import write_table

# The file's suffix, its rows and features, and whether the features are in an .npy beside it.
_CASES = (
    (".csv", 1_000_000, 384, True),
    (".csv", 1_000_000, 4, False),
    (".csv", 20_000, 384, False),
    (".csv", 1000, 4096, False),
    (".parquet", 200_000, 384, False),
    (".parquet", 1000, 4096, False),
    (".jsonl", 100_000, 16, False),
    (".xlsx", 10_000, 16, False),
)
_TRAINING_ROWS = 1000


def prepare(path: Path, rows: int, features: int, beside: bool) -> None:
    """Write a table of random rows, and beside it a wrapper that was fitted to the first few."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, features), np.float32)
    confidence = rng.uniform(0.5, 1, rows).round(4)
    prediction = rng.integers(2, size=rows)
    label = prediction ^ (rng.random(rows) > confidence)
    columns = pd.DataFrame({"prediction": prediction, "confidence": confidence, "label": label})
    training = dirwrap.Table(columns[:_TRAINING_ROWS], embeddings=x[:_TRAINING_ROWS])
    wrapper = dirwrap.fit_table(jax.random.key(0), training, reject=0.1).wrapper
    dirwrap.save(wrapper, path.with_suffix(".dirwrap"))
    if beside:
        np.save(path.with_suffix(".npy"), x)
    else:
        columns = columns.join(pd.DataFrame(x).add_prefix("emb_"))
    write_table(path, [columns])


def measure(path: Path) -> Record:
    """The CPU time of a process's first `score_table`, which compiles, and its peak memory."""
    score_table, wrapper = dirwrap.score_table, dirwrap.load(path.with_suffix(".dirwrap"))
    start = time.process_time()
    score_table(jax.random.key(0), wrapper, path, output=path.with_stem("scored"))
    return {"cpu_s": round(time.process_time() - start, 1), "peak_mb": round(peak_mb())}


def main() -> None:
    for suffix, rows, features, beside in _CASES:
        case = {"rows": rows, "features": features, "beside": beside}
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"table{suffix}")
            in_child("tables.prepare", path=path, **case)
            print(suffix, case | in_child("tables.measure", cores=1, path=path), flush=True)


if __name__ == "__main__":
    main()
