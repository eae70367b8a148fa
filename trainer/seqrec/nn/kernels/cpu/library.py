"""Compiles, loads and calls the C++ kernels. Where that fails, plain PyTorch does their work.

`python -m seqrec.nn.kernels.cpu.library` compiles them into the package, for machines with no
compiler.
"""

import ctypes
import hashlib
import logging
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

log = logging.getLogger(__name__)

_SOURCES = Path(__file__).parent / "csrc"
# Compiler flags, by torch's name for the instruction set.
_TARGETS = {
    "AVX512": ["-mavx512f", "-mavx512vl", "-mavx512bw", "-mavx512dq", "-mfma"],
    "AVX2": ["-mavx2", "-mfma"],
}
_FLAGS = ["-std=c++17", "-O3", "-fno-math-errno", "-ffp-contract=fast", "-fopenmp", "-fPIC"]


class _BuildError(Exception):
    pass


def handles(x: Tensor) -> bool:
    """Whether the kernels can take `x`. They compute in float32, so float64 is left to PyTorch."""
    return x.is_cpu and x.dtype != torch.float64 and available()


def handles_typed(x: Tensor) -> bool:
    """The same for the kernels that take it as `typed`, and not converted."""
    return x.dtype in (torch.float32, torch.bfloat16) and handles(x)


def available() -> bool:
    return os.environ.get("SEQREC_KERNELS") != "plain" and isinstance(_library(), ctypes.CDLL)


def describe() -> str:
    """One line on whether the CPU uses the kernels, and if not, why."""
    if available():
        return f"fused kernels for {torch.backends.cpu.get_cpu_capability()}"
    if os.environ.get("SEQREC_KERNELS") == "plain":
        return "plain PyTorch, because SEQREC_KERNELS is plain"
    return f"plain PyTorch, because {_library()}"


def call(kernel: str, *arguments: Tensor | np.ndarray | int | float | None) -> int:
    """Call a C function of `csrc`, with the number of threads before these arguments.

    A tensor or an array is passed as a pointer, an integer as int64 and a float as float32. The
    result means something only if the function returns an int.
    """
    return getattr(_library(), kernel)(*map(_to_c, (torch.get_num_threads(), *arguments)))


def as_float32(x: Tensor) -> Tensor:
    """`x` as a kernel reads a `float*`: float32 and contiguous."""
    return (x if x.dtype == torch.float32 else x.float()).contiguous()


def padded(floats: int) -> int:
    """This many floats, rounded up to whole vectors of any instruction set."""
    return -(-floats // 16) * 16


def typed(x: Tensor) -> tuple[Tensor, bool]:
    """The two arguments by which a kernel takes a tensor of float32 or of bfloat16."""
    return x.contiguous(), x.dtype == torch.bfloat16


def check_rows(rows: Tensor, count: int) -> None:
    """Refuse indices outside a table of `count` rows. The kernels do not check bounds."""
    is_index = rows.dtype == torch.int64
    if not (is_index and call("rows_are_within", rows.contiguous(), rows.numel(), count)):
        raise IndexError(f"Rows have to be int64, from 0 to {count - 1}.")


def _to_c(value: Tensor | np.ndarray | int | float | None) -> object:
    # First the commonest, since asking whether something is a tensor is slow.
    if type(value) is int:
        return ctypes.c_int64(value)
    if isinstance(value, Tensor):
        assert value.is_cpu and value.is_contiguous()
        return ctypes.c_void_p(value.data_ptr())
    if isinstance(value, np.ndarray):
        assert value.flags.c_contiguous
        return ctypes.c_void_p(value.ctypes.data)
    if value is None:
        return None
    return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_int64(value)


@cache
def _library() -> ctypes.CDLL | str:
    """The loaded library, or the reason why there is none."""
    target = torch.backends.cpu.get_cpu_capability()
    if sys.platform != "linux" or target not in _TARGETS:
        return "the fused kernels need Linux and a processor with AVX2 or AVX-512"
    try:
        return _load(target)
    except (_BuildError, OSError) as error:
        log.warning("The CPU runs on plain PyTorch, which is slower, because %s.", error)
        return str(error)


def _load(target: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(str(_cached_build(target)))
    except (OSError, RuntimeError):
        # There is no home, or its cache is read-only or damaged.
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / _file_name(target)
            _compile(target, path)
            return ctypes.CDLL(str(path))


def _cached_build(target: str) -> Path:
    """The library in the package, or else in the user's cache, where it is compiled if need be."""
    name = _file_name(target)
    if (_SOURCES / name).exists():
        return _SOURCES / name
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "seqrec-kernels", name)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        _compile(target, path)
    return path


def _file_name(target: str) -> str:
    digest = hashlib.sha256(" ".join(_FLAGS + _TARGETS[target]).encode())
    for path in sorted([*_SOURCES.glob("*.cpp"), *_SOURCES.glob("*.h")]):
        digest.update(path.read_bytes())
    return f"kernels-{target.lower()}-{digest.hexdigest()[:16]}.so"


def _compiler() -> list[str]:
    return shlex.split(os.environ.get("CXX", "")) or ["c++"]


def _compile(target: str, path: Path) -> None:
    compiler = _compiler()
    if shutil.which(compiler[0]) is None:
        raise _BuildError(f"there is no C++ compiler named {compiler[0]}: install g++, or set CXX")
    # One translation unit, so that the large headers are read once.
    unit = "".join(f'#include "{source.name}"\n' for source in sorted(_SOURCES.glob("*.cpp")))
    flags = [*_FLAGS, *_TARGETS[target], f"-I{_SOURCES}"]
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        built = Path(folder) / path.name
        command = [*compiler, *flags, "-shared", "-xc++", "-", f"-o{built}"]
        done = subprocess.run(command, input=unit, text=True, capture_output=True, errors="replace")
        if done.returncode:
            lines = done.stderr.splitlines() or ["it gave no reason"]
            cause = next((line for line in lines if "error" in line), lines[0])
            raise _BuildError(f"{compiler[0]} could not compile the kernels ({cause.strip()})")
        # An atomic rename, because other workers may be compiling too.
        built.replace(path)


if __name__ == "__main__":
    for each in _TARGETS:
        _compile(each, _SOURCES / _file_name(each))
