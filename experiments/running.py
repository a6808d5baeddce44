"""What every script shares: its options, its cache and the folder that it writes to."""

import argparse
import functools
import inspect
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, ParamSpec, TypeVar

import joblib
import pandas as pd
from matplotlib.figure import Figure

import dirwrap

P = ParamSpec("P")
R = TypeVar("R")


class Run(NamedTuple):
    """The command line."""

    data: Path | None
    out: Path
    seeds: range
    quick: bool

    def cached(self, function: Callable[P, R], *, of_dirwrap: bool = False) -> Callable[P, R]:
        """Keep each call's result on disk, so that an interrupted script resumes.

        A result `of_dirwrap` is worked out again once dirwrap's source has changed, or that of the
        function's own file.
        """
        folder = self.out / "cache" / function.__name__.lstrip("_")
        if of_dirwrap:
            folder /= joblib.hash((_source_hash(), Path(inspect.getfile(function)).read_bytes()))

        # joblib.Memory would also print every argument, which takes longer than most fits.
        def call(*args: P.args, **kwargs: P.kwargs) -> R:
            path = folder / joblib.hash((args, kwargs))
            if not path.exists():
                folder.mkdir(parents=True, exist_ok=True)
                partial = path.with_suffix(f".{os.getpid()}")
                joblib.dump(function(*args, **kwargs), partial)
                partial.replace(path)
            return joblib.load(path)

        return call

    def save_table(self, name: str, table: pd.DataFrame, *, show: bool = True) -> None:
        path = self.out / f"{name}.csv"
        table.to_csv(path, index=False, float_format="%.6g")
        if show:
            print(f"\n{path}\n{table.to_string(index=False, float_format='{:.4g}'.format)}")

    def save_figure(self, name: str, figure: Figure) -> None:
        figure.savefig(self.out / f"{name}.png", dpi=110)


@functools.cache
def _source_hash() -> str:
    files = sorted(Path(dirwrap.__file__).parent.rglob("*.py"))
    return joblib.hash([file.read_bytes() for file in files])


def parse(description: str | None, argv: Sequence[str] | None) -> Run:
    """Read the options, and create the output folder."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="a data folder (default: tensorflow-datasets)")
    parser.add_argument("--out", type=Path, default="results", help="for tables, figures and cache")
    parser.add_argument("--seeds", type=int, default=3, help="how many times to repeat each fit")
    parser.add_argument("--quick", action="store_true", help="tiny generated sets, short sweeps")
    options = parser.parse_args(argv)
    if options.data is not None and not options.data.is_dir():
        parser.error(f"--data {options.data} is not a folder; docs/experiments.md gives its layout")
    if options.seeds < 1:
        parser.error("--seeds must be 1 or more")
    options.out.mkdir(parents=True, exist_ok=True)
    return Run(options.data, options.out, range(options.seeds), options.quick)
