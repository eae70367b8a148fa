"""The fused kernels, in float32, beside plain PyTorch in float64."""

import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

import kernel_builds
import reference
from helpers import recipe_of, sequences_of
from seqrec.engine.optim.adagrad import step_rows
from seqrec.nn.cross_entropy import full_softmax
from seqrec.nn.dropout import Dropout
from seqrec.nn.heads import DotProduct, Scaling
from seqrec.nn.hstu import Hstu, HstuBlock
from seqrec.nn.jagged import Jagged
from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.hstu import time_buckets
from seqrec.nn.rows import ScaledRows, add_rows, distinct_rows, lookup_sum, table_gradients_in_place
from seqrec.nn.sasrec import SasrecBlock
from seqrec.nn.t5 import T5, T5Config
from seqrec.tasks.next_item.model.network import SequenceNetwork
from seqrec.tasks.next_item.training.dataset import EventWindows
from seqrec.tasks.next_item.training.loss import batch_loss
from seqrec.tasks.next_item.training.negatives import NegativeSampler

WINDOW = 150


@pytest.fixture(scope="module", params=kernel_builds.TARGETS, autouse=True)
def instructions(request):
    loaded = kernel_builds.load(request.param)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(library, "_library", lambda: loaded)
        yield


def results(module, compute):
    """The value and the parameters' gradients, under one seed for dropout."""
    torch.manual_seed(1)
    value = compute(module)
    direction = torch.randn(value.shape).to(value.dtype)
    return [value, *torch.autograd.grad(value, list(module.parameters()), direction)]


def assert_same_as_float64(module, compute):
    for fast, plain in zip(
        results(module, compute), results(copy.deepcopy(module).double(), compute), strict=True
    ):
        assert fast.dtype == torch.float32
        torch.testing.assert_close(fast.double(), plain, rtol=0, atol=2e-4 * size_of(plain))


def size_of(tensor):
    return max([1e-2, *tensor.abs().flatten().tolist()])


def encoder_and_batch(lengths, width, heads, timed, dropout):
    torch.manual_seed(sum(lengths) + width)
    model = Hstu([HstuBlock(width, heads, WINDOW, dropout, timed) for _ in range(2)])
    for parameter in model.parameters():
        parameter.data.normal_(std=0.5 if parameter.ndim == 1 else width**-0.5)
    model.x = torch.nn.Parameter(torch.randn(sum(lengths), width))
    times = 1.7e9 + torch.rand(sum(lengths) + 1, dtype=torch.float64).mul(12).exp().floor().cumsum(
        0
    )
    return model, (Jagged(torch.tensor(lengths)), times[:-1], times[1:])


@given(
    lengths=st.lists(st.integers(0, 70), min_size=1, max_size=4).filter(any),
    width=st.integers(4, 70),
    heads=st.integers(1, 2),
    timed=st.booleans(),
    dropout=st.sampled_from([0, 0.3]),
)
@example(lengths=[1], width=16, heads=1, timed=True, dropout=0)
@example(lengths=[0, WINDOW, 1, 0, 64, 65, 128, 0], width=50, heads=1, timed=True, dropout=0.2)
@example(lengths=[17, WINDOW], width=130, heads=4, timed=True, dropout=0.2)
@example(lengths=[16, 33], width=256, heads=1, timed=False, dropout=0)
@example(lengths=[3] * 50 + [70], width=260, heads=2, timed=True, dropout=0.2)
def test_hstu(lengths, width, heads, timed, dropout):
    model, batch = encoder_and_batch(lengths, width, heads, timed, dropout)
    assert_same_as_float64(model, lambda model: model(model.x, *batch))


def test_a_batch_of_only_empty_sequences_has_no_states_and_no_gradient():
    model, batch = encoder_and_batch([0, 0], 8, 1, True, 0.2)
    states, *gradients = results(model, lambda model: model(model.x, *batch))
    assert states.shape == (0, 8) and not any(gradient.any() for gradient in gradients)


def test_a_sequence_beyond_the_window_is_refused():
    model, batch = encoder_and_batch([WINDOW + 1], 8, 1, True, 0)
    with pytest.raises(IndexError, match="window"):
        model(model.x, *batch)


def test_a_sequence_that_overflows_spoils_no_other():
    model, batch = encoder_and_batch([40, 3, 21], 20, 1, True, 0)
    before = results(model, lambda model: model(model.x, *batch))
    model.x.data[:40] = math.inf
    after = results(model, lambda model: model(model.x, *batch))
    assert after[0][:40].isnan().all()
    assert all(torch.equal(a[40:], b[40:]) for a, b in zip(before[:2], after[:2], strict=True))


def test_time_buckets_of_whole_seconds_are_exact():
    ages = [*range(-5, 20_000), 1e7, 1e9, 1e30]
    ones = Jagged(torch.ones(len(ages), dtype=torch.int64))
    buckets = time_buckets(ones, torch.zeros(len(ages)), torch.tensor(ages, dtype=torch.float64))
    assert buckets[:, 0].tolist() == [reference.time_bucket(age) for age in ages]


def network_and_batch(lengths, loss, model, items=40):
    rng = np.random.default_rng(sum(lengths))
    torch.manual_seed(0)
    recipe = recipe_of({"loss": loss, "model": {"window": 30, "blocks": 1} | model})
    sequences = sequences_of([rng.integers(items, size=length) for length in lengths], items)
    windows = EventWindows(
        sequences, 30, NegativeSampler(recipe.loss, sequences.item_counts()), rng
    )
    batch = windows.collate(np.arange(len(windows.costs)), rng)
    batch.targets.weights.uniform_()
    return SequenceNetwork(recipe.model, items), batch, recipe.loss


LENGTHS = st.lists(st.integers(2, 70), min_size=1, max_size=3)
LOSSES = st.fixed_dictionaries(
    {
        "negatives": st.integers(1, 80),
        "shared_by": st.integers(1, 80),
        "negatives_from": st.sampled_from(["uniform", "mixed"]),
        "skip_seen": st.booleans(),
    }
)
MODELS = st.fixed_dictionaries(
    {
        "width": st.integers(4, 70),
        "output_norm": st.sampled_from(["l2", "layer"]),
        "normalize_items": st.booleans(),
    }
)


@given(lengths=LENGTHS, loss=LOSSES, model=MODELS)
@example(lengths=[2], loss={"negatives_from": "in_batch"}, model={"width": 8})
@example(lengths=[31] * 9, loss={"negatives": 128, "shared_by": 16}, model={"width": 50})
def test_the_sampled_softmax(lengths, loss, model):
    network, batch, settings = network_and_batch(lengths, loss, model)
    assert_same_as_float64(network, lambda network: batch_loss(network, batch, settings).total)


@pytest.mark.parametrize("shape", [(1, 1, 1), (7, 300, 50), (130, 97, 5), (49, 48, 128)])
def test_the_full_softmax(shape):
    count, items, width = shape
    torch.manual_seed(0)
    pair = torch.nn.ParameterList([torch.randn(count, width) * 10, torch.randn(items, width)])
    head, targets = DotProduct(Scaling("l2", True, 1)), torch.randint(items, [count])
    assert_same_as_float64(
        pair, lambda pair: full_softmax(head, pair[0], head.keys(pair[1]), targets)
    )


@pytest.mark.parametrize("heads", [1, 3])
def test_sasrec(heads):
    torch.manual_seed(0)
    block, jagged = SasrecBlock(50, heads, 0.2), Jagged(torch.tensor([1, WINDOW, 17, 8]))
    block.x = torch.nn.Parameter(torch.randn(jagged.tokens, 50))
    assert_same_as_float64(block, lambda block: block(block.x, jagged))


@pytest.mark.parametrize("poisoned", ["items", "positions"])
def test_a_weight_that_is_no_number_shows_in_the_loss(poisoned):
    network, batch, settings = network_and_batch([2], {}, {"width": 8})
    network.get_parameter(poisoned).data[0] = math.nan
    assert batch_loss(network, batch, settings).total.isnan()


@given(lengths=LENGTHS, loss=LOSSES)
def test_the_same_negatives_are_excluded(lengths, loss):
    arguments = lengths, loss, {"width": 4}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQREC_KERNELS", "plain")
        plain = network_and_batch(*arguments)[1].negatives
    assert torch.equal(network_and_batch(*arguments)[1].negatives.excluded, plain.excluded)


@pytest.mark.parametrize("shape", [(0, 3), (1,), (7, 33), (300, 200)])
def test_dropout_drops_the_same_elements(shape):
    module = Dropout(0.4)
    module.x = torch.nn.Parameter(torch.randn(shape))
    assert_same_as_float64(module, lambda module: module(module.x))


def test_dropout_draws_the_same_bits(monkeypatch):
    draws = []
    for kernels in ("", "plain"):
        monkeypatch.setenv("SEQREC_KERNELS", kernels)
        torch.manual_seed(0)
        draws.append(Dropout(0.4).mask([99], torch.device("cpu")).draws)
    assert torch.equal(*draws)


@pytest.mark.parametrize("row", [-1, 5])
def test_a_row_outside_the_table_is_refused(row):
    with pytest.raises(IndexError):
        add_rows(torch.zeros(5, 2), torch.tensor([row]), torch.ones(1, 2))


@pytest.mark.parametrize("shape", [(150,), (150, 52), (900, 128)])
def test_rowwise_adagrad(shape):
    fast = torch.randn(shape), torch.zeros(shape[0])
    plain = [each.double() for each in fast]
    for count in (0, 1, 9, shape[0], 70):
        rows = torch.randperm(shape[0])[:count].sort().values
        gradients = torch.randn(count, *shape[1:])
        step_rows(*fast, rows, gradients, kept=0.9, rate=0.2)
        step_rows(*plain, rows, gradients.double(), kept=0.9, rate=0.2)
    torch.testing.assert_close(fast, [each.float() for each in plain])


def test_the_kernels_bits_do_not_depend_on_their_threads(monkeypatch):
    network, batch, settings = network_and_batch([70] * 20, {"skip_seen": True}, {"width": 20})
    found = []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        found.append(results(network, lambda network: batch_loss(network, batch, settings).total))
    torch.testing.assert_close(*found, rtol=0, atol=0)


@given(st.lists(st.integers(0, 199), max_size=400))
def test_distinct_rows(rows):
    rows = torch.tensor(rows, dtype=torch.int64)
    torch.testing.assert_close(distinct_rows(rows, 200), rows.unique(return_inverse=True))


@pytest.mark.parametrize("width", [1, 7, 50])
def test_a_sum_of_lookups_adds_its_gradients_in_place(width):
    first, second = (torch.randn(height, width, requires_grad=True) for height in (9, 40))
    rows, direction = torch.randint(9, [300]), torch.randn(300, width)
    plain = 2 * first[rows] + second[4 * rows]
    expected = torch.autograd.grad(plain, [first, second], direction)
    first.grad = torch.ones_like(first)
    fast = lookup_sum([ScaledRows(first, rows, 2), ScaledRows(second, 4 * rows)])
    with table_gradients_in_place():
        fast.backward(direction)
    found = fast, first.grad - 1, second.grad
    torch.testing.assert_close(found, (plain, *expected), rtol=0, atol=1e-4)


@given(
    lengths=st.lists(st.integers(1, WINDOW), min_size=1, max_size=3),
    width=st.integers(2, 40),
    heads=st.integers(1, 3),
    head_width=st.integers(1, 70),
)
@example(lengths=[1, WINDOW, 64, 65], width=16, heads=2, head_width=64)
def test_t5s_encoder_without_gradients(lengths, width, heads, head_width):
    torch.manual_seed(sum(lengths))
    shape = T5Config(9, width, heads, head_width, 21, 2, 0, "gelu_new", True, 32, 128, 1e-6)
    t5, jagged = T5(shape, outputs=2), Jagged(torch.tensor(lengths))
    for parameter in t5.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    tokens = torch.randint(9, [jagged.tokens])
    plain = copy.deepcopy(t5).double().encode(tokens, jagged).detach()
    with torch.no_grad():
        fast = t5.encode(tokens, jagged)
        with torch.autocast("cpu", torch.bfloat16):
            rounded = t5.encode(tokens, jagged)
    torch.testing.assert_close(fast.double(), plain, rtol=0, atol=2e-4 * size_of(plain))
    assert (rounded - plain).norm() < 0.05 * plain.norm()
