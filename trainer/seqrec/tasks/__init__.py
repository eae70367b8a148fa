"""The table of tasks.

A task is a package with four modules, imported apart so that checking a recipe loads no torch
and serving loads no training code: `config`, `reader`, `task` and `predictor`.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, cast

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


def recipe_type(task: str) -> type[Recipe]:
    return import_module(f"{TASKS[task]}.config").Recipe


def reader(task: str) -> "Reader":
    return cast("Reader", import_module(f"{TASKS[task]}.reader"))


def steps(task: str) -> Task:
    return cast(Task, import_module(f"{TASKS[task]}.task"))


def load_predictor(
    task: str, model: Path, users: Callable[[], Path], weights: str
) -> Recommender | RowPredictor:
    """`users` fetches the users artifact, which a typed history does not need."""
    return import_module(f"{TASKS[task]}.predictor").load(model, users, weights)
