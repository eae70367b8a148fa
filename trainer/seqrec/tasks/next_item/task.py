"""The steps that the stages hand over. This module is a `contracts.Task`."""

from pathlib import Path

from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.evaluation import Evaluation
from seqrec.tasks.next_item.metrics import GOAL
from seqrec.tasks.next_item.prepared import Prepared
from seqrec.tasks.next_item.preprocess import preprocess
from seqrec.tasks.next_item.training import Training

__all__ = ["GOAL", "preprocess"]


def training(prepared: Path, recipe: Recipe) -> Training:
    return Training(Prepared(prepared), recipe)


def evaluation(prepared: Path, recipe: Recipe) -> Evaluation:
    return Evaluation(Prepared(prepared), recipe)
