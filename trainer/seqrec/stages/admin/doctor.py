"""`seqrec doctor`: whether each thing that a run needs is there, and how to mend it."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from seqrec.errors import InputError, SeqrecError
from seqrec.store.backends.storage import open_storage
from seqrec.store.locations import Location, locate
from seqrec.tables.columns import describe_columns
from seqrec.tables.connectors.snapshot import explained
from seqrec.tables.files.discovery import discover_files
from seqrec.tables.files.opening import is_table, open_snapshot
from seqrec.tables.streams import first_bytes

if TYPE_CHECKING:
    from seqrec.launch.kubernetes.cluster import Cluster

_NEEDS_EXTRA = "It needs seqrec's kubernetes extra."


class _Skip(Exception):
    """The reason why a check does not apply."""


@dataclass(frozen=True)
class Finding:
    """The outcome of one check."""

    check: str
    result: Literal["ok", "failed", "skipped"]
    detail: str


@dataclass(frozen=True)
class Doctor:
    """The checks, for one choice of store, data, device and cluster. Each returns a sentence."""

    store: str | None
    data: str | None
    device: str
    namespace: str | None
    service_account: str | None
    endpoint: str | None
    token: str | None

    def examine(self) -> list[Finding]:
        checks = {
            "store": self._store,
            "data": self._data,
            "devices": self._devices,
            "kernels": self._kernels,
            "crd": self._crd,
            "permissions": self._permissions,
            "kfp": self._kfp,
        }
        return [_finding(name, check) for name, check in checks.items()]

    def _store(self) -> str:
        storage = open_storage(self.store)
        prefix = f".scratch/doctor-{uuid.uuid4().hex}"
        key = f"{prefix}/probe"
        swaps = [
            storage.swap(key, *change) for change in ((None, b"1"), (b"1", b"2"), (None, b"3"))
        ]
        listed = storage.children(prefix)
        storage.delete(prefix)
        if swaps != [True, True, False] or listed != ["probe"]:
            raise SeqrecError(f"{storage.uri()} does not keep what is written. Use another store.")
        return f"{storage.uri()} can be read, written, listed and swapped."

    def _data(self) -> str:
        if self.data is None:
            raise _Skip("Name it with --data.")
        location = locate(self.data)
        if is_table(location):
            return _check_table(location)
        files = discover_files(self.data, open_storage(self.store).uri()).files
        with files[-1].reading() as path:
            if not first_bytes(path):
                raise SeqrecError(f"{files[-1]} is empty. Export it again, or leave it out.")
        return f"{len(files):,} file(s), and the last, {files[-1]}, can be read."

    def _devices(self) -> str:
        from seqrec.engine.distributed import hardware

        gpus = hardware.choose_gpus(self.device)
        devices = [hardware.open_device(gpus, rank) for rank in range(len(gpus) or 1)]
        return (
            f"{', '.join(map(str, devices))} in {hardware.native_precision(devices[0])}, with "
            f"{hardware.threads_for_each(len(devices))} thread(s) for each worker."
        )

    def _kernels(self) -> str:
        from seqrec.engine.distributed import hardware
        from seqrec.nn.kernels.backend import describe

        try:
            device = hardware.open_device(hardware.choose_gpus(self.device), 0)
        except SeqrecError:
            raise _Skip("They depend on the device.") from None
        path = describe(device, hardware.native_precision(device))
        return f"Training runs on {path}."

    def _crd(self) -> str:
        cluster = self._cluster()
        from seqrec.launch.kubernetes.launchers import JOB_TYPES, served_launchers

        served = served_launchers(cluster)
        controllers = " and ".join(JOB_TYPES[launcher].controller for launcher in served)
        return f"The cluster has {controllers}. The default launcher takes {served[0]}."

    def _permissions(self) -> str:
        cluster = self._cluster()
        from seqrec.launch.kubernetes.launchers import served_launchers
        from seqrec.launch.kubernetes.permissions import missing_permissions

        try:
            launchers = served_launchers(cluster)
        except InputError:
            raise _Skip("They depend on the trainer, and launcher=inline needs none.") from None
        who = self.service_account or "The current user"
        if missing := missing_permissions(cluster, launchers, self.service_account):
            raise SeqrecError(
                f"{who} cannot {', '.join(missing)} in {cluster.namespace}. Have an admin run "
                "`make deploy`, or bind it to the Role seqrec-launcher."
            )
        return f"{who} can launch jobs in {cluster.namespace}."

    def _kfp(self) -> str:
        if find_spec("kfp") is None:
            raise _Skip(_NEEDS_EXTRA)
        from seqrec.launch.kubernetes.kubeflow import Kubeflow, NoEndpoint
        from seqrec.launch.kubernetes.schedules import Schedules

        kubeflow = Kubeflow(self.endpoint, self.namespace, self.token)
        try:
            version = kubeflow.checked_version()
        except NoEndpoint as error:
            raise _Skip(str(error)) from None
        count = len(Schedules(kubeflow).all())
        return f"Kubeflow Pipelines, version {version}, has {count} of seqrec's schedules."

    def _cluster(self) -> "Cluster":
        if find_spec("kubeflow") is None:
            raise _Skip(_NEEDS_EXTRA)
        from seqrec.launch.kubernetes.cluster import Cluster, NoCluster

        try:
            return Cluster(self.namespace)
        except NoCluster as error:
            raise _Skip(str(error)) from None


def _check_table(location: Location) -> str:
    snapshot = open_snapshot(location, sample=True)
    newest = snapshot.fragments[-1]
    with explained(newest), newest.scan() as rows:
        columns = rows.head(1).collect().columns
    version = "" if snapshot.version is None else f", at version {snapshot.version},"
    return f"The {snapshot.format} table{version} can be read. {describe_columns(columns)}"


def _finding(name: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(name, "ok", check())
    except _Skip as reason:
        return Finding(name, "skipped", str(reason))
    except (SeqrecError, OSError) as error:
        return Finding(name, "failed", str(error))
