import logging

import pytest
import torch

from seqrec.engine.distributed import fbgemm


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


@pytest.mark.parametrize(
    "installed, right",
    [
        (("fbgemm-gpu-cpu", "1.8.0", "2.14.1+cpu", False), "'fbgemm-gpu-cpu==1.9.*'"),
        (("fbgemm-gpu", "1.8.0", "2.11.0+cu130", True), "'fbgemm-gpu==1.6.*'"),
        (("fbgemm-gpu-cpu", "1.8.0", "2.13.0", True), "'fbgemm-gpu==1.8.*'"),
    ],
)
def test_a_mismatch_names_the_right_build_and_imports_nothing(installed, right, machine):
    imported = machine(*installed)
    assert right in fbgemm.obstacle() and not imported


def test_a_failed_import_names_its_cause_and_leaves_logging_alone(machine, monkeypatch, capsys):
    def load(_):
        logging.error("Could not load the library!")
        raise OSError("Could not load") from OSError("libnvidia-ml.so.1 is missing")

    machine("fbgemm-gpu", "1.8.0")
    monkeypatch.setattr(fbgemm, "import_module", load)
    with monkeypatch.context() as patch:
        patch.setattr(logging.root, "handlers", [])
        obstacle = fbgemm.obstacle()
        assert not logging.root.handlers
    assert not capsys.readouterr().err
    assert "libnvidia-ml.so.1" in obstacle and "'fbgemm-gpu-cpu==1.8.*'" in obstacle


def test_only_the_right_build_is_no_obstacle(machine):
    machine(None, None)
    assert "not installed" in fbgemm.obstacle()
    imported = machine("fbgemm-gpu-cpu", "1.8.0")
    assert fbgemm.obstacle() is None and imported == ["fbgemm_gpu"]
