"""The table of tasks, to which other packages may add.

A task is a package with four modules, imported apart so that checking a recipe loads no torch
and serving loads no training code: `config`, `reader`, `task` and `predictor`.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, cast

from seqrec import plugins
from seqrec.contracts import Recommender, RowPredictor, Task
from seqrec.settings import Recipe

if TYPE_CHECKING:
    from seqrec.tables.reader import Reader

TASKS = {
    "next_item": "seqrec.tasks.next_item",
    "rating": "seqrec.tasks.rating",
    "rerank": "seqrec.tasks.rerank",
    "translate": "seqrec.tasks.translate",
}
DEFAULT_TASK = "next_item"


def names() -> list[str]:
    return list(dict.fromkeys([*TASKS, *plugins.offered(plugins.TASKS)]))


def _module(task: str, name: str) -> ModuleType:
    package = TASKS.get(task) or plugins.load(plugins.TASKS, task).__name__
    return import_module(f"{package}.{name}")


def recipe_type(task: str) -> type[Recipe]:
    return _module(task, "config").Recipe


def usual_ranges(task: str) -> dict[str, str]:
    """What `seqrec tune` searches unless it is told otherwise."""
    return getattr(_module(task, "config"), "RANGES", {"train.learning_rate": "0.0001..0.03"})


def reader(task: str) -> "Reader":
    return cast("Reader", _module(task, "reader"))


def steps(task: str) -> Task:
    return cast(Task, _module(task, "task"))


def load_predictor(
    task: str, model: Path, users: Callable[[], Path], weights: str
) -> Recommender | RowPredictor:
    """`users` fetches the users artifact, which a typed history does not need."""
    return _module(task, "predictor").load(model, users, weights)
