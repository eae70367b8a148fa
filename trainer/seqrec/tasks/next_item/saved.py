"""A model on disk: safetensors and JSON, with nothing to unpickle."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Self

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save

from seqrec.tasks.next_item.baskets.network import BasketNetwork, BasketScorer
from seqrec.tasks.next_item.blend import NETWORK, Blend, BlendWeights
from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.network import Network
from seqrec.tasks.next_item.parts import Part, load_parts, save_parts
from seqrec.tasks.next_item.prepared import Facts
from seqrec.tasks.next_item.ranking import Catalogue, NetworkScorer, Ranker, Scorer
from seqrec.tasks.next_item.surges import WithSurges

Name = Literal["scored", "served"]


class Description(BaseModel):
    model: ModelSettings
    data: Facts
    usual_gap: float
    """Seconds between the events of a history that comes without times."""
    blend: BlendWeights | None = None
    blend_without_network: BlendWeights | None = None
    """Only for the report, which shows what the network adds."""

    def save(self, folder: Path) -> None:
        (folder / "model.json").write_text(self.model_dump_json(indent=2))

    @classmethod
    def open(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / "model.json").read_text())


def new_network(settings: ModelSettings, facts: Facts, items: int) -> Network:
    if facts.baskets:
        return BasketNetwork(settings, items, facts.horizon)
    return Network(settings, items)


def scorer_of(network: Network) -> Scorer:
    return BasketScorer(network) if isinstance(network, BasketNetwork) else NetworkScorer(network)


@dataclass(frozen=True)
class Weights:
    """All that was fitted on one set of events, the newest of them at `until`."""

    network: Network
    catalogue: Catalogue
    until: float
    parts: Mapping[str, Part] = field(default_factory=dict)
    surges: dict[int, float] = field(default_factory=dict)

    def scorers(self) -> dict[str, Scorer]:
        return {NETWORK: scorer_of(self.network), **self.parts}

    def ranker(self, blend: BlendWeights | None, repeats: bool) -> Ranker:
        """With no blend, the network alone."""
        scorer = scorer_of(self.network) if blend is None else Blend(self.scorers(), blend)
        if self.surges:
            scorer = WithSurges(scorer, self.surges, self.until)
        return Ranker(self.catalogue, scorer, repeats)

    def save(self, folder: Path, name: Name) -> None:
        # `save_file` would make a file that only its owner can read.
        (folder / f"{name}.safetensors").write_bytes(save(self.network.state_dict()))
        if self.parts:
            save_parts(self.parts, folder / f"{name}.blend.safetensors")
        vocabulary = {
            "items": self.catalogue.ids.to_list(),
            "events": self.catalogue.counts.tolist(),
            "until": self.until,
            "surges": list(self.surges.items()),
        }
        (folder / f"{name}.vocabulary.json").write_text(json.dumps(vocabulary))

    @classmethod
    def open(cls, folder: Path, name: Name, device: torch.device | str = "cpu") -> Self:
        description = Description.open(folder)
        vocabulary = json.loads((folder / f"{name}.vocabulary.json").read_text())
        catalogue = Catalogue(pl.Series(vocabulary["items"]), np.array(vocabulary["events"]))
        # Building a network draws from the caller's generator.
        with torch.random.fork_rng(devices=[]):
            network = new_network(description.model, description.data, len(catalogue))
        network.load_state_dict(load_file(folder / f"{name}.safetensors"))
        return cls(
            network.to(device).eval(),
            catalogue,
            vocabulary["until"],
            load_parts(folder / f"{name}.blend.safetensors") if description.blend else {},
            dict(vocabulary["surges"]),
        )


def load_ranker(folder: Path, name: Name, device: torch.device | str = "cpu") -> Ranker:
    description = Description.open(folder)
    return Weights.open(folder, name, device).ranker(description.blend, description.data.repeats)
