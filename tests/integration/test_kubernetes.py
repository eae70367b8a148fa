"""Against a real API server, Job controller and garbage collector. The tests play the kubelet."""

import json
import logging
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from kfp_backend import PIPELINE
from kube import api_server, daemon
from seqrec.errors import Diverged, InputError, SeqrecError, Stopped
from seqrec.launch.kubernetes import pod_status, supervisor
from seqrec.launch.kubernetes.cluster import Cluster
from seqrec.launch.kubernetes.launchers import JOB_TYPES
from seqrec.launch.kubernetes.permissions import needed_permissions
from seqrec.launch.kubernetes.pipeline import Pipeline
from seqrec.launch.kubernetes.placement import JobOptions, Placement
from seqrec.stages import steps
from services import wait_for
from trainers import owned_by, running_trainers

SPACE = "team"
EVERYTHING = "PARTS=overlays/kubeflow monitoring minio serving valkey"
DEFAULTS = Pipeline(str(PIPELINE)).defaults
EVERY_OPTION = """queue=gpus priority_class=high node_selector.cloud.example/pool=a100
    tolerations=nvidia.com/gpu,spot=true:NoSchedule env.NCCL_DEBUG=INFO annotations.a/b=1.10
    labels.team=shop resources.rdma/ib=1 backoff_limit=3 deadline_minutes=90 start_minutes=7
    processes=2 service_account=seqrec shared_memory=3Gi"""

both_launchers = pytest.mark.parametrize("launcher", JOB_TYPES)


def placement(**parameters):
    return Placement.of(DEFAULTS | parameters)


def job_as(kubeconfig, launcher):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KUBECONFIG", str(kubeconfig))
        return JOB_TYPES[launcher](Cluster(), "s3://store", f"Night_{uuid.uuid4()}.$(X)")


@pytest.fixture(scope="module")
def kube(tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    flags = ["--secure-port=0", "--leader-elect=false", "--controllers=job,garbagecollector"]
    with api_server(folder) as kube:
        kube.install_crds()
        with daemon(folder, "kube-controller-manager", f"--kubeconfig={kube.admin}", *flags):
            kube.deploy(SPACE, EVERYTHING)
            kube("create", "priorityclass", "high", "--value=9")
            yield kube


@pytest.fixture(scope="module")
def trainers(kube):
    with running_trainers(kube, SPACE, pause=0.1) as trainers:
        yield trainers


class Launch:
    """A launcher in a thread, with the shipped service account alone."""

    def __init__(self, kube, trainers, pool, launcher):
        self._kube = kube
        self._pool = pool
        self.trainers = trainers
        self.job = job_as(kube.account(SPACE, "seqrec"), launcher)
        self.done = False
        self.error = None
        self.cancelled = False

    def committed(self):
        if self.cancelled:
            raise Stopped("cancelled")
        return self.done

    def failure(self):
        return self.error

    def leave_a_job(self, owners=(), **parameters):
        """As a launcher does that is killed."""
        return self.job.create(self.job.manifests(placement(**parameters), list(owners)))

    def start(self, **parameters):
        self.future = self._pool.submit(
            supervisor.supervise, self.job, placement(**parameters), [], self
        )
        return wait_for(lambda: self.job.read() or self.future.done(), "the job")

    def pods(self, count=2):
        return wait_for(lambda: len(pods := self.job.pods()) == count and pods, "the pods", 40)

    def set_pods(self, *statuses):
        for pod, status in zip(self.pods(len(statuses)), statuses, strict=True):
            self.set_pod(pod, status)

    def set_pod(self, pod, status):
        text = json.dumps(status).replace("CONTAINER", self.job.container)
        done = self._kube.set_status(SPACE, "pod", pod["metadata"]["name"], json.loads(text))
        assert done.returncode == 0, done.stderr

    def lose_the_node_of(self, pod):
        """No kubelet answers for that node, so the pod stays Terminating."""
        name = pod["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"name": "dead"}}
        path = f"/api/v1/namespaces/{SPACE}/pods/{name}"
        self._kube.http.post(f"{path}/binding", json=binding).raise_for_status()
        self._kube.http.delete(f"{path}?gracePeriodSeconds=1").raise_for_status()

    def await_a_job_other_than(self, old):
        def new():
            job = self.job.read()
            return job and job["metadata"]["uid"] != old["metadata"]["uid"] and job

        return wait_for(new, "a new job")

    def await_nothing_left(self):
        def left():
            return [name for _, name in self.trainers.objects() if name.startswith(self.job.name)]

        wait_for(lambda: not left(), "the job's objects to go", 60, pause=0.1)

    def fails(self, *words):
        error = self.future.exception(60)
        assert isinstance(error, SeqrecError) and all(each in str(error) for each in words), error
        self.await_nothing_left()
        return error


@pytest.fixture
def launcher():
    """For the tests of what does not depend on the kind of job."""
    return "trainjob"


@pytest.fixture
def launch(kube, trainers, launcher, monkeypatch):
    monkeypatch.setattr(supervisor, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(pod_status, "_PULL_SECONDS", 0.2)
    monkeypatch.setattr(pod_status, "_STUCK_SECONDS", 0.2)
    trainers.reset()
    with ThreadPoolExecutor(1) as pool:
        launch = Launch(kube, trainers, pool, launcher)
        yield launch
        launch.cancelled = True


@pytest.fixture
def doctor(cli):
    def call(*flags):
        checks = json.loads(cli("doctor", "--json", *flags).out)["checks"]
        return {each["check"]: f"{each['result']}: {each['detail']}" for each in checks}

    return call


def container(state, **more):
    status = {"name": "CONTAINER", "image": "seqrec:1", "imageID": "", "ready": False}
    return {"containerStatuses": [status | {"restartCount": 0, "state": state} | more]}


RUNNING = container({"running": {}})
SUCCEEDED = container({"terminated": {"exitCode": 0}}) | {"phase": "Succeeded"}
UNSCHEDULABLE = {
    "conditions": [{"type": "PodScheduled", "status": "False", "message": "Insufficient cpu."}]
}


def test_every_manifest_is_accepted_and_every_pod_is_restricted(kube):
    image, store = "registry.example:5000/seqrec:1.10", "s3://it's/mine"
    quoted = store.replace("'", "'\\''")
    kube.deploy("plain", "PARTS=overlays/cronjob", f"IMAGE={image}", f"STORE={quoted}")
    (cron,) = kube.items("plain", "cronjobs")
    templates = {"plain": [cron["spec"]["jobTemplate"]["spec"]["template"]]}
    assert templates["plain"][0]["spec"]["containers"][0]["image"] == image
    assert [each["data"] for each in kube.items("plain", "configmaps")] == [{"SEQREC_STORE": store}]
    templates[SPACE] = [each["spec"]["template"] for each in kube.items(SPACE, "deployments")]
    assert len(templates[SPACE]) == 4
    server = kube.items(SPACE, "poddisruptionbudgets")[0]["spec"]["selector"]["matchLabels"]
    (server_pod,) = (each for each in templates[SPACE] if each["metadata"]["labels"] == server)
    assert server_pod["spec"]["serviceAccountName"] == "seqrec-server"
    assert server_pod["spec"]["containers"][0]["args"][-1] == "--live"
    assert server in [service["spec"].get("selector") for service in kube.items(SPACE, "services")]
    kube("-n", SPACE, "create", "serviceaccount", "default")
    for namespace, pods in templates.items():
        for pod in pods:
            pod["metadata"]["generateName"] = "probe-"
            kube.create(namespace, pod | {"apiVersion": "v1", "kind": "Pod"})


def test_the_ray_clusters_pods_are_restricted_and_get_the_image_and_a_token(kube):
    kube.deploy("ray", "PARTS=ray", "IMAGE=registry.example/seqrec:2")
    kube("-n", "ray", "create", "serviceaccount", "default")
    (cluster,) = kube.items("ray", "rayclusters")
    for group in (cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]):
        pod = group["template"]
        assert pod["spec"]["containers"][0]["image"] == "registry.example/seqrec:2"
        pod["metadata"]["generateName"] = "probe-"
        kube.create("ray", pod | {"apiVersion": "v1", "kind": "Pod"})
    (secret,) = kube.items("ray", "secrets")
    assert set(secret["data"]) == {"RAY_AUTH_MODE", "RAY_AUTH_TOKEN"}


def test_the_role_grants_what_the_launcher_needs_and_no_more(kube, doctor, monkeypatch):
    (role,) = kube.items(SPACE, "roles")
    granted = {
        (*rule["apiGroups"], resource): tuple(rule["verbs"])
        for rule in role["rules"]
        for resource in rule["resources"]
    }
    assert granted == needed_permissions(JOB_TYPES)
    monkeypatch.setenv("KUBECONFIG", str(kube.admin))
    for account in ("seqrec", "pipeline-runner", "default-editor"):
        found = doctor(f"--namespace={SPACE}", f"--service-account={account}")
        assert found["crd"].startswith("ok") and found["permissions"].startswith("ok")
    monkeypatch.setenv("KUBECONFIG", str(kube.account(SPACE, "seqrec-worker")))
    missing = doctor()["permissions"]
    assert missing.startswith("failed: The current user cannot") and "make deploy" in missing
    assert all(
        f"{verb} {name}" in missing for (_, name), verbs in granted.items() for verb in verbs
    )


def test_the_first_step_takes_the_trainer_that_is_there_and_trainer_2_3_accepts_the_job(
    tmp_path_factory, bucket, doctor, monkeypatch, capsys
):
    def ingest(**parameters):
        parameters = DEFAULTS | {"store": f"s3://{bucket}", "image": "i"} | parameters
        run_id, image, place, *launchers_pod = steps.ingest(**parameters, pipeline_run_id="r")
        assert (run_id, image, launchers_pod) == ("r", "i", ["500m", "1Gi", "0"])
        chosen = json.loads(place)["launcher"]
        assert f"will use launcher={chosen}" in capsys.readouterr().err
        return chosen

    def refusal(**parameters):
        with pytest.raises(SystemExit, match="2"):
            ingest(**parameters)
        return capsys.readouterr().err

    with api_server(tmp_path_factory.mktemp("api")) as kube:
        kube.deploy(SPACE, "PARTS=overlays/kubeflow")
        account = kube.account(SPACE, "seqrec")
        monkeypatch.setenv("KUBECONFIG", str(account))
        assert "launcher=inline" in refusal() and "launcher=inline" in doctor()["crd"]

        kube.install_crds(["*pytorchjobs.yaml"])
        assert ingest(job="keep_minutes=5") == "pytorchjob"
        assert "Use launcher=pytorchjob" in refusal(launcher="trainjob")

        kube.install_crds(["trainer-2.3/*.yaml"])
        assert ingest() == "trainjob"
        assert "job.keep_minutes" in refusal(job="keep_minutes=5")
        assert "Trainer v2 and the training operator v1" in doctor()["crd"]
        job = job_as(account, "trainjob")
        owners = [{"apiVersion": "v1", "kind": "Pod", "name": "a", "uid": "1"}]
        assert job.create(job.manifests(placement(job=EVERY_OPTION, worker_gpus="2"), owners))
        job.delete()
        assert not job.exists()


def test_no_permission(kube):
    job = job_as(kube.account(SPACE, "seqrec-worker"), "trainjob")
    with pytest.raises(InputError, match=r"No permission.*seqrec-worker.*seqrec-launcher"):
        supervisor.supervise(job, placement(), [], None)


@both_launchers
def test_a_misspelt_field_is_refused(launch):
    manifests = launch.job.manifests(placement(), [])
    manifests[0]["spec"]["minReplica"] = 1
    with pytest.raises(InputError, match="unknown field"):
        launch.job.create(manifests)


@both_launchers
def test_every_option_reaches_the_pods_and_the_least_workers_are_enough(kube, launch, launcher):
    named = {word.partition("=")[0].partition(".")[0] for word in EVERY_OPTION.split()}
    assert JobOptions.model_fields.keys() - named == {"keep_minutes"}
    launch.trainers.kueue_covers = set()
    launch.trainers.gang_room = 1
    job = launch.start(job=EVERY_OPTION, workers="1:2", worker_gpus="4", worker_cpus="16")
    launch.set_pods(RUNNING, UNSCHEDULABLE)
    pod = launch.pods()[0]
    spec = pod["spec"]
    (main,) = spec["containers"]
    environment = {each["name"]: each.get("value") for each in main["env"]}
    wanted = {
        "NCCL_DEBUG": "INFO",
        "OMP_NUM_THREADS": "8",
        "PET_NPROC_PER_NODE": "2",
        "PET_NNODES": "1:2",
        "PET_MAX_RESTARTS": "10",
        "PET_RDZV_CONF": "join_timeout=420,last_call_timeout=15",
    }
    assert wanted.items() <= environment.items() and "PET_MASTER_ADDR" not in environment
    host = pod["metadata"]["name"]
    if launcher == "trainjob":
        host = f"{spec['hostname']}.{spec['subdomain']}"
    assert environment["PET_RDZV_ENDPOINT"] == f"{host}:23456"
    assert main["resources"]["limits"].items() >= {"nvidia.com/gpu": "4", "rdma/ib": "1"}.items()
    assert (spec["priority"], spec["nodeSelector"]) == (9, {"cloud.example/pool": "a100"})
    assert (spec["serviceAccountName"], spec["restartPolicy"]) == ("seqrec", "OnFailure")
    assert spec["volumes"][1]["emptyDir"]["sizeLimit"] == "3Gi"
    assert [each["operator"] for each in spec["tolerations"][:2]] == ["Exists", "Equal"]
    annotations = {"a/b": "1.10", "sidecar.istio.io/inject": "false"}
    assert annotations.items() <= pod["metadata"]["annotations"].items()
    (policy,) = kube.items(
        SPACE, "networkpolicies", "--field-selector=metadata.name=seqrec-workers"
    )
    labels = policy["spec"]["podSelector"]["matchLabels"] | {"team": "shop"}
    assert labels.items() <= pod["metadata"]["labels"].items()
    assert job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "gpus"
    limits = job["spec"].get("runPolicy")
    if launcher == "trainjob":
        limits = launch.trainers.objects()["Job", f"{launch.job.name}-node-0"]["spec"]
    assert (limits["activeDeadlineSeconds"], limits["backoffLimit"]) == (5400, 3)

    assert not launch.future.done()
    launch.done = True
    launch.set_pod(pod, SUCCEEDED)
    assert launch.future.result(60) is None
    launch.await_nothing_left()


def test_a_retried_launcher_attaches_and_a_cancelled_one_deletes(launch, caplog):
    caplog.set_level(logging.INFO, "seqrec")
    uid = launch.leave_a_job()["metadata"]["uid"]
    launch.start()
    wait_for(lambda: "attaching" in caplog.text, "the launcher")
    assert launch.job.read()["metadata"]["uid"] == uid
    launch.cancelled = True
    launch.fails("cancelled")


@both_launchers
def test_a_deleted_run_takes_its_job_along_with_no_launcher_and_no_exit_handler(kube, launch):
    workflow = kube.create_workflow(SPACE)
    step = {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"generateName": "train-"} | owned_by(workflow),
        "spec": kube.items(SPACE, "deployments")[-1]["spec"]["template"]["spec"],
    }
    name = kube.create(SPACE, step)["metadata"]["name"]
    launch.leave_a_job(pod_status.owners_for(launch.job.cluster, name))
    launch.pods()
    # A launcher that is retried in a new pod has to find the job.
    kube("-n", SPACE, "delete", "pod", name)
    assert launch.job.read()["metadata"]["ownerReferences"][0]["kind"] == "Workflow"
    kube("-n", SPACE, "delete", "workflow", workflow["metadata"]["name"])
    launch.await_nothing_left()


@both_launchers
def test_a_job_that_differs_is_replaced_though_its_pod_is_stuck_on_a_dead_node(launch):
    old = launch.leave_a_job(workers="1")
    launch.lose_the_node_of(*launch.pods(1))
    launch.start(workers="3")
    launch.await_a_job_other_than(old)
    launch.pods(3)


def test_a_job_that_has_failed_is_replaced(launch):
    old = launch.leave_a_job(workers="1")
    launch.set_pods(container({"running": {}}, restartCount=10))
    wait_for(lambda: launch.job.has_ended(launch.job.read()), "the failure")
    launch.start(workers="1")
    assert "status" not in launch.await_a_job_other_than(old)


@pytest.mark.parametrize("launcher", ["pytorchjob"])
def test_a_worker_that_is_stuck_on_a_dead_node_is_replaced(launch):
    launch.start(workers="1")
    (old,) = launch.pods(1)
    launch.lose_the_node_of(old)
    wait_for(lambda: launch.pods(1)[0]["metadata"]["uid"] != old["metadata"]["uid"], "a new pod")
    assert not launch.future.done()


@both_launchers
def test_a_job_that_succeeds_without_a_model_has_failed(launch):
    launch.start()
    launch.set_pods(RUNNING, SUCCEEDED)
    launch.fails("without a trained model")


@both_launchers
def test_a_failed_job_gives_the_workers_own_cause(launch):
    launch.start(job="backoff_limit=2")
    launch.error = SeqrecError("The disk is full.")
    launch.set_pods(RUNNING, container({"running": {}}, restartCount=2))
    launch.fails("The disk is full.", "backoff limit")


def test_a_failure_that_would_repeat_ends_the_job_at_once(launch):
    launch.start()
    launch.error = Diverged("It diverged.")
    assert launch.fails() is launch.error


@both_launchers
def test_an_unschedulable_rendezvous_host(launch):
    launch.start(job="start_minutes=0.08")
    launch.set_pods(UNSCHEDULABLE, RUNNING)
    launch.fails("is unschedulable: Insufficient cpu")


def test_an_image_that_is_not_pulled(launch):
    launch.start(workers="1")
    launch.set_pods(container({"waiting": {"reason": "ImagePullBackOff", "message": "denied"}}))
    launch.fails("seqrec:1 was not pulled", "denied")


def test_out_of_memory(launch):
    launch.start()
    killed = {"terminated": {"reason": "OOMKilled", "exitCode": 137}}
    launch.set_pods(*[container({"running": {}}, lastState=killed, restartCount=1)] * 2)
    assert isinstance(launch.fails("ran out of memory", "worker_memory"), supervisor.FinalFailure)


def test_no_controller(launch):
    launch.trainers.paused = True
    launch.start(job="start_minutes=0.01")
    launch.fails("Kubeflow Trainer v2 is running")


def test_pods_that_kubernetes_refuses(launch):
    launch.start(job="start_minutes=0.05 service_account=missing")
    launch.fails("Kubernetes says", 'serviceaccount "missing" not found')


@both_launchers
def test_a_job_in_a_queue_waits_until_the_deadline(launch, caplog):
    launch.trainers.kueue_covers = {"TrainJob", "PyTorchJob"}
    launch.start(job="queue=gpus start_minutes=0.005 deadline_minutes=0.02")
    launch.fails("deadline_minutes")
    assert "Kueue ignores" not in caplog.text


@pytest.mark.parametrize("launcher", ["pytorchjob"])
def test_a_queue_that_kueue_ignores_is_reported(launch, caplog):
    launch.start(job="queue=gpus")
    wait_for(lambda: "Kueue ignores" in caplog.text, "the warning")
    assert "'gpus'" in caplog.text and "kubeflow.org/pytorchjob" in caplog.text


def test_a_job_that_someone_deletes(launch):
    launch.start()
    launch.job.delete()
    launch.fails("Someone deleted")
