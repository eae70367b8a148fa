"""Screening: judging a log's new days one by one, and keeping the bad ones in quarantine."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

from pydantic import BaseModel

from seqrec.contracts.task import Registered, Scoring

# The side input under which `Task.preprocess` gets a `DayReport` as JSON, if days are set aside.
DAY_REPORT = "day report"

DayStatus = Literal["trusted", "sound", "unjudged", "set_aside", "quarantined", "accepted"]


class Day(BaseModel):
    """One calendar day of a log, and what a run made of it. It names no user."""

    day: date
    events: int
    normal: tuple[int, int] | None = None
    """The usual range of the events on such a day, if the log has enough past to tell."""
    status: DayStatus
    """A `trusted` day is not new. One is `set_aside` by this run, and `quarantined` thereafter."""
    faults: dict[str, str] = {}
    """Each signal that was out of its range, with a phrase that says how."""
    digest: str | None = None
    """Of the events of a day that is left out, to tell when they have been mended."""
    spared: int = 0
    """Those of such a day's events that the champion had already, and that are still used."""

    @property
    def left_out(self) -> bool:
        return self.status in ("set_aside", "quarantined")

    @property
    def unusual(self) -> bool:
        return self.normal is not None and not self.normal[0] <= self.events <= self.normal[1]

    @property
    def reason(self) -> str:
        return "; ".join(self.faults.values())


class IdleNight(BaseModel):
    """A run that found no events after the champion's, and whether that was to be expected."""

    day: date
    """The day that it would have brought."""
    count: int
    """The runs in a row that have found none."""
    closure: str | None
    """Why that day is taken to have had no trade, if it is."""
    overdue: bool
    """A day is missing, tonight or since an earlier one of these runs."""


class DayReport(BaseModel):
    """A log's newest days, and every day that is left out, in order."""

    days: list[Day]
    note: str
    """A sentence on how many days were judged or, if none was, why not."""
    idle: IdleNight | None = None
    empty_files: int = 0
    """The source files that have no rows."""

    def having(self, *statuses: DayStatus) -> list[Day]:
        return [day for day in self.days if day.status in statuses]

    @property
    def left_out(self) -> list[Day]:
        return [day for day in self.days if day.left_out]

    @property
    def closure(self) -> str | None:
        """If the run has no new events because there was no trade: a sentence that says so."""
        if self.idle and self.idle.closure:
            return f"{self.idle.day} is taken for a holiday, since {self.idle.closure}."
        return None


class ScreeningState(BaseModel):
    """What screening needs to know of a model's earlier runs, and of this one."""

    quarantined: list[Day] = []
    accepted: dict[date, list[str]] = {}
    """The days that a person has accepted, each with the signals that it failed."""
    idle: IdleNight | None = None
    """That of the run before."""
    new_empty_file: bool = False
    judge_new_days: bool = True
    """False only keeps up the quarantine, for a command that has nobody to accept a day."""


@runtime_checkable
class Screening(Protocol):
    """A `Task` whose data is a log, of which a day can be bad."""

    def screen(
        self,
        parts: list[Path],
        recipe: Any,
        champion: Registered | None,
        state: ScreeningState,
        folder: Path,
    ) -> DayReport | None:
        """Judge the days that are new to the champion. None if the log has no days.

        The report is stored in `folder`, where the task may put more that it needs to apply it.
        """

    def comparison(
        self,
        parts: list[Path],
        recipe: Any,
        models: Sequence[Registered],
        day_report: Path | None = None,
    ) -> Scoring:
        """As `Task.comparison`, without the events that this stored report leaves out."""
