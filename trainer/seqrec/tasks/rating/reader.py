"""Reading the ratings of the rating task. This module is a `tables.reader.Reader`."""

from pathlib import Path

import polars as pl

from seqrec.tables.events import settings as event_settings
from seqrec.tables.events.part_files import drop_users as drop_users
from seqrec.tables.events.parts import write_part
from seqrec.tables.events.selection import EventLog, event_sizes
from seqrec.tables.partitioned import PartitionedFrame
from seqrec.tables.reader import FileContext, FileReport, Tally
from seqrec.tables.table import scan_parquet
from seqrec.tasks.rating.config import DataSettings, Recipe
from seqrec.tasks.rating.data.edges import levels_of
from seqrec.tasks.rating.data.splits import PAIR
from seqrec.tasks.rating.demo import write_demo as write_demo

OWN_NAMES = None
READER_KEYS = event_settings.READER_KEYS
SELECTION_KEYS = (*event_settings.SELECTION_KEYS, "data.rating_step")


def read_file(source: Path, recipe: Recipe, context: FileContext, folder: Path) -> FileReport:
    return write_part(source, recipe.data, context, folder, needs_ratings=True)


def count(parts: list[Path], recipe: Recipe) -> Tally:
    log = EventLog(parts, recipe.data)
    tally = log.tally()
    selected = _rounded(log, recipe.data)
    total, unrated = selected.totals(pl.len(), pl.col("rating").null_count())
    kept = selected.shuffled(*PAIR).apply("finding the latest ratings", _latest)
    levels_of(kept.counts("counting ratings", "rating")["rating"])
    sizes = event_sizes(kept)
    own = {"no rating": unrated, "rated again later": total - unrated - sizes["events"]}
    dropped = tally.dropped | {reason: rows for reason, rows in own.items() if rows}
    return Tally(sizes, dropped, tally.warnings)


def ratings(parts: list[Path], data: DataSettings) -> pl.DataFrame:
    """The user, item, time and rating of each pair that the recipe selects."""
    return _latest(_rounded(EventLog(parts, data), data).collect())


def copy_users(source: Path, without: list[str], folder: Path) -> None:
    for path in source.iterdir():
        scan_parquet(path).filter(~pl.col("user").is_in(without)).sink_parquet(folder / path.name)


def _rounded(log: EventLog, data: DataSettings) -> PartitionedFrame:
    """The events with their ratings, rounded to `data.rating_step`."""
    rows = log.events("rating")
    if step := data.rating_step:
        steps = (pl.col("rating") / step).round(mode="half_away_from_zero")
        rows = rows.with_columns((steps * step).round_sig_figs(12))
    return rows


def _latest(rows: pl.DataFrame) -> pl.DataFrame:
    """Each pair's latest rating. Of equal times, and without times, the later row counts."""
    rated = rows.drop_nulls("rating").sort("time", maintain_order=True)
    return rated.unique(PAIR, keep="last", maintain_order=True)
