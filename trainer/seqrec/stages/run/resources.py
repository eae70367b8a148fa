"""A run's workers, devices and monitoring endpoints."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from seqrec.engine.distributed import hardware
from seqrec.engine.distributed.group import WorkerGroup, join_workers, torchrun_number
from seqrec.errors import InputError
from seqrec.partitions.address import check_address

_MOST_PARTITIONS = 10_000


@dataclass(frozen=True)
class Resources:
    """The flags that say where a run works and who watches it. None changes its result."""

    workers: int | None = None
    device: str = "auto"
    metrics_port: int | None = None
    pushgateway: str | None = None
    profile: bool = False
    ray: str | None = None
    """The address of the Ray cluster that does the work on data."""
    partitions: int | None = None
    """The fewest partitions to cut that work into."""

    def __post_init__(self) -> None:
        if self.metrics_port is not None and self.metrics_port not in range(65536):
            raise InputError(f"--metrics-port cannot be {self.metrics_port!r}. Give 0 to 65535.")
        if self.partitions is not None and self.partitions not in range(1, _MOST_PARTITIONS + 1):
            raise InputError(
                f"--partitions cannot be {self.partitions!r}. Give 1 to {_MOST_PARTITIONS:,}."
            )
        if self.ray is not None:
            check_address(self.ray)

    @property
    def gateway(self) -> str | None:
        return self.pushgateway or os.environ.get("SEQREC_PUSHGATEWAY")

    def workers_to_launch(self) -> int:
        """How many processes to start: 0 if this one is the only worker, or one of torchrun's."""
        started = torchrun_number("LOCAL_WORLD_SIZE")
        if started and self.workers not in (None, started):
            raise InputError(
                f"--workers is {self.workers}, but torchrun has started {started} on this node. "
                "Leave --workers out."
            )
        workers = hardware.count_workers(started or self.workers, hardware.choose_gpus(self.device))
        return 0 if started or workers == 1 else workers

    @contextmanager
    def group(self, timeout: float) -> Iterator[WorkerGroup]:
        """Open this process's device, and join the other workers."""
        gpus = hardware.choose_gpus(self.device)
        local_workers = torchrun_number("LOCAL_WORLD_SIZE", 1)
        device = hardware.open_device(gpus, torchrun_number("LOCAL_RANK"))
        with (
            hardware.threads(hardware.threads_for_each(local_workers)),
            join_workers(device, timeout) as group,
        ):
            yield group
