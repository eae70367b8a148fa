"""The gate's checks of a run's whole log against the champion's. `screening` judges its days."""

from functools import partial
from typing import NamedTuple

import numpy as np

from seqrec.contracts import Check, Mask, Registered
from seqrec.settings import GateSettings
from seqrec.tables.parsing.times import format_time
from seqrec.tasks.common.arrays import UNKNOWN, in_blocks, rows_in
from seqrec.tasks.common.data_checks import DataChecks
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.saved_model import NextItemModelConfig
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.partitioned import map_sequences
from seqrec.tasks.next_item.data.sequences import Sequences


class _Counts(NamedTuple):
    """A log's numbers of events, by the champion's times and items."""

    unknown: int
    """Of items that the champion never saw."""
    old: int
    """Up to the champion's newest event."""
    old_unknown: int
    held_out: int
    """After the champion's training. Here and in `later`, an item counts once in a basket."""
    later: int
    """After the champion's newest event."""


def check_data(prepared: PreparedLog, champion: Registered, limits: GateSettings) -> list[Check]:
    """Counts what has changed between the champion's log and this one, and judges that."""
    checks = DataChecks(limits, "events")
    champion_users = UserHistories.open(champion.users())
    champion_info = NextItemModelConfig.open(champion.folder).data
    ours = prepared.users.histories
    theirs = champion_users.histories
    timed = champion_info.timed and prepared.info.timed
    is_unknown = rows_in(theirs.vocabulary, ours.vocabulary) == UNKNOWN
    counts = _count(ours, is_unknown, champion_info)
    in_same_period = counts.old if timed else 0
    expected = champion_users.ids
    unknown_share = counts.unknown / len(ours.items)
    # Ids are compared where the logs overlap, since sessions and news come and go by nature.
    if in_same_period:
        unknown_share = counts.old_unknown / in_same_period
        first_time = min(block.min() for block in in_blocks(ours.times))
        is_active = map_sequences("comparing users", partial(_is_active_since, first_time), theirs)
        expected = expected.filter(np.concatenate(list(is_active)))
    added = len(ours.items) - len(theirs.items)
    nothing_new = "The data has no new events beside the champion's"
    if timed:
        their_counts = _count(theirs, np.zeros(len(theirs.vocabulary), bool), champion_info)
        # By counts too, so that one event dated far ahead does not make all later logs look stale.
        added = counts.later or counts.held_out - their_counts.held_out
        nothing_new += f", which ends at {format_time(champion_info.newest_event)}"
    detail = f"The data has {added:,} new events" if added > 0 else nothing_new
    return [
        checks.volume(len(ours.items), len(theirs.items), in_same_period),
        checks.users(prepared.users.ids, champion_users.ids, expected),
        checks.new_events(added, detail),
        _unknown_items(checks, unknown_share),
    ]


def _count(log: Sequences, is_unknown: Mask, champion: DataInfo) -> _Counts:
    parts = map_sequences("comparing events", partial(_count_partition, is_unknown, champion), log)
    return _Counts(*np.sum(list(parts), 0).tolist())


def _count_partition(is_unknown: Mask, champion: DataInfo, log: Sequences) -> _Counts:
    is_old = log.times <= champion.newest_event
    held_out = log.where(log.times > champion.trained_until).once_per_basket()
    return _Counts(
        unknown=int(is_unknown[log.items].sum()),
        old=int(is_old.sum()),
        old_unknown=int(is_unknown[log.items[is_old]].sum()),
        held_out=len(held_out.items),
        later=int(np.sum(held_out.times > champion.newest_event)),
    )


def _is_active_since(time: float, log: Sequences) -> Mask:
    return log.where(log.times >= time).lengths > 0


def _unknown_items(checks: DataChecks, share: float) -> Check:
    detail = f"{share:.0%} of the events in the champion's period are of items that it never saw"
    if share > checks.limits.max_unknown_share:
        detail += ", as if the ids had changed"
    return checks.unknown_share("unknown_items", share, detail)
