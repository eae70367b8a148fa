"""Running the five stages in a row, or one of them alone."""

import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from seqrec.contracts import Json
from seqrec.engine.distributed import signals
from seqrec.engine.distributed.group import WorkerGroup, under_torchrun
from seqrec.errors import InputError
from seqrec.launch.local import launch
from seqrec.launch.orphans import stop_when_orphaned
from seqrec.partitions.ray_cluster import on_ray
from seqrec.serving.publishing import Publication
from seqrec.settings import flatten
from seqrec.stages import evaluate, train
from seqrec.stages.ingest import ingest
from seqrec.stages.notebook import FrameInputs, RunResult, registered_report
from seqrec.stages.post_run import PostRunActions, after_register
from seqrec.stages.preprocess import preprocess
from seqrec.stages.register import register
from seqrec.stages.run.context import Request, open_run
from seqrec.stages.run.executor import stage_executor
from seqrec.stages.run.monitoring import (
    push_model,
    push_run,
    resume_advice,
    stage_log,
    stage_status,
)
from seqrec.stages.run.profiling import write_profile
from seqrec.stages.run.resources import Resources
from seqrec.stages.run.state import ArtifactSpec, Run
from seqrec.store.backends.storage import open_storage
from seqrec.store.checkpoints import read_index
from seqrec.store.locations import PathOrUri
from seqrec.tables.frames import Frame, is_frame
from seqrec.telemetry.console import is_quiet, messages

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ParallelStage:
    """A stage in which every worker takes part."""

    artifact_spec: Callable[[Run], ArtifactSpec]
    perform: Callable[[Run, WorkerGroup, Resources], Json]


STAGES = ("ingest", "preprocess", "train", "evaluate", "register")
PARALLEL_STAGES = {
    "train": ParallelStage(train.artifact_spec, train.train),
    "evaluate": ParallelStage(evaluate.artifact_spec, evaluate.evaluate),
}
_LEADER_STAGES = {"ingest": ingest, "preprocess": preprocess, "register": register}
_RAY_STAGES = ("ingest", "preprocess", "evaluate")


def run(
    recipe: PathOrUri | None = None,
    data: PathOrUri | Frame | None = None,
    *,
    store: PathOrUri | None = None,
    name: str | None = None,
    run_id: str | None = None,
    settings: Mapping[str, Any] | None = None,
    no_promote: bool = False,
    publish: PathOrUri | None = None,
    publish_options: Mapping[str, Any] | None = None,
    keep: int | None = None,
    workers: int | None = None,
    device: str = "auto",
    ray: str | None = None,
    partitions: int | None = None,
    metrics_port: int | None = None,
    pushgateway: str | None = None,
    quiet: bool = False,
    profile: bool = False,
) -> dict[str, Any]:
    """Ingest, preprocess, train, evaluate and register, and return what `seqrec run --json` prints.

    The arguments are that command's flags. `settings` maps keys like `train.epochs` to values.
    A Polars or pandas frame or an Arrow table may stand for `data`, and for any table in `settings`
    or `publish_options`.
    """
    if is_frame(recipe):
        raise InputError("The recipe comes first, as in seqrec.run('hstu', frame).")
    resources = Resources(workers, str(device), metrics_port, pushgateway, profile, ray, partitions)
    storage = open_storage(store)
    with messages(quiet), FrameInputs(storage) as frames:
        publication = Publication.of(_text(publish), frames.options(publish_options or {}))
        actions = PostRunActions(publication, keep)
        values = frames.options(flatten(dict(settings or {})))
        request = Request(_text(recipe), frames.data(data), store, name, run_id, values, no_promote)
        output = run_stages(request, resources, actions=actions)
    return RunResult(output, registered_report(storage, output["model"], output["version"]))


def run_stages(
    request: Request,
    resources: Resources,
    only: str | None = None,
    actions: PostRunActions | None = None,
) -> Json:
    """Perform all the stages, or `only` one, and return the object that `--json` prints."""
    if actions and only not in (None, "register"):
        raise InputError("--publish and --keep are for `seqrec run` and `seqrec register`.")
    if under_torchrun():
        if request.run_id is None:
            raise InputError("Under torchrun, give a --run-id, so that all workers share one run.")
        stop_when_orphaned()
    stages = STAGES if only is None else [only]
    with signals.handled():
        run = open_run(request, may_start="ingest" in stages)
        if run.record.backtest:
            raise InputError(f"The run '{run.id}' belongs to a backtest. Give another --run-id.")
        with resume_advice(run), open_runner(run, stages, resources) as runner:
            succeeded = False
            try:
                if actions:
                    runner.group.run_on_leader(lambda: actions.check(run, request.recipe))
                output = runner.perform()
                if "register" in stages:
                    output |= runner.group.run_on_leader(lambda: runner.after_register(actions))
                succeeded = True
            finally:
                if only is None and runner.group.is_leader:
                    push_run(run.storage, run.record.name, resources.gateway, succeeded)
            if only == "register" and runner.group.is_leader:
                push_model(run.storage, run.record.name, resources.gateway)
            return output


@dataclass(frozen=True)
class StageRunner:
    """Some of a run's stages, each performed in this process or in workers that it launches."""

    run: Run
    stages: Sequence[str]
    resources: Resources
    group: WorkerGroup
    workers_to_launch: int

    def perform(self) -> Json:
        """Perform them in order. Each adds its own keys to the output."""
        run = self.run
        log.info("run %s", run.id)
        output: Json = {"run_id": run.id, "model": run.record.name}
        seconds = {}
        for stage in self.stages:
            began = time.monotonic()
            output |= self._perform(stage)
            seconds[stage] = time.monotonic() - began
        if self.resources.profile:
            output["profile"] = self.group.run_on_leader(lambda: write_profile(run, seconds))
        return output

    def after_register(self, actions: PostRunActions | None) -> Json:
        resources = self.resources
        address = resources.ray if actions and actions.publication else None
        with stage_executor(self.run, "register", resources), on_ray(address):
            return after_register(self.run, actions)

    def _perform(self, stage: str) -> Json:
        run = self.run
        group = self.group
        parallel = None if _is_on_ray(stage, self.resources) else PARALLEL_STAGES.get(stage)
        with ExitStack() as stack:
            # Each of these may have to wait for the store.
            with group.keep_alive():
                run.refresh()
                launches = (
                    self.workers_to_launch
                    and parallel
                    and not run.can_reuse(parallel.artifact_spec(run))
                )
                stack.enter_context(stage_log(run, stage, None if launches else group.rank))
                if group.is_leader:
                    # A backtest is no night, and must not set off or silence an alert.
                    gateway = None if run.record.backtest else self.resources.gateway
                    stack.enter_context(stage_status(run, stage, gateway))
            if launches:
                return self._launch(stage)
            if parallel:
                with stage_executor(run, stage, self.resources, group.is_leader):
                    return parallel.perform(run, group, self.resources)
            return group.run_on_leader(lambda: self._perform_alone(stage))

    def _perform_alone(self, stage: str) -> Json:
        run = self.run
        resources = self.resources
        address = resources.ray if _is_on_ray(stage, resources) else None
        with stage_executor(run, stage, resources), on_ray(address):
            if stage in PARALLEL_STAGES:
                return PARALLEL_STAGES[stage].perform(run, WorkerGroup(), resources)
            return _LEADER_STAGES[stage](run)

    def _launch(self, stage: str) -> Json:
        run = self.run

        def progress() -> list[int]:
            return [entry.update for entry in read_index(run.storage, run.id).checkpoints[-1:]]

        request = Request(store=run.storage.uri(), run_id=run.id, settings=run.recipe.spelled())
        job_spec = {
            "stage": stage,
            "request": asdict(request),
            "resources": asdict(self.resources) | {"pushgateway": None},
            "quiet": is_quiet(),
        }
        return launch("seqrec.stages.worker", job_spec, self.workers_to_launch, progress)


@contextmanager
def open_runner(run: Run, stages: Sequence[str], resources: Resources) -> Iterator[StageRunner]:
    """A runner for these stages. If this process is to be a worker, it joins the others."""
    on_workers = [s for s in stages if s in PARALLEL_STAGES and not _is_on_ray(s, resources)]
    needs_workers = under_torchrun() or bool(on_workers)
    to_launch = resources.workers_to_launch() if needs_workers else 0
    if needs_workers and not to_launch:
        with resources.group(run.recipe.train.timeout_seconds) as group:
            yield StageRunner(run, stages, resources, group, 0)
    else:
        yield StageRunner(run, stages, resources, WorkerGroup(), to_launch)


def _is_on_ray(stage: str, resources: Resources) -> bool:
    return resources.ray is not None and stage in _RAY_STAGES


def _text(location: PathOrUri | None) -> str | None:
    return None if location is None else os.fspath(location)
