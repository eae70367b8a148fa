"""The registry of tasks, to which other packages may add.

A task is a package with four modules, imported apart so that checking a recipe loads no torch
and serving loads no training code: `config`, `reader`, `task` and `predictor`. It may also have
`embeddings`. `conformance` checks the built-in ones' types, and `common` has what they share.
"""

from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqrec import plugins
from seqrec.contracts import PredictorLoader, Recommender, RowPredictor, Task, WeightsName
from seqrec.contracts.embeddings import Embeddings
from seqrec.errors import InputError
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


def _package(task: str) -> str:
    return TASKS.get(task) or plugins.load(plugins.TASKS, task).__name__


def _module(task: str, name: str) -> Any:
    return import_module(f"{_package(task)}.{name}")


def recipe_type(task: str) -> type[Recipe]:
    return _module(task, "config").Recipe


def usual_ranges(task: str) -> dict[str, str]:
    """What `seqrec tune` searches unless it is told otherwise."""
    return getattr(_module(task, "config"), "RANGES", {"train.learning_rate": "0.0001..0.03"})


def reader(task: str) -> "Reader":
    """The task's `reader` module or, if that has no such functions, its `READER`."""
    module = _module(task, "reader")
    return module if hasattr(module, "read_file") else module.READER


def steps(task: str) -> Task:
    """The task's `task` module or, if that has no such functions, its `TASK`."""
    module = _module(task, "task")
    return module if hasattr(module, "preprocess") else module.TASK


def load_predictor(
    task: str, model: Path, users: Callable[[], Path], weights: WeightsName
) -> Recommender | RowPredictor:
    """Open a registered model. `users` fetches its users artifact, if a request needs that."""
    loader: PredictorLoader = _module(task, "predictor")
    return loader.load(model, users, weights)


def load_embeddings(task: str, model: Path) -> Embeddings:
    """The vectors of a registered model, from its folder."""
    if find_spec(f"{_package(task)}.embeddings") is None:
        raise InputError(f"This model's task is {task}, which has no item vectors to export.")
    return _module(task, "embeddings").load(model)
