"""The default recipe on sessions, news and purchases, and a replay's time at ten times the size."""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from harness import public_data, run_seqrec, verdict
from seqrec.tasks.next_item.data.histories import UserHistories
from seqrec.tasks.next_item.data.log_stats import DataInfo
from seqrec.tasks.next_item.data.splits import period_between
from seqrec.tasks.next_item.rankers.inputs import RankerInputs
from seqrec.tasks.next_item.rankers.ranker import LinearWeights, RankerModel
from seqrec.tasks.next_item.rankers.two_stage import TwoStageScorer
from seqrec.tasks.next_item.ranking.protocols import make_examples
from seqrec.tasks.next_item.ranking.ranker import Catalogue, ListRules, Ranker
from seqrec.tasks.next_item.scorers.item_knn import ItemKnn
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import Replay, later_events
from seqrec.tasks.next_item.state.trends import Trends

TMALL_TYPES = {"0": "click", "1": "buy", "2": "favourite", "3": "cart"}
ITEMS = 2000
EVENTS_A_DAY = 2000


def show(data: Path, *settings: str) -> None:
    result = run_seqrec("hstu", *settings, data=data, flags=["--quiet"]).result
    rows = {"model": result["metrics"]["test"], **result["variants"], **result["baselines"]}
    print(f"{data.name}: {result['split']['protocol']}")
    for name, metrics in rows.items():
        print(f"| `{name}` | {metrics['ndcg@10']:.4f} |")
    print(result["verdict"]["detail"], *result["findings"], result["measured"], sep="\n")


def yoochoose() -> None:
    show(public_data("yoochoose"))


def deskdrop() -> None:
    show(public_data("deskdrop/users_interactions.csv.zip"))


def tmall() -> None:
    """Its dates have no year, and its types are numbers."""
    events = pl.read_csv(public_data("tmall/t_alibaba_data.csv"), infer_schema=False)
    events = events.select(
        "user_id",
        item_id="brand_id",
        type=pl.col("type").replace_strict(TMALL_TYPES),
        date=("2014-" + pl.col("visit_datetime")).str.to_date("%Y-%m-%d"),
    )
    with tempfile.TemporaryDirectory() as folder:
        events.write_csv(data := Path(folder, "tmall.csv"))
        show(data, "data.event_type=type", "data.target_events=buy", "data.holdout=14d")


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
    lists = Ranker(inputs.catalogue, TwoStageScorer(inputs, ranker), ListRules.of(info))
    make_examples(log, period, info).examples.rows(lists)
    return time.process_time() - began


def scaling() -> None:
    for growth, users in (("more users", (400, 4000)), ("longer histories", (20, 20))):
        small, large = map(replay_seconds, (40_000, 400_000), users)
        ratio = large / small
        print(
            f"Ten times the events, by {growth}: {small:.1f} s and {large:.1f} s, {ratio:.1f} times"
        )
        print(f"At most 12 times: {verdict(ratio <= 12)}")


def main() -> None:
    parts = {each.__name__: each for each in (yoochoose, deskdrop, tmall, scaling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), default=list(parts))
    for name in parser.parse_args().parts:
        parts[name]()


if __name__ == "__main__":
    main()
