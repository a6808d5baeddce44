"""NannyML's confidence-based estimates of accuracy, for `experiments.monitoring`.

NannyML pins old packages, so this runs under a Python of its own, and imports nothing of dirwrap:

    python nannyml_estimates.py IN.npz OUT.npy

For each `i`, IN holds a reference's `p{i}`, `answers{i}` and `labels{i}`, and the `new_p{i}` and
`new_answers{i}` of several runs, one run on each index of the first axis.
"""

import os
import sys
import warnings

import numpy as np
import pandas as pd


def frame(p: np.ndarray, answers: np.ndarray, **others: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(p.astype(float)).add_prefix("p").assign(answer=answers, **others)


def estimate(arrays: dict[str, np.ndarray]) -> np.ndarray:
    import nannyml

    _, rows, count = arrays["new_p"].shape
    estimator = nannyml.CBPE(
        metrics=["accuracy"],
        y_pred="answer",
        y_true="label",
        y_pred_proba="p1" if count == 2 else {k: f"p{k}" for k in range(count)},
        problem_type="classification_binary" if count == 2 else "classification_multiclass",
        chunk_size=rows,
    )
    estimator.fit(frame(arrays["p"], arrays["answers"], label=arrays["labels"]))
    new = frame(arrays["new_p"].reshape(-1, count), arrays["new_answers"].ravel())
    return estimator.estimate(new).filter(period="analysis").to_df()["accuracy", "value"].to_numpy()


if __name__ == "__main__":
    # NannyML reports its use over the network, and warns of a reference with few chunks.
    os.environ.update(NML_DISABLE_USAGE_LOGGING="1", NML_DISABLE_USER_ANALYTICS="1")
    warnings.filterwarnings("ignore", "The resulting number of chunks")
    names = "p", "answers", "labels", "new_p", "new_answers"
    with np.load(sys.argv[1]) as file:
        cases = range(len(file) // len(names))
        found = [estimate({name: file[f"{name}{i}"] for name in names}) for i in cases]
    np.save(sys.argv[2], np.concatenate(found))
