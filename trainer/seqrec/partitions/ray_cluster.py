"""Running partitions as Ray tasks, on a cluster that is already up.

Ray places the tasks, and runs those of a lost node again. This process sends each its input and
takes its result, so the nodes need seqrec and nothing else.
"""

import logging
import os
import signal
import socket
import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, replace
from typing import Any

from seqrec.errors import SeqrecError
from seqrec.partitions import ray_worker
from seqrec.partitions.address import check_address, host_and_port
from seqrec.partitions.executor import P, R, current_executor, executing
from seqrec.partitions.ray_worker import Pickled
from seqrec.store.artifacts import source_hash

log = logging.getLogger(__name__)

_CONNECT_SECONDS = 10
_CONNECT_ATTEMPTS = 4
_CLEANING_SECONDS = 30
_LOOK_SECONDS = 10
# An autoscaler may need this long to replace the last node.
_MOST_MINUTES_WITHOUT_CPUS = 20
_RETRIES = 5
# For each CPU. Results wait for their turn, so that a slow partition holds up no other.
_MOST_RUNNING = 2
_MOST_HELD = 8
# Ray would otherwise report its use, and find this machine's address by way of a public one.
_NO_CALLS_OUT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


@dataclass(frozen=True)
class _Task:
    partition: Any
    """The reference to its input, which Ray needs to run it again."""
    reference: Any
    result: Future[Pickled]


class RayCluster:
    """A connection to a Ray cluster. It is an `executor.Cluster`."""

    def __init__(self, ray: Any) -> None:
        self._ray = ray
        self._session = uuid.uuid4().hex
        self._run = ray.remote(num_cpus=1, max_retries=_RETRIES)(ray_worker.run_partition)

    def cpus(self) -> int:
        return int(self._ray.cluster_resources().get("CPU", 0))

    def nodes(self) -> list[str]:
        """The ids of the living nodes that can run a partition."""
        nodes = self._ray.nodes()
        return [node["NodeID"] for node in nodes if node["Alive"] and node["Resources"].get("CPU")]

    def map(self, function: Callable[[P], R], partitions: Iterable[P]) -> Iterator[R]:
        job = ray_worker.Job(uuid.uuid4().hex, self._session, source_hash())
        shared = self._ray.put(Pickled.of(function))
        waiting = iter(partitions)
        tasks: deque[_Task] = deque()
        try:
            while True:
                cpus = max(1, self.cpus())
                while _has_room(tasks, cpus) and (following := _next(waiting)):
                    partition = self._ray.put(following)
                    # In a list, so that a process fetches the function only if it has not yet.
                    reference = self._run.remote(job, [shared], partition)
                    tasks.append(_Task(partition, reference, reference.future()))
                if not tasks:
                    return
                if tasks[0].result.done():
                    yield self._result(tasks.popleft())
                else:
                    self._wait_for_any(tasks)
        finally:
            for task in tasks:
                with suppress(Exception):
                    self._ray.cancel(task.reference)

    def clean_nodes(self) -> None:
        """Delete this connection's files from the nodes, and any that a killed process left."""
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        clean = self._ray.remote(num_cpus=0, max_retries=0)(ray_worker.clean)
        places = [NodeAffinitySchedulingStrategy(node, soft=False) for node in self.nodes()]
        tasks = [clean.options(scheduling_strategy=each).remote(self._session) for each in places]
        wait([task.future() for task in tasks], _CLEANING_SECONDS)

    def _wait_for_any(self, tasks: deque[_Task]) -> None:
        # The first may have ended since it was looked at.
        running = [tasks[0].result, *(task.result for task in tasks if not task.result.done())]
        had_cpus_at = time.monotonic()
        while not wait(running, _LOOK_SECONDS, FIRST_COMPLETED).done:
            if self.cpus():
                had_cpus_at = time.monotonic()
            elif time.monotonic() - had_cpus_at > 60 * _MOST_MINUTES_WITHOUT_CPUS:
                raise SeqrecError(
                    f"The Ray cluster has had no CPU for {_MOST_MINUTES_WITHOUT_CPUS} minutes. "
                    "Start a worker node, and run again."
                )
            else:
                log.info("Waiting for the Ray cluster to get a node with a CPU.")

    def _result(self, task: _Task) -> Any:
        if error := task.result.exception():
            cause = str(getattr(error, "cause", error)).strip().partition("\n")[0]
            raise SeqrecError(
                f"Ray could not run a partition ({type(error).__name__}): {cause} Every node needs "
                "this version of seqrec, and about 2 GB of memory for each CPU."
            )
        result = task.result.result().load()
        if isinstance(result, ray_worker.Failure):
            raise result.error
        return result


def _has_room(tasks: deque[_Task], cpus: int) -> bool:
    running = sum(not task.result.done() for task in tasks)
    return running < _MOST_RUNNING * cpus and len(tasks) < _MOST_HELD * cpus


def _next(partitions: Iterator[Any]) -> Pickled | None:
    return next(map(Pickled.of, partitions), None)


@contextmanager
def on_ray(address: str | None) -> Iterator[None]:
    """Run this block's partitions on the cluster at an address, if one is given.

    Meanwhile `sys.stdout` is standard error, since Ray prints there when it loses a node.
    """
    if address is None:
        yield
        return
    executor = current_executor()
    with redirect_stdout(sys.stderr), _connection(address) as cluster:
        cpus = cluster.cpus()
        log.info("Ray at %s: %d node(s) with %d CPU(s)", address, len(cluster.nodes()), cpus)
        fewest = executor.fewest_partitions or cpus
        with executing(replace(executor, cluster=cluster, fewest_partitions=fewest)):
            yield


@contextmanager
def _connection(address: str) -> Iterator[RayCluster]:
    """A program that has itself connected to Ray keeps its connection."""
    check_address(address)
    for name, value in _NO_CALLS_OUT.items():
        os.environ.setdefault(name, value)
    import ray

    is_ours = not ray.is_initialized()
    if is_ours:
        _require_listener(address)
        _init(ray, address)
    cluster = RayCluster(ray)
    try:
        yield cluster
    finally:
        # A cluster that is gone must not hide the error that says so.
        with suppress(Exception):
            cluster.clean_nodes()
        if is_ours:
            ray.shutdown()


def _require_listener(address: str) -> None:
    """Ray itself would go on trying for many minutes."""
    if place := host_and_port(address):
        try:
            socket.create_connection(place, _CONNECT_SECONDS).close()
        except OSError as error:
            raise SeqrecError(f"No Ray cluster answers at {address}: {error}.") from None


def _init(ray: Any, address: str) -> None:
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        _connect(ray, address)
    except Exception as error:
        cause = str(error).strip().rstrip(".")
        message = f"The Ray cluster at {address} cannot be used: {cause}."
        if not address.startswith("ray://"):
            message += " On a machine that is none of its nodes, name it like ray://HOST:10001."
        raise SeqrecError(message) from None
    finally:
        # Ray's own handler would end the process without a word. Only the main thread has one.
        with suppress(ValueError, TypeError):
            signal.signal(signal.SIGTERM, on_sigterm)


def _connect(ray: Any, address: str) -> None:
    """The head forks a server for each client, which now and then dies (Ray's issue 63202)."""
    for attempt in range(1, _CONNECT_ATTEMPTS + 1):
        try:
            # A worker's output would not be cleared of users' ids.
            ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            return
        except ConnectionAbortedError:
            if attempt == _CONNECT_ATTEMPTS:
                raise
            log.warning("Ray's head could not start a server for this client. Connecting again.")
