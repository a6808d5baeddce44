"""From a command's options to the arguments of a workflow."""

import dataclasses
from argparse import Namespace
from pathlib import Path
from typing import Literal

import jax
from jax import Array

from dirwrap._checks import InputError
from dirwrap.data.formats import table_suffix
from dirwrap.data.model_file import load
from dirwrap.data.table import Table
from dirwrap.wrapper.model import Wrapper


def key(options: Namespace) -> Array:
    """The random key for `--seed`."""
    return jax.random.key(options.seed)


def wrapper(options: Namespace) -> Wrapper:
    """The wrapper in MODEL."""
    try:
        return load(options.model)
    except InputError:
        if table_suffix(options.model) is None:
            raise
        raise InputError(
            f"{options.model} is not a wrapper; give the file that fit wrote, and then the table."
        ) from None


def table(options: Namespace) -> Table:
    """DATA as a `Table`, whose fields have the same names as the options."""
    names = {field.name for field in dataclasses.fields(Table)}
    return Table(**{name: value for name, value in vars(options).items() if name in names})


def inputs(options: Namespace) -> list[Path]:
    """Every file that the command may read."""
    others = (getattr(options, name, None) for name in ("ood", "cost", "reference"))
    model = [options.model] if "model" in options else []
    return table(options).paths(*others) + model


def num_samples(options: Namespace) -> int | Literal["default"] | None:
    """`--samples` as the workflows take it, where no draws are `None` and not 0."""
    return "default" if options.samples is None else options.samples or None
