"""What the processor can do."""

import torch


def native_precision() -> str:
    """bfloat16 only where it has its own instructions: emulated, it is slower than float32."""
    capabilities = torch.cpu.get_capabilities()
    native = any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return "bfloat16" if native else "float32"
