"""What each worker of `--workers` runs."""

from seqrec.contracts import Json
from seqrec.engine.distributed import signals
from seqrec.launch.local import work_for_launcher
from seqrec.stages.run.context import Request, open_run
from seqrec.stages.run.executor import stage_executor
from seqrec.stages.run.monitoring import stage_log
from seqrec.stages.run.resources import Resources
from seqrec.stages.runner import PARALLEL_STAGES
from seqrec.telemetry.console import messages


def work(job_spec: Json) -> Json:
    resources = Resources(**job_spec["resources"])
    stage = job_spec["stage"]
    with messages(job_spec["quiet"]), signals.handled():
        run = open_run(Request(**job_spec["request"]), may_start=False)
        with (
            resources.group(run.recipe.train.timeout_seconds) as group,
            stage_log(run, stage, group.rank),
            stage_executor(run, stage, resources, group.is_leader),
        ):
            return PARALLEL_STAGES[stage].perform(run, group, resources)


if __name__ == "__main__":
    work_for_launcher(work)
