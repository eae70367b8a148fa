"""The fused pass from histories to states, against the network in float64."""

import copy

import numpy as np
import polars as pl
import pytest
import torch

import kernel_builds
from helpers import START, recipe_of
from seqrec.nn.kernels.cpu import library
from seqrec.tasks.common.arrays import offsets_of
from seqrec.tasks.next_item.data.sequences import Sequences
from seqrec.tasks.next_item.model.fused_network import FusedNetwork
from seqrec.tasks.next_item.model.network import EventInputs, SequenceNetwork, SideInputs

ITEMS = 30
LENGTHS = np.array([45, 1, 20, 21, 3])


@pytest.fixture(params=kernel_builds.TARGETS, autouse=True)
def instructions(request, monkeypatch):
    loaded = kernel_builds.load(request.param)
    monkeypatch.setattr(library, "_library", lambda: loaded)


def network_of(sessions=False, **settings):
    torch.manual_seed(0)
    model = recipe_of().model.model_copy(update={"window": 20, "width": 22, "heads": 2} | settings)
    network = SequenceNetwork(model, ITEMS, SideInputs(sessions=sessions)).eval()
    for parameter in network.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return network


def histories_of(sessions=False):
    rng = np.random.default_rng(0)
    events = LENGTHS.sum()
    times = START + np.expm1(rng.integers(12, size=events)).round().cumsum()
    hashes = rng.integers(2, size=events, dtype=np.int32) if sessions else None
    vocabulary = pl.Series(range(ITEMS)).cast(pl.String)
    items = rng.integers(ITEMS, size=events)
    return Sequences(vocabulary, offsets_of(LENGTHS), items, times, sessions=hashes)


@pytest.mark.parametrize(
    "settings, has_sessions",
    [
        ({"time_gaps": False, "input_table": False, "time_bias": False}, False),
        ({"time_gaps": True, "input_table": True, "time_bias": True, "sessions": True}, True),
        ({"time_gaps": True, "sparse_items": True, "sessions": True}, False),
    ],
)
@torch.no_grad()
def test_it_equals_the_network(settings, has_sessions):
    network = network_of(**settings)
    histories = histories_of(has_sessions)
    as_of = histories.times[histories.offsets[1:] - 1] + np.array([0, 5, 1e9, -7, 3600])
    events = EventInputs.of(histories.last(network.window), as_of)
    expected = copy.deepcopy(network).double()(events)[events.jagged.ends - 1]
    found = FusedNetwork.of(network).last(histories, as_of)
    torch.testing.assert_close(found, expected.float(), atol=1e-4, rtol=1e-4)


def test_other_networks_and_unknown_items_are_refused():
    assert FusedNetwork.of(network_of(encoder="sasrec")) is None
    assert FusedNetwork.of(network_of().double()) is None
    histories = histories_of()
    histories.items[-1] = ITEMS
    with pytest.raises(IndexError):
        FusedNetwork.of(network_of()).last(histories, np.zeros(len(LENGTHS)))
