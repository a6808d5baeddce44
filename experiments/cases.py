"""Every rejector on your own ready-made cases: `cases/NAME.train.npz` and `cases/NAME.test.npz`.

Each file holds `embeddings`, `predictions` and `labels`, as `dirwrap.fit` takes them.
"""

from collections.abc import Sequence

from experiments import running, tables
from experiments.task import read_case


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    paths = sorted(run.data.glob("cases/*.train.npz")) if run.data else []
    if not paths:
        raise SystemExit("Give --data a folder with cases/NAME.train.npz and cases/NAME.test.npz.")
    tasks = [read_case(run.data, path.name.removesuffix(".train.npz")) for path in paths]
    tables.save_comparison(run, "cases", tables.compare(run, tasks))


if __name__ == "__main__":
    main()
