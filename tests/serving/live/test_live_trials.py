"""Small forms of what benchmarks/live.py measures, through real servers."""

import pytest

import live_trials
from valkey_server import ValkeyServer

pytestmark = pytest.mark.integration


def test_a_server_scores_as_the_offline_replay(news_store, newsroom):
    found = live_trials.replay_scores(news_store, newsroom["later"], "--live")
    assert found["reads"] > 100
    assert found["served"] == pytest.approx(found["replay"], rel=0.01)
    assert found["served"] > 0.5


def test_kills_promotions_and_a_valkey_restart_lose_and_double_nothing(
    news_store, newsroom, tmp_path
):
    later = newsroom["later"]
    with ValkeyServer(tmp_path / "valkey") as valkey:
        found = live_trials.upheavals(news_store, later, len(later) // 2, 2, valkey)
    assert found == {"events": len(later), "lost": 0, "doubled": 0, "wrong lists": 0}


@pytest.mark.lengthy
def test_memory_stops_growing(news_store):
    megabytes = live_trials.memory_over(news_store, 200_000, "--live")
    assert megabytes[-1] <= 1.03 * megabytes[4]
