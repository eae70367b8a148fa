"""Re-ranking as the stages after ingest see it. This module is a `contracts.Task`."""

from pathlib import Path

from seqrec.contracts import Side
from seqrec.errors import require_extra
from seqrec.tasks.common.pretrained_files import pretrained_files
from seqrec.tasks.rerank.config import Recipe
from seqrec.tasks.rerank.evaluation import RerankEvaluation, comparison
from seqrec.tasks.rerank.metrics import GOAL
from seqrec.tasks.rerank.preprocess import preprocess
from seqrec.tasks.rerank.training.training import RerankTraining

__all__ = ["GOAL", "comparison", "evaluation", "newest_event", "preprocess", "sides", "training"]


def sides(recipe: Recipe) -> dict[str, Side]:
    require_extra("rerank", "Re-ranking", "transformers")
    files = pretrained_files(recipe.model.base, "model.base")
    return {name: Side(uri, is_data=False) for name, uri in files.items()}


def newest_event(prepared: Path) -> None:
    return None


def training(prepared: Path, recipe: Recipe) -> RerankTraining:
    return RerankTraining(prepared, recipe)


def evaluation(prepared: Path, recipe: Recipe) -> RerankEvaluation:
    return RerankEvaluation(prepared, recipe)
