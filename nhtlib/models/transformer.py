"""The one-layer transformer for modular addition (arXiv 2603.13331)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

AVAILABLE = hasattr(torch.ops.mkldnn, "_linear_pointwise")
_FASTER = AVAILABLE and torch.backends.cpu.get_cpu_capability() == "AVX512"


class Transformer(nn.Module):
    """Maps token pairs (batch, 2) to logits (batch, p).

    The function is `head(norm(encoder(token(pairs) + position)[:, -1]))`. `forward` reaches it
    with under half the arithmetic, in two exact ways: only the last position is computed, and
    queries, keys and values are projected once per token rather than once per example.
    """

    def __init__(self, p: int, width: int, heads: int, hidden_multiple: int) -> None:
        super().__init__()
        self.token = nn.Embedding(p, width)
        self.position = nn.Embedding(2, width)
        self.encoder = nn.TransformerEncoderLayer(
            width, heads, hidden_multiple * width, dropout=0.0, activation="gelu", batch_first=True
        )
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, p)

    def forward(self, pairs: Tensor) -> Tensor:
        layer = self.encoder
        a, b = pairs.T.contiguous()
        embedded = _rows(self.token.weight + self.position.weight[1], b)
        x = layer.norm1(embedded + self._attend(a, b))
        x = layer.norm2(x + _through(layer.linear2, F.gelu(_through(layer.linear1, x))))
        return _through(self.head, self.norm(x))

    def _attend(self, a: Tensor, b: Tensor) -> Tensor:
        """Self-attention's output at the position of `b`: (batch, width)."""
        attention = self.encoder.self_attn
        weight, bias, width = attention.in_proj_weight, attention.in_proj_bias, attention.embed_dim
        by_head = (len(a), attention.num_heads, attention.head_dim)

        # The projection is linear, so tokens and positions can be projected apart and added.
        token = linear(self.token.weight, weight)
        first, last = F.linear(self.position.weight, weight, bias).unbind()
        key_a, value_a = (_rows(t, a).view(by_head) for t in (token + first).split(width, 1)[1:])
        query, key_b, value_b = (_rows(t, b).view(by_head) for t in (token + last).split(width, 1))

        # A softmax over two positions is the sigmoid of the difference of their scores.
        score = (query * (key_a - key_b)).sum(-1, keepdim=True) * attention.head_dim**-0.5
        mixed = torch.addcmul(value_b, score.sigmoid(), value_a - value_b)
        return _through(attention.out_proj, mixed.flatten(1))


def _through(layer: nn.Linear, x: Tensor) -> Tensor:
    return linear(x, layer.weight, layer.bias)


def _rows(table: Tensor, index: Tensor) -> Tensor:
    """`table[index]`, by the operator whose backward pass is quick and repeatable there."""
    return F.embedding(index, table) if table.is_cuda else table.index_select(0, index)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, for an `x` of two dimensions."""
    if _FASTER and x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu"):
        output: Tensor = OneDnnLinear.apply(x, weight, bias)  # type: ignore[no-untyped-call, unused-ignore]
        return output
    return F.linear(x, weight, bias)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    output: Tensor = torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return output


class OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _product(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor | None]:
        (x, weight), (gradient,) = ctx.saved_tensors, gradients
        # The first factor gets copied if it is transposed, so let that be the narrower one.
        if x.shape[1] < gradient.shape[1]:
            of_weight = _product(x.T, gradient.T).T
        else:
            of_weight = _product(gradient.T, x.T)
        of_bias = gradient.sum(0) if ctx.needs_input_grad[2] else None
        return _product(gradient, weight.T), of_weight, of_bias
