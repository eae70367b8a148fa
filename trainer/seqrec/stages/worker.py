"""What each worker of `--workers` runs."""

from seqrec.contracts import Json
from seqrec.engine import signals
from seqrec.launch.local import work_for_launcher
from seqrec.stages.chain import SHARED_STAGES
from seqrec.stages.resources import Resources
from seqrec.stages.run import Request, open_run
from seqrec.stages.watch import logged
from seqrec.telemetry.console import messages


def work(errand: Json) -> Json:
    resources, stage = Resources(**errand["resources"]), errand["stage"]
    with messages(errand["quiet"]), signals.handled():
        run = open_run(Request(**errand["request"]), may_start=False)
        with (
            resources.team(run.recipe.train.timeout_seconds) as team,
            logged(run, stage, team.rank),
        ):
            return SHARED_STAGES[stage].perform(run, team, resources)


if __name__ == "__main__":
    work_for_launcher(work)
