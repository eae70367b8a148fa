"""The workers of a stage, and their collectives: all-reduce, all-gather, broadcast and gather.

Nothing is pickled. A collective that fails or times out raises `WorkerLost`.
"""

import io
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sized
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any

import polars as pl
import torch
import torch.distributed as dist
from torch import Tensor

from seqrec.errors import WorkerLost

log = logging.getLogger(__name__)

_HEARTBEAT_SECONDS = 0.5


def under_torchrun() -> bool:
    return "TORCHELASTIC_RUN_ID" in os.environ


def torchrun_number(name: str, default: int = 0) -> int:
    """One of the environment variables that torchrun sets, such as RANK."""
    return int(os.environ[name]) if under_torchrun() else default


@dataclass(frozen=True)
class WorkerGroup:
    """One worker's handle on a group of processes. The default is this process alone.

    Every worker has to make the same calls in the same order.
    """

    rank: int = 0
    size: int = 1
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    timeout: float = 0.0
    process_group: dist.ProcessGroup | None = None
    """None is all workers. Another can only `all_reduce`, `all_gather` and `all_to_all`."""

    @property
    def is_leader(self) -> bool:
        """Rank 0 is the leader: it makes the decisions, and writes all but shards."""
        return self.rank == 0

    def subgroups(self, width: int) -> tuple["WorkerGroup", "WorkerGroup"]:
        """This worker's column and its row, with the ranks laid out in rows of this width."""
        if width == 1:
            return self, replace(self, rank=0, size=1)
        ranks = torch.arange(self.size).view(-1, width)
        groups = []
        for lines in (ranks.T, ranks):
            with self.detect_lost_workers():
                group, _ = dist.new_subgroups_by_enumeration(
                    lines.tolist(), timedelta(seconds=self.timeout)
                )
            groups.append(replace(self, rank=group.rank(), size=group.size(), process_group=group))
        return groups[0], groups[1]

    def duplicate(self) -> "WorkerGroup":
        """The same workers in a new group, whose collectives may overlap with this one's."""
        timeout = timedelta(seconds=self.timeout) if self.timeout else None
        with self.detect_lost_workers():
            return replace(self, process_group=dist.new_group(timeout=timeout))

    @contextmanager
    def detect_lost_workers(self) -> Iterator[None]:
        """Raise `WorkerLost` for a failed collective that torch itself makes inside the block."""
        try:
            yield
        except RuntimeError as error:
            if isinstance(error, dist.DistError) or "gloo" in str(error).lower():
                raise _worker_lost(error, self.timeout) from None
            raise

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum the tensor over all workers, in place."""
        self._collective(lambda: dist.all_reduce(tensor, group=self.process_group))

    def all_reduce_scalars(self, values: Mapping[str, Tensor | float]) -> dict[str, float]:
        """Each named number's sum over all workers, in float64 and in one call."""
        tensor = torch.tensor([float(value) for value in values.values()], dtype=torch.float64)
        self.all_reduce(tensor)
        return dict(zip(values, tensor.tolist(), strict=True))

    def all_gather(self, own: Tensor) -> list[Tensor]:
        """Everyone's tensor, on every worker. They may differ in length."""
        lengths = self._lengths(own)
        buffers = [own.new_empty(max(1, *lengths), *own.shape[1:]) for _ in lengths]
        buffers[self.rank][: len(own)] = own
        self._collective(lambda: dist.all_gather(buffers, buffers[self.rank], self.process_group))
        return [buffer[:length] for buffer, length in zip(buffers, lengths, strict=True)]

    def all_to_all(self, pieces: list[Tensor]) -> list[Tensor]:
        """Send each worker its piece, and return the piece that each has sent."""
        if self.size == 1:
            return pieces
        sent = [len(piece) for piece in pieces]
        coming = [int(each[self.rank]) for each in self.all_gather(torch.tensor(sent))]
        own = torch.cat(pieces)
        received = own.new_empty(sum(coming), *own.shape[1:])
        self._collective(
            lambda: dist.all_to_all_single(received, own, coming, sent, self.process_group)
        )
        return list(received.split(coming))

    def broadcast_bytes(self, data: bytes) -> bytes:
        """The leader's bytes, on every worker."""
        if self.size == 1:
            return data
        tensor = _as_tensor(data if self.is_leader else b"", self._lengths(data)[0])
        self._collective(lambda: dist.broadcast(tensor, 0))
        return tensor.numpy().tobytes()

    def broadcast_json(self, value: Any) -> Any:
        """The leader's JSON value, on every worker."""
        return json.loads(self.broadcast_bytes(json.dumps(value).encode()))

    def run_on_leader(self, work: Callable[[], Any]) -> Any:
        """The leader does the work, for as long as it takes, and all get its JSON result."""
        with self.keep_alive():
            result = work() if self.is_leader else None
        return self.broadcast_json(result)

    def gather(self, rows: pl.DataFrame | None) -> pl.DataFrame | None:
        """On the leader, everyone's rows in the order of their ranks. None elsewhere."""
        if self.size == 1:
            return rows
        data = b"" if rows is None else rows.write_ipc(None).getvalue()
        lengths = self._lengths(data)
        own = _as_tensor(data, max(1, *lengths))
        buffers = [torch.empty_like(own) for _ in lengths] if self.is_leader else []
        self._collective(lambda: dist.gather(own, buffers or None))
        frames = [
            pl.read_ipc(io.BytesIO(buffer[:length].numpy().tobytes()))
            for buffer, length in zip(buffers, lengths, strict=False)
            if length
        ]
        return pl.concat(frames) if frames else None

    @contextmanager
    def keep_alive(self) -> Iterator[None]:
        """Let a block without collectives outlast the timeout.

        A thread on each worker sends heartbeats until all have left the block, or one has failed.
        """
        if self.size == 1:
            yield
            return
        own = {"working": 1.0, "failed": 0.0}
        ended = threading.Event()
        lost: list[WorkerLost] = []

        def heartbeat() -> None:
            try:
                everyone = self.all_reduce_scalars(own)
                while everyone["working"] and not everyone["failed"]:
                    ended.wait(_HEARTBEAT_SECONDS)
                    everyone = self.all_reduce_scalars(own)
                if everyone["failed"]:
                    lost.append(WorkerLost("Another worker has failed. Its log has the cause."))
            except WorkerLost as error:
                lost.append(error)

        thread = threading.Thread(target=heartbeat, daemon=True)
        thread.start()
        try:
            yield
        except BaseException:
            own["failed"] = 1.0
            raise
        finally:
            own["working"] = 0.0
            ended.set()
            thread.join()
        if lost:
            raise lost[0]

    def _lengths(self, data: Sized) -> list[int]:
        lengths = torch.zeros(self.size, dtype=torch.int64)
        lengths[self.rank] = len(data)
        self.all_reduce(lengths)
        return lengths.tolist()

    def _collective(self, call: Callable[[], object]) -> None:
        if self.size == 1:
            return
        try:
            call()
        except RuntimeError as error:
            raise _worker_lost(error, self.timeout) from None


@contextmanager
def join_workers(device: torch.device, timeout: float) -> Iterator[WorkerGroup]:
    """The group that torchrun has started, or else this process alone."""
    group = WorkerGroup(torchrun_number("RANK"), torchrun_number("WORLD_SIZE", 1), device, timeout)
    shares_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if torchrun_number("TORCHELASTIC_MAX_RESTARTS") and shares_store:
        log.warning(
            "Set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1 for torchrun. Without it, workers often "
            "fail to meet again after a restart."
        )
    if group.size == 1:
        yield group
        return
    # Gradients travel by NCCL when they are on GPUs. All else is on the CPU, and goes by Gloo.
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    group._collective(lambda: dist.init_process_group(backend, timeout=timedelta(seconds=timeout)))
    try:
        yield group
    finally:
        dist.destroy_process_group()


def _as_tensor(data: bytes, length: int) -> Tensor:
    tensor = torch.zeros(length, dtype=torch.uint8)
    tensor.numpy()[: len(data)] = memoryview(data)
    return tensor


def _worker_lost(error: RuntimeError, timeout: float) -> WorkerLost:
    if "timed out" in str(error).lower():
        return WorkerLost(f"A worker has not answered for {timeout:g} s (train.timeout_seconds).")
    return WorkerLost(f"Contact with another worker was lost: {str(error).splitlines()[0]}")
