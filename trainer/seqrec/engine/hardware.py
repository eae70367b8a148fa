"""What the processor can do."""

import torch


def native_precision() -> str:
    """bfloat16 only where it has its own instructions: emulated, it is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native else "float32"


def is_out_of_memory(error: Exception) -> bool:
    """Torch's CPU allocator has no exception type of its own."""
    return isinstance(error, MemoryError) or "DefaultCPUAllocator" in str(error)
