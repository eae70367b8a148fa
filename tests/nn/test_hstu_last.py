"""The fused pass to each sequence's last token, against the whole encoder in float64."""

import copy

import pytest
import torch

import kernel_builds
from seqrec.nn.hstu import Hstu, HstuBlock
from seqrec.nn.jagged import Jagged
from seqrec.nn.kernels.cpu import library

LENGTHS = [70, 1, 16, 17, 2, 33, 64]


@pytest.fixture(params=kernel_builds.TARGETS, autouse=True)
def instructions(request, monkeypatch):
    loaded = kernel_builds.load(request.param)
    monkeypatch.setattr(library, "_library", lambda: loaded)


def encoder_of(blocks=2, width=64, heads=2, timed=True, **options):
    torch.manual_seed(0)
    shape = width, heads, max(LENGTHS), 0.5, timed
    encoder = Hstu([HstuBlock(*shape, **options) for _ in range(blocks)]).eval()
    for parameter in encoder.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    return encoder


def batch_of(width):
    tokens = sum(LENGTHS)
    times = 1.7e9 + torch.randint(0, 12, [tokens]).double().exp().floor().sub(1).cumsum(0)
    return torch.randn(tokens, width), Jagged(torch.tensor(LENGTHS)), times, times.roll(-1)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"blocks": 1},
        {"blocks": 3, "width": 50, "heads": 1},
        {"width": 50, "heads": 2, "timed": False},
        {"width": 6, "heads": 3, "placed": False},
        {"width": 24, "heads": 3, "query_width": 5, "value_width": 11},
    ],
)
def test_it_equals_the_last_rows_of_the_whole_encoder(options):
    encoder = encoder_of(**options)
    x, jagged, *times = batch_of(options.get("width", 64))
    with torch.no_grad():
        expected = copy.deepcopy(encoder).double()(x.double(), jagged, *times)[jagged.ends - 1]
        found = encoder.last(x, jagged, *times)
    torch.testing.assert_close(found, expected.float(), atol=2e-4, rtol=1e-4)


@torch.no_grad()
def test_a_sequence_gets_the_same_bits_alone_and_after_a_ruined_one():
    encoder = encoder_of()
    x, jagged, times, next_times = batch_of(64)
    x[: LENGTHS[0]] = torch.nan
    together = encoder.last(x, jagged, times, next_times)
    assert together[0].isnan().all()
    parts = zip(together, *(each.split(LENGTHS) for each in (x, times, next_times)), strict=True)
    for expected, own, *own_times in list(parts)[1:]:
        alone = encoder.last(own, Jagged(torch.tensor([len(own)])), *own_times)
        assert torch.equal(alone[0], expected)
