"""A model's rankers, which its scored and its served weights share, and their file."""

from pathlib import Path
from typing import Self

from pydantic import BaseModel

from seqrec.contracts import RankerReport
from seqrec.tasks.common.saved_model import ModelConfig
from seqrec.tasks.next_item.rankers.ranker import LinearWeights, RankerModel

_FILE = "rankers.json"
# Format 1 ranked the whole catalogue. No item that is so far down in every source reaches a list.
_FORMAT_1_DEPTH = 5000


class _Format1(ModelConfig):
    """Format 1 kept its linear rankers in `model.json`."""

    blend: LinearWeights | None = None
    blend_without_network: LinearWeights | None = None


class Rankers(BaseModel):
    """The fitted second stages. Where there is none, the network's order stands."""

    model: RankerModel | None = None
    without_network: RankerModel | None = None
    """Only for the report, which shows what the network adds."""
    live: RankerModel | None = None
    """Under `next_event`, the one for item counts that are kept live."""
    report: RankerReport | None = None

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_text(self.model_dump_json(), encoding="utf-8")

    @classmethod
    def open(cls, folder: Path) -> Self:
        if (folder / _FILE).exists():
            return cls.model_validate_json((folder / _FILE).read_bytes())
        stored = _Format1.open(folder)
        model, without_network = (
            weights and RankerModel(linear=weights, depth=_FORMAT_1_DEPTH)
            for weights in (stored.blend, stored.blend_without_network)
        )
        return cls(model=model, without_network=without_network)
