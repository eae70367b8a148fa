"""Activation checkpointing, reusing freed memory, and recognising that memory has run out."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

# Parameters of glibc's `mallopt`, and the most that it would raise them to by itself.
_TRIM_THRESHOLD = -1
_MMAP_THRESHOLD = -3
_USUAL_TRIM_BYTES = 2**26
_MMAP_BYTES = 2**25
_RETAINED_BYTES = 2**29


def is_out_of_memory(error: BaseException) -> bool:
    # Torch's CPU allocator has no exception type of its own.
    kinds = (MemoryError, torch.OutOfMemoryError)
    return isinstance(error, kinds) or "DefaultCPUAllocator" in str(error)


@contextmanager
def retained_heap() -> Iterator[None]:
    """Have glibc keep what an update frees, or the next would fault all those pages in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _MMAP_BYTES)
    libc.mallopt(_TRIM_THRESHOLD, _RETAINED_BYTES)
    try:
        yield
    finally:
        libc.mallopt(_TRIM_THRESHOLD, _USUAL_TRIM_BYTES)
        libc.malloc_trim(0)


@contextmanager
def activation_checkpointing(*models: nn.Module) -> Iterator[None]:
    """Recompute each block's activations in the backward pass (Chen et al. 2016)."""
    blocks = [block for model in models for block in find_blocks(model)]
    # On the instance, because a wrapping module would rename the parameters.
    for block in blocks:
        vars(block)["forward"] = partial(checkpoint, block.forward, use_reentrant=False)
    try:
        yield
    finally:
        for block in blocks:
            vars(block).pop("forward", None)


def find_blocks(module: nn.Module) -> Iterator[nn.Module]:
    """A model's blocks, which are the members of its outermost `nn.ModuleList`s."""
    if isinstance(module, nn.ModuleList):
        yield from module
    else:
        for child in module.children():
            yield from find_blocks(child)
