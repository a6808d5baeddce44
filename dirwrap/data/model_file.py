"""The saved form of a wrapper: an .npz of plain arrays, with a JSON header among them."""

import dataclasses
import json
import os
import typing
import zipfile
from typing import Any

import jax
import numpy as np
from flax import serialization, traverse_util
from flax.core import FrozenDict

from dirwrap import _checks
from dirwrap._checks import InputError
from dirwrap.data import migrations
from dirwrap.data.atomic import replacing
from dirwrap.rows.memory import Memory
from dirwrap.wrapper import policy
from dirwrap.wrapper.auto.model import AutoModel
from dirwrap.wrapper.model import ANSWERS, Wrapper
from dirwrap.wrapper.paper import PaperModel
from dirwrap.wrapper.record import HeldOut, Record
from dirwrap.wrapper.reference import Reference
from dirwrap.wrapper.scoring import score

FORMAT_VERSION = 3
MAX_UNPACKED_BYTES = 2**33

# The header names these classes, so none may be renamed without a migration.
_CLASSES: dict[str, Any] = {
    one.__name__: one for one in (AutoModel, PaperModel, Memory, *migrations.CLASSES)
}


def save(wrapper: Wrapper, path: str | os.PathLike) -> None:
    """Write a wrapper to one file, which every later release can open.

    The file is replaced atomically, and holds plain arrays with no pickle. It contains no training
    row, and ties none to its label, so a loaded wrapper's `held_out` has no row positions.

    Args:
        wrapper: From `fit`, `certify` or `load`.
        path: Where to write. Any name will do; `.dirwrap` is the usual ending.

    Example:
        >>> import dirwrap
        >>> path = getfixture("tmp_path") / "toy.dirwrap"
        >>> train, _ = dirwrap.toy_problem(jax.random.key(0), size=1000)
        >>> save(dirwrap.fit(jax.random.key(1), *train), path)
        >>> load(path).num_classes
        3
    """
    record = dataclasses.replace(wrapper.record, held_out=wrapper.held_out.anonymous())
    header = {
        "format": "dirwrap",
        "version": FORMAT_VERSION,
        "method": wrapper.method,
        "model": _settings(wrapper.model),
        "memory": _settings(record.memory),
        **policy.to_json(wrapper.promise, wrapper.sets, wrapper.costs),
        "metadata": dict(wrapper.metadata),
    }
    kept = {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    state = serialization.to_state_dict(wrapper) | serialization.to_state_dict(kept)
    leaves = traverse_util.flatten_dict(state, sep="/")
    arrays: Any = {name: np.asarray(leaf) for name, leaf in leaves.items() if leaf is not None}
    text = json.dumps(header | {"arrays": sorted(arrays)}, default=dict).encode()
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, header=np.frombuffer(text, np.uint8), **arrays)


def load(path: str | os.PathLike) -> Wrapper:
    """Read a wrapper that `save` wrote, in this release or an earlier one.

    No code in the file is run.

    Args:
        path: The file.

    Returns:
        A wrapper that gives the same scores as the one that was saved.

    Raises:
        InputError: If the file is damaged, is too large, or comes from a later release.
    """
    with open(path, "rb") as file:  # noqa: PTH123
        try:
            return _read(file)
        except _Refused as error:
            raise InputError(f"{path} {error}") from None
        except Exception as error:  # zip, NumPy, JSON and Flax each fail in their own ways
            raise InputError(
                f"{path} is damaged, or is not a dirwrap wrapper ({type(error).__name__}: "
                f"{str(error).partition(chr(10))[0]}); restore it from a copy, or fit again."
            ) from error


def _settings(node: Any) -> dict[str, Any]:
    """The class of a Flax dataclass, and its fields that are not arrays."""
    fields = dataclasses.fields(node)
    names = [field.name for field in fields if not field.metadata.get("pytree_node", True)]
    return {"class": type(node).__name__} | {name: getattr(node, name) for name in names}


def _restore(kind: Any, state: dict[str, Any]) -> Any:
    """Build a named tuple or a dataclass from its state, and its parts by their annotations."""
    annotations = typing.get_type_hints(kind)

    def part(name: str) -> Any:
        options = annotations[name], *typing.get_args(annotations[name])
        nested = [option for option in options if hasattr(option, "_fields")]
        return _restore(nested[0], state[name]) if nested else state[name]

    return kind(**{name: part(name) for name in state})


class _Refused(Exception):
    """The file may be sound, but this release will not open it."""


def _read(file: Any) -> Wrapper:
    size = sum(member.file_size for member in zipfile.ZipFile(file).infolist())
    if size > MAX_UNPACKED_BYTES:
        raise _Refused(f"unpacks to {size} bytes; a wrapper has at most {MAX_UNPACKED_BYTES}.")
    file.seek(0)
    arrays = dict(np.load(file, allow_pickle=False))
    header = json.loads(arrays.pop("header").tobytes())
    if header["version"] > FORMAT_VERSION:
        raise _Refused(f"has format version {header['version']}; upgrade dirwrap to read it.")
    if missing := set(header["arrays"]) - set(arrays):
        raise ValueError(f"{min(missing)} is missing")
    threshold = float(arrays.pop("threshold")) if "threshold" in arrays else None
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise ValueError(f"{name} is not finite")
    migrations.migrate(header, arrays)
    _checks.one_of("answer", header["model"]["answer"], ANSWERS)

    state = traverse_util.unflatten_dict(arrays, sep="/")
    model, memory = (
        _restore(_CLASSES[header[name].pop("class")], state[name] | header[name])
        for name in ("model", "memory")
    )
    reference = _restore(Reference, state["reference"]) if "reference" in state else None
    promise, sets, costs = policy.from_json(header)
    wrapper = Wrapper(
        model=jax.device_put(model),
        record=Record(state["label_counts"], HeldOut(**state["held_out"]), memory, reference),
        last_promise=promise,
        sets=sets,
        costs=costs,
        class_map=state.get("class_map"),
        threshold=threshold,
        metadata=FrozenDict(header["metadata"]),
    )
    # Tracing finds arrays that do not fit together, at no cost in compilation.
    jax.eval_shape(lambda: score(wrapper, np.zeros((1, wrapper.num_features)), np.zeros(1, int)))
    return wrapper
