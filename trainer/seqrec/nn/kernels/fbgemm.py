"""Loading fbgemm, which is optional. Its import takes a second, so ask only when it will pay."""

import logging
import os
import re
from contextlib import suppress
from functools import cache
from importlib import import_module, metadata
from typing import Any

import torch

log = logging.getLogger(__name__)

_CPU_BUILD = "fbgemm-gpu-cpu"
_CUDA_BUILD = "fbgemm-gpu"
# fbgemm 1.8 is built for torch 2.13, 1.7 for 2.12, and so on. Its wheels do not say so.
_RELEASES_BEHIND_TORCH = 5


def operators() -> Any | None:
    """`torch.ops.fbgemm`, or None where plain PyTorch has to do the work."""
    if _turned_off() or not _installed() or _load():
        return None
    return torch.ops.fbgemm


def obstacle() -> str | None:
    """Why fbgemm cannot be imported, as the end of a sentence. None if it has been."""
    if not (installed := _installed()):
        return "it is not installed. Install seqrec's extra fbgemm-cpu or fbgemm-cuda."
    cause = _mismatch(*installed) or _failure_to_import()
    return cause and f"{' '.join(installed)} {cause}. {_advice()}"


def describe() -> str:
    """One sentence on what updates large tables, and why."""
    if _turned_off():
        return "fbgemm is turned off by SEQREC_KERNELS=plain."
    if not (installed := _installed()):
        return "fbgemm is not installed, so plain PyTorch updates large tables."
    return _load() or f"{' '.join(installed)} updates large tables."


def _turned_off() -> bool:
    return os.environ.get("SEQREC_KERNELS") == "plain"


@cache
def _installed() -> tuple[str, str] | None:
    """The name and the version of the installed fbgemm package."""
    for build in (_CUDA_BUILD, _CPU_BUILD):
        with suppress(metadata.PackageNotFoundError):
            return build, metadata.version(build)
    return None


@cache
def _load() -> str | None:
    """Import the installed build, or warn and return why it cannot be used."""
    installed = _installed()
    assert installed
    # A mismatch is not even tried, since its import may crash the process.
    cause = _mismatch(*installed) or _failure_to_import()
    if cause is None:
        return None
    message = f"{' '.join(installed)} {cause}, so plain PyTorch takes over. {_advice()}"
    log.warning("%s", message)
    return message


def _advice() -> str:
    right = _CUDA_BUILD if torch.cuda.is_available() else _CPU_BUILD
    return f"Uninstall it, and install '{right}=={_right_release()}.*'."


def _right_release() -> str:
    torch_minor = int(re.findall("[0-9]+", torch.__version__)[1])
    return f"1.{torch_minor - _RELEASES_BEHIND_TORCH}"


def _mismatch(build: str, version: str) -> str | None:
    if not version.startswith(f"{_right_release()}."):
        return f"is not built for torch {torch.__version__}"
    if build == _CPU_BUILD and torch.cuda.is_available():
        return "cannot use this machine's GPU"
    return None


def _failure_to_import() -> str | None:
    # fbgemm logs to the root logger, which would configure itself if it had no handler.
    silence = logging.NullHandler()
    logging.root.addHandler(silence)
    try:
        import_module("fbgemm_gpu")
    except Exception as error:
        # Torch wraps the loader's error, which is the one that names the missing library.
        return f"cannot be loaded ({error.__cause__ or error})"
    finally:
        logging.root.removeHandler(silence)
    return None
