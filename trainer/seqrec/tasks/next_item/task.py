"""The steps that the stages hand over. This module is a `contracts.Task`."""

from pathlib import Path

import polars as pl

from seqrec.contracts import FileReport
from seqrec.tables.events import ReaderSettings, scan_events, write_part
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.demo import write_demo
from seqrec.tasks.next_item.evaluation import Evaluation
from seqrec.tasks.next_item.metrics import GOAL
from seqrec.tasks.next_item.prepared import Prepared
from seqrec.tasks.next_item.preprocess import preprocess
from seqrec.tasks.next_item.training import Training

__all__ = ["GOAL", "preprocess", "write_demo"]

READER_KEYS = ("data.columns.", "data.layout", "data.date_order", "data.max_bad_share")


def read_file(source: Path, recipe: Recipe, folder: Path) -> FileReport:
    data = recipe.data
    reader = ReaderSettings(
        data.columns.model_dump(), data.layout, data.date_order, data.max_bad_share
    )
    return write_part(source, reader, folder)


def count(parts: list[Path]) -> dict[str, int]:
    counts = scan_events(parts).select(
        events=pl.len(), users=pl.col("user").n_unique(), items=pl.col("item").n_unique()
    )
    return counts.collect().row(0, named=True)


def training(prepared: Path, recipe: Recipe) -> Training:
    return Training(Prepared(prepared), recipe)


def evaluation(prepared: Path, recipe: Recipe) -> Evaluation:
    return Evaluation(Prepared(prepared), recipe)
