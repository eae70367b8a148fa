import subprocess
import sys

import pytest
import torch

from helpers import QUICK_FLAGS, save, walks
from seqrec.engine.distributed import table_shards
from seqrec.engine.distributed.group import WorkerGroup
from seqrec.nn import sharded_rows
from seqrec.nn.rows import lookup
from seqrec.nn.sharded_rows import ShardedParameter, shard_range

SHARDED = "--set=model.shard_items=true"


def shard(total, width, rank, size):
    workers = WorkerGroup(rank, size)
    table = ShardedParameter(torch.zeros(len(shard_range(total, workers)), width))
    table.total, table.workers = total, workers
    return table


@pytest.mark.parametrize("total", [1, 5, 16, 33, 101])
@pytest.mark.parametrize("size", [1, 4])
def test_shards_start_as_the_whole_table_would_and_leave_the_same_generator(
    total, size, monkeypatch
):
    monkeypatch.setattr(sharded_rows, "BLOCK_ROWS", 16)
    torch.manual_seed(0)
    whole, after = torch.randn(total, 12) * 0.02, torch.get_rng_state()
    shards = []
    for rank in range(size):
        torch.manual_seed(0)
        shards.append(shard(total, 12, rank, size).draw_(0.02))
        assert torch.equal(torch.get_rng_state(), after)
    assert torch.equal(torch.cat(shards), whole)


@pytest.mark.parametrize("row", [0, 3, 9])
def test_a_row_that_was_not_fetched_is_an_error_and_not_its_neighbour(row):
    table = shard(10, 4, 0, 2)
    table.read = lambda rows: rows[:, None].expand(-1, 4).float()
    table.prefetch(torch.tensor([2, 7]))
    assert lookup(table, torch.tensor([7, 2, 7]))[:, 0].tolist() == [7, 2, 7]
    with pytest.raises(LookupError):
        lookup(table, torch.tensor([2, row]))


@pytest.mark.parametrize(
    "setting", ["loss.kind=full_softmax", "model.sparse_items=false", "model.width=50"]
)
def test_what_cannot_be_sharded_is_refused(cli, setting):
    cli("run", SHARDED, f"--set={setting}").refused("model.shard_items", setting.split("=")[0])


def test_without_torchrec_it_says_how_to_install_it(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(table_shards, "find_spec", lambda name: None)
    data = save(walks(), tmp_path / "log.csv")
    cli("run", "--data", data, *QUICK_FLAGS, SHARDED).refused("pip install --no-deps 'torchrec")


def test_training_imports_neither_library_until_it_needs_one():
    code = (
        "import sys, seqrec.stages.train, seqrec.tasks.next_item.training.training; "
        "assert not {'torchrec', 'fbgemm_gpu'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
