"""Wu-Palmer similarity between WordNet 3.0 nouns, named by ids such as `n02084071`."""

import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np


def wu_palmer(first: Sequence[str], second: Sequence[str]) -> np.ndarray:
    """The best `2d / (2d + steps between the two)` over common ancestors, `d` being their depth.

    WordNet is read from `$WNSEARCHDIR`, or from where Debian's `wordnet-base` puts it.
    """
    path = Path(os.environ.get("WNSEARCHDIR", "/usr/share/wordnet"), "data.noun")
    if not path.is_file():
        raise SystemExit(f"{path} is missing; install WordNet 3.0 and set WNSEARCHDIR to its dict/")
    with path.open() as lines:
        parents = {f"n{line[:8]}": re.findall(r" @i? (\d{8}) n ", line) for line in lines}

    @functools.cache
    def depth(noun: str) -> int:
        return 1 + max((depth(f"n{parent}") for parent in parents[noun]), default=0)

    @functools.cache
    def steps_up(noun: str) -> dict[str, int]:
        steps = {noun: 0}
        for parent in parents[noun]:
            for ancestor, count in steps_up(f"n{parent}").items():
                steps[ancestor] = min(count + 1, steps.get(ancestor, count + 1))
        return steps

    def similarity(a: dict[str, int], b: dict[str, int]) -> float:
        return max(2 * depth(c) / (2 * depth(c) + a[c] + b[c]) for c in a.keys() & b.keys())

    return np.array([[similarity(steps_up(a), steps_up(b)) for b in second] for a in first])
