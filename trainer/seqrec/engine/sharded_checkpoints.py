"""Checkpoints of a model with sharded tables: each worker writes and reads its own rows.

A sharded tensor is stored in files of a range of rows each, so any number of workers can load it.
The file of the other tensors has it with no rows, which gives its name, type and width.
"""

import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import safetensors.torch
from torch import Tensor, nn

from seqrec.engine.checkpoints import USUAL_BYTES, Checkpoints, count_updates
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.engine.state import METADATA, TENSORS, StateDict
from seqrec.errors import Damaged
from seqrec.nn.sharded_rows import shard_range, sharded_tables
from seqrec.settings import TrainSettings
from seqrec.store.checkpoints import CheckpointFolder, Claim, Label
from seqrec.store.files import usual_permissions
from seqrec.store.layout import ROWS_FILE

# A file is read whole, to verify its checksum, so this bounds the memory that loading takes.
_FILE_BYTES = 2**26


class _RowsFile(NamedTuple):
    name: str
    start: int
    stop: int


class ShardedCheckpoints(Checkpoints):
    """A run's checkpoints, which all workers save together and the leader then lists.

    Training waits for the store, because writing in the background would take a copy of the shards.
    """

    def __init__(
        self,
        group: WorkerGroup,
        claim: Claim | None,
        open_folder: Callable[[str], CheckpointFolder],
        settings: TrainSettings,
        committed: Callable[[float], None],
    ) -> None:
        """Load this worker's part of the newest whole checkpoint. Only the leader has the claim."""
        self._group = group
        self._claim = claim
        self._open_folder = open_folder
        self._keep = settings.keep_checkpoints
        self._committed = committed
        # For each phase and each of its sharded tables, the first of this worker's rows.
        self._first_rows: dict[str, dict[str, int]] = {}
        super().__init__(self._load_newest(), seconds=settings.checkpoint_seconds)

    def track(self, phase: str, model: nn.Module) -> None:
        self._first_rows[phase] = {n: t.own.start for n, t in sharded_tables(model).items()}

    def due(self) -> bool:
        waited = time.monotonic() - self._last_saved
        return self._group.is_leader and waited >= self._seconds * self._slowdown

    def keep(self, phase: str, result: StateDict) -> StateDict:
        """Put a finished phase's result into every later checkpoint. It is not copied."""
        self._phases[phase] = result
        return result

    def save(self, phase: str, state: StateDict, **label: Any) -> None:
        began = time.monotonic()
        group = self._group
        claim = self._claim
        phases = self._phases | {phase: state}
        whole = StateDict.nest(phases)
        full_label = Label(phase=phase, update=count_updates(phases), **label)
        name = group.broadcast_json(claim and claim.new_name(full_label))
        with group.keep_alive():
            own = self._write(whole, self._open_folder(name))
        schema = {"file": pl.String, "checksum": pl.String}
        files = group.gather(pl.DataFrame(list(own.items()), schema, orient="row"))
        with group.keep_alive():
            if claim is not None and files is not None:
                claim.publish(full_label, name, dict(files.iter_rows()), self._keep)
                self._committed(time.monotonic() - began)
        self._slowdown = max(1, sum(t.nbytes for t in whole.tensors.values()) / USUAL_BYTES)
        self._last_saved = time.monotonic()

    def _write(self, state: StateDict, folder: CheckpointFolder) -> dict[str, str]:
        """Store this worker's files, and return their checksums."""
        checksums: dict[str, str] = {}
        replicated = dict(state.tensors)
        for name, first in self._sharded(state):
            shard = state.tensors[name].detach()
            replicated[name] = shard[:0]
            step = max(1, _FILE_BYTES // (shard.shape[1:].numel() * shard.element_size()))
            for start in range(0, len(shard), step):
                rows = shard[start : start + step]
                checksums |= folder.put(partial(_write_rows, name, first + start, rows))
        if self._group.is_leader:
            checksums |= folder.put(StateDict(replicated, state.metadata).cpu_copy().write)
        return checksums

    def _sharded(self, state: StateDict) -> Iterator[tuple[str, int]]:
        """The name and the first row of each tensor that has a sharded table's name in its path."""
        for name in state.tensors:
            phase, *components = name.split("/")
            for table, first in self._first_rows[phase].items():
                if table in components:
                    yield name, first

    def _load_newest(self) -> StateDict | None:
        group = self._group
        found = self._claim.found if self._claim else []
        listed = group.broadcast_json([(entry.name, entry.checksums) for entry in found])
        for number, (name, checksums) in reversed(list(enumerate(listed))):
            with group.keep_alive():
                try:
                    state = self._load(self._open_folder(name), checksums)
                except Damaged:
                    state = None
            if not group.all_reduce_scalars({"damaged": state is None})["damaged"]:
                return state
            state = None
            if self._claim:
                self._claim.reject(found[number])
        return None

    def _load(self, folder: CheckpointFolder, checksums: dict[str, str]) -> StateDict:
        state = StateDict.decode({n: folder.read(n, checksums[n]) for n in (TENSORS, METADATA)})
        files_of: dict[str, list[_RowsFile]] = {}
        for match in filter(None, map(ROWS_FILE.fullmatch, checksums)):
            file = _RowsFile(match[0], int(match["start"]), int(match["stop"]))
            files_of.setdefault(match["tensor"], []).append(file)
        for name, empty in state.tensors.items():
            if not (files := files_of.get(_file_stem(name))):
                continue
            own = shard_range(max(file.stop for file in files), self._group)
            shard = state.tensors[name] = empty.new_empty(len(own), *empty.shape[1:])
            for file in files:
                start = max(file.start, own.start)
                stop = min(file.stop, own.stop)
                if start < stop:
                    rows = safetensors.torch.load(folder.read(file.name, checksums[file.name]))
                    wanted = rows[name][start - file.start : stop - file.start]
                    shard[start - own.start : stop - own.start] = wanted
        return state


def _file_stem(tensor: str) -> str:
    return tensor.replace("/", "-")


def _write_rows(name: str, start: int, rows: Tensor, folder: Path) -> None:
    file = f"{_file_stem(name)}.rows-{start}-{start + len(rows)}.safetensors"
    with usual_permissions(folder / file) as path:
        safetensors.torch.save_file({name: rows.cpu()}, path)
