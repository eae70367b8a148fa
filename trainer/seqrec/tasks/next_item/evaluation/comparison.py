"""Examples from new data, on which `seqrec models compare` scores registered models."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

from seqrec.contracts import Registered
from seqrec.errors import InputError
from seqrec.tables.parsing.times import format_time
from seqrec.tasks.common.leakage import unseen_by_all
from seqrec.tasks.next_item import reader
from seqrec.tasks.next_item.artifacts.saved_model import NextItemModelConfig
from seqrec.tasks.next_item.config import Recipe
from seqrec.tasks.next_item.data.context import ContextColumns
from seqrec.tasks.next_item.data.event_attributes import target_types
from seqrec.tasks.next_item.data.histories import UserHistories, is_timed
from seqrec.tasks.next_item.data.splits import period_between, split_log
from seqrec.tasks.next_item.evaluation.joined_log import after_stored, histories_of
from seqrec.tasks.next_item.evaluation.scoring import NextItemScoring
from seqrec.tasks.next_item.ranking.examples import describe_sample
from seqrec.tasks.next_item.ranking.protocols import make_examples
from seqrec.tasks.next_item.screening.quarantine import outside_quarantine
from seqrec.tasks.next_item.training import leakage


def comparison(
    parts: list[Path], recipe: Recipe, models: Sequence[Registered], day_report: Path | None = None
) -> NextItemScoring:
    """The data's test period, less the quarantine and what any of the models trained on."""
    data = recipe.data
    infos = [NextItemModelConfig.open(model.folder).data for model in models]
    # Each model finds its own columns among the codes.
    kinds = {name: kind for info in infos[::-1] for name, kind in info.context.kinds.items()}
    context = ContextColumns(kinds=kinds, timezone=data.timezone)
    events = outside_quarantine(reader.events(parts, recipe, context), day_report, data.timezone)
    timed = is_timed(events)
    if timed != infos[0].timed:
        raise InputError("Of the data and the model's own, only one has times. Give them to both.")
    first_time = events.select(pl.col("time").min()).collect().min().item()
    if timed:
        # The data may be only the newest days, so what came before is taken from the store.
        newest = models[int(np.argmax([info.newest_event for info in infos]))]
        events = after_stored(UserHistories.open(newest.users()), first_time, events)
    users = histories_of(events, target_types(data))
    split = data.split or infos[0].split
    per_event = split == "time" and (data.protocol or infos[0].protocol) == "next_event"
    _, period = split_log(users.histories, split, data.holdout)
    protocol = "Each user's last event is the target."
    if split == "time":
        trained = [info.trained_until for info in infos if info.split == "time"]
        start = max(period.as_of[0], np.nextafter(first_time, -np.inf), *trained)
        period = period_between(users.histories, start, np.inf)
        protocol = f"Lists are made at {format_time(start)}, and scored against all that follows."
        if per_event:
            protocol = f"Each event after {format_time(start)} is predicted from those before it."
    rules = {"repeats": bool(data.repeats), "protocol": "next_event" if per_event else "window"}
    info = infos[0].model_copy(update=rules | {"split": split})
    examples = make_examples(users, period, info).examples
    if timed:
        examples = examples.keeping(examples.targets.times >= first_time)
    unseen = partial(leakage.unseen, timed=timed)
    examples = unseen_by_all(examples, models, unseen, "user with both a history and a target")
    sample = examples.capped(data.max_examples, per_event)
    if len(sample) < len(examples):
        protocol += describe_sample("test", len(sample), len(examples))
    scoring = NextItemScoring({"test": sample}, protocol, per_event)
    for model in models:
        scoring.add_user_table(model)
    return scoring
