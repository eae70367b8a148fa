"""The compiled pipeline's steps, run in this process under the rules of the KFP backend."""

import json
import os
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from kfp.dsl.executor import Executor

from cloud_mocks import BUCKET, cloud_mock
from helpers import QUICK, walks
from kfp_backend import PIPELINE, RELEASED_PIPELINE, Driver, PodFailed, RunCancelled
from seqrec.errors import Diverged, SeqrecError
from seqrec.launch.kubernetes.placement import write_pairs
from seqrec.stages import steps


class Pods:
    """Runs each pod's function with that pod's variables, and with no other keys for S3."""

    def __init__(self, store):
        self.store = store
        self.started = Counter()
        self.cancel_after = None
        self._secret = {name: value for name, value in os.environ.items() if name[:4] == "AWS_"}

    def run(self, file=PIPELINE, version=(2, 17), **parameters):
        self.driver = Driver(self._execute, file, version)
        parameters.setdefault("data", f"{self.store}.csv")
        return self.driver.run(
            store=self.store,
            settings=write_pairs(QUICK),
            launcher="inline",
            scratch="1Mi",
            worker_scratch="1Mi",
            **parameters,
        )

    def _execute(self, task, pod):
        self.started[task] += 1
        (main,) = pod["spec"]["containers"]
        request = json.loads(main["args"][1].replace("/tmp/outputs", str(Path.cwd())))
        output = Path(f"{task}.json").absolute()
        request["outputs"]["outputFile"] = str(output)
        module = {}
        exec(main["command"][-1], module)
        with mock.patch.dict(os.environ, SEQREC_POD=task):
            for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
                del os.environ[name]
            for variable in main["env"]:
                key = variable["valueFrom"].get("secretKeyRef", {}).get("key")
                if key in self._secret:
                    os.environ[variable["name"]] = self._secret[key]
            try:
                Executor(request, module[task]).execute()
            except SystemExit:
                raise PodFailed from None
        if task == self.cancel_after:
            raise RunCancelled
        return json.loads(output.read_text())


@pytest.fixture
def pods(s3, bucket, monkeypatch):
    s3.put_object(Bucket=bucket, Key="store.csv", Body=walks().write_csv())
    monkeypatch.setattr(steps, "METRICS_PORT", None)
    monkeypatch.setattr(steps, "_RETRY_PAUSES_SECONDS", (0, 0))
    return Pods(f"s3://{bucket}/store")


def fail_at_first(monkeypatch, errors):
    """Makes each stage of `errors` raise those before it works. Returns the calls by stage."""

    def flaky(request, resources, stage, *more):
        calls[stage] += 1
        if errors.get(stage):
            raise errors[stage].pop()
        return run_stages(request, resources, stage, *more)

    calls = Counter()
    run_stages = steps.run_stages
    monkeypatch.setattr(steps, "run_stages", flaky)
    return calls


def test_a_schedule_of_the_last_release_registers_a_model(pods, cli):
    assert pods.run(RELEASED_PIPELINE, version=(2, 15))
    assert cli("runs", "show", pods.driver.run_id, "--store", pods.store, "--json").json["version"]


def test_failures_are_retried_where_kfp_does_not_and_kfps_uploads_get_no_keys(pods, monkeypatch):
    stages = ("ingest", "preprocess", "train", "evaluate", "register")
    calls = fail_at_first(monkeypatch, {s: [SeqrecError("Away."), OSError()] for s in stages})
    assert pods.run(version=(2, 17))
    assert calls == dict.fromkeys(stages, 3) and set(pods.started.values()) == {1}
    assert not pods.driver.upload_variables


def test_a_failure_that_would_repeat_is_not_retried(pods, monkeypatch):
    calls = fail_at_first(monkeypatch, {"train": [Diverged("It diverged.")]})
    assert not pods.run(version=(2, 17))
    assert calls["train"] == 1


def test_a_run_that_is_cancelled_once_its_version_is_registered_has_not_succeeded(pods, capsys):
    pods.cancel_after = "register"
    assert not pods.run()
    assert "Its version is registered, but" in capsys.readouterr().err


def test_lists_that_are_not_published_put_no_null_in_the_models_metadata(pods):
    assert pods.run(no_promote="yes", publish=f"{pods.store}-lists.csv")


def test_a_database_and_other_clouds_with_their_keys_from_the_secret(pods, postgres, monkeypatch):
    postgres.load("events", '"user" text, item text, "time" bigint', walks())
    monkeypatch.delenv("SEQREC_DATABASE_PASSWORD")
    monkeypatch.setattr(steps, "_DATA_SECRET", Path("secret"))
    Path("secret/..data").mkdir(parents=True)
    with cloud_mock() as cloud:
        cloud.objects["deny.csv"] = b"item\ni1\n"
        keys = cloud.environment() | {"SEQREC_DATABASE_PASSWORD": f"{postgres.PASSWORD}\n"}
        for name, value in keys.items():
            Path("secret", name).write_text(value)
        assert pods.run(
            data=f"{postgres.url}?table=events",
            publish=f"gs://{BUCKET}/lists.csv",
            publish_options=f"deny=az://{BUCKET}/deny.csv",
        )
    assert b",i2," in cloud.objects["lists.csv"] and b",i1," not in cloud.objects["lists.csv"]


def test_the_ray_parameter_reaches_each_step_that_works_on_data(pods, monkeypatch):
    def noted(request, resources, stage, *more):
        addresses[stage] = resources.ray
        return run_stages(request, replace(resources, ray=None), stage, *more)

    addresses = {}
    run_stages = steps.run_stages
    monkeypatch.setattr(steps, "run_stages", noted)
    assert pods.run(ray="ray://head:10001")
    assert addresses.pop("train") is None
    assert list(addresses.values()) == ["ray://head:10001"] * 4
