"""What evaluation scores, in a form that can be sent to another machine: models and baselines."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from seqrec.contracts import WeightsName
from seqrec.partitions import Portable
from seqrec.tasks.next_item.artifacts.baselines import LIVE_COUNT, baselines
from seqrec.tasks.next_item.artifacts.prepared import PreparedLog
from seqrec.tasks.next_item.artifacts.saved_model import FittedModel, Variant, read_vocabulary
from seqrec.tasks.next_item.ranking.lists import Catalogue, ListMaker, ListRules
from seqrec.tasks.next_item.scorers.fading_count import live_count_maker
from seqrec.tasks.next_item.state.replay import Replay
from seqrec.tasks.next_item.state.trends import Trends

CPU = torch.device("cpu")


class SavedWeights:
    """A saved model's scored or served weights, which are loaded when they are first used.

    They are pickled as their files, and then run on the CPU.
    """

    def __init__(self, files: Portable, name: WeightsName, device: torch.device = CPU) -> None:
        self._files = files
        self._name = name
        self._device = device
        self._model: FittedModel | None = None

    @property
    def folder(self) -> Path:
        return self._files.path

    @property
    def model(self) -> FittedModel:
        if self._model is None:
            self._model = FittedModel.open(self.folder, self._name, self._device)
        return self._model

    @cached_property
    def catalogue(self) -> Catalogue:
        """The model's, for which its weights need not be loaded."""
        if self._model is not None:
            return self._model.catalogue
        return read_vocabulary(self.folder, self._name)[0]

    def unload(self) -> None:
        self._model = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The other set of weights would double what is sent.
        other = "served." if self._name == "scored" else "scored."
        needed = Portable.temporary()
        for path in self.folder.iterdir():
            if path.is_file() and not path.name.startswith(other):
                (needed.path / path.name).symlink_to(path.resolve())
        return SavedWeights, (needed, self._name)


@dataclass(frozen=True)
class SavedPredictor:
    """A saved model or one of its variants, with the item counts that it was saved with."""

    weights: SavedWeights
    variant: Variant = "model"

    @property
    def catalogue(self) -> Catalogue:
        return self.weights.catalogue


@dataclass(frozen=True)
class LiveModel:
    """A saved model whose item counts follow a replay."""

    weights: SavedWeights

    @property
    def catalogue(self) -> Catalogue:
        return self.weights.catalogue

    def list_maker(self, replay: Replay) -> ListMaker:
        return self.weights.model.list_maker(live=replay)


@dataclass(frozen=True)
class LiveCountBaseline:
    """The baseline that lists the top of a count which follows a replay."""

    frozen: Trends
    catalogue: Catalogue
    rules: ListRules
    half_life: str

    def list_maker(self, replay: Replay) -> ListMaker:
        trends = replace(self.frozen, live=replay)
        return live_count_maker(trends, self.catalogue, self.rules, self.half_life)


# Their lists also hold the items that the replay adds to their catalogue.
LivePredictor = LiveModel | LiveCountBaseline
# A baseline with frozen counts is its own list maker.
Predictor = SavedPredictor | LivePredictor | ListMaker


def all_baselines(prepared: PreparedLog, until: float) -> dict[str, Predictor]:
    """The frozen baselines and, under `next_event`, the live count after the time `until`."""
    predictors: dict[str, Predictor] = dict(baselines(prepared))
    if prepared.item_counts and prepared.half_lives and prepared.half_lives.live:
        predictors[LIVE_COUNT] = LiveCountBaseline(
            Trends(prepared.item_counts, until),
            prepared.catalogue,
            prepared.rules,
            prepared.half_lives.live,
        )
    return predictors
