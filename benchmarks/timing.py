"""Fair timing on a noisy machine.

This module imports no numerical library, so that a child process can pin its cores first.
"""

import importlib
import math
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

Record = dict[str, Any]


def seconds(run: Callable[[], object]) -> float:
    start = time.perf_counter()
    run()
    return time.perf_counter() - start


def race(
    runs: Mapping[str, Callable[[], object]],
    *,
    rounds: int,
    heats: int | None = None,
    num_ours: int = 1,
    rehearse_up_to: float = 0,
) -> dict[str, float]:
    """The median seconds of each run. The runs take turns, so that a busy spell slows them all.

    The first `num_ours` runs are dirwrap's, and the rest are its rivals. After `heats` rounds,
    rivals far behind the best rival are dropped from the remaining rounds.

    A run that is known to take at most `rehearse_up_to` seconds is called once before each timing.
    It could otherwise pay for the run before it, which may still be freeing memory, or may have let
    the host go idle while a GPU worked.
    """
    times: dict[str, list[float]] = {name: [] for name in runs}
    ours, rivals = list(runs)[:num_ours], list(runs)[num_ours:]
    for turn in range(1, rounds + 1):
        for name in (*ours, *rivals):
            if min(times[name], default=math.inf) <= rehearse_up_to:
                runs[name]()
            times[name].append(seconds(runs[name]))
        if turn == heats and rivals:
            limit = 1.3 * min(min(times[name]) for name in rivals)
            rivals = [name for name in rivals if min(times[name]) <= limit]
    # The first round also warms up.
    return {name: statistics.median(taken[1:] or taken) for name, taken in times.items()}


def in_child(target: str, *, cores: int | None = None, **options: Any) -> Any:
    """Call `module.function` in a new process, which on Linux has only so many cores."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_call, target, cores, options).result()


def _call(target: str, cores: int | None, options: dict[str, Any]) -> Any:
    if cores and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    module, _, function = target.rpartition(".")
    return getattr(importlib.import_module(f"benchmarks.{module}"), function)(**options)
