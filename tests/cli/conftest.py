import json
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest

from dirwrap.cli import main
from tests.one_chunk_length import one_chunk_length  # noqa: F401
from tests.problems import blind_spot

NAMES = np.array(["NA", "bird", "cat"])


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture(autouse=True)
def _spare_the_users_cache(monkeypatch):
    """A test that starts the executable must not write to the cache of whoever runs the tests."""
    monkeypatch.setenv("JAX_ENABLE_COMPILATION_CACHE", "false")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command line in an empty folder."""
    monkeypatch.chdir(tmp_path)
    return lambda line: Result(main(line.split()), *capsys.readouterr())


@pytest.fixture(scope="session")
def make_table():
    def make(rows=500, seed=0):
        x, p, labels = blind_spot(rows, seed=seed)
        columns = {
            "id": [f"{row:04}" for row in range(rows)],
            "prediction": NAMES[p.argmax(axis=1)],
            "confidence": p.max(axis=1).round(4),
            "label": NAMES[labels],
        }
        return pd.DataFrame(columns).join(pd.DataFrame(x).astype(float).round(4).add_prefix("emb_"))

    return make


@pytest.fixture(scope="session")
def read():
    return lambda path: pd.read_csv(path, dtype=str, keep_default_na=False)
