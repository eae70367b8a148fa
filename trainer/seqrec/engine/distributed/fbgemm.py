"""Loading fbgemm, which TorchRec needs, or saying why it cannot be loaded."""

import logging
import re
from contextlib import suppress
from importlib import import_module, metadata

import torch

_CPU_BUILD = "fbgemm-gpu-cpu"
_CUDA_BUILD = "fbgemm-gpu"
# fbgemm 1.8 is built for torch 2.13, 1.7 for 2.12, and so on. Its wheels do not say so.
_RELEASES_BEHIND_TORCH = 5


def obstacle() -> str | None:
    """Why fbgemm cannot be imported, as the end of a sentence. None if it has been."""
    if not (installed := _installed()):
        return "it is not installed. Install seqrec's extra fbgemm-cpu or fbgemm-cuda."
    cause = _mismatch(*installed) or _failure_to_import()
    return cause and f"{' '.join(installed)} {cause}. {_advice()}"


def _installed() -> tuple[str, str] | None:
    """The name and the version of the installed fbgemm package."""
    for build in (_CUDA_BUILD, _CPU_BUILD):
        with suppress(metadata.PackageNotFoundError):
            return build, metadata.version(build)
    return None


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
