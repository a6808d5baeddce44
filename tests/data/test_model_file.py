import dataclasses
import io
import json

import chex
import jax
import numpy as np
import pytest
from flax.core import FrozenDict
from hypothesis import given, settings
from hypothesis import strategies as st

import dirwrap
from dirwrap.data import model_file
from tests.problems import blind_spot

ROWS = blind_spot(500)
quick = settings(derandomize=True, deadline=None, max_examples=25, database=None)


@pytest.fixture(scope="module", params=["auto", "paper"])
def wrapper(request):
    # Training through the closed form saves the same arrays as through draws, and compiles faster.
    options = {"method": request.param, "num_samples": None, "class_map": [0, 1, 2]}
    wrapper = dirwrap.fit(jax.random.key(0), *ROWS, **options)
    record = dataclasses.replace(wrapper.record, held_out=wrapper.held_out.anonymous())
    return wrapper.replace(record=record)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("saved") / "model"


@quick
@given(
    st.none() | st.floats(allow_nan=False), st.dictionaries(st.text(), st.text() | st.integers())
)
def test_everything_survives_a_round_trip(wrapper, path, threshold, metadata):
    wrapper = wrapper.replace(threshold=threshold, metadata=FrozenDict(metadata))
    dirwrap.save(wrapper, path)
    loaded = dirwrap.load(path)
    chex.assert_trees_all_equal(loaded, wrapper)
    chex.assert_trees_all_equal(dirwrap.score(loaded, *ROWS[:2]), dirwrap.score(wrapper, *ROWS[:2]))


@quick
@given(st.floats(0, 0.999), st.booleans())
def test_damage_is_reported_or_harmless(wrapper, path, place, cut):
    dirwrap.save(wrapper, path)
    data = bytearray(path.read_bytes())
    index = int(place * len(data))
    data[index] ^= 0x10
    path.write_bytes(data[:index] if cut else data)
    try:
        loaded = dirwrap.load(path)
    except dirwrap.InputError as error:
        assert "damaged" in str(error)
    else:
        chex.assert_trees_all_equal(loaded, wrapper)


def rewrite(path, change):
    arrays = dict(np.load(io.BytesIO(path.read_bytes())))
    header = json.loads(arrays["header"].tobytes())
    change(arrays, header)
    with path.open("wb") as file:
        np.savez(file, **arrays | {"header": np.frombuffer(json.dumps(header).encode(), np.uint8)})


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, header: header.update(version=4), "version 4; upgrade"),
        (lambda arrays, header: arrays.pop("model/scaler/scale"), "damaged"),
        (lambda arrays, header: arrays.pop("class_map"), "damaged"),
        (lambda arrays, header: arrays.update({"model/scaler/scale": np.ones(3)}), "damaged"),
        (lambda arrays, header: arrays["model/scaler/scale"].fill(np.nan), "scale is not finite"),
        (lambda arrays, header: arrays.update(seen=np.array([print])), "allow_pickle"),
    ],
)
def test_an_altered_file_is_refused(wrapper, path, change, message):
    dirwrap.save(wrapper, path)
    rewrite(path, change)
    with pytest.raises(dirwrap.InputError, match=message):
        dirwrap.load(path)


def test_an_oversized_file_is_refused(wrapper, path, monkeypatch):
    dirwrap.save(wrapper, path)
    monkeypatch.setattr(model_file, "MAX_UNPACKED_BYTES", 1000)
    with pytest.raises(dirwrap.InputError, match="unpacks to"):
        dirwrap.load(path)


def test_an_interrupted_save_keeps_the_old_file(wrapper, tmp_path, monkeypatch):
    def interrupt(file, **arrays):
        file.write(b"half")
        raise KeyboardInterrupt

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(np, "savez", interrupt)
    with pytest.raises(KeyboardInterrupt):
        dirwrap.save(wrapper, tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
