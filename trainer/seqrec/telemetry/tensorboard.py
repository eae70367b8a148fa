"""TensorBoard events."""

from __future__ import annotations

import time
import uuid
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqrec.contracts import Epoch, Metrics, Update, Validation
from seqrec.telemetry.interval import Interval

if TYPE_CHECKING:
    from torch import nn


def tensorboard_installed() -> bool:
    return find_spec("tensorboard") is not None


class TensorBoardObserver:
    """Writes one phase's losses and validations as TensorBoard events.

    It writes the records itself: `SummaryWriter`'s thread would die of a full disk, noisily.
    """

    def __init__(self, folder: Path, report_every: int | None = None) -> None:
        from tensorboard.compat.proto import event_pb2
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._protos = event_pb2
        self._interval = Interval(report_every or 1)
        self._updates = 0
        name = f"events.out.tfevents.{time.time():.3f}.{uuid.uuid4().hex[:8]}"
        self._records = RecordWriter((folder / name).open("wb"))
        self._write(file_version="brain.Event:2")

    def started(self, model: nn.Module, epochs: int, updates: int, done: int) -> None:
        self._updates = updates
        if done:
            # Makes TensorBoard forget what an earlier attempt logged after its last checkpoint.
            self._write(step=done + 1, session_log={"status": self._protos.SessionLog.START})
        else:
            self._scalars("train", {"parameters": sum(p.numel() for p in model.parameters())}, 0)

    def updated(self, update: Update) -> None:
        if update.teacher:
            return
        own = {name: getattr(update, name) for name in ("loss", "learning_rate", "gradient_norm")}
        reported = self._interval.add(update, self._updates) or {}
        self._scalars("train", own | reported, update.step)

    def validated(self, validation: Validation) -> None:
        for group, metrics in (("valid", validation.valid), ("full_valid", validation.full_valid)):
            if metrics:
                self._scalars(group, metrics, validation.step)
        self._records.flush()

    def finished_epoch(self, epoch: Epoch) -> None:
        self._scalars("train", {"epoch_seconds": epoch.seconds}, epoch.step)
        self._records.flush()

    def close(self) -> None:
        self._records.close()

    def _scalars(self, group: str, values: Metrics, step: int) -> None:
        tagged = [{"tag": f"{group}/{n}", "simple_value": value} for n, value in values.items()]
        self._write(step=step, summary={"value": tagged})

    def _write(self, **fields: Any) -> None:
        self._records.write(self._protos.Event(wall_time=time.time(), **fields).SerializeToString())
