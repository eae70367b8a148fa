import subprocess

import pytest

import services
from helpers import QUICK_FLAGS
from processes import SEQREC
from services import fetch, free_port, wait_for


@pytest.mark.lengthy
def test_prometheus_counts_the_examples_that_two_workers_trained_on(start, night, tmp_path):
    port = free_port()
    with services.prometheus(tmp_path, [f"127.0.0.1:{port}"]) as query:
        flags = ["--workers=2", f"--metrics-port={port}", "--set=train.clip_norm=0.001"]
        process = start(*SEQREC, "train", *night.prepared().where, *flags)
        night.reach(process, 30)
        page = fetch(f"http://127.0.0.1:{port}/metrics")
        trained = process.result()["train"]

        def last(name):
            return query(f"last_over_time(seqrec_train_{name}[10m])")

        def value(name):
            ((labels, number),) = last(name)
            assert labels["model"] == "hstu"
            return number

        assert value("examples_total") == trained["examples"] >= 320 * 10
        for name in ("updates_total", "clipped_updates_total", "step_seconds_count"):
            assert value(name) == trained["updates"]
        assert 5 < value("tokens_total") / trained["examples"] < 16
        for name in ("skipped_updates_total", "oom_splits_total", "restarts_total"):
            assert value(name) == 0
        assert (value("world_size"), value("loss_scale"), value("progress_ratio")) == (2, 1, 1)
        positive = """loss learning_rate gradient_norm patience_left statistic peak_memory_bytes
            last_update_timestamp_seconds last_checkpoint_timestamp_seconds
            data_wait_seconds_sum checkpoint_seconds_count validation{metric="ndcg@10"}"""
        assert all(value(name) > 0 for name in positive.split())
    lint = [services.program("promtool"), "check", "metrics"]
    checked = subprocess.run(lint, input=page, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stderr


def test_stages_push_their_outcome(cli, log, tmp_path, monkeypatch):
    with (
        services.pushgateway(tmp_path) as gateway,
        services.prometheus(tmp_path, [gateway.address]) as query,
    ):
        monkeypatch.setenv("SEQREC_PUSHGATEWAY", gateway.address)
        assert cli("run", "--data", log, *QUICK_FLAGS).code == 0
        assert cli("run", "--data", log, "--set=train.learning_rate=1e30").code == 1

        def by_stage(name):
            return {labels["stage"]: value for labels, value in query(f"seqrec_stage_{name}")}

        expected = {"ingest": 1, "preprocess": 1, "train": 0, "evaluate": 1, "register": 1}
        wait_for(lambda: by_stage("success") == expected, "the outcomes", 20)
        assert min(by_stage("duration_seconds").values()) > 0
        succeeded, ran = (by_stage(f"last_{x}_timestamp_seconds") for x in ("success", "run"))
        assert succeeded["train"] < ran["train"] and succeeded["ingest"] == pytest.approx(
            ran["ingest"]
        )
