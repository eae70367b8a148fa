"""Deciding the `data` keys that are `auto`, from the training events, and saying why."""

import logging

import numpy as np

from seqrec.errors import InputError
from seqrec.tasks.next_item.config import DataSettings
from seqrec.tasks.next_item.data import log_stats
from seqrec.tasks.next_item.data.event_attributes import AttributeLevels
from seqrec.tasks.next_item.data.log_stats import DataInfo, EventCounts, Turnover
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.data.splits import (
    EvaluationProtocol,
    HeldOutPeriod,
    SplitKind,
    ordered_times,
)

log = logging.getLogger(__name__)

_HORIZONS_IN_A_LOG = 26
_ON_OFF = {True: "on", False: "off"}
_MOST = 0.5
# News is near a half in a quiet week, and must not change its protocol from night to night. A shop
# stays far below this share. A small period passes it by chance.
_MANY_NEW_ITEMS = 1 / 3
_ENOUGH_EVENTS = 200
# Most of the training events have to come before the period whose turnover is measured.
_LONGEST_TRIAL_PERIOD = 0.25


def choose_split(data: DataSettings, timed: bool) -> SplitKind:
    if timed:
        return data.split or "time"
    fix = "but the log has no times. Name its time column with data.columns.time"
    if data.split == "time":
        raise InputError(f"data.split is time, {fix}, or set data.split=leave_one_out.")
    if data.protocol == "next_event":
        raise InputError(f"data.protocol is next_event, {fix}, or leave data.protocol out.")
    if data.retire_after:
        raise InputError(f"data.retire_after is set, {fix}.")
    if data.split is None:
        log.info("The log has no times, so events keep file order and the split is leave-one-out.")
    return "leave_one_out"


def decide(
    data: DataSettings,
    events: Sequences,
    training: Sequences,
    timed: bool,
    split: SplitKind,
    periods: tuple[HeldOutPeriod, HeldOutPeriod],
) -> tuple[DataInfo, dict[str, str]]:
    """What kind of log this is, and each decision in words, with the evidence if it was `auto`."""
    reasons = {}
    times = ordered_times(events)
    counts = EventCounts.of(training, timed)
    repeats, reasons["repeats"] = _repeats(data, counts.repeat_share)
    baskets, reasons["baskets"] = _baskets(data, training, counts, split)
    protocol: EvaluationProtocol = "window"
    anonymous = False
    if split == "time":
        share = periods[0].inside.sum() / max(1, len(training.items))
        turnover = log_stats.turnover(training, min(share, _LONGEST_TRIAL_PERIOD))
        protocol, reasons["protocol"] = _protocol(data, turnover, baskets)
        anonymous = protocol == "next_event" and turnover.new_users > _MOST
    if data.target_events:
        reasons["targets"] = f"only the events of type {' or '.join(data.target_names())}"
    info = DataInfo(
        split=split,
        timed=timed,
        repeats=repeats,
        baskets=baskets,
        horizon=_horizon(times.largest - times.smallest, split, *periods),
        trained_until=max(training.newest_time(), times.smallest),
        newest_event=times.largest,
        attributes=None if training.attributes is None else AttributeLevels.of(training.attributes),
        protocol=protocol,
        anonymous=anonymous,
        sessions=not (baskets or anonymous) and counts.later_sessions > 0,
        target_types=events.target_types,
    )
    return info, reasons


def _protocol(
    data: DataSettings, turnover: Turnover, baskets: bool
) -> tuple[EvaluationProtocol, str]:
    if data.protocol is not None:
        return data.protocol, data.protocol
    if baskets:
        return "window", "window, because the log has baskets"
    evidence = (
        f"a list made before the newest training events would not have known "
        f"{turnover.new_users:.0%} of their users and {turnover.new_items:.0%} of their items"
    )
    is_news = turnover.new_items > _MANY_NEW_ITEMS and turnover.events >= _ENOUGH_EVENTS
    protocol: EvaluationProtocol = "next_event" if is_news or turnover.either > _MOST else "window"
    return protocol, f"{protocol}, because {evidence}"


def _repeats(data: DataSettings, share: float) -> tuple[bool, str]:
    has_many = share > log_stats.MANY_REPEATS
    events = "training targets" if data.target_events else "training events"
    if data.repeats is None:
        reason = f"because {share:.0%} of the {events} repeat an item of their user's"
        return has_many, f"{_ON_OFF[has_many]}, {reason}"
    if has_many and not data.repeats:
        log.warning(
            "%.0f%% of the %s are items that the user had before. They are never "
            "recommended unless you set data.repeats=true.",
            100 * share,
            events,
        )
    return data.repeats, _ON_OFF[data.repeats]


def _baskets(
    data: DataSettings, training: Sequences, counts: EventCounts, split: SplitKind
) -> tuple[bool, str]:
    if split != "time":
        if data.baskets:
            log.warning("data.baskets is off under leave-one-out, where ties keep file order.")
        return False, "off"
    if data.baskets is not None:
        return data.baskets, _ON_OFF[data.baskets]
    if log_stats.has_baskets(training, counts):
        return True, f"on, because {counts.basket_share:.0%} of them share their time"
    return False, "off"


def _horizon(duration: float, split: SplitKind, valid: HeldOutPeriod, test: HeldOutPeriod) -> float:
    if split == "time":
        horizon = float(test.as_of[0]) - float(valid.as_of[0])
    else:
        horizon = duration / _HORIZONS_IN_A_LOG
    return horizon if 0 < horizon < np.inf else 1
