"""The gate on three real logs with one day spoilt, and on their sound nights.

`checks` replays the day checks alone, on the second half of each log. Their thresholds were chosen
on the first halves. `runs` trains the default recipe on a spoilt night, and on the night after it.
"""

import logging
import shutil
import sys
import tempfile
import time
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import polars as pl

import seqrec
import seqrec.tasks.next_item.task  # So that importing is no part of a night's time.
from bad_days import DAY, SOUND, SPOILT, TIME, Change
from harness import public_data, verdict
from seqrec.contracts import DayReport, ScreeningState
from seqrec.stages.ingest import ingest
from seqrec.stages.run.context import Request, open_run
from seqrec.stages.screening import screen
from seqrec.tables.partitioned import partitioned
from seqrec.tasks.next_item.screening.measures import day_number, events_by_day, with_days
from seqrec.tasks.next_item.screening.verdicts import judge_days

DAYS = TIME // DAY
SPOILT_NIGHTS = {"online-retail": 6, "complete-journey": 3, "deskdrop": 12}
# For `runs`: a Tuesday of each log, and one in how many of its users are kept.
NIGHTS = {
    "online-retail": ("2011-10-18", 1),
    "complete-journey": ("2017-10-17", 6),
    "deskdrop": ("2016-10-04", 1),
}
RUN_DAYS = 49


def read_log(name: str) -> pl.DataFrame:
    folder = public_data(name)
    if name == "online-retail":
        rows = pl.concat(pl.read_csv(day, infer_schema=False) for day in sorted(folder.iterdir()))
        seconds = pl.col("InvoiceDate").str.to_datetime().dt.epoch("s")
        rows = rows.filter(pl.col("Quantity").cast(int) > 0)
        events = rows.select(user="CustomerID", item="StockCode", time=seconds).drop_nulls()
    elif name == "complete-journey":
        seconds = pl.col("transaction_timestamp").dt.epoch("s")
        rows = pl.read_parquet(folder / "transactions.parquet")
        events = rows.select(user="household_id", item="product_id", time=seconds)
    else:
        with zipfile.ZipFile(folder / "users_interactions.csv.zip") as archive:
            rows = pl.read_csv(archive.read(archive.namelist()[0]))
        kind = pl.col("eventType").rank("dense").cast(pl.Float32)
        events = rows.select(user="personId", item="contentId", time="timestamp", type=kind)
    return events.cast({"user": pl.String, "item": pl.String})


def changes(log: pl.DataFrame, kinds: dict[str, Change]) -> Iterator[tuple[str, Change]]:
    return ((kind, each) for kind, each in kinds.items() if "type" in log or "type" not in kind)


def judged(past: pl.DataFrame, new: pl.DataFrame, before: DayReport | None = None) -> DayReport:
    champion = events_by_day(partitioned(past).pipe(with_days, None))
    state = ScreeningState(quarantined=before.left_out if before else [])
    return judge_days(partitioned(past.vstack(new)).pipe(with_days, None), champion, state)


def is_held(report: DayReport) -> bool:
    return bool(report.having("set_aside") or (report.idle and not report.closure))


def checks(names: list[str]) -> None:
    nights = 0
    alarms = 0
    for name in names or NIGHTS:
        log = read_log(name)
        sizes = events_by_day(partitioned(log).pipe(with_days, None))
        days = list(sizes)[len(sizes) // 2 :]
        # A verdict depends on no later day, so a week's nights can be replayed at once.
        sound = [
            each
            for week in (days[start : start + 7] for start in range(0, len(days), 7))
            for each in judged(log.filter(week[0] > DAYS), log.filter(DAYS.is_in(week))).days
            if each.status != "trusted"
        ]
        held = [each for each in sound if each.left_out]
        unjudged = sum(each.status == "unjudged" for each in sound)
        print(f"{name}: {len(held)} of {len(sound)} sound nights held, {unjudged} not judged")
        for each in held:
            print(f"  {each.day}: {each.reason}")
        empty = [day for day in range(days[0], days[-1]) if day not in sizes and day - 1 in sizes]
        passed = sum(not is_held(judged(log.filter(day > DAYS), log.clear())) for day in empty)
        print(f"  a day with no events: taken for a holiday on {passed} of {len(empty)} nights")
        nights += len(sound)
        alarms += len(held)
        busy = [day for day in days if sizes[day] >= 100]
        tried = busy[:: len(busy) // SPOILT_NIGHTS[name]][: SPOILT_NIGHTS[name]]
        pairs = [(log.filter(day == DAYS), log.filter(day > DAYS)) for day in tried]
        for kind, change in changes(log, SPOILT | SOUND):
            caught = sum(is_held(judged(past, change(day, past))) for day, past in pairs)
            print(f"  {kind}: held on {caught} of {len(pairs)} nights", flush=True)
    print(f"Under 3% of sound nights held: {alarms} of {nights}: {verdict(alarms < 0.03 * nights)}")


class Nights:
    """A champion on the days before one night, from which that night can be replayed."""

    def __init__(self, name: str, folder: Path) -> None:
        night, one_in = NIGHTS[name]
        day = pl.Series([night]).str.to_date().cast(int).item()
        log = read_log(name).filter(pl.col("user").rank("dense") % one_in == 0)
        self.past = log.filter(DAYS.is_between(day - RUN_DAYS, day - 1))
        self._day = log.filter(day == DAYS)
        self._next_day = log.filter(day + 1 == DAYS)
        self._next_week = log.filter(DAYS.is_between(day + 2, day + 8))
        self._folder = folder
        self._settings = {"data.holdout": "7d"}
        if "type" in log:
            self._settings["data.event_type"] = "type"
        first = self._run(self.past, folder / "first")
        print(f"| {name} | the day before | {first} | |", flush=True)

    def outlook(self, change: Change) -> tuple[bool, bool, int]:
        """Whether the checks hold the night and the next, and a hash of what the next one adds.

        Spoilt days with the same outlook lead to the same training.
        """
        day = change(self._day, self.past)
        both = day.vstack(self._next_day)
        tonight = judged(self.past, day)
        tomorrow = judged(self.past, both, tonight)
        used = both.filter(~DAYS.is_in([day_number(each.day) for each in tomorrow.left_out]))
        return is_held(tonight), is_held(tomorrow), used.hash_rows().sum()

    def replay(self, change: Change) -> list[str]:
        """The outcomes of the night and of the next."""
        store = shutil.copytree(self._folder / "first", self._folder / "store")
        events = self.past.vstack(change(self._day, self.past))
        outcomes = [self._run(each, store) for each in (events, events.vstack(self._next_day))]
        shutil.rmtree(store)
        return outcomes

    def _run(self, events: pl.DataFrame, store: Path) -> str:
        path = self._folder / "log.parquet"
        events.write_parquet(path)
        began = time.process_time()
        run = open_run(Request(None, str(path), store, "m", None, self._settings), may_start=True)
        ingest(run)
        ingested = time.process_time()
        screen(run)
        checks = time.process_time() - ingested
        result = seqrec.run(store=store, run_id=run.id, quiet=True)
        seconds = time.process_time() - began
        failed = [each["name"] for each in result["gate"]["checks"] if not each["passed"]]
        outcome = "promoted" if result["promoted"] else f"held ({', '.join(failed)})"
        if champion := result["champion"]:
            outcome += f", gain {champion['gain'] / champion['metrics'][result['goal']]:+.1%}"
        precision = self._precision(store)
        return f"{outcome}, precision {precision:.4f}, checks {checks:.2f} of {seconds:.0f} CPU s"

    def _precision(self, store: Path) -> float:
        """The share of the served top tens that their users had in the week after."""
        users = self._next_week.join(self.past, on="user", how="semi")["user"].unique().sort()
        lists = seqrec.load("m", store=store).recommend_many(users, k=10)
        return len(lists.join(self._next_week, on=["user", "item"], how="semi")) / len(lists)


def runs(names: list[str]) -> None:
    print("| Log | The day | Its night | The next night |\n|---|---|---|---|")
    for name in names or NIGHTS:
        with tempfile.TemporaryDirectory() as folder:
            nights = Nights(name, Path(folder))
            kinds = dict(changes(nights.past, {"sound": lambda day, _: day} | SPOILT))
            alike = defaultdict(list)
            for kind, change in kinds.items():
                alike[nights.outlook(change)].append(kind)
            for group in alike.values():
                outcomes = " | ".join(nights.replay(kinds[group[0]]))
                print(f"| {name} | {', '.join(group)} | {outcomes} |", flush=True)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    if sys.argv[1:2] != ["runs"]:
        checks(sys.argv[2:])
    if sys.argv[1:2] != ["checks"]:
        runs(sys.argv[2:])
