"""The days whose events are dated wrongly: in another unit, far ahead, or among the old days.

A log is given as its number of events on each day since 1970, in order.
"""

from collections.abc import Container, Mapping
from itertools import pairwise
from statistics import median

from seqrec.tables.events.strays import FAR_DAYS
from seqrec.tables.parsing.times import LEAST_EPOCH
from seqrec.tasks.next_item.screening.closures import is_closed_weekly
from seqrec.tasks.next_item.screening.measures import DAY
from seqrec.tasks.next_item.screening.past import LEAST_DAYS, LEAST_EVENTS

# Too small a unit puts times before this day, in the first years after 1970.
_FIRST_REAL_DAY = LEAST_EPOCH / DAY
# Events may reach an export this many days late.
_LATE_DAYS = 7
# If more than this share of the days have changed, the whole log has, which the gate judges.
_FEW_DAYS = 0.25

Sizes = Mapping[int, int]


def last_full_day(log: Sizes) -> int:
    return max((day for day, size in log.items() if size >= LEAST_EVENTS), default=min(log))


def grown_days(log: Sizes, champion: Sizes) -> list[int]:
    """The days within the champion's log that have gained a good part of a day's events."""
    old = range(min(champion) + 1, last_full_day(champion))
    gains = {day: size - champion.get(day, 0) for day, size in log.items() if day in old}
    if sum(gain > 0.05 * log[day] for day, gain in gains.items()) > _FEW_DAYS * len(champion):
        return []
    least = max(LEAST_EVENTS, 0.25 * median(champion.values()))
    return [day for day, gain in gains.items() if gain >= least]


def misdated_days(log: Sizes, champion: Sizes, accepted: Container[int]) -> dict[int, str]:
    """Those with events that the champion lacks, and that cannot belong there, with the reason."""
    faults: dict[int, str] = {}
    if max(champion) >= _FIRST_REAL_DAY:
        grown = (day for day, size in log.items() if size > champion.get(day, 0))
        too_small = [day for day in grown if day < _FIRST_REAL_DAY]
        faults |= dict.fromkeys(too_small, "its times seem to be in another unit")
        log = _real(log)
        champion = _real(champion)
    if len(champion) >= LEAST_DAYS:
        last = last_full_day(champion)
        newest = sum(size - champion.get(day, 0) for day, size in log.items() if day >= last)
        # Then events that turn up elsewhere are likely to be the ones that are missing.
        lacks_newest = newest < LEAST_EVENTS
        early = _far_before(log, champion, lacks_newest)
        faults |= dict.fromkeys(early, "it lies before the rest of the log")
        faults |= dict.fromkeys(
            _far_after(log, champion, accepted), "it lies far after the rest of the log"
        )
        for day in grown_days(log, champion):
            if day < last - _LATE_DAYS and not _fills_hole(day, log[day], champion, lacks_newest):
                # The misdated day need not begin at midnight.
                near = (day - 1, day, day + 1)
                grown = (each for each in near if log.get(each, 0) > champion.get(each, 0))
                faults |= dict.fromkeys(grown, "it has grown long afterwards, as if by misdating")
    return faults


def _real(log: Sizes) -> Sizes:
    """Without the days of times in too small a unit, unless all times are such counters."""
    return {day: size for day, size in log.items() if day >= _FIRST_REAL_DAY} or log


def _longest_pause(log: Sizes) -> int:
    return max(day - before for before, day in pairwise(log))


def _far_before(log: Sizes, champion: Sizes, lacks_newest: bool) -> list[int]:
    """Older history that is added is long, or leads up to the champion's first day."""
    earlier = [day for day in log if day < min(champion)]
    if not earlier or len(earlier) > _FEW_DAYS * len(champion):
        return []
    is_apart = min(champion) - earlier[-1] > max(2, _longest_pause(champion))
    return earlier if is_apart or (lacks_newest and len(earlier) <= 2) else []


def _far_after(log: Sizes, champion: Sizes, accepted: Container[int]) -> list[int]:
    """The days after a pause that is long, and twice as long as any that the champion's log had."""
    later = [day for day in log if day > max(champion)]
    longest = max(FAR_DAYS, 2 * _longest_pause(champion))
    for before, day in pairwise([max(champion), *later]):
        if day - before > longest and day not in accepted:
            return later[later.index(day) :]
    return []


def _fills_hole(day: int, size: int, champion: Sizes, lacks_newest: bool) -> bool:
    """Whether the day was short, and is now nearer to the same weekday of the weeks around it."""
    if day not in champion:
        return not is_closed_weekly(day, champion)
    weeks = (each for each in range(day - 28, day + 29, 7) if each != day)
    usual = median([champion[each] for each in weeks if each in champion] or [0])
    return champion[day] * size < usual**2 and not lacks_newest
