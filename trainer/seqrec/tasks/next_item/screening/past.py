"""What the days before a day say is normal for it."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from statistics import median

import numpy as np

from seqrec.tasks.common.arrays import Floats
from seqrec.tasks.next_item.screening.measures import DayCounts

LEAST_EVENTS = 50
LEAST_DAYS = 14
_PAST_DAYS = 56
# Traffic may fall to this share of the day before's, and still be at the same level.
_SAME_LEVEL = 0.8


class Volume:
    """The usual number of events on a day, from those of the sound days before it."""

    def __init__(self, sizes: Mapping[int, int]) -> None:
        self._sizes = list(sizes.items())[-_PAST_DAYS:]

    def usual(self, day: int) -> float:
        """The median of the same weekday or, with too few of those, of all days."""
        return self._weekday_medians[day % 7]

    def normal(self, day: int) -> tuple[int, int] | None:
        if len(self._sizes) < LEAST_DAYS:
            return None
        deviations = [abs(math.log(size / self.usual(each))) for each, size in self._sizes]
        # Three standard deviations, by the median absolute deviation.
        factor = max(1.25, math.exp(3 * 1.48 * median(deviations)))
        return round(self.usual(day) / factor), round(self.usual(day) * factor)

    @cached_property
    def _weekday_medians(self) -> list[float]:
        every_day = [size for _, size in self._sizes]
        weekdays = ([size for day, size in self._sizes if day % 7 == n] for n in range(7))
        return [median(sizes if len(sizes) > 2 else every_day) for sizes in weekdays]


class Past:
    """The sound days before a day. `sizes` has the events of every day, sound or not, in order."""

    def __init__(self, days: Sequence[DayCounts], sizes: Mapping[int, int]) -> None:
        self._volume = Volume({each.day: each.events for each in days})
        self._sizes = sizes
        self._all_days = list(sizes)
        self.days = [day for day in days if day.events >= LEAST_EVENTS][-_PAST_DAYS:]
        """Those that are large enough to have shares."""
        # On the first days that were read, little can be known or predicted yet.
        settled = sum(day.events >= LEAST_EVENTS for day in days[max(LEAST_DAYS, len(days) // 3) :])
        self.settled_days = self.days[-max(LEAST_DAYS, settled) :]

    def expected_events(self, day: DayCounts) -> float:
        """The usual events of the hours that the day covers."""
        return self._usual_events(day.day) * self.share_covered(day)

    def usual_visits(self, day: DayCounts) -> float:
        """Those of the whole day."""
        return max(1, self._usual_events(day.day) * self.visits_per_event)

    def _usual_events(self, day: int) -> float:
        """Those of its weekday, at the level of the week before it.

        The day before caps the level, so that only the first day of a lasting fall stands out.
        """
        position = bisect_left(self._all_days, day)
        week = self._all_days[max(0, position - 7) : position]
        levels = [self._sizes[each] / self._volume.usual(each) for each in week] or [1]
        return min(median(levels), levels[-1] / _SAME_LEVEL) * self._volume.usual(day)

    def share_covered(self, day: DayCounts) -> float:
        """The share of a usual day's visits that fall in the hours which this one covers."""
        return float(self.hours[day.covered].sum())

    @cached_property
    def hours(self) -> Floats:
        """[24] Each hour's share of the visits, smoothed, since any hour may have one."""
        visits = np.sum([day.visits for day in self.days], axis=0)
        visits = visits + max(1, 0.05 * visits.mean())
        return visits / visits.sum()

    @cached_property
    def visits_per_event(self) -> float:
        return median(sum(day.visits) / day.events for day in self.days)

    @cached_property
    def events_per_user(self) -> float:
        return median(day.events_per_user for day in self.days)

    @cached_property
    def types(self) -> dict[float, float]:
        """For each type of event, the share of a day's users who have it."""
        types = sum((day.types for day in self.days), Counter[float]())
        users = sum(day.users for day in self.days)
        return {kind: count / users for kind, count in types.items()}
