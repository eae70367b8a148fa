"""A model on disk: safetensors and JSON, with nothing to unpickle."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl
import torch
from pydantic import BaseModel
from safetensors.torch import load_file, save

from seqrec.tasks.next_item.config import ModelSettings
from seqrec.tasks.next_item.network import Network
from seqrec.tasks.next_item.ranking import Catalogue, NetworkScorer, Ranker


class Description(BaseModel):
    model: ModelSettings
    repeats: bool
    newest_event: float
    """The default `as_of`."""
    usual_gap: float
    """Seconds between the events of a history that comes without times."""


@dataclass(frozen=True)
class Weights:
    network: Network
    catalogue: Catalogue


def save_model(folder: Path, description: Description, scored: Weights, served: Weights) -> None:
    (folder / "model.json").write_text(description.model_dump_json(indent=2))
    for name, weights in (("scored", scored), ("served", served)):
        # `save_file` would make a file that only its owner can read.
        (folder / f"{name}.safetensors").write_bytes(save(weights.network.state_dict()))
        catalogue = weights.catalogue
        vocabulary = {"items": catalogue.ids.to_list(), "events": catalogue.counts.tolist()}
        (folder / f"{name}.vocabulary.json").write_text(json.dumps(vocabulary))


def load_description(folder: Path) -> Description:
    return Description.model_validate_json((folder / "model.json").read_text())


def load_ranker(
    folder: Path, name: Literal["scored", "served"], device: torch.device | str = "cpu"
) -> Ranker:
    description = load_description(folder)
    vocabulary = json.loads((folder / f"{name}.vocabulary.json").read_text())
    catalogue = Catalogue(pl.Series(vocabulary["items"]), np.array(vocabulary["events"]))
    # Building a network draws from the caller's generator.
    with torch.random.fork_rng(devices=[]):
        network = Network(description.model, len(catalogue))
    network.load_state_dict(load_file(folder / f"{name}.safetensors"))
    return Ranker(catalogue, NetworkScorer(network.to(device).eval()), description.repeats)
