"""What a part of training has to remember, as named tensors and JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import safetensors.torch
from torch import Tensor

from seqrec.contracts import Json
from seqrec.store.files import usual_permissions

TENSORS = "tensors.safetensors"
FACTS = "state.json"


def prefixed(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    start = f"{prefix}/"
    return {n.removeprefix(start): tensor for n, tensor in tensors.items() if n.startswith(start)}


@dataclass(frozen=True)
class State:
    tensors: dict[str, Tensor] = field(default_factory=dict)
    facts: Json = field(default_factory=dict)

    @classmethod
    def of(cls, parts: Mapping[str, "State"]) -> Self:
        whole = cls()
        for name, part in parts.items():
            whole.tensors.update(prefixed(name, part.tensors))
            whole.facts[name] = part.facts
        return whole

    def part(self, name: str) -> "State":
        return State(under(name, self.tensors), self.facts[name])

    def frozen(self) -> "State":
        """A copy on the CPU, which further training leaves alone."""
        tensors = {n: t.detach().to("cpu", copy=True).contiguous() for n, t in self.tensors.items()}
        return State(tensors, json.loads(json.dumps(self.facts)))

    def write(self, folder: Path) -> None:
        with usual_permissions(folder / TENSORS) as path:
            safetensors.torch.save_file(self.tensors, path)
        (folder / FACTS).write_text(json.dumps(self.facts))

    @classmethod
    def decode(cls, files: Mapping[str, bytes]) -> Self:
        return cls(safetensors.torch.load(files[TENSORS]), json.loads(files[FACTS]))
