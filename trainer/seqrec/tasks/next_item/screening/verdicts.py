"""Which days of a log are new, and which of those are set aside."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import polars as pl

from seqrec.contracts import Day, DayReport, DayStatus, ScreeningState
from seqrec.tables.partitioned import PartitionedFrame
from seqrec.tasks.next_item.screening.closures import idle_night, usual_closure
from seqrec.tasks.next_item.screening.counting import count_days
from seqrec.tasks.next_item.screening.dates import grown_days, last_full_day, misdated_days
from seqrec.tasks.next_item.screening.measures import (
    HOURS,
    DayCounts,
    date_of,
    day_number,
    events_by_day,
)
from seqrec.tasks.next_item.screening.past import LEAST_DAYS, LEAST_EVENTS, Past, Volume
from seqrec.tasks.next_item.screening.signals import SIGNALS

# How much of the past is read. A large log needs fewer days to show what is normal.
_MOST_DAYS_READ = 120
_LEAST_DAYS_READ = 28
_EVENTS_READ = 250_000
_DAYS_SHOWN = 42


def judge_days(
    events: PartitionedFrame,
    champion: Mapping[int, int],
    state: ScreeningState,
    first_unfinished_day: float = math.inf,
) -> DayReport:
    """Judges each day that is new to the champion, against the sound days before it.

    `events` are as `with_days` gives them, and `champion` is `events_by_day` of its log, if any.
    """
    log = _Log(events, champion, state)
    if champion.keys().isdisjoint(log.sizes):
        note = "No champion has seen an earlier part of this log, so no day is judged."
        return DayReport(days=log.report(), note=note)
    log.judge(first_unfinished_day)
    report = DayReport(days=log.report(), note="")
    if state.judge_new_days and log.ends_as_champion():
        hours = events.counts("counting days", "day", "hour")
        report.idle = idle_night(hours, champion, state, bool(report.having("set_aside")))
    report.note = _note(report, champion)
    return report


class _Log:
    """A log's events, and the verdicts on its days so far."""

    def __init__(
        self, events: PartitionedFrame, champion: Mapping[int, int], state: ScreeningState
    ) -> None:
        kind = pl.col("type").fill_null(-1) if "type" in events.schema else pl.lit(0.0)
        self._events = events.select(
            pl.col("user", "item").hash(), "time", "day", "hour", type=kind
        )
        self.sizes = events_by_day(events)
        self._champion = champion
        self._judges_new_days = state.judge_new_days
        self._accepted = {day_number(day): names for day, names in state.accepted.items()}
        self._verdicts: dict[int, Day] = {}
        # The days in quarantine whose events are no longer the same.
        self._changed: dict[int, Day] = {}
        for day in state.quarantined:
            number = day_number(day.day)
            if number in self.sizes and self._digest(number) == day.digest:
                update = {"status": "quarantined", "spared": 0}
                self._verdicts[number] = day.model_copy(update=update)
            else:
                self._changed[number] = day

    def judge(self, first_unfinished_day: float) -> None:
        misdated = misdated_days(self._kept(), self._champion, self._accepted)
        new = sorted({*self._new_days(), *misdated} - self._verdicts.keys())
        if not self._judges_new_days:
            new = [day for day in new if day in self._changed]
        for day in new:
            if day in self._accepted:
                self._record(day, "accepted")
            elif day in misdated:
                # A few events with a wrong date are no reason to hold a night.
                is_few = self.sizes[day] - self._champion.get(day, 0) < LEAST_EVENTS
                self._record(day, "quarantined" if is_few else "set_aside", {"date": misdated[day]})
        new = [day for day in new if day not in self._verdicts]
        may_stop_early = bool(new) and (new[-1] >= first_unfinished_day or self._ends_as_usual(new))
        counts: list[DayCounts] = []
        for day in new:
            if self.sizes[day] < LEAST_EVENTS:
                self._record(day, "unjudged")
                continue
            counts = counts or _with_closures(self._count(day), may_stop_early)
            self._judge_day(day, counts)
            if self._verdicts[day].left_out:
                # Its users and items must not count as known on the days after it.
                counts = []

    def report(self) -> list[Day]:
        """The verdicts, among the newest days. Those with no events are listed too."""
        kept = self._kept()
        last = max(kept, default=0)
        for day in range(max(min(kept, default=1), last + 1 - _DAYS_SHOWN), last + 1):
            if day not in self._verdicts:
                self._record(day, "accepted" if day in self._accepted else "trusted")
        return [day for _, day in sorted(self._verdicts.items())]

    def ends_as_champion(self) -> bool:
        """Whether, the quarantine apart, the log has the champion's last day and nothing later."""
        last = max(self._champion)
        kept = self._kept()
        has_last = last in self.sizes and kept.get(last) in (None, self._champion[last])
        return has_last and max(kept, default=last) <= last

    def _new_days(self) -> list[int]:
        """Those that the champion lacks, those at its end that have grown, and a few others.

        History that is added before its first day has no past to be judged by.
        """
        champion = self._champion
        kept = self._kept()
        first = min(champion)
        last = last_full_day(champion)
        revised = {*grown_days(kept, champion), *self._changed}
        return [
            day
            for day, size in kept.items()
            if size > champion.get(day, 0)
            and (day >= last or (day > first and day not in champion) or day in revised)
        ]

    def _ends_as_usual(self, new: list[int]) -> bool:
        """Whether the last new day may be partial because exports are taken at that hour.

        Then a day before it is new too, or the champion has a part of it. Otherwise the export has
        not moved on by a day, and was cut short.
        """
        gains = (self.sizes[day] - self._champion.get(day, 0) for day in new[:-1])
        return max(sum(gains), self._champion.get(new[-1], 0)) >= LEAST_EVENTS

    def _judge_day(self, day: int, counts: list[DayCounts]) -> None:
        earlier = [each for each in counts if each.day < day]
        if sum(each.events >= LEAST_EVENTS for each in earlier) >= LEAST_DAYS:
            faults = self._faults(next(each for each in counts if each.day == day), earlier)
            self._record(day, "set_aside" if faults else "sound", faults)
        elif day in self._changed:
            self._record(day, "quarantined", self._changed[day].faults)
        else:
            self._record(day, "unjudged")

    def _faults(self, day: DayCounts, earlier: list[DayCounts]) -> dict[str, str]:
        whole_past = Past(earlier, self.sizes)
        faults = {}
        for name, signal in SIGNALS.items():
            past = whole_past
            # An accepted change may last, so the days before it no longer say what is normal.
            changes = [n for n, names in self._accepted.items() if n < day.day and name in names]
            if changes:
                past = Past([each for each in earlier if each.day >= max(changes)], self.sizes)
            if len(past.days) >= LEAST_DAYS and (fault := signal(day, past)):
                faults[name] = fault
        return faults

    def _kept(self) -> dict[int, int]:
        """The sizes of the days that are not left out."""
        left_out = {number for number, day in self._verdicts.items() if day.left_out}
        return {day: size for day, size in self.sizes.items() if day not in left_out}

    def _count(self, first: int) -> list[DayCounts]:
        """The counts of the days from this one on, and of enough days before it."""
        kept = self._kept()
        earlier = [day for day in kept if day < first][-_MOST_DAYS_READ:]
        while (
            len(earlier) > _LEAST_DAYS_READ and sum(map(kept.__getitem__, earlier)) > _EVENTS_READ
        ):
            del earlier[0]
        days = [*earlier, *(day for day in kept if day >= first)]
        return count_days(self._events.filter(pl.col("day").is_in(days)))

    def _record(self, day: int, status: DayStatus, faults: dict[str, str] | None = None) -> None:
        if faults and day in self._changed:
            status = "quarantined"  # It has held its night already.
        volume = Volume({each: size for each, size in self._kept().items() if each < day})
        self._verdicts[day] = Day(
            day=date_of(day),
            events=self.sizes.get(day, 0),
            normal=volume.normal(day) if day in self.sizes else None,
            status=status,
            faults=faults or {},
            digest=self._digest(day) if faults else None,
        )

    def _digest(self, day: int) -> str:
        events = self._events.filter(pl.col("day") == day)
        total = sum(int(each.hash_rows().to_numpy().sum()) for each in events.frames())
        return f"{total % 2**64:016x}"


def _with_closures(days: Sequence[DayCounts], may_stop_early: bool) -> list[DayCounts]:
    """The days, less the hours that belong to a pause of a day or more, or are yet to come.

    A holiday does not begin at the midnight of `data.timezone` if that is not the shop's own.
    """
    pauses = [
        (after.day - before.day) * HOURS + after.first_hour - before.last_hour >= HOURS
        for before, after in pairwise(days)
    ]
    return [
        replace(
            day,
            covered=range(day.first_hour if opens else 0, day.last_hour + 1 if closes else HOURS),
        )
        for day, opens, closes in zip(days, [True, *pauses], [*pauses, may_stop_early], strict=True)
    ]


def _note(report: DayReport, champion: Mapping[int, int]) -> str:
    note = f"New days judged: {len(report.having('sound', 'set_aside'))}."
    if unjudged := report.having("unjudged"):
        note += (
            f" Kept without being judged: {len(unjudged)}, since that takes {LEAST_EVENTS} events"
            f" on the day and on each of {LEAST_DAYS} days before it."
        )
    empty = [day_number(each.day) for each in report.days if not each.events]
    if gaps := [day for day in empty if day > max(champion) and not usual_closure(day, champion)]:
        note += (
            f" New days with no events, which are holidays or missing: {len(gaps)}, from "
            f"{date_of(gaps[0])}."
        )
    return f"{note} {report.closure}" if report.closure else note
