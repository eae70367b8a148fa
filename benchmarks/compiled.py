"""hstu-paper's encoder, forward and backward: plain, through torch.compile, and fused."""

import os
import tempfile
import time
from collections.abc import Callable
from statistics import median

import torch
from torch import Tensor
from torch.nn import functional as F

from seqrec.nn.hstu import NORM_EPS, Hstu, HstuBlock
from seqrec.nn.hstu_attention import time_buckets
from seqrec.nn.jagged import Jagged

WIDTH, WINDOW = 50, 200
# Sequences and their length, like the microbatches of one update. None has padding.
SHAPES = [(20, 200), (22, 180), (40, 100), (46, 45)]


def in_tensors(encoder: Hstu, x: Tensor, times: Tensor) -> Tensor:
    """[B, L, D], without the loops and the custom gradients that the compiler cannot fuse."""
    places = torch.arange(x.shape[1])
    distance = places[:, None] - places
    buckets = time_buckets(times[:, 1:, None] - times[:, None, :-1])
    for block in encoder.blocks:
        u, v, q, k = F.silu(F.layer_norm(x, [WIDTH], eps=NORM_EPS) @ block.uvqk).chunk(4, -1)
        bias = block.position_bias[distance.abs()] + block.time_bias[buckets]
        attended = (F.silu(q @ k.mT + bias) * (distance >= 0)) @ v
        x = x + block.output(u * F.layer_norm(attended, [WIDTH], eps=block.gate_eps))
    return x


def with_kernels(kernels: str) -> Callable[[Hstu, Tensor, Tensor], Tensor]:
    def encode(encoder: Hstu, x: Tensor, times: Tensor) -> Tensor:
        os.environ["SEQREC_KERNELS"] = kernels
        jagged = Jagged(torch.full([len(x)], x.shape[1]))
        return encoder(x.flatten(0, 1), jagged, times[:, :-1].flatten(), times[:, 1:].flatten())

    return encode


def main() -> None:
    encoder = Hstu([HstuBlock(WIDTH, 1, WINDOW, 0, True) for _ in range(2)])
    batches = [
        (
            torch.randn(*shape, WIDTH),
            torch.rand(shape[0], shape[1] + 1).mul(12).exp().double().cumsum(1),
        )
        for shape in SHAPES
    ]
    paths = {
        "plain PyTorch": with_kernels("plain"),
        "torch.compile": torch.compile(in_tensors, dynamic=True),
        "fused kernels": with_kernels("fused"),
    }
    seconds: dict[str, list[float]] = {name: [] for name in paths}
    for _ in range(12):
        for name, encode in paths.items():
            began = time.monotonic()
            for batch in batches:
                encode(encoder, *batch).square().sum().backward()
            seconds[name].append(time.monotonic() - began)
    print("| | An update | The first, which compiles |\n|---|---|---|")
    for name, (first, *rest) in seconds.items():
        print(f"| {name} | {median(rest) * 1000:.0f} ms | {first:.1f} s |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as empty:
        os.environ |= {"TORCHINDUCTOR_CACHE_DIR": empty, "XDG_CACHE_HOME": empty}
        main()
