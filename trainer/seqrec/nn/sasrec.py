"""The SASRec encoder (Kang and McAuley 2018)."""

from torch import Tensor, nn
from torch.nn import functional as F

from seqrec.nn.dropout import Dropout, DropoutMask
from seqrec.nn.functional import layer_norm
from seqrec.nn.jagged import Jagged
from seqrec.nn.kernels.cpu import library
from seqrec.nn.kernels.cpu.transformer import SoftmaxAttention

NORM_EPS = 1e-8
_NO_DROPOUT = DropoutMask(None, 0)
_ACTIVATIONS = {"relu": nn.ReLU, "gelu": nn.GELU}


class SasrecBlock(nn.Module):
    """One SASRec block over [T, D]: causal self-attention and a feed-forward layer.

    q = LN(x); y = LN(q + Attention(q, x, x)); the output is y + Dropout(W₂·Dropout(ReLU(W₁y))).
    """

    def __init__(
        self,
        width: int,
        heads: int,
        dropout: float,
        hidden: int | None = None,
        activation: str = "relu",
    ) -> None:
        super().__init__()
        self.heads = heads
        inner = width // heads * heads
        self.query = nn.Linear(width, inner)
        self.key_value = nn.Linear(width, 2 * inner)
        self.output = nn.Linear(inner, width)
        self.expand = nn.Linear(width, hidden or width)
        self.activation = _ACTIVATIONS[activation]()
        self.contract = nn.Linear(hidden or width, width)
        self.dropout = Dropout(dropout)
        for layer in (self.query, self.key_value, self.output, self.expand, self.contract):
            nn.init.xavier_normal_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, x: Tensor, jagged: Jagged) -> Tensor:
        normed = layer_norm(x, NORM_EPS)
        q = self.query(normed).view(len(x), self.heads, -1)
        kv = self.key_value(x).view(len(x), 2, self.heads, -1)
        attended = _causal_attention(q, kv, jagged).flatten(1)
        y = layer_norm(normed + self.output(attended), NORM_EPS)
        return y + self.dropout(self.contract(self.dropout(self.activation(self.expand(y)))))


def _causal_attention(q: Tensor, kv: Tensor, jagged: Jagged) -> Tensor:
    """From queries [T, H, d], and keys and values [T, 2, H, d], to [T, H, d]."""
    if library.handles_typed(q):
        return SoftmaxAttention.apply(q, kv.transpose(1, 2), jagged, jagged, True, _NO_DROPOUT)
    k, v = jagged.pad(kv).transpose(1, 3).unbind(2)
    attended = F.scaled_dot_product_attention(jagged.pad(q).transpose(1, 2), k, v, is_causal=True)
    return jagged.unpad(attended.transpose(1, 2))


class Sasrec(nn.Module):
    """A stack of SASRec blocks."""

    def __init__(self, blocks: list[SasrecBlock]) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(blocks)

    def forward(self, x: Tensor, jagged: Jagged, times: Tensor, next_times: Tensor) -> Tensor:
        """[T, D] to [T, D]. SASRec knows the order of events and not their times."""
        for block in self.blocks:
            x = block(x, jagged)
        return x
