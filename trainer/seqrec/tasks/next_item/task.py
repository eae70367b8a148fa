"""The task's entry points for the stages after ingest. This module is a `contracts.Task`."""

from pathlib import Path

from seqrec.contracts import DayReport, Registered, ScreeningState, Side
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.preprocess import preprocess
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.data.histories import is_timed
from seqrec.tasks.next_item.data.text_model import text_model_sides
from seqrec.tasks.next_item.evaluation.backtest import NextItemTimeline
from seqrec.tasks.next_item.evaluation.comparison import comparison
from seqrec.tasks.next_item.evaluation.evaluation import NextItemEvaluation
from seqrec.tasks.next_item.ranking.metrics import GOAL
from seqrec.tasks.next_item.screening.quarantine import screen_events
from seqrec.tasks.next_item.training.training import NextItemTraining

__all__ = [
    "GOAL",
    "comparison",
    "evaluation",
    "newest_event",
    "preprocess",
    "preprocess_with_cache",
    "screen",
    "sides",
    "timeline",
    "training",
]

# As `contracts.EncodingTexts` calls it.
preprocess_with_cache = preprocess


def sides(recipe: Recipe) -> dict[str, Side]:
    data = recipe.data
    sources = recipe.data.validation_sources()
    logs = {f"validation {name}": Side(uri, is_data=True) for name, uri in sources.items() if uri}
    files = {"retired": data.retired, "item table": data.item_table, "user table": data.user_table}
    tables = {name: Side(uri, is_data=False) for name, uri in files.items() if uri}
    return logs | tables | text_model_sides(data.text_model)


def screen(
    parts: list[Path],
    recipe: Recipe,
    champion: Registered | None,
    state: ScreeningState,
    folder: Path,
) -> DayReport | None:
    events = reader.events(parts, recipe)
    if not (recipe.data.quarantine and is_timed(events)):
        return None
    return screen_events(events, recipe.data, champion, state, folder)


def newest_event(prepared: Path) -> float | None:
    info = PreparedLog(prepared).info
    return info.newest_event if info.timed else None


def training(prepared: Path, recipe: Recipe) -> NextItemTraining:
    return NextItemTraining(PreparedLog(prepared), recipe)


def evaluation(prepared: Path, recipe: Recipe) -> NextItemEvaluation:
    return NextItemEvaluation(PreparedLog(prepared))


def timeline(parts: list[Path], recipe: Recipe, day_report: Path | None) -> NextItemTimeline:
    return NextItemTimeline(parts, recipe, day_report)
