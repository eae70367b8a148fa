"""What the report says in words: the protocol, what it could not measure, and live counts."""

from collections.abc import Mapping

from seqrec.contracts import Measured, Metrics, Tested
from seqrec.tasks.next_item.artifacts.baselines import LIVE_COUNT
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.ranking.metrics import GOAL
from seqrec.tasks.next_item.ranking.protocols import PeriodCounts
from seqrec.tasks.next_item.scorers.fading_count import HalfLives

LIVE_MODEL = "model_with_live_counts"

_PROTOCOLS = {
    "window": "The log is split by time. Each user's list is made once, at the start of the "
    "window, and is scored against everything that they had in it. New users are reported apart.",
    "next_event": "The log is split by time and replayed. Each held-out event is predicted from "
    "all that came before it, for new users and sessions too, with frozen weights.",
    "leave_one_out": "Each user's last event is the test target, and the one before it the "
    "validation target. Each list is made at its target's time, which a live request knows and a "
    "nightly batch does not.",
}
_MOST = 0.5
_FAR_AHEAD = 1.5


def describe_protocol(info: DataInfo) -> str:
    sentences = [_PROTOCOLS[info.protocol if info.split == "time" else info.split]]
    if info.target_types:
        sentences.append("Only the events of data.target_events are targets, and all are input.")
    seen = "" if info.repeats else ", less the items that the user has had"
    sentences.append(
        f"Targets are ranked against the whole catalogue{seen}. A target stands behind all that it "
        "ties with, and one outside the vocabulary is a miss. The model and the baselines learn "
        "from training events alone."
    )
    return " ".join(sentences)


def describe_visitors(info: DataInfo) -> str:
    where = "among the test examples" if info.protocol == "next_event" else "in no other figure"
    return (
        "They have no history, and get what was popular at the end of training, in their segments "
        f"if they have any. They are {where}."
    )


def measured(counts: PeriodCounts, info: DataInfo) -> Measured:
    """How much of a period was tested, why the rest was not, and what to do if that is most."""
    # Each reason with its number of targets, and its cure.
    reasons = {
        "The user had no event before the window": (
            counts.targets_of_new_users_left_out,
            "Set data.protocol=next_event, which tests new users and sessions too.",
        ),
        "The user had the item before": (
            counts.repeats_left_out,
            "Set data.repeats=true if an item may be recommended again.",
        ),
        "The item is retired": (counts.retired_left_out, "Check the list in data.retired."),
    }
    tested = {
        "events": Tested(counts.target_events_tested, counts.target_events),
        "users": Tested(counts.users_tested, counts.users),
        "targets": Tested(counts.targets, counts.held_out_targets),
    }
    notes = []
    if others := counts.events - counts.target_events:
        notes.append(f"{others:,} further events are not of a target type, and are only input.")
    unknown = counts.targets_not_in_vocabulary / max(1, counts.targets)
    if unknown:
        notes.append(
            f"{unknown:.1%} of the tested targets are items that training never saw. No list with "
            "frozen counts can hold them, so they count as misses."
        )
    warning = None
    if lacking := [
        f"{t.tested:,} of {t.held_out:,} {unit}" for unit, t in tested.items() if t.share < _MOST
    ]:
        reason = max(reasons, key=lambda each: reasons[each][0])
        warning = (
            f"The figures are for only {', '.join(lacking)}. The commonest cause: "
            f"{reason[0].lower()}{reason[1:]}. {reasons[reason][1]}"
        )
    elif unknown > _MOST and info.protocol == "window":
        warning = (
            f"{unknown:.0%} of the targets are items that did not exist for the model when the "
            "lists were made. Set data.protocol=next_event to see what live counts would give, or "
            "retrain more often and let data.holdout be the time between two runs."
        )
    left_out = {reason: count for reason, (count, _) in reasons.items() if count}
    return Measured(tested, left_out, notes, warning)


def live_findings(metrics: Mapping[str, Metrics], half_lives: HalfLives | None) -> list[str]:
    """How the figures with live item counts compare with the frozen ones."""
    if half_lives is None or LIVE_COUNT not in metrics:
        return []
    values = {name: each[GOAL.metric] for name, each in metrics.items()}
    live_count = values.pop(LIVE_COUNT)
    live_model = values.pop(LIVE_MODEL, None)
    best = max(values, key=values.__getitem__)
    findings = []
    if live_count > values[best]:
        lead = "far ahead" if live_count > _FAR_AHEAD * values[best] else "ahead"
        findings.append(
            f"A live count of the newest events, with a half-life of {half_lives.live}, is {lead} "
            f"of any frozen list: its {GOAL.metric} is {live_count:.4f}, against "
            f"{values[best]:.4f} for the best of them ({best}). On this log, fresh counts matter "
            "more than the model."
        )
    with_live = "" if live_model is None else f", and {live_model:.4f} with live ones"
    findings.append(
        f"The model's {GOAL.metric} is {values['model']:.4f} with frozen item counts{with_live}. "
        "The gate uses the frozen figure, which is that of a server without --live. Only where "
        "that cannot beat popularity may the live one pass in its place."
    )
    return findings
