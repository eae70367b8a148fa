"""Choosing the events that a recipe wants among the parts' rows. No file is parsed for it."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import polars as pl

from seqrec.errors import InputError
from seqrec.settings import duration_seconds
from seqrec.tables.events import returns
from seqrec.tables.events.flushed import IS_REPEAT
from seqrec.tables.events.joining import EXTRAS_HASH, JoinedParts
from seqrec.tables.events.part_files import EXTRA_PREFIX
from seqrec.tables.events.parts import NO_ITEM, NO_USER
from seqrec.tables.events.roles import IDS, ROLES
from seqrec.tables.events.settings import SourceSettings
from seqrec.tables.events.strays import Pauses
from seqrec.tables.events.users import PERSON, SESSION, STAND_INS
from seqrec.tables.filters import (
    Comparison,
    Condition,
    compare_text,
    compare_times,
    compares_times,
    parse_conditions,
)
from seqrec.tables.parsing.times import (
    LEAST_EPOCH,
    TimeSettings,
    format_time,
    is_bare_number,
    last_moment,
    parse_time,
    time_column,
)
from seqrec.tables.partitioned import COUNT, PartitionedFrame
from seqrec.tables.reader import DROPPED, Tally
from seqrec.tables.table import Table, column, scan_parquet

_REASON = "reason"
_HOLDS = "holds"
_FOUND = "found"


class EventLog:
    """All the parts' rows, each with its user and with the first reason to drop it, if any.

    Of `data`, the `SELECTION_KEYS` count. `extras` are further columns to have as text under
    `EXTRA_PREFIX`, each with the key that names it. `ratings_needed_by` is a key that needs every
    file to have ratings. `drop_strays` drops a few events that are dated far after the rest.
    """

    def __init__(
        self,
        folders: list[Path],
        data: SourceSettings,
        extras: Mapping[str, str] | None = None,
        ratings_needed_by: str | None = None,
        drop_strays: bool = False,
    ) -> None:
        self._data = data
        texts = [data.where] if isinstance(data.where, str) else data.where or []
        conditions = [each for text in texts for each in parse_conditions(text)]
        keys = {c.column: "data.where" for each in conditions for c in each.comparisons}
        keys |= extras or {}
        self._parts = JoinedParts(folders, data, keys)
        self._warnings = list(self._parts.warnings)
        if ratings_needed_by:
            self._parts.require("rating", ratings_needed_by)
        self._cells = self._parts.cells
        self._rows = self._cells.with_columns(pl.lit(None, pl.UInt16).alias(_REASON))
        self._dropped: dict[str, int] = {}
        if self._parts.live_parts:
            self._drop("a live event that is there already", pl.col(IS_REPEAT))
        if self._parts.may_lack_users:
            self._drop(NO_USER, pl.col("user").is_null())
        for condition in conditions:
            self._apply(condition)
        if quantity := self._parts.quantity_column:
            returns.refuse_mostly_returns(self._kept(), quantity)
            self._drop(returns.REASON, pl.col(returns.IS_RETURN))
        if data.min_rating is not None:
            self._parts.require("rating", "data.min_rating")
            is_unrated = pl.col("rating").is_null() & ~self._parts.is_live
            self._drop("no rating for data.min_rating", is_unrated)
            self._drop("below data.min_rating", pl.col("rating") < data.min_rating)
        self._cut_period(drop_strays)
        if data.drop_duplicates:
            self._drop_duplicates()
        if data.core:
            for role in ("item", "user"):
                self._drop_rare(role, data.core)
        self._dropped = {reason: count for reason, count in self._dropped.items() if count}

    @property
    def has_sessions(self) -> bool:
        """Whether `events` can give a column `session`, of ids beside those of the users."""
        kinds = set(self._cells.schema) & {PERSON, *STAND_INS}
        return SESSION in kinds and len(kinds) > 1

    def events(self, *more: str | pl.Expr) -> PartitionedFrame:
        """User, item, time and any more columns, in the order of the files and their lines."""
        return self._kept().select("user", "item", "time", *more).cached()

    def tally(self) -> Tally:
        """The size of the events and the rows dropped. It is an error if none is left."""
        data = event_sizes(self.events())
        if self._dropped and not data["events"]:
            raise self._nothing_left()
        rows = data["events"] + sum(self._dropped.values())
        warnings = [*self._warnings, *self._mostly_without_ids(rows)]
        return Tally(data, self._dropped, warnings)

    def _kept(self) -> PartitionedFrame:
        """The rows that are not yet dropped."""
        if not any(self._dropped.values()):
            return self._cells
        return self._rows.filter(pl.col(_REASON).is_null())

    def _drop(self, reason: str, condition: pl.Expr) -> None:
        self._drop_each({reason: condition}, self._rows)

    def _drop_each(self, conditions: Mapping[str, pl.Expr], rows: PartitionedFrame) -> None:
        """`rows` are `_rows` with any further columns that the conditions need."""
        reasons = list(self._dropped | dict.fromkeys(conditions))
        indexes = (
            pl.when(condition).then(pl.lit(reasons.index(reason), pl.UInt16))
            for reason, condition in conditions.items()
        )
        # Stored, so that no condition is evaluated twice.
        verdicts = rows.select(pl.coalesce(_REASON, *indexes)).stored()
        counts = verdicts.totals(*((pl.col(_REASON) == n).sum() for n in range(len(reasons))))
        self._dropped = dict(zip(reasons, counts, strict=True))
        self._rows = self._cells.beside(verdicts)

    def _drop_duplicates(self) -> None:
        rows = self._rows.numbered()
        kept = rows.filter(pl.col(_REASON).is_null())
        rows = rows.marked(_FOUND, kept.repeats("finding duplicates", *ROLES, EXTRAS_HASH))
        self._drop_each({"duplicate": pl.col(_FOUND)}, rows)

    def _drop_rare(self, role: str, least: int) -> None:
        rare = self._kept().counts(f"counting {role}s", role).filter(pl.col(COUNT) < least).lazy()
        rows = self._rows.pipe(lambda each: each.join(rare, role, "left", maintain_order="left"))
        self._drop_each({f"{role} below data.core": pl.col(COUNT).is_not_null()}, rows)

    def _apply(self, condition: Condition) -> None:
        # Reasons go into logs and reports, which hold no user's id.
        names_users = any(self._parts.roles[c.column] == "user" for c in condition.comparisons)
        label = "data.where: " + ("a condition on users" if names_users else str(condition))
        holds = condition.holds(self._holds)
        if self._parts.live_parts:
            holds |= self._live_events_lacking(condition)
        conditions = {
            f"{label} (a cell is no clear number or time)": pl.col(_HOLDS).is_null(),
            label: ~pl.col(_HOLDS),
        }
        self._drop_each(conditions, self._rows.with_columns(holds.alias(_HOLDS)))

    def _live_events_lacking(self, condition: Condition) -> pl.Expr:
        """They are kept. Otherwise a condition on an export's own column would drop them all."""
        names = sorted({each.column for each in condition.comparisons})
        cells = (column(EXTRA_PREFIX + name).is_null() for name in names)
        lacking = self._parts.is_live & pl.any_horizontal(cells)
        if count := self._cells.totals((lacking & ~pl.col(IS_REPEAT)).sum())[0]:
            self._warnings.append(
                f"{count:,} live events are kept untested, as they lack a column of data.where: "
                f"{', '.join(names)}. To have them tested, send it in their context."
            )
        return lacking

    def _holds(self, comparison: Comparison) -> pl.Expr:
        role = self._parts.roles[comparison.column]
        name = EXTRA_PREFIX + comparison.column
        times = TimeSettings(self._data.date_order, zone=self._data.timezone)
        if role == "time":
            self._check_moments(comparison)
            return compare_times(comparison, pl.col("time"), times.zone)
        if compares_times(comparison):
            table = Table(Path("the data"), "parts", self._cells.lazy())
            seconds = time_column(table, name, times).seconds
            return column(name).is_not_null() & compare_times(comparison, seconds, times.zone)
        return compare_text(comparison, column(name), is_id=role in IDS)

    def _check_moments(self, comparison: Comparison) -> None:
        """`time > 2024` would compare with 1970. Only a counter is compared with such numbers."""
        bare = any(is_bare_number(each.text) and each.text != "0" for each in comparison.values)
        if bare and self._newest() >= LEAST_EPOCH:
            raise InputError(
                f"data.where has `{comparison.text}`, which would be seconds into 1970. Give a "
                "time like 2026-03-04, or keep the newest days with data.since=30d."
            )

    def _newest(self, before: float | None = None) -> float:
        """The time of the newest row that is not yet dropped."""
        times = self._kept().filter(pl.col("time") < (before or math.inf))
        return times.select(pl.max("time")).collect().max().fill_null(0).item()

    def _cut_period(self, drop_strays: bool) -> None:
        since = self._data.since
        until = self._data.until
        time = pl.col("time")
        zone = self._data.timezone
        for key, text in (("data.since", since), ("data.until", until)):
            if text and is_bare_number(text):
                raise InputError(
                    f"{key}={text} has no unit. Give a duration like 30d or 36h, or a time like "
                    "2026-03-04."
                )
            if text:
                self._parts.require("time", key)
        back_since, back_until = (duration_seconds(text or "") for text in (since, until))
        if until and back_until is None:
            self._drop("after data.until", time > last_moment(until, zone))
        far = self._drop_strays() if drop_strays else None
        # After a fixed end, so that replaying a night selects what that night did.
        newest = 0.0 if back_since is None and back_until is None else self._newest(far)
        if back_until is not None:
            self._drop("after data.until", time > newest - back_until)
        if since:
            first = parse_time(since, zone) if back_since is None else newest - back_since
            self._drop("before data.since", time < first)

    def _drop_strays(self) -> float | None:
        """Returns the time from which events are too far ahead to count a duration back from."""
        pauses = Pauses(self._kept())
        if first := pauses.strays_from():
            self._drop("dated far after the rest", pl.col("time") >= first)
            self._warnings.append(
                f"A few events, from {format_time(first)[:10]} on, are dated far after the rest "
                "and are set aside. To keep them, set data.quarantine=false."
            )
        return pauses.far_from()

    def _mostly_without_ids(self, rows: int) -> Iterator[str]:
        """A warning if most rows lack an id. `rows` are those that reached the parts."""
        parts = [*self._parts.export_parts, *self._parts.live_parts]
        unparsed = scan_parquet([part.folder / DROPPED for part in parts])
        counts = dict(unparsed.group_by("reason").len().collect().rows())
        total = rows + sum(counts.values())
        for role, reason in zip(IDS, (NO_USER, NO_ITEM), strict=True):
            lacking = counts.get(reason, 0) + self._dropped.get(reason, 0)
            if lacking > total / 2:
                stand_in = (
                    ", or one to stand in with data.columns.session" if role == "user" else ""
                )
                yield (
                    f"{lacking:,} of the {total:,} rows ({lacking / total:.0%}) have no {role}, "
                    f"and are dropped. If another column has them, name it with "
                    f"data.columns.{role}{stand_in}."
                )

    def _nothing_left(self) -> InputError:
        reason, count = list(self._dropped.items())[-1]
        advice = "Change that setting."
        if reason == NO_USER:
            advice = " ".join([*self._warnings, "Check data.columns.user."])
        elif reason.endswith(("data.since", "data.until")):
            ends = self._cells.select(first=pl.min("time"), last=pl.max("time")).collect()
            first, last = ends.select(pl.min("first"), pl.max("last")).row(0)
            advice = f"The log runs from {format_time(first)} to {format_time(last)}. {advice}"
        return InputError(
            f"No events are left: the last {count:,} were dropped ({reason}). {advice}"
        )


def event_sizes(events: PartitionedFrame) -> dict[str, int]:
    return {
        "events": events.totals(pl.len())[0],
        "users": len(events.counts("counting users", "user")),
        "items": len(events.counts("counting items", "item")),
    }
