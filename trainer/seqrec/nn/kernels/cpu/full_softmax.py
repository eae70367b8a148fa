"""The normaliser of a softmax over dot products with every key, with no table of logits."""

from typing import Any

import torch
from torch import Tensor

from seqrec.nn.kernels.cpu.library import as_float32, call


class LogSumsOfProducts(torch.autograd.Function):
    """`(queries @ keys.T).logsumexp(1)`, from [P, D] and [C, D] to [P]."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, keys: Tensor) -> Tensor:
        assert queries.shape[1:] == keys.shape[1:] and len(keys)
        queries = as_float32(queries)
        keys = as_float32(keys)
        log_sums = queries.new_empty(len(queries))
        mean_keys = torch.empty_like(queries)
        call("log_sums_of_products", queries, len(queries), keys, *keys.shape, log_sums, mean_keys)
        ctx.save_for_backward(queries, keys, log_sums, mean_keys)
        return log_sums

    @staticmethod
    def backward(ctx: Any, d_log_sums: Tensor) -> tuple[Tensor, Tensor]:
        queries, keys, log_sums, mean_keys = ctx.saved_tensors
        d_keys = torch.empty_like(keys)
        inputs = queries, len(queries), keys, *keys.shape, log_sums
        call("log_sums_key_gradients", *inputs, as_float32(d_log_sums), d_keys)
        return mean_keys * d_log_sums[:, None], d_keys
