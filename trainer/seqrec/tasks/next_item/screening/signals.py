"""The signals by which a day is judged. Each says how a day is out of its normal range, if it is.

A sale or a launch adds events to the usual ones, and is no fault. So most signals are shares, and
one fails only if it is far from the usual, past all days but one that were seen, and beyond chance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from seqrec.tasks.next_item.screening.measures import HOURS, DayCounts
from seqrec.tasks.next_item.screening.past import LEAST_DAYS, Past

_LEAST_USERS = 8
# A log-likelihood ratio that chance reaches less than once in 3,000 days.
_BEYOND_CHANCE = 8
# The factor by which a range reaches past the days that were seen.
_MARGIN = 1.5
# Less than this share of a median day is too little to harm, however large on a quiet one.
_LEAST_EXCESS = 0.15
# A day with less than this share of its usual events is a holiday's trickle.
HOLIDAY_SHARE = 0.2

Signal = Callable[[DayCounts, Past], str | None]
Share = tuple[float, float]
"""A count, and the total of which it is a share."""
_NO_SHARE = (0, 0)


@dataclass(frozen=True)
class ShareSignal:
    """A share of a day that a kind of fault drives up, or down."""

    phrase: str
    """What the share is, with a place for its value."""
    share: Callable[[DayCounts, Past], Share]
    least_rise: float | None = None
    """If a fault drives it up: the least distance from the usual share that counts."""
    is_of_few_users: bool = False
    """A few heavy users do as much on a quiet day, so their count has to be unusual too."""
    falls_to: float = 0
    """Otherwise: the multiple of the usual share below which it counts."""
    least_limit: float = 0.02
    """A range that reaches below this is too wide to show the fault."""

    def __call__(self, day: DayCounts, past: Past) -> str | None:
        count, total = self.share(day, past)
        days = past.settled_days if self.least_rise is None else past.days
        earlier = np.array([self.share(each, past) for each in days])
        counts, totals = earlier[earlier[:, 1] > 0].T
        if not total or len(counts) < LEAST_DAYS:
            return None
        share = count / total
        usual = float(np.median(counts / totals))
        typical_total = float(np.median(totals))
        # A small day's shares vary more, so each past day's distance is scaled to this day's size.
        scales = np.sqrt(np.minimum(totals, typical_total) / min(total, typical_total))
        distances = np.sort((counts / totals - usual) * scales)
        # The second most extreme day sets the range, since the first may have been a fault.
        if self.least_rise is not None:
            limit = usual + max(self.least_rise, _MARGIN * distances[-2])
            least_count = min(self.least_rise, _LEAST_EXCESS) * typical_total
            if self.is_of_few_users:
                least_count = max(least_count, np.sort(counts)[-2])
            else:
                # A share ends at 1, so the range reaches at most halfway there.
                halfway = (1 + usual + distances[-2]) / 2
                limit = max(usual + self.least_rise, min(limit, halfway))
            fails = share > limit and count > least_count
            side = "under"
        else:
            lowest = max(0, 1 + distances[1] / usual) if usual > 0 else 0
            limit = usual * min(self.falls_to, lowest**_MARGIN)
            fails = share < limit and limit >= self.least_limit
            side = "over"
        if not fails or _surprise(count, usual * total) < _BEYOND_CHANCE:
            return None
        return f"{self.phrase.format(f'{max(share, 0):.0%}')} (normal is {side} {limit:.0%})"


def _surprise(count: float, expected: float) -> float:
    """The log-likelihood ratio of a Poisson count, against the mean that was expected."""
    if count <= 0:
        return expected
    return count * math.log(count / max(expected, 1)) - count + expected


def _placeholder(day: DayCounts, past: Past) -> Share:
    """The top item's events if they replace others. A launch comes on top, and once a user."""
    expected = past.expected_events(day)
    others = day.events - day.top_item
    repeats = day.top_item / day.top_item_users
    replaces = others < expected / 2 and day.events < 1.3 * expected
    # On a busy day the others need not fall short. Then the item has to come again and again.
    comes_again = repeats >= 1.25 and others < 0.8 * expected
    floods = repeats >= 2 and others < day.top_item / 2
    return (day.top_item if replaces or comes_again or floods else 0), day.events


def _of_many_users(count: float, total: float, day: DayCounts) -> Share:
    """One user's events are alike, so those of a few users say little, however many they are."""
    return (count, total) if day.users >= _LEAST_USERS else _NO_SHARE


def _volume(day: DayCounts, past: Past) -> Share:
    """The events and those expected, counted in visits, since a visit's events come together."""
    expected = past.expected_events(day)
    if day.events < HOLIDAY_SHARE * expected or past.share_covered(day) < 0.5:
        return _NO_SHARE
    return min(day.events, expected) * past.visits_per_event, expected * past.visits_per_event


def _events_per_user(day: DayCounts, past: Past) -> Share:
    """What the users had, and what so many usually have. On a busy day nothing has been lost."""
    usual = past.events_per_user * day.users
    if past.share_covered(day) < 0.9:
        return _NO_SHARE
    if day.events > 0.8 * past.expected_events(day):
        return _of_many_users(usual, usual, day)
    return _of_many_users(day.events_per_user * day.users, usual, day)


def _rarest_type(day: DayCounts, past: Past) -> Share:
    """The users of the type that falls furthest short, and the number that was to be expected."""
    shares = [(day.types[kind], share * day.users) for kind, share in past.types.items()]
    telling = [share for share in shares if share[1] >= _BEYOND_CHANCE]
    return min(telling, key=lambda share: (share[0] + 1) / share[1], default=_NO_SHARE)


def _shifted_hours(day: DayCounts, past: Past) -> str | None:
    """Fails if a shifted clock explains the visits far better, and the usual hours lack them."""
    gain, shift = _best_shift(day, past)
    seen = sorted(_best_shift(each, past)[0] for each in past.days)
    if gain < _MARGIN * max(_BEYOND_CHANCE, seen[-2]) or gain < 0.1 * sum(day.visits):
        return None
    # An evening's rush on top of a usual day has moved nothing.
    emptied = past.hours > _MARGIN * np.roll(past.hours, shift)
    usual_visits = past.usual_visits(day) * past.hours[emptied].sum()
    if np.array(day.visits)[emptied].sum() > 0.7 * usual_visits:
        return None
    if shift > HOURS / 2:
        return f"its visits come about {HOURS - shift} hours earlier than usual"
    return f"its visits come about {shift} hours later than usual"


def _best_shift(day: DayCounts, past: Past) -> tuple[float, int]:
    """The log-likelihood ratio of the best shift of the usual hours, and that shift.

    The ratio is 0 if a shift of one hour, as for summer time, fits about as well.
    """
    # The export may have ended at the last visit, unless that makes the day far too busy.
    hours = np.arange(day.covered.start, day.last_hour + 1)
    visits = np.array(day.visits)[hours]
    shifted = past.hours[hours - np.arange(HOURS)[:, None]]  # [shift, hour]
    least_share = min(1, visits.sum() / (3 * past.usual_visits(day)))
    shares = np.maximum(shifted.sum(axis=1, keepdims=True), least_share)
    likelihoods = np.log(shifted / shares) @ visits
    shift = int(likelihoods.argmax())
    if likelihoods[shift] - likelihoods[[-1, 0, 1]].max() < _BEYOND_CHANCE / 2:
        return 0, 0
    return float(likelihoods[shift] - likelihoods[0]), shift


SIGNALS: dict[str, Signal] = {
    "top_item": ShareSignal("one item has {} of the events", _placeholder, least_rise=0.4),
    "top_user": ShareSignal(
        "one user has {} of the events",
        lambda day, _: (day.top_user, day.events),
        least_rise=0.15,
        is_of_few_users=True,
    ),
    "hammering": ShareSignal(
        "{} of the events are users having one item again and again",
        lambda day, _: (day.hammered, day.events),
        least_rise=0.1,
        is_of_few_users=True,
    ),
    "pushing": ShareSignal(
        "{} of the events are users having only a few rare items",
        lambda day, _: (day.pushed, day.events),
        least_rise=0.05,
        is_of_few_users=True,
    ),
    "copies": ShareSignal(
        "{} of the events are there more than once",
        lambda day, _: (day.copied, day.distinct),
        least_rise=0.4,
    ),
    "hours": _shifted_hours,
    "volume": ShareSignal(
        "it has {} of its usual events", _volume, falls_to=0.65, least_limit=0.45
    ),
    "visit_size": ShareSignal(
        "its users have {} of their usual events", _events_per_user, falls_to=0.7, least_limit=0.45
    ),
    "known_users": ShareSignal(
        "{} of the users are known",
        lambda day, _: _of_many_users(day.known_users, day.users, day),
        falls_to=0.15,
    ),
    "known_items": ShareSignal(
        "{} of the items are known", lambda day, _: (day.known_items, day.items), falls_to=0.3
    ),
    "predictability": ShareSignal(
        "the past predicts {} more of the events than if their items were shuffled",
        lambda day, _: _of_many_users(day.predicted, day.ordinary, day),
        falls_to=0.3,
    ),
    "event_types": ShareSignal("one type of event has {} of its users", _rarest_type, falls_to=0.1),
}
