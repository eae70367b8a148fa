"""A replay's time at ten times the events."""

import time

import numpy as np
import polars as pl

from harness import verdict
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.splits import period_between
from seqrec.tasks.next_item.rankers.inputs import RankerInputs
from seqrec.tasks.next_item.rankers.ranker import LinearWeights, RankerModel
from seqrec.tasks.next_item.rankers.two_stage import TwoStageScorer
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker, ListRules
from seqrec.tasks.next_item.ranking.protocols import make_examples
from seqrec.tasks.next_item.scorers.item_knn import ItemKnn
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import Replay, later_events
from seqrec.tasks.next_item.state.trends import Trends

ITEMS = 2000
EVENTS_A_DAY = 2000


def replay_seconds(events: int, users: int) -> float:
    """The CPU time to make and score a live list for each event of a made-up log's newer half."""
    rng = np.random.default_rng(0)
    times = np.sort(rng.random(events)) * events / EVENTS_A_DAY * 86400
    columns = {
        "user": rng.integers(users, size=events).astype(str),
        "item": (rng.zipf(1.2, events) % ITEMS).astype(str),
        "time": times,
    }
    log = UserHistories.from_events(pl.LazyFrame(columns))
    cutoff = times[events // 2]
    period = period_between(log.histories, cutoff, np.inf)
    training = log.histories.first(period.before)
    model = ItemKnn.fit(training)
    info = DataInfo.model_construct(protocol="next_event", repeats=True, timed=True)
    began = time.process_time()
    counts = ItemCounts.of(training)
    trends = Trends(counts, cutoff, Replay(counts, later_events(log.histories, cutoff)))
    inputs = RankerInputs(info, Catalogue.of(training), None, {"item_to_item": model}, trends)
    ones = dict.fromkeys(["item_to_item", "trend/share 1h"], 1.0)
    ranker = RankerModel(linear=LinearWeights(had=ones, new=ones, had_bias=0))
    lists = ListMaker(inputs.catalogue, TwoStageScorer(inputs, ranker), ListRules.of(info))
    make_examples(log, period, info).examples.rows(lists)
    return time.process_time() - began


def main() -> None:
    for growth, users in (("more users", (400, 4000)), ("longer histories", (20, 20))):
        small, large = map(replay_seconds, (40_000, 400_000), users)
        ratio = large / small
        print(
            f"Ten times the events, by {growth}: {small:.1f} s and {large:.1f} s, {ratio:.1f} times"
        )
        print(f"At most 12 times: {verdict(ratio <= 12)}")


if __name__ == "__main__":
    main()
