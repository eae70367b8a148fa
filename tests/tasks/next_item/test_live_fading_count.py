"""A visitor's live scores, from the changed items alone and from the whole table."""

import numpy as np
import polars as pl
import pytest

from helpers import DAY, START
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.ranking.lists import Catalogue, Queries
from seqrec.tasks.next_item.scorers import fading_count
from seqrec.tasks.next_item.state.counts import ItemCounts
from seqrec.tasks.next_item.state.replay import Replay
from seqrec.tasks.next_item.state.trends import Trends

ITEMS = pl.Series([f"i{number}" for number in range(40)])
MOMENTS = START + np.array([-5, 100, 3600, 30 * DAY, 4000 * DAY], float)


def served(frozen):
    live = frozen.with_items(pl.Series(["new"]))
    # The last event comes late.
    live.add(np.array([3, 3, 40, 40, 39, 7]), START + np.array([50, 60, 70, 900, 80, -600.0]))
    return live


def replayed(frozen):
    times = START + np.array([50, 60, 70, 900, 1000.0])
    return Replay(frozen, pl.DataFrame({"item": ["i3", "i3", "new", "new", "i39"], "time": times}))


@pytest.mark.parametrize("live_counts", [served, replayed])
@pytest.mark.parametrize("keeps_frozen", [False, True])
@pytest.mark.parametrize("frozen_events", [0, 300])
def test_both_ways_give_the_same_scores(monkeypatch, live_counts, keeps_frozen, frozen_events):
    rng = np.random.default_rng(0)
    frozen = ItemCounts.empty(ITEMS)
    frozen.add(rng.integers(35, size=frozen_events), START - DAY * rng.random(frozen_events))
    live = live_counts(frozen)
    catalogue = Catalogue(ITEMS, rng.integers(99, size=len(ITEMS))).extended(live.items)
    scorer = fading_count.LiveFadingCount(
        Trends(frozen, START, live, keeps_frozen), "1h", catalogue
    )
    nothing = np.empty(0, np.int64)
    queries = Queries(Sequences(live.items, np.zeros(6, np.int64), nothing, nothing), MOMENTS)

    def scores(few_changed):
        monkeypatch.setattr(fading_count, "_FEW_CHANGED", few_changed)
        return scorer(queries).numpy()

    np.testing.assert_allclose(scores(1), scores(-1), rtol=1e-7, atol=1e-20)
