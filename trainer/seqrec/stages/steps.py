"""What the Kubeflow pipeline's components call. Stored schedules depend on these names."""

import json
import logging
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from seqrec.contracts import Json
from seqrec.engine.distributed import signals
from seqrec.errors import Damaged, Diverged, InputError, SeqrecError, Stopped, error_of
from seqrec.launch.kubernetes.cluster import Cluster, NoCluster
from seqrec.launch.kubernetes.launchers import JOB_TYPES, choose_launcher
from seqrec.launch.kubernetes.pipeline import require_published
from seqrec.launch.kubernetes.placement import (
    Placement,
    amount,
    read_pairs,
    read_switch,
    refuse_passwords,
    require_shared,
)
from seqrec.launch.kubernetes.pod_spec import METRICS_PORT
from seqrec.launch.kubernetes.pod_status import owners_for, pinned_image
from seqrec.launch.kubernetes.supervisor import FinalFailure, supervise
from seqrec.stages import train as train_stage
from seqrec.stages.admin.history import describe_run
from seqrec.stages.evaluation.results import REPORT
from seqrec.stages.post_run import PostRunActions
from seqrec.stages.run.context import Request, default_name, open_run
from seqrec.stages.run.monitoring import push_run, stage_log, stage_status
from seqrec.stages.run.resources import Resources
from seqrec.stages.run.state import Run
from seqrec.stages.runner import STAGES, run_stages
from seqrec.store.artifacts import open_artifact
from seqrec.store.backends.storage import open_storage
from seqrec.store.registry import Registry
from seqrec.store.runs import RunRecord, run_key
from seqrec.store.s3_client.cache import scratch as local_scratch
from seqrec.store.status import read_status, record_failure
from seqrec.telemetry.console import fail, messages
from seqrec.telemetry.pushgateway import Gateway

log = logging.getLogger(__name__)
_P = ParamSpec("_P")
_T = TypeVar("_T")

# The pipeline sets this in its pods. A local runner does not.
_POD = "SEQREC_POD"
# Where the pipeline mounts the Secret that `data_secret` names.
_DATA_SECRET = Path("/var/run/secrets/seqrec-data")
_RETRY_PAUSES_SECONDS = (10, 30)


@contextmanager
def _step() -> Iterator[None]:
    """Take the secrets, and end as a command does: an error is a message and an exit code."""
    try:
        _load_secrets()
        with messages(quiet=False):
            yield
    except (SeqrecError, OSError) as error:
        sys.exit(fail(error))


def _load_secrets() -> None:
    """Set the variables with the data's keys and the store's."""
    # The data's Secret is mounted, because KFP makes variables only of keys that it is told.
    for path in _DATA_SECRET.glob("*"):
        if path.name == ".pyiceberg.yaml":
            os.environ["PYICEBERG_HOME"] = str(_DATA_SECRET)
        elif not path.name.startswith("."):
            # A key that was made from a file often ends in a line break.
            os.environ[path.name] = path.read_text(encoding="utf-8").removesuffix("\n")
    # The store's come under other names, because KFP's launcher starts in the same environment,
    # and would use them for its own uploads.
    for name, value in dict(os.environ).items():
        if name.startswith("SEQREC_AWS_"):
            os.environ[name.removeprefix("SEQREC_")] = value


def _retried(stage: Callable[_P, _T]) -> Callable[_P, _T]:
    """Repeat a stage after a failure that may pass, since KFP 2.17 retries only a lost pod."""

    @wraps(stage)
    def retried(*arguments: _P.args, **keywords: _P.kwargs) -> _T:
        for pause in _RETRY_PAUSES_SECONDS:
            try:
                return stage(*arguments, **keywords)
            except (InputError, Damaged, Diverged, FinalFailure, Stopped):
                raise
            except (SeqrecError, OSError) as error:
                log.warning("%s Trying again in %d s.", error, pause)
                time.sleep(pause)
        return stage(*arguments, **keywords)

    return retried


@_step()
@_retried
def ingest(**parameters: str) -> tuple[str, str, str, str, str, str]:
    """Check every parameter, so that a mistake does not wait for the train step, and ingest.

    Returns the run id, the pinned image, the placement, and the train pod's CPUs, memory and GPUs.
    """
    refuse_passwords(parameters)
    store = parameters["store"]
    placement = Placement.of(parameters)
    resources = Resources(ray=placement.ray or None)
    actions = PostRunActions.of_parameters(parameters)
    if _POD in os.environ:
        require_shared(store)
        require_published(actions.publication)
    settings = read_pairs(parameters["settings"], "settings")
    _require_scratch(placement.scratch, "scratch")
    if placement.launcher != "inline":
        require_shared(store)
        placement = Placement.of(parameters | {"launcher": _chosen(placement.launcher)})
    if _POD in os.environ:
        placement.image = _pinned(placement.image)
    recipe, data, name = (parameters[key] or None for key in ("recipe", "data", "name"))
    run_id = parameters["run_id"] or parameters["pipeline_run_id"]
    no_promote = read_switch(parameters["no_promote"], "no_promote")
    request = Request(recipe, data, store, name, run_id, settings, no_promote)
    if actions:
        actions.check(open_run(request, may_start=True), recipe)
    run_stages(request, resources, "ingest")
    # The train stage's own pod only watches, unless it is the worker.
    pod = ("500m", "1Gi", "0")
    if placement.launcher == "inline":
        pod = (placement.worker_cpus, placement.worker_memory, str(placement.worker_gpus))
    return run_id, placement.image, placement.model_dump_json(), *pod


@_step()
@_retried
def preprocess(store: str, run_id: str, placement: str) -> None:
    place = Placement.model_validate_json(placement)
    _require_scratch(place.scratch, "scratch")
    run_stages(Request(store=store, run_id=run_id), Resources(ray=place.ray or None), "preprocess")


@_step()
@_retried
def train(store: str, run_id: str, placement: str) -> None:
    request = Request(store=store, run_id=run_id)
    place = Placement.model_validate_json(placement)
    if place.launcher == "inline":
        _require_scratch(place.worker_scratch, "worker_scratch")
        port = METRICS_PORT if _POD in os.environ else None
        resources = Resources(place.processes, _device(place.worker_gpus), port)
        run_stages(request, resources, "train")
        return
    with signals.handled():
        run = open_run(request, may_start=False)
        with stage_log(run, "train", None), stage_status(run, "train", Resources().gateway):
            spec = train_stage.artifact_spec(run)
            if run.can_reuse(spec):
                run.reuse(spec)
            else:
                _train_in_job(run, store, place)


@_step()
@_retried
def evaluate(store: str, run_id: str, placement: str, metrics: Any, report: Any) -> None:
    request = Request(store=store, run_id=run_id)
    place = Placement.model_validate_json(placement)
    _require_scratch(place.scratch, "scratch")
    resources = Resources(device=_device(place.gpus), ray=place.ray or None)
    result = run_stages(request, resources, "evaluate")
    for group, values in _without_nulls(result["metrics"] | result["baselines"]).items():
        for name, value in values.items():
            metrics.log_metric(f"{group} {name}", value)
    page = open_run(request, may_start=False).artifact("evaluate").folder / REPORT
    shutil.copyfile(page, report.path)
    log.info("evaluate: %s %s", result["verdict"]["headline"], result["verdict"]["detail"])


@_step()
@_retried
def register(store: str, run_id: str, model: Any, **parameters: str) -> None:
    request = Request(store=store, run_id=run_id)
    actions = PostRunActions.of_parameters(parameters)
    result = run_stages(request, Resources(ray=parameters.get("ray") or None), "register", actions)
    storage = open_storage(store)
    reference = f"{result['model']}@{result['version']}"
    artifact = open_artifact(storage, Registry(storage).resolve(reference).version.model)
    # A copy, because KFP accepts an artifact only under its own root.
    shutil.copytree(artifact.folder, Path(model.path), dirs_exist_ok=True)
    outcome = {key: value for key, value in result.items() if key != "retention"}
    model.metadata.update(_without_nulls(outcome) | {"files": artifact.uri()})
    log.info("register: %s. %s", reference, result["reason"])


@_step()
def report(**parameters: str) -> None:
    """The exit handler. It fails when the run has, so that KFP cannot show a success."""
    store = parameters["store"]
    state = parameters["state"]
    run_id = parameters["run_id"] or parameters["pipeline_run_id"]
    name = parameters["name"] or default_name(parameters["recipe"], parameters["data"])
    gateway = Resources().gateway
    try:
        summary = _close_run(store, run_id, state)
    except SeqrecError:
        if gateway:
            Gateway(gateway, name).run_ended(succeeded=False)
        raise
    print(json.dumps(summary))
    if summary["state"] != "finished":
        raise SeqrecError(
            f"The run failed in {summary['stage']}. {summary['cause']} To go on from there, "
            f"submit again with run_id={run_id}."
        )


def _close_run(store: str, run_id: str, state: str) -> Json:
    """Record how the run ended, which KFP's `state` tells if no step could, and describe it."""
    if _POD in os.environ:
        # A launcher that was killed outright could not do this.
        for job_type in JOB_TYPES.values():
            with suppress(SeqrecError):
                job_type(Cluster(), store, run_id).delete()
    storage = open_storage(store)
    gateway = Resources().gateway
    record = RunRecord.read(storage, run_key(run_id))
    if record is None:
        raise SeqrecError("The run failed before it began. The ingest step's log has the cause.")
    run = describe_run(storage, run_id)
    if run["state"] in ("running", "dead", "waiting"):
        stage = next(s for s in STAGES if s not in record.stages)
        record_failure(
            storage, run_id, stage, SeqrecError(f"It ended without a word. KFP says {state}.")
        )
        if gateway:
            Gateway(gateway, record.name).stage_died(stage)
        run = describe_run(storage, run_id)
    # Of a step that was cancelled or killed, KFP says RUNNING. SUCCEEDED is kfp.local's word.
    if run["state"] == "finished" and state not in ("COMPLETE", "SUCCEEDED"):
        cause = "Its version is registered, but publishing or the retention failed: see that log."
        run |= {"state": "failed", "cause": cause}
    push_run(storage, record.name, gateway, succeeded=run["state"] == "finished")
    keys = "run_id model state stage cause version promoted reason metrics"
    return {key: run[key] for key in keys.split()}


@dataclass(frozen=True)
class _TrainProgress:
    """What the store says of the workers' progress, for the supervisor of their job."""

    run: Run

    def committed(self) -> bool:
        self.run.refresh()
        return self.run.finished("train")

    def failure(self) -> SeqrecError | None:
        attempt = read_status(self.run.storage, self.run.id).stages.get("train")
        return error_of(attempt.error, attempt.cause) if attempt and attempt.cause else None


def _train_in_job(run: Run, store: str, placement: Placement) -> None:
    cluster = Cluster()
    job = JOB_TYPES[placement.launcher](cluster, store, run.id)
    # Deleting a run calls no exit handler, so the job has to go with the run's own objects.
    owners = owners_for(cluster, os.environ[_POD]) if _POD in os.environ else []
    try:
        supervise(job, placement, owners, _TrainProgress(run))
    except SeqrecError as error:
        # The workers' own attempt has taken the place of the launcher's.
        with suppress(SeqrecError):
            record_failure(run.storage, run.id, "train", error)
        raise


def _pinned(image: str) -> str:
    """The image by its digest, so that a tag that moves cannot change the code within a run."""
    try:
        pinned = pinned_image(Cluster(), os.environ[_POD], image)
    except SeqrecError as error:
        log.warning("The image's digest cannot be read. %s", error)
        return image
    log.info("ingest: the other stages use the image %s", pinned)
    return pinned


def _chosen(launcher: str) -> str:
    try:
        chosen = choose_launcher(Cluster(), launcher)
    except NoCluster as error:
        raise InputError(f"{error} Outside a cluster, use launcher=inline.") from None
    log.info("ingest: training will use launcher=%s, on %s", chosen, JOB_TYPES[chosen].controller)
    return chosen


def _without_nulls(value: Any) -> Any:
    """JSON for an artifact's metadata, in which a null would fail the step."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value


def _require_scratch(wanted: str, parameter: str) -> None:
    """KFP cannot request disk for a step, so the step makes sure of it before it begins."""
    if _POD in os.environ:
        with local_scratch() as folder:
            free = shutil.disk_usage(folder).free
        if free < amount(wanted):
            raise FinalFailure(
                f"This node has {free / 2**30:.1f}Gi of free disk, and {parameter} asks for "
                f"{wanted}. Free some, or ask for less."
            )


def _device(gpus: int) -> str:
    return "cuda" if gpus else "cpu"
