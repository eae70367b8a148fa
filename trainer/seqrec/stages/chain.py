"""The five stages in a row, or one of them alone."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

from seqrec.contracts import Json
from seqrec.engine import signals
from seqrec.engine.team import Team, under_torchrun
from seqrec.errors import InputError
from seqrec.launch.local import launch
from seqrec.launch.orphans import stop_when_orphaned
from seqrec.serving.publishing import Publication
from seqrec.stages import evaluate, train
from seqrec.stages.afterwards import Afterwards
from seqrec.stages.ingest import ingest
from seqrec.stages.news import push_model, push_run
from seqrec.stages.preprocess import preprocess
from seqrec.stages.profiling import write_profile
from seqrec.stages.register import register
from seqrec.stages.resources import Resources
from seqrec.stages.run import Job, Request, Run, open_run
from seqrec.stages.watch import explained, logged, reported
from seqrec.store.checkpoints import read_index
from seqrec.telemetry.console import is_quiet, messages

log = logging.getLogger(__name__)

Location = str | os.PathLike[str]


@dataclass(frozen=True)
class SharedStage:
    """A stage in which every worker takes part."""

    job: Callable[[Run], Job]
    perform: Callable[[Run, Team, Resources], Json]


STAGES = ("ingest", "preprocess", "train", "evaluate", "register")
SHARED_STAGES = {
    "train": SharedStage(train.job, train.train),
    "evaluate": SharedStage(evaluate.job, evaluate.evaluate),
}
_LEADERS_STAGES: dict[str, Callable[[Run], Json]] = {
    "ingest": lambda run: ingest(run).summary | {"files": run.record.files},
    "preprocess": lambda run: {"split": preprocess(run).summary},
    "register": register,
}


def run(
    recipe: Location | None = None,
    data: Location | None = None,
    *,
    store: Location | None = None,
    name: str | None = None,
    run_id: str | None = None,
    settings: Mapping[str, Any] | None = None,
    no_promote: bool = False,
    publish: Location | None = None,
    publish_options: Mapping[str, Any] | None = None,
    keep: int | None = None,
    workers: int | None = None,
    device: str = "auto",
    metrics_port: int | None = None,
    pushgateway: str | None = None,
    quiet: bool = False,
    profile: bool = False,
) -> dict[str, Any]:
    """Ingest, preprocess, train, evaluate and register, and return what `seqrec run --json` prints.

    The arguments are that command's flags. `settings` maps keys like `train.epochs` to values.
    """
    recipe, data = (None if place is None else os.fspath(place) for place in (recipe, data))
    request = Request(recipe, data, store, name, run_id, settings or {}, no_promote)
    afterwards = Afterwards(Publication.of(os.fspath(publish or ""), publish_options or {}), keep)
    resources = Resources(workers, str(device), metrics_port, pushgateway, profile)
    with messages(quiet):
        return run_stages(request, resources, afterwards=afterwards)


def run_stages(
    request: Request,
    resources: Resources,
    only: str | None = None,
    afterwards: Afterwards | None = None,
) -> Json:
    """Each stage adds its own keys to the result."""
    if only not in (None, "register") and afterwards not in (None, Afterwards()):
        raise InputError("--publish and --keep are for `seqrec run` and `seqrec register`.")
    if under_torchrun():
        if request.run_id is None:
            raise InputError("Under torchrun, give a --run-id, so that all workers share one run.")
        stop_when_orphaned()
    with signals.handled(), ExitStack() as stack:
        run = open_run(request, may_start=only in (None, "ingest"))
        stack.enter_context(explained(run))
        team, workers = Team(), 0
        if only not in _LEADERS_STAGES or under_torchrun():
            workers = resources.workers_to_launch()
            if not workers:
                team = stack.enter_context(resources.team(run.recipe.train.timeout_seconds))
        log.info("run %s", run.id)
        result: Json = {"run_id": run.id, "model": run.record.name}
        succeeded, seconds = False, {}
        try:
            for stage in STAGES if only is None else [only]:
                began = time.monotonic()
                result |= _run_stage(run, stage, team, workers, resources)
                seconds[stage] = time.monotonic() - began
            if resources.profile:
                result["profile"] = team.decide(lambda: write_profile(run, seconds))
            if afterwards:
                result |= team.decide(lambda: afterwards.perform(run))
            succeeded = True
        finally:
            if only is None and team.leads:
                push_run(run.storage, run.record.name, resources.gateway, succeeded)
        if only == "register" and team.leads:
            push_model(run.storage, run.record.name, resources.gateway)
        return result


def _run_stage(run: Run, stage: str, team: Team, workers: int, resources: Resources) -> Json:
    with ExitStack() as stack:
        # Each of these may have to wait for the store.
        with team.patience():
            run.refresh()
            launches = workers and stage in SHARED_STAGES
            launches = launches and not run.can_reuse(SHARED_STAGES[stage].job(run))
            stack.enter_context(logged(run, stage, None if launches else team.rank))
            stack.enter_context(
                reported(run, stage, resources.gateway) if team.leads else nullcontext()
            )
        if launches:
            return _launch(run, stage, workers, resources)
        if stage in SHARED_STAGES:
            return SHARED_STAGES[stage].perform(run, team, resources)
        return team.decide(lambda: _LEADERS_STAGES[stage](run))


def _launch(run: Run, stage: str, workers: int, resources: Resources) -> Json:
    def progress() -> list[int]:
        return [entry.update for entry in read_index(run.storage, run.id).checkpoints[-1:]]

    request = Request(store=run.storage.uri(), run_id=run.id, settings=run.recipe.spelled())
    errand = {
        "stage": stage,
        "request": asdict(request),
        "resources": asdict(resources) | {"pushgateway": None},
        "quiet": is_quiet(),
    }
    return launch("seqrec.stages.worker", errand, workers, progress)
