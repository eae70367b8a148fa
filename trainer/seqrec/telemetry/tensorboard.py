"""TensorBoard events."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from seqrec.contracts import Epoch, Update

if TYPE_CHECKING:
    from torch import nn


def tensorboard_installed() -> bool:
    return find_spec("tensorboard") is not None


class TensorBoardObserver:
    def __init__(self, folder: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._writer = SummaryWriter(str(folder), flush_secs=10)

    def started(self, model: nn.Module, epochs: int, updates: int) -> None:
        self._writer.add_scalar("train/parameters", sum(p.numel() for p in model.parameters()), 0)

    def updated(self, update: Update) -> None:
        for name in ("loss", "learning_rate", "gradient_norm"):
            self._writer.add_scalar(f"train/{name}", getattr(update, name), update.step)

    def finished_epoch(self, epoch: Epoch) -> None:
        self._writer.add_scalar("train/epoch_seconds", epoch.seconds, epoch.step)
        for group, metrics in (("valid", epoch.valid), ("full_valid", epoch.full_valid)):
            for name, value in (metrics or {}).items():
                self._writer.add_scalar(f"{group}/{name}", value, epoch.step)

    def close(self) -> None:
        self._writer.close()
