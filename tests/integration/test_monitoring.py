import json
import math
import re
import shutil
import subprocess
import time
from datetime import date
from pathlib import Path

import httpx2
import pytest
import yaml

import services
from helpers import QUICK_FLAGS, ROOT
from processes import SEQREC
from seqrec.contracts import Day
from seqrec.stages import steps
from seqrec.stages.run.monitoring import push_model
from seqrec.store.backends.storage import open_storage
from seqrec.store.registry import Registry
from services import fetch, free_port, wait_for

MONITORING = ROOT / "manifests" / "monitoring"
RULES = yaml.safe_load((MONITORING / "alerts.yaml").read_text())["spec"]
ALERTS = [rule for group in RULES["groups"] for rule in group["rules"]]


def test_each_alert_has_a_passing_test_and_a_paragraph():
    tests = Path(shutil.copy(Path(__file__).with_name("alerts.yaml"), "."))
    Path("rules.yaml").write_text(json.dumps(RULES))
    command = [services.program("promtool"), "test", "rules", tests]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    cases = [
        c for test in yaml.safe_load(tests.read_text())["tests"] for c in test["alert_rule_test"]
    ]
    assert {c["alertname"] for c in cases if "exp_alerts" in c} == {a["alert"] for a in ALERTS}
    page = (ROOT / "docs/reference/operations/alerts.md").read_text()
    assert all(f"| {alert['alert']} |" in page for alert in ALERTS)


@pytest.mark.lengthy
def test_every_query_finds_data_in_a_prometheus_that_watched_a_run(start, night, tmp_path):
    port, api = free_port(), f"127.0.0.1:{free_port()}"
    dashboard = json.loads((MONITORING / "dashboard.json").read_text())
    with (
        services.pushgateway(tmp_path) as gateway,
        services.prometheus(tmp_path, [gateway.address, f"127.0.0.1:{port}", api]) as query,
    ):
        flags = [f"--metrics-port={port}", f"--pushgateway={gateway.url}"]
        start(*SEQREC, "run", *night.flags, *flags, "--set=train.distill.teachers=1").result()
        wait_for(lambda: query("seqrec_champion_version"), "the last push", 20)
        flags = ["--store", night.store, "--port", api.split(":")[1], "--flush-seconds=1"]
        server = start(
            *SEQREC, "serve", "hstu", *flags, "--live", "--split=champion=1,most_popular=1"
        )
        server.until_said("listening")

        def has_traffic():
            httpx2.post(f"http://{api}/v1/recommend", json={"user": "nobody"}, trust_env=False)
            events = [{"user": "nobody", "item": "i1"}]
            httpx2.post(f"http://{api}/v1/events", json={"events": events}, trust_env=False)
            return query("count_over_time(seqrec_serve_requests_total[1m]) > 4")

        wait_for(has_traffic, "scrapes of the server", pause=0.2)
        for target in (each for panel in dashboard["panels"] for each in panel.get("targets", [])):
            expression = target["expr"].replace("$model", ".*").replace("$__rate_interval", "1m")
            found = query(f"last_over_time(({expression})[5m:500ms])")
            assert found and all(math.isfinite(value) for _, value in found), expression
            assert all(k in found[0][0] for k in re.findall(r"{{(\w+)}}", target["legendFormat"]))
        (variable,) = (each for each in dashboard["templating"]["list"] if each["name"] == "model")
        selector = re.fullmatch(r"label_values\((.*), model\)", variable["query"])[1]
        assert {labels["model"] for labels, _ in query(selector)} == {"hstu"}
        for name in set(re.findall(r"seqrec_\w+", " ".join(alert["expr"] for alert in ALERTS))):
            assert query(f"last_over_time({name}[5m])"), name


def test_the_gates_reasons_and_a_persons_moves_reach_the_pushgateway(
    cli, log, tmp_path, monkeypatch
):
    with services.pushgateway(tmp_path) as gateway:

        def pushed(name, check=""):
            page = fetch(f"{gateway.url}/metrics")
            return float(*re.findall(f"^seqrec_{name}{{.*{check}.*}} (.*)$", page, re.MULTILINE))

        monkeypatch.setenv("SEQREC_PUSHGATEWAY", gateway.url)
        for seed in range(3):
            cli("run", "--data", log, *QUICK_FLAGS, f"--set=train.seed={seed}")
            assert pushed("gate_held_runs") == seed
        assert [pushed("gate_check_passed", check) for check in ("new_events", "volume")] == [0, 1]
        assert pushed("days_set_aside") == pushed("days_quarantined") == 0
        bad = Day(
            day=date(2026, 3, 4), events=9, normal=(3, 5), status="set_aside", faults={"copies": ""}
        )
        Registry(open_storage(None)).change("hstu", lambda index: index.days.append(bad))
        push_model(open_storage(None), "hstu", gateway.url)
        assert (pushed("days_set_aside"), pushed("day_events", 'signals="copies"')) == (1, 9)
        assert pushed("day_normal_events", 'bound="high",day="2026-03-04"') == 5
        cli("models", "accept", "hstu")
        assert (pushed("days_quarantined"), pushed("day_events", 'status="accepted"')) == (0, 9)
        cli("models", "promote", "hstu@3")
        assert (pushed("gate_held_runs"), pushed("champion_version")) == (0, 3)
        cli("models", "rollback", "hstu")
        assert (pushed("champion_pinned"), pushed("champion_version")) == (1, 1)


def test_a_stages_partitions_show_in_the_log_and_the_pushgateway(cli, data, tmp_path):
    with services.pushgateway(tmp_path) as gateway:
        outcome = cli("ingest", "--data", data, "--partitions=3", "--pushgateway", gateway.url)
        page = fetch(f"{gateway.url}/metrics")
    assert "3 of 3 partitions" in outcome.err
    for name in ("stage_partitions", "stage_partitions_done"):
        assert re.search(f'^seqrec_{name}{{.*stage="ingest",work=".+"}} 3$', page, re.MULTILINE)


def test_the_exit_handler_speaks_for_a_stage_that_was_killed(
    start, night, cli, tmp_path, monkeypatch, capsys
):
    with services.pushgateway(tmp_path) as gateway:

        def pushed(name, stage=""):
            page = fetch(f"{gateway.url}/metrics")
            return re.findall(f'^seqrec_{name}{{.*{stage}"}} (.*)$', page, re.MULTILINE)

        monkeypatch.setenv("SEQREC_PUSHGATEWAY", gateway.url)
        trainer = start(*SEQREC, "train", *night.prepared().where, "--set=train.epochs=999")
        night.reach(trainer, 1)
        trainer.kill_all()
        assert pushed("stage_running", "train") == ["1"]
        unset = dict.fromkeys(("recipe", "data", "name", "run_id"), "")
        with pytest.raises(SystemExit, match="1"):
            steps.report(**unset, store=night.store, pipeline_run_id=night.id, state="FAILED")
        assert f"run_id={night.id}" in capsys.readouterr().err
        assert pushed("stage_running", "train") == pushed("run_success") == ["0"]
        assert float(*pushed("run_last_timestamp_seconds")) == pytest.approx(time.time(), abs=60)
    shown = cli("runs", "show", night.id, "--store", night.store, "--json").json
    assert (shown["state"], shown["stage"]) == ("failed", "train")
    assert "without a word" in shown["cause"]
