"""Sentiment across domains, with probabilistic and hard outputs (Tables 3 and 4, Figure 8)."""

from collections.abc import Sequence

from experiments import figures, running, tables
from experiments.task import Task
from experiments.text_tasks import text_tasks

_DRAWN = ("yelp_to_sst2", "music_to_video", "dvd_to_kitchen", "distilbert_to_amazon")


def main(argv: Sequence[str] | None = None) -> None:
    run = running.parse(__doc__, argv)
    tasks = list(text_tasks(run))
    if not tasks:
        raise SystemExit(f"{run.data}/text needs yelp, dvd or music reviews and one other domain.")
    rows = tables.compare(run, [*tasks, *map(Task.harden, tasks)])
    tables.save_comparison(run, "sentiment", rows)
    drawn = [task for task in tasks if task.name in _DRAWN] or tasks[:1]
    run.save_figure("sentiment", figures.compare_curves(run, drawn))


if __name__ == "__main__":
    main()
