"""Embedding tables that no process holds whole: sharded between workers, or left in a file."""

import copy
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

import torch
from safetensors import safe_open
from torch import Tensor, nn

from seqrec.nn.rows import RowParameter

Model = TypeVar("Model", bound=nn.Module)

# Work on a whole table goes through it this many rows at a time. A multiple of 16: see `draw_`.
BLOCK_ROWS = 2**14


class Collectives(Protocol):
    """The workers that share a table. All of them have to make the same calls in the same order."""

    @property
    def rank(self) -> int: ...

    @property
    def size(self) -> int: ...

    def all_reduce(self, tensor: Tensor) -> None:
        """Sum the tensor over the workers, in place."""

    def all_gather(self, own: Tensor) -> list[Tensor]:
        """Everyone's tensor, in the order of their ranks."""

    def all_to_all(self, pieces: list[Tensor]) -> list[Tensor]:
        """Send each worker its piece, and return the piece that each has sent."""


def shard_size(rows: int, workers: int) -> int:
    """The rows of each worker's shard. The last shards have what is left, which may be none."""
    return -(-rows // workers)


def shard_range(rows: int, workers: Collectives) -> range:
    """The rows of a table that this worker holds."""
    size = shard_size(rows, workers.size)
    return range(rows)[workers.rank * size : (workers.rank + 1) * size]


class ShardedParameter(RowParameter):
    """One worker's shard of a table of `total` rows. As a tensor it has the rows `own`, [own, D].

    `lookup` takes row numbers of the whole table. Between `prefetch` and `release` it reads the
    rows that were fetched, and at other times it is a collective.
    """

    total: int
    workers: Collectives
    squares: Tensor
    """[own] The state of row-wise Adagrad."""
    _fetched: tuple[Tensor, Tensor] | None = None

    @property
    def own(self) -> range:
        return shard_range(self.total, self.workers)

    @abstractmethod
    def read(self, rows: Tensor) -> Tensor:
        """[n, D] Any rows [n] of the whole table. A collective: each worker names its own."""

    @abstractmethod
    def step(self, rows: Tensor, gradients: Tensor, rate: float) -> None:
        """Row-wise Adagrad on distinct rows [n], counted from this shard's first. A collective."""

    def prefetch(self, rows: Tensor) -> None:
        """Fetch distinct rows [n], in ascending order, for the lookups to come. A collective."""
        rows = rows.to(self.device)
        self._fetched = rows, self.read(rows)

    def release(self) -> None:
        self._fetched = None

    def select_rows(self, rows: Tensor) -> Tensor:
        if self._fetched is None:
            distinct, places = rows.unique(return_inverse=True)
            return self.read(distinct).index_select(0, places)
        fetched, values = self._fetched
        places = torch.searchsorted(fetched, rows.contiguous()).clamp_(max=len(fetched) - 1)
        if not torch.equal(fetched[places], rows):
            raise LookupError("A batch reads rows of a sharded table that were not fetched for it.")
        return values.index_select(0, places)

    @torch.no_grad()
    def draw_(self, std: float) -> Self:
        """Take this shard's rows of `torch.randn(total, D) * std`, and advance torch's generator
        as that would.

        Torch makes normal numbers 16 at a time, so blocks of a multiple of 16 give the same ones.
        """
        own = self.own
        starts = range(0, max(1, self.total - BLOCK_ROWS), BLOCK_ROWS)
        for start, stop in zip(starts, [*starts[1:], self.total], strict=True):
            block = torch.randn(stop - start, self.shape[1])
            part = block[max(0, own.start - start) : max(0, own.stop - start)]
            first = max(0, start - own.start)
            self.data[first : first + len(part)] = part.mul_(std)
        return self

    @torch.no_grad()
    def copy_rows_(self, source: "ShardedParameter | StoredParameter", rows: Tensor) -> None:
        """Give each row of this shard the source's row `rows` [own], unless that is negative."""
        known = (rows >= 0).nonzero()[:, 0]
        # In the source's order, so that each block reads one stretch of a file.
        known = known[rows[known].argsort()]
        # Every worker takes as many turns, because reading shards is a collective.
        for start in range(0, shard_size(self.total, self.workers.size), BLOCK_ROWS):
            block = known[start : start + BLOCK_ROWS]
            self.data[block] = source.read(rows[block]).to(self.device)


class StoredParameter(nn.Parameter):
    """A table that stays in its safetensors file. As a tensor it has a shape and no values."""

    _path: Path
    _key: str

    @classmethod
    def of(cls, path: Path, key: str, shape: torch.Size) -> Self:
        table = cls(torch.empty(shape, device="meta"))
        table._path = path
        table._key = key
        return table

    def read(self, rows: Tensor) -> Tensor:
        """[n, D] These rows [n]. The file is mapped anew each time, so no page stays resident."""
        with safe_open(self._path, "pt") as file:
            return file.get_tensor(self._key).index_select(0, rows)


class MappedParameter(nn.Parameter):
    """A whole table that is memory-mapped from a file, so that the system may drop its pages."""

    _path: Path

    @classmethod
    def of(cls, path: Path, shape: tuple[int, int]) -> Self:
        """From a file of float32 rows and nothing else."""
        table = cls(_mapped(path, shape))
        table._path = path
        return table

    def new_mapped(self, width: int) -> Tensor:
        """[rows, width] An uninitialised tensor in another file, beside this one's."""
        path = self._path.with_suffix(".derived")
        with path.open("wb") as file:
            # Without room, a write to a mapping kills the process. This raises an error instead.
            for block in self.detach().split(BLOCK_ROWS):
                file.write(bytes(len(block) * width * self.element_size()))
        tensor = _mapped(path, (len(self), width))
        path.unlink()
        return tensor


def _mapped(path: Path, shape: tuple[int, int]) -> Tensor:
    size = shape[0] * shape[1]
    return torch.from_file(str(path), shared=True, size=size, dtype=torch.float32).view(shape)


def sharded_tables(model: nn.Module) -> dict[str, ShardedParameter]:
    """A model's sharded tables, by name."""
    return {name: p for name, p in model.named_parameters() if isinstance(p, ShardedParameter)}


def with_tables(model: Model, tables: Mapping[str, nn.Parameter]) -> Model:
    """A copy of a model in which these parameters take the place of those with their names."""
    replaced: dict[int, Any] = {id(model.get_parameter(n)): table for n, table in tables.items()}
    return copy.deepcopy(model, replaced)


def row_blocks(rows: range) -> Iterator[range]:
    return (rows[start : start + BLOCK_ROWS] for start in range(0, len(rows), BLOCK_ROWS))
