"""The tasks of all domains together."""

from experiments.image_tasks import image_tasks
from experiments.running import Run
from experiments.task import Task
from experiments.text_tasks import text_tasks

# Each of these functions yields the tasks for which it finds data.
SOURCES = [text_tasks, image_tasks]

# The paper's Table 2, with a 4-class task in place of its music to electronics.
_EXAMPLES = ("yelp_to_sst2", "dvd_to_electronics", "mobilenet_to_stl10")
# These tasks played no part in the design of "auto", which used only the others' training rows.
_SET_ASIDE = ("_books", "_health", "_toys", "_video", "inception_to_stl10")


def is_set_aside(name: str) -> bool:
    return name.endswith(_SET_ASIDE)


def shift_tasks(run: Run) -> list[Task]:
    """Every task of `SOURCES` that the data allow, with probabilistic outputs."""
    tasks = [task for source in SOURCES for task in source(run)]
    if not tasks:
        raise SystemExit(f"{run.data} holds no task; docs/experiments.md gives the layout.")
    return tasks


def examples(tasks: list[Task]) -> list[Task]:
    """One task of each kind, for the studies that are too long or too wide to run on all."""
    return [task for task in tasks if task.name in _EXAMPLES] or tasks[:1]
