"""Ways of fitting into less memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint


def is_out_of_memory(error: BaseException) -> bool:
    """Torch's CPU allocator has no exception type of its own."""
    kinds = (MemoryError, torch.OutOfMemoryError)
    return isinstance(error, kinds) or "DefaultCPUAllocator" in str(error)


@contextmanager
def recomputed_blocks(*models: nn.Module) -> Iterator[None]:
    """Activation checkpointing. A block is a member of an `nn.ModuleList`."""
    blocks = [block for model in models for block in _blocks(model)]
    # On the instance, because a wrapping module would rename the parameters.
    for block in blocks:
        vars(block)["forward"] = partial(checkpoint, block.forward, use_reentrant=False)
    try:
        yield
    finally:
        for block in blocks:
            vars(block).pop("forward", None)


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    if isinstance(module, nn.ModuleList):
        yield from module
    else:
        for child in module.children():
            yield from _blocks(child)
