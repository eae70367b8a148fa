"""Checkpoints as the loop sees them: copied at once, and written in the background."""

import threading
import time
from collections.abc import Callable
from typing import Any

from torch import nn

from seqrec.engine.distributed.group import WorkerGroup
from seqrec.engine.state import METADATA, TENSORS, StateDict
from seqrec.settings import TrainSettings
from seqrec.store.checkpoints import Claim, Label

# A larger checkpoint is followed by a longer wait, so that writing takes the same share of time.
USUAL_BYTES = 2**27


class CheckpointWriter:
    """Commits checkpoints in a background thread, so that training never waits for the store."""

    def __init__(self, claim: Claim, keep: int, committed: Callable[[float], None]) -> None:
        self._claim = claim
        self._keep = keep
        self._committed = committed
        self._waiting: list[tuple[Label, StateDict]] = []
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._error: Exception | None = None

    def add(self, label: Label, state: StateDict) -> None:
        with self._lock:
            # When the store is slow, the newest takes the place of any that need not be kept.
            self._waiting = [
                (older, its_state)
                for older, its_state in self._waiting
                if older.snapshot or (older.best and not label.best)
            ]
            self._waiting.append((label, state))
            if self._thread is None:
                self._thread = threading.Thread(target=self._drain, daemon=True)
                self._thread.start()

    def check(self) -> None:
        if self._error is not None:
            raise self._error

    def wait(self) -> None:
        if thread := self._thread:
            thread.join()

    def _drain(self) -> None:
        while True:
            with self._lock:
                if not self._waiting or self._error:
                    self._thread = None
                    return
                label, state = self._waiting.pop(0)
            began = time.monotonic()
            try:
                self._claim.commit(label, state.write, self._keep)
                self._committed(time.monotonic() - began)
            except Exception as error:
                self._error = error


class Checkpoints:
    """A run's checkpoints, each with a section for every phase so far. Only the leader writes."""

    def __init__(
        self,
        start: StateDict | None = None,
        writer: CheckpointWriter | None = None,
        seconds: float = 0.0,
    ) -> None:
        self._phases = {name: start.section(name) for name in start.metadata} if start else {}
        self._writer = writer
        self._seconds = seconds
        self._last_saved = time.monotonic()
        self._slowdown = 1.0
        self.resumed_from = count_updates(self._phases) if start else None

    @classmethod
    def open(
        cls,
        group: WorkerGroup,
        claim: Claim | None,
        settings: TrainSettings,
        committed: Callable[[float], None],
    ) -> "Checkpoints":
        """Load the newest checkpoint on the leader, which has the claim, and broadcast it."""
        with group.keep_alive():
            files = (claim and claim.load()) or dict.fromkeys((TENSORS, METADATA), b"")
        files = {name: group.broadcast_bytes(files[name]) for name in (TENSORS, METADATA)}
        return cls(
            StateDict.decode(files) if files[METADATA] else None,
            CheckpointWriter(claim, settings.keep_checkpoints, committed) if claim else None,
            settings.checkpoint_seconds,
        )

    def take(self, phase: str) -> StateDict | None:
        """Remove and return the state that a phase resumes from, if it has one."""
        return self._phases.pop(phase, None)

    def track(self, phase: str, model: nn.Module) -> None:
        """Called with a phase's model before any of its state is saved or kept."""

    def due(self) -> bool:
        """Whether it is time for a checkpoint. Raises any error that the writer has met."""
        if self._writer is None:
            return False
        self._writer.check()
        return time.monotonic() - self._last_saved >= self._seconds * self._slowdown

    def save(self, phase: str, state: StateDict, **label: Any) -> None:
        if self._writer is not None:
            # What `keep` has returned is a copy already.
            is_kept = state is self._phases.get(phase)
            phases = self._phases | {phase: state if is_kept else state.cpu_copy()}
            whole = StateDict.nest(phases)
            self._writer.add(Label(phase=phase, update=count_updates(phases), **label), whole)
            self._slowdown = max(1, sum(t.nbytes for t in whole.tensors.values()) / USUAL_BYTES)
            self._last_saved = time.monotonic()

    def keep(self, phase: str, result: StateDict) -> StateDict:
        """Put a copy of a finished phase's result into every later checkpoint, and return it."""
        self._phases[phase] = result.cpu_copy()
        return self._phases[phase]

    def wait(self) -> None:
        """Block until all that was saved is committed, or has failed."""
        if self._writer is not None:
            self._writer.wait()

    def flush(self) -> None:
        """`wait`, and raise if a commit has failed."""
        if self._writer is not None:
            self._writer.wait()
            self._writer.check()

    def close(self) -> None:
        """`flush`, and free the phases' results, which take as much memory as their models."""
        self.flush()
        self._phases.clear()


def count_updates(phases: dict[str, StateDict]) -> int:
    """The updates that all these phases have made."""
    return sum(state.metadata["position"]["step"] for state in phases.values())
