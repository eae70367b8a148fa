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
    """Activation checkpointing."""
    blocks = [block for model in models for block in blocks_of(model)]
    # On the instance, because a wrapping module would rename the parameters.
    for block in blocks:
        vars(block)["forward"] = partial(checkpoint, block.forward, use_reentrant=False)
    try:
        yield
    finally:
        for block in blocks:
            vars(block).pop("forward", None)


def blocks_of(module: nn.Module) -> Iterator[nn.Module]:
    """A block is a member of an `nn.ModuleList`."""
    if isinstance(module, nn.ModuleList):
        yield from module
    else:
        for child in module.children():
            yield from blocks_of(child)
