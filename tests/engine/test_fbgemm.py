import logging
from importlib.util import find_spec

import numpy as np
import pytest
import torch

from seqrec.engine.distributed import hardware
from seqrec.engine.optim import fbgemm_adagrad
from seqrec.engine.optim.fbgemm_adagrad import fused_step
from seqrec.nn.kernels import fbgemm

needs_fbgemm = pytest.mark.skipif(not find_spec("fbgemm_gpu"), reason="fbgemm is not installed")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, needs_gpu])]
CACHED = (fbgemm._installed, fbgemm._load, fbgemm_adagrad._passes_self_check)


@pytest.fixture(autouse=True)
def _forget():
    for function in CACHED:
        function.cache_clear()
    yield
    for function in CACHED:
        function.cache_clear()


@pytest.fixture
def machine(monkeypatch):
    """Pretends what is installed, and returns the list of what is then imported."""

    def call(build, version, torch_version="2.13.0", gpu=False):
        imported = []
        monkeypatch.setattr(fbgemm, "_installed", lambda: build and (build, version))
        monkeypatch.setattr(fbgemm, "import_module", imported.append)
        monkeypatch.setattr(torch, "__version__", torch_version)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpu)
        return imported

    return call


def small_step():
    return fused_step(torch.zeros(5, 4), torch.zeros(5), 1e-8)


@needs_fbgemm
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("width", [4, 52, 128])
@pytest.mark.parametrize("rows_in_a_slice", [7, 1000])
def test_steps_follow_the_formula_in_place(device, width, rows_in_a_slice, monkeypatch):
    monkeypatch.setattr(fbgemm_adagrad, "_SLICE_BYTES", rows_in_a_slice * width * 4)
    rng, generator = np.random.default_rng(width), torch.get_rng_state()
    right, right_squares = rng.normal(size=(150, width)), np.zeros(150)
    table = torch.nn.Parameter(torch.tensor(right, dtype=torch.float32, device=device))
    squares = torch.zeros(150, device=device)
    step = fused_step(table, squares, 0.01)
    for count, rate in [(0, 0.1), (1, 0.2), (9, 0.3), (150, 0.05), (70, 0.0)]:
        rows = np.sort(rng.choice(150, count, replace=False))
        gradients = rng.normal(size=(width, count)).astype(np.float32).T
        with torch.no_grad():
            step(torch.tensor(rows).to(device), torch.from_numpy(gradients).to(device), rate)
        right_squares[rows] += np.square(gradients).mean(1)
        right[rows] -= rate * gradients / (np.sqrt(right_squares[rows]) + 0.01)[:, None]
        np.testing.assert_allclose(table.detach().cpu(), right, atol=1e-5)
        np.testing.assert_allclose(squares.cpu(), right_squares, atol=1e-5)
    assert torch.equal(torch.get_rng_state(), generator)


@needs_fbgemm
def test_a_row_past_4_gib_is_the_one_that_moves(tmp_path):
    count, width = 2**20 + 9, 1024
    # A sparse file, so that only the rows that are touched take any room.
    table = torch.from_numpy(np.memmap(tmp_path / "table", np.float32, "w+", shape=(count, width)))
    step = fused_step(table, torch.zeros(count), 0.0)
    step(torch.tensor([count - 1]), torch.ones(1, width), 1.0)
    assert table[-1].eq(-1).all() and not table[:9].any()


@needs_fbgemm
def test_the_bits_do_not_depend_on_the_threads():
    tables, gradients = torch.randn(1, 900, 52).repeat(2, 1, 1), torch.randn(450, 52)
    for count, table in zip((1, 3), tables, strict=True):
        with hardware.threads(count):
            fused_step(table, torch.zeros(900), 1e-8)(torch.arange(0, 900, 2), gradients, 0.1)
    assert torch.equal(*tables)


@needs_fbgemm
@pytest.mark.parametrize("rows", [[-1, 2], [2, 5]])
def test_a_row_outside_the_table_is_fatal_and_changes_nothing(rows):
    table, squares = torch.zeros(5, 4), torch.zeros(5)
    with pytest.raises(IndexError):
        fused_step(table, squares, 1e-8)(torch.tensor(rows), torch.ones(2, 4), 0.1)
    assert not table.any() and not squares.any()


@needs_fbgemm
def test_gradients_of_another_shape_are_refused():
    with pytest.raises(ValueError, match=r"2 rows .* \[1, 4\]"):
        small_step()(torch.tensor([0, 1]), torch.ones(1, 4), 0.1)


@needs_fbgemm
@pytest.mark.parametrize(
    "update, words", [(lambda *_: None, "differs"), (lambda *_: torch.ops.fbgemm.gone, "gone")]
)
def test_a_faulty_kernel_steps_aside_with_one_warning(update, words, monkeypatch, caplog):
    monkeypatch.setattr(fbgemm_adagrad._FusedStep, "__call__", update)
    assert small_step() is None and small_step() is None
    (warning,) = caplog.messages
    assert words in warning


@pytest.mark.parametrize(
    "table",
    [torch.zeros(5, 4).double(), torch.zeros(4, 5).T, *map(torch.zeros, [(5, 1028), (5, 6), 5])],
)
def test_an_unsupported_table_does_not_even_import_it(table, machine):
    imported = machine("fbgemm-gpu-cpu", "1.8.0")
    assert fused_step(table, torch.zeros(5), 1e-8) is None
    assert not imported


@pytest.mark.parametrize(
    "installed, right",
    [
        (("fbgemm-gpu-cpu", "1.8.0", "2.14.1+cpu", False), "'fbgemm-gpu-cpu==1.9.*'"),
        (("fbgemm-gpu", "1.8.0", "2.11.0+cu130", True), "'fbgemm-gpu==1.6.*'"),
        (("fbgemm-gpu-cpu", "1.8.0", "2.13.0", True), "'fbgemm-gpu==1.8.*'"),
    ],
)
def test_a_mismatch_gets_one_warning_that_names_the_right_build(installed, right, machine, caplog):
    imported = machine(*installed)
    assert small_step() is None and small_step() is None
    assert caplog.messages == [fbgemm.describe()]
    assert right in caplog.text and not imported


def test_a_failed_import_names_its_cause_and_leaves_logging_alone(machine, monkeypatch, capsys):
    def load(_):
        logging.error("Could not load the library!")
        raise OSError("Could not load") from OSError("libnvidia-ml.so.1 is missing")

    machine("fbgemm-gpu", "1.8.0")
    monkeypatch.setattr(fbgemm, "import_module", load)
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        assert small_step() is None
        assert not logging.root.handlers
    (warning,) = capsys.readouterr().err.splitlines()
    assert "libnvidia-ml.so.1" in warning and "'fbgemm-gpu-cpu==1.8.*'" in warning


def test_absence_is_silent(machine, caplog):
    machine(None, None)
    assert small_step() is None
    assert "not installed" in fbgemm.describe() and not caplog.messages


def test_the_environment_turns_it_off(machine, monkeypatch):
    imported = machine("fbgemm-gpu-cpu", "1.8.0")
    monkeypatch.setenv("SEQREC_KERNELS", "plain")
    assert small_step() is None
    assert "turned off" in fbgemm.describe() and not imported
    monkeypatch.delenv("SEQREC_KERNELS")
    assert fbgemm.describe() == "fbgemm-gpu-cpu 1.8.0 updates large tables."
    assert imported == ["fbgemm_gpu"]
