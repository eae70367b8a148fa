"""The state from which lists are made: each user's history, and each item's fading counts."""

import copy
from array import array
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from seqrec.contracts import SESSION_PREFIX, LiveEvent
from seqrec.tables.side_tables.matching import KnownIds
from seqrec.tasks.common.arrays import UNKNOWN, Floats, Ints, rows_in
from seqrec.tasks.next_item.data.context import ContextColumns
from seqrec.tasks.next_item.data.event_attributes import AttributeLevels
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.sequences import Sequences, joined
from seqrec.tasks.next_item.state.counts import DAY, HALF_LIVES, ItemCounts
from seqrec.tasks.next_item.state.live_events import is_target, live_attributes, live_sessions
from seqrec.tasks.next_item.state.replay import later_events

MAX_NEW_ITEMS = 100_000
# As in `counts.counted`, of which `State._counts` is the form for one event at a time.
_MOST_ITEMS_A_DAY = 100
# A user who drops out of these may count for an item again, but only once among so many others.
_USER_DAYS_KEPT = 50_000


class State:
    """Stored histories and counts, and what live events add to them.

    Its `items` are those of the counts: a model's catalogue, and then the items that `advance` has
    met. Its memory is bounded, since it keeps no live event: the stored histories are
    memory-mapped, and a user's live events come with each call of `history`.
    """

    def __init__(
        self,
        users: UserHistories,
        counts: ItemCounts,
        levels: AttributeLevels | None = None,
        context: ContextColumns | None = None,
    ) -> None:
        self.counts = counts
        self.newest_event = float(users.histories.times.max(initial=-np.inf))
        self._stored = users
        self._levels = levels
        self._context = context
        self._stored_rows = rows_in(self.items, users.histories.vocabulary)
        self._indices: dict[str | None, int] = {user: index for index, user in enumerate(users.ids)}
        self._known_items = KnownIds(self.items)
        self._known_users = KnownIds(users.ids)
        self._max_items = len(self.items) + MAX_NEW_ITEMS
        self._retired: Collection[str] = ()
        self._counted: OrderedDict[int, array[int]] = OrderedDict()
        """For the users' days that were last active, the items that have counted. All hashed."""

    @property
    def items(self) -> pl.Series:
        return self.counts.items

    def users(self) -> pl.Series:
        """Those with a stored history, and then those with only a row in the user table."""
        return self._stored.known_ids

    def knows(self, user: str) -> bool:
        table = self._stored.table
        return user in self._indices or (table is not None and table.has(user))

    def stored_of(self, users: pl.Series) -> UserHistories:
        """The stored histories and rows of these users alone, with only the items that they had."""
        stored = self._stored
        indices = {self._indices[user] for user in users if user in self._indices}
        rows = np.array(sorted(indices), np.int64)
        histories = stored.histories.select(rows)
        used, items = np.unique(histories.items, return_inverse=True)
        histories = replace(histories, vocabulary=histories.vocabulary[used], items=items)
        table = stored.table
        if table is not None:
            described = np.setdiff1d(table.rows_of(users), [UNKNOWN])
            table = replace(table, ids=table.ids[described], codes=table.codes[described])
        return UserHistories(stored.ids[rows], histories, table)

    def user_codes(self, users: Sequence[str | None]) -> Ints:
        """[users, slots] Their rows in the user table, as in `Queries.segments`."""
        if self._stored.table is None:
            return np.empty((len(users), 0), np.int64)
        return self._stored.table.codes_of(pl.Series(users, dtype=pl.String))

    def lengths(self, users: Sequence[str | None]) -> Ints:
        """[users] The number of each one's stored events."""
        return self._spans(users)[1]

    def histories(self, users: Sequence[str | None], as_of: Floats) -> Sequences:
        """`history` for many users at once, if none has live events."""
        events = self._stored.histories.cut(*self._spans(users))
        events = replace(events, vocabulary=self.items, items=self._stored_rows[events.items])
        is_past = events.times <= as_of.repeat(events.lengths)
        return events if is_past.all() else events.where(is_past)

    def history(self, user: str | None, as_of: float, live: Sequence[LiveEvent] = ()) -> Sequences:
        """The user's stored and live events up to and including `as_of`, as one sequence.

        It may be empty. An item that is not among `items` is UNKNOWN.
        """
        events = self._stored_events(user)
        events = replace(events, vocabulary=self.items, items=self._stored_rows[events.items])
        if live:
            both = joined([events, self._not_stored(live, events)])
            events = both.of_events(np.argsort(both.times, kind="stable"), both.offsets[[0, -1]])
        end = int(np.searchsorted(events.times, as_of, "right"))
        return events.of_events(slice(end), np.array([0, end]))

    def live_copy(self, counted_until: float, retired: Iterable[str] | None) -> Self:
        """A state with counts of its own to `advance`, which begin with all the stored events.

        This one's have those up to `counted_until`. No event adds a `retired` item. If those are
        not known, any stored item that the catalogue leaves out may be one.
        """
        stored = self._stored.histories
        state = copy.copy(self)
        state.counts = _extended(self.counts, [])
        state._rows = dict(self._rows)
        state._counted = OrderedDict()
        if retired is None:
            retired = stored.vocabulary.filter(self._stored_rows == UNKNOWN)
        state._retired = set(retired)
        if self.newest_event > counted_until:
            later = later_events(stored, counted_until)
            state._add(later["item"].to_list(), later["time"].to_numpy())
        return state

    def advance(self, events: Sequence[LiveEvent]) -> None:
        """Adds live events to the counts, in place. They may come in any order."""
        users = self._known_users.spelt(each.user for each in events)
        items = self._known_items.spelt(each.item for each in events)
        spelt = zip(users, items, events, strict=True)
        counted = [
            (item, event.time)
            for user, item, event in spelt
            if is_target(event.type, self._stored.histories.target_types)
            and self._counts(user, item, event.time // DAY)
        ]
        self._add([item for item, _ in counted], np.array([time for _, time in counted], float))
        self.newest_event = max([self.newest_event, *(each.time for each in events)])

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {item: row for row, item in enumerate(self.items)}

    def _spans(self, users: Sequence[str | None]) -> tuple[Ints, Ints]:
        """[users] twice: where each one's stored events start, and their number."""
        offsets = self._stored.histories.offsets
        nobody = len(offsets) - 1
        rows = np.array([self._indices.get(user, nobody) for user in users], np.int64)
        starts = offsets[rows]
        return starts, offsets.take(rows + 1, mode="clip") - starts

    def _stored_events(self, user: str | None) -> Sequences:
        stored = self._stored.histories
        index = self._indices.get(user)
        start, end = (0, 0) if index is None else stored.offsets[index : index + 2]
        return stored.of_events(slice(start, end), np.array([0, end - start]))

    def _not_stored(self, live: Sequence[LiveEvent], stored: Sequences) -> Sequences:
        """The live events, less one for each stored event of the same item in the same second.

        A newer model has stored some of them, and an export may have dropped the fractions.
        """
        items = self._known_items.spelt(each.item for each in live)
        rows = np.array([self._rows.get(item, UNKNOWN) for item in items])
        times = np.array([each.time for each in live], float)
        events = Sequences(
            self.items,
            np.array([0, len(live)]),
            rows,
            times,
            live_attributes([each.type for each in live], self._levels) if self._levels else None,
            None if stored.sessions is None else live_sessions([each.session for each in live]),
            stored.target_types,
            self._context.of_live_events(live) if self._context else None,
        )
        recent = stored.times >= np.floor(times.min())
        if not recent.any():
            return events
        unmatched = Counter(zip(stored.items[recent], stored.times[recent] // 1, strict=True))
        is_new = np.empty(len(live), bool)
        for index, key in enumerate(zip(rows, times // 1, strict=True)):
            is_new[index] = unmatched[key] <= 0
            unmatched[key] -= 1
        return events.where(is_new)

    def _counts(self, user: str, item: str, day: float) -> bool:
        """Whether a target event adds to its item's count. If so, no repeat on that day will."""
        key = hash((user, day))
        items = self._counted.pop(key, None) or array("q", self._stored_items(user, day))
        self._counted[key] = items
        if len(self._counted) > _USER_DAYS_KEPT:
            self._counted.popitem(last=False)
        if len(items) >= _MOST_ITEMS_A_DAY or hash(item) in items:
            return False
        items.append(hash(item))
        return True

    def _stored_items(self, user: str, day: float) -> set[int]:
        """Hashes of the items of the user's stored target events on that day."""
        # An export's sessions are stored under their bare ids, where no person has the same.
        for name in (user, user.removeprefix(SESSION_PREFIX)):
            if self.knows(name):
                events = self._stored_events(name)
                start, end = np.searchsorted(events.times, [day * DAY, (day + 1) * DAY])
                events = events.of_events(slice(start, end), np.array([0, end - start]))
                rows = events.items[events.is_target()].tolist()
                return {hash(events.vocabulary[row]) for row in rows}
        return set()

    def _add(self, items: list[str], times: Floats) -> None:
        unknown = dict.fromkeys(item for item in items if item not in self._rows)
        new = [item for item in unknown if item not in self._retired]
        if new := new[: self._max_items - len(self.items)]:
            first = len(self.items)
            self.counts = _extended(self.counts, new)
            self._stored_rows = rows_in(self.items, self._stored.histories.vocabulary)
            self._rows.update({item: row for row, item in enumerate(new, first)})
        rows = np.array([self._rows.get(item, UNKNOWN) for item in items], np.int64)
        is_listed = rows != UNKNOWN
        self.counts.add(rows[is_listed], times[is_listed])


def _extended(counts: ItemCounts, items: list[str]) -> ItemCounts:
    """A copy with further items, which one thread can read while another adds events to it."""
    extended = counts.with_items(pl.Series(items, dtype=pl.String))
    for half_life in HALF_LIVES:
        # The first call stores the total, which a reader must not do in the middle of an `add`.
        extended.log_total_at(half_life, np.empty(0))
    return extended
