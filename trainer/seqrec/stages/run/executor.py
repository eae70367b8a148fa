"""How a stage cuts its work into partitions, and how their progress shows."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from seqrec.partitions.executor import current_executor, executing
from seqrec.stages.run.resources import Resources
from seqrec.stages.run.state import Run
from seqrec.telemetry.partitions import PartitionProgress
from seqrec.telemetry.pushgateway import Gateway


@contextmanager
def stage_executor(
    run: Run, stage: str, resources: Resources, is_leader: bool = True
) -> Iterator[None]:
    """In this block, work is cut as the flags say, and spills into the store's scratch."""
    gateway = None
    if is_leader and resources.gateway and not run.record.backtest:
        gateway = Gateway(resources.gateway, run.record.name)
    executor = current_executor()
    executor = replace(
        executor,
        fewest_partitions=resources.partitions or executor.fewest_partitions,
        scratch=run.storage.scratch,
        on_progress=PartitionProgress(stage, bool(resources.ray or resources.partitions), gateway),
    )
    with executing(executor):
        yield
