"""The layers of graph convolutional matrix completion (van den Berg, Kipf and Welling 2017)."""

from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from seqrec.nn.rows import RowParameter, lookup
from seqrec.nn.sparse import Csr, product, sampled_product


class Messages(nn.Module):
    """m_i^r = Σ_(j ∈ N_r(i)) δ_j · x_j W_r / c_ij, where δ is node dropout.

    `links` holds 1 / c_ij, with a column for each sender and level. It has a row for each
    receiver, which sums the levels, or for each receiver and level, which stacks them.
    """

    def __init__(self, table: nn.Parameter, levels: int, ordinal: bool, dropout: float) -> None:
        """The table is every W_r side by side: [inputs, levels * width]."""
        super().__init__()
        self.table, self.levels, self.ordinal, self.dropout = table, levels, ordinal, dropout
        self.width = table.shape[1] // levels

    def forward(self, senders: Tensor, links: Csr) -> Tensor:
        """`senders` are rows of the table, which stand for one-hot x, or [senders, features]."""
        scale = 1.0
        if self.training and self.dropout:
            # The dropped are taken out of the graph, so that they cost nothing.
            kept = torch.rand(len(senders), device=senders.device) >= self.dropout
            senders, links = senders[kept], links.keeping(kept.repeat_interleave(self.levels))
            scale = 1 / (1 - self.dropout)
        if isinstance(self.table, RowParameter):
            sent = lookup(self.table, senders)
        elif senders.ndim == 1:
            # Only these rows of the gradient are then made, and added.
            sent = F.embedding(senders, self.table, sparse=True)
        else:
            sent = senders.to(self.table.dtype) @ self.table
        if self.ordinal:
            # W_r = Σ_(s ≤ r) T_s. `cumsum` is several times slower along this axis.
            sent = torch.cat(list(accumulate(sent.split(self.width, dim=1))), dim=1)
        return product(links, sent.reshape(-1, self.width)).mul_(scale)


class BasisDecoder(nn.Module):
    """logit_r(u, v) = Σ_s a_rs · z_uᵀ P_s z_v. Levels come first, where softmax is fastest."""

    def __init__(self, width: int, levels: int, bases: int) -> None:
        super().__init__()
        self.bases = nn.Parameter(
            torch.stack([nn.init.orthogonal_(torch.empty(width, width)) for _ in range(bases)])
        )
        self.mixture = nn.Parameter(nn.init.xavier_uniform_(torch.empty(levels, bases)))

    def forward(self, users: Tensor, items: Tensor, pairs: Csr) -> Tensor:
        """[levels, pairs], for the entries of a matrix of users by items."""
        scores = [sampled_product(pairs, users, items @ basis.mT) for basis in self.bases]
        return self.mixture @ torch.stack(scores)

    def all_pairs(self, users: Tensor, items: Tensor) -> Tensor:
        """[levels, users, items]."""
        return torch.tensordot(self.mixture, users @ self.bases @ items.mT, dims=1)


def expected_rating(logits: Tensor, levels: Tensor) -> Tensor:
    """Σ_r r · softmax_r."""
    return torch.tensordot(levels.to(logits), logits.softmax(0), dims=1)
