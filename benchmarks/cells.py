"""The sampling problems that are timed. Each is called a cell."""

import functools
import itertools
from typing import NamedTuple

import numpy as np


class Cell(NamedTuple):
    """One operation at one size, with one kind of α.

    `operation` is "draws", "mean", "scores", "entropy" (the expected entropy), "gradient" or
    "beta". `regime` names the kind of α, and `group` is the row of the summary that the cell counts
    towards.
    """

    operation: str
    rows: int
    draws: int
    classes: int
    regime: str = "wrapper"
    floored: bool = True
    group: str = "grid"

    @property
    def components(self) -> int:
        return self.rows * self.draws * self.classes

    @functools.lru_cache(maxsize=1)  # noqa: B019
    def alpha(self) -> np.ndarray:
        """A posterior's α is log-uniform on 1 to 1000, and a wrapper's β on 1e-3 to 1."""
        rng = np.random.default_rng(0)
        if self.regime == "posterior":
            return np.float32(10 ** rng.uniform(0, 3, (self.rows, self.classes)))
        if self.regime == "moderate":
            return np.float32(rng.uniform(0.5, 5, (self.rows, self.classes)))
        beta = 10 ** rng.uniform(-3, -1 if self.regime == "small" else 0, (self.rows, 1))
        return np.float32(beta * rng.dirichlet(np.ones(self.classes), self.rows))


def cells(*, components: int, quick: bool) -> list[Cell]:
    """The cells of the `sampler` suite. Those of the grid have about `components` each."""

    def sized(operation: str, draws: int, classes: int, *rest: object, times: int = 1) -> Cell:
        rows = max(times * components // (draws * classes), 1)
        return Cell(operation, rows, draws, classes, *rest)

    # On a GPU the grid is already as large as its memory lets `jax.random` go.
    most_times = max(10**8 // components, 1)
    many = sized("scores", 1000, 1000, "small", True, "many classes", times=min(20, most_times))
    reference = Cell("draws", 128, 1000, 10, group="reference")
    if quick:
        usual = [sized(name, 1000, 10) for name in ("draws", "mean", "scores", "gradient")]
        return [
            reference,
            *usual,
            sized("mean", 1000, 1000),
            sized("beta", 1000, 2, "posterior", False),
        ]
    shapes, regimes = (
        [(m, c) for m in (20, 1000) for c in (2, 10, 100, 1000)],
        ("wrapper", "posterior"),
    )
    grid = itertools.product(("draws", "mean", "scores"), shapes, (True, False), regimes)
    odd = [
        (333, 77, 7),
        (41, 701, 37),
        (3, 100_003, 3),
        (500_009, 1, 2),
        (100_003, 1, 10),
        (10_007, 1, 100),
    ]
    return [
        reference,
        *(sized(name, *shape, regime, floored) for name, shape, floored, regime in grid),
        *(
            sized("gradient", *shape, regime, regime == "wrapper")
            for shape in shapes
            for regime in regimes
        ),
        *(sized("beta", draws, 2, regime, False) for draws in (20, 1000) for regime in regimes),
        *(
            Cell(name, *shape, regime, True, "odd" if shape[1] > 1 else "one draw")
            for name in ("draws", "mean")
            for shape in odd
            for regime in regimes
        ),
        *(
            sized(name, 1000, classes, regime, True, "large", times=min(100, most_times))
            for name in ("draws", "mean")
            for classes, regime in ((10, "wrapper"), (100, "posterior"))
            if most_times > 1
        ),
        many,
    ]
