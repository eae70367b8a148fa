import re
import subprocess
import sys
from collections import defaultdict

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from helpers import ROOT
from kfp_backend import PIPELINE, RELEASED_PIPELINE, Driver, PodFailed, PodLost
from seqrec.errors import InputError
from seqrec.launch.kubernetes.job import job_name
from seqrec.launch.kubernetes.pipeline import Pipeline
from seqrec.launch.kubernetes.placement import Placement, read_pairs, write_pairs
from seqrec.launch.kubernetes.schedules import six_fields
from seqrec.stages import steps

DEFAULTS = Pipeline(str(PIPELINE)).defaults
OUTPUT = {"parameterValues": defaultdict(lambda: "7", image="pinned")}


def test_the_compiled_pipeline_is_current(tmp_path):
    flags = [f"--{name}={DEFAULTS[name]}" for name in ("image", "store")]
    script = ROOT / "pipelines" / "seqrec.py"
    subprocess.run([sys.executable, script, *flags, "--output=fresh.yaml"], check=True)
    assert (tmp_path / "fresh.yaml").read_text() == PIPELINE.read_text(), "Run make pipeline"


def test_parameters_are_strings_and_stages_are_retried_and_never_cached():
    spec = next(yaml.safe_load_all(PIPELINE.read_text()))
    declared = spec["root"]["inputDefinitions"]["parameters"]
    assert {each["parameterType"] for each in declared.values()} == {"STRING"}
    (stages,) = (each["dag"]["tasks"] for each in spec["components"].values() if "dag" in each)
    assert all(task["retryPolicy"]["maxRetryCount"] == 2 for task in stages.values())
    assert "enableCache" not in PIPELINE.read_text() and "pip install" not in PIPELINE.read_text()
    Pipeline(str(PIPELINE)).check({})
    documented = (ROOT / "docs/reference/operations/kubernetes.md").read_text()
    assert all(f"`{name}`" in documented for name in declared)


@pytest.mark.parametrize("failing, ran", [(None, 6), ("preprocess", 3)])
def test_every_pod_gets_its_image_its_sizes_and_the_secrets(failing, ran):
    def execute(name, pod):
        pods[name] = pod["spec"]
        if name == failing:
            raise PodFailed
        return OUTPUT

    pods = {}
    Driver(execute).run(
        image="tagged", cpus="3", pull_secret="pull", s3_secret="keys", data_secret="db"
    )
    assert len(pods) == ran and list(pods)[-1] == "report"
    for name, pod in pods.items():
        (main,) = pod["containers"]
        assert main["image"] == ("tagged" if name in ("ingest", "report") else "pinned")
        assert main["resources"]["limits"]["cpu"] == {"train": "7", "report": "500m"}.get(name, "3")
        assert pod["imagePullSecrets"] == [{"name": "pull"}] and "'name': 'keys'" in str(
            main["env"]
        )
        assert pod["volumes"][0]["secret"] == {"secretName": "db", "optional": True}
        assert main["volumeMounts"][0]["mountPath"] == str(steps._DATA_SECRET)


@pytest.mark.parametrize(
    "version, ending", [((2, 15), PodFailed), ((2, 16), PodFailed), ((2, 17), PodLost)]
)
@pytest.mark.parametrize("file, succeeds", [(PIPELINE, True), (RELEASED_PIPELINE, False)])
def test_a_training_that_uses_its_whole_deadline_is_retried_twice(version, ending, file, succeeds):
    def execute(name, pod):
        if name == "train":
            attempts.append(seconds)
            if len(attempts) < 3 or pod["spec"]["activeDeadlineSeconds"] < seconds:
                raise ending
        return OUTPUT

    # A step tries three times itself.
    seconds = 3 * Placement.of(DEFAULTS).job.deadline_seconds
    attempts = []
    assert Driver(execute, file, version, clock=lambda: sum(attempts)).run() == succeeds


@pytest.mark.parametrize("file, redirected", [(PIPELINE, False), (RELEASED_PIPELINE, True)])
def test_the_stores_keys_do_not_reach_the_uploads_of_kfps_launcher(file, redirected):
    driver = Driver(lambda *_: OUTPUT | {"artifacts": {"model": {"artifacts": []}}}, file)
    assert driver.run()
    assert bool(driver.upload_variables) == redirected


@pytest.mark.parametrize(
    "parameters, words",
    [
        ({"store": "/data/store"}, "Pods cannot share the store"),
        ({"workers": "4:2"}, "workers cannot be '4:2'"),
        ({"worker_memory": "8"}, "a size with a unit"),
        ({"launcher": "operator"}, "'trainjob', 'pytorchjob' or 'inline'"),
        ({"launcher": "trainjob", "job": "keep_minutes=5"}, "Leave job.keep_minutes out"),
        ({"job": "queu=a"}, "Did you mean 'queue'"),
        ({"job": "tolerations=a:Never"}, "job.tolerations"),
        ({"settings": "train.epochs"}, "KEY=VALUE"),
        ({}, "use launcher=inline"),
        ({"scratch": "999Ti"}, "of free disk"),
    ],
)
def test_the_first_step_refuses_a_bad_parameter(monkeypatch, capsys, parameters, words):
    monkeypatch.setenv("SEQREC_POD", "a-pod")
    with pytest.raises(SystemExit) as exit_:
        steps.ingest(**DEFAULTS | {"scratch": "1Mi"} | parameters, pipeline_run_id="r")
    assert exit_.value.code == (1 if "scratch" in parameters else 2)
    assert words in capsys.readouterr().err


def test_a_placement_survives_its_way_to_the_next_step():
    job = "node_selector.cloud.example/pool=a tolerations=gpu,spot=true:NoSchedule env.A='b c'"
    placement = Placement.of(DEFAULTS | {"job": job, "worker_gpus": "4", "workers": "3"})
    assert Placement.model_validate_json(placement.model_dump_json()) == placement
    assert (placement.workers, placement.processes) == ((3, 3), 4)
    assert placement.job.node_selector == {"cloud.example/pool": "a"}


@given(st.dictionaries(st.from_regex(r"[a-z.]+", fullmatch=True), st.text()))
def test_any_value_survives_as_a_pair(pairs):
    assert read_pairs(write_pairs(pairs), "settings") == pairs


@given(st.text(max_size=200))
def test_any_run_id_makes_a_valid_name_of_its_own(run_id):
    name = job_name("s3://a", run_id)
    assert re.fullmatch(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?", f"{name}-node-0-9999-abcde")
    assert name not in (job_name("s3://a", f"{run_id}_"), job_name("s3://b", run_id))


@pytest.mark.parametrize("cron", ["30 2 * * *", "*/15 00-06 1,15 JAN-jun mon-fri", "0 0 * * 0"])
def test_a_cron_gains_its_seconds(cron):
    assert six_fields(cron) == f"0 {cron}"


@pytest.mark.parametrize(
    "cron", ["0 30 2 * * *", "60 * * * *", "* * 0 * *", "* 5-2 * * *", "@daily"]
)
def test_a_wrong_cron_is_refused(cron):
    with pytest.raises(InputError, match="--cron"):
        six_fields(cron)


@pytest.mark.parametrize(
    "parameters",
    [
        {"data": "postgresql://shop:secret@db/shop?table=events"},
        {"data": "mysql://shop@db/shop?password=secret&table=events"},
        {"data": "az://shop/events.csv?sv=1&sig=secret"},
        {"settings": "data.item_table=postgresql://shop:secret@db/shop?table=items"},
        {"publish_options": "deny=postgresql://shop:secret@db/shop?table=banned"},
    ],
)
def test_no_password_is_sent_as_a_parameter(parameters):
    with pytest.raises(InputError, match=r"holds a password|Put keys in") as refusal:
        Pipeline(str(PIPELINE)).check({"publish": "gs://shop/lists.csv"} | parameters)
    assert "secret@" not in str(refusal.value) and "=secret" not in str(refusal.value)


@pytest.mark.parametrize(
    "data",
    [
        "postgresql://shop@db:5432/shop?query=SELECT * FROM events WHERE mail <> 'a@b'",
        "iceberg://lake/shop.events",
        "gs://shop/events",
        "az://shop/events",
    ],
)
def test_pods_can_read_tables_and_other_clouds(data):
    Pipeline(str(PIPELINE)).check({"data": data, "publish": "az://shop/lists.csv"})
    with pytest.raises(InputError, match="store cannot be at"):
        Pipeline(str(PIPELINE)).check({"store": data})
