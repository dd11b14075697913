"""Layers on `(batch, tokens, channels)`, with the names and shapes that the checkpoints use."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HEAD_WIDTH = 64
RMS_EPSILON = 2**-23
SCORES_IN_CACHE = 1 << 21


def over_time(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A convolution `(out, in, kernel)` that keeps the length, or a linear layer `(out, in)`.

    One matrix product, with no transposes around it.
    """
    if weight.dim() == 3 and (kernel := weight.shape[2]) > 1:
        x = F.pad(x, (0, 0, kernel // 2, kernel // 2)).unfold(1, kernel, 1).flatten(2)
    return F.linear(x, weight.flatten(1), bias)


class Conv(nn.Conv1d):
    def forward(self, x: Tensor) -> Tensor:
        return over_time(x, self.weight, self.bias)


def mixing(inputs: int, outputs: int, kernel: int, bias: bool = True) -> Conv | nn.Linear:
    """A kernel of 1 is stored as a linear layer."""
    if kernel == 1:
        return nn.Linear(inputs, outputs, bias)
    return Conv(inputs, outputs, kernel, bias=bias)


class Glu(nn.Module):
    """The checkpoint's `w1` and `w3` take the same input, so they are held as one layer."""

    def __init__(self, width: int, hidden: int, kernel: int) -> None:
        super().__init__()
        self.w13 = mixing(width, 2 * hidden, kernel, bias=False)
        self.w2 = mixing(hidden, width, kernel, bias=False)
        self.register_state_dict_post_hook(_store_apart)  # type: ignore[no-untyped-call]
        self.register_load_state_dict_pre_hook(_load_together)  # type: ignore[no-untyped-call]

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.w13(x).chunk(2, -1)
        y: Tensor = self.w2(F.silu(gate) * value)
        return y


def _store_apart(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    state[prefix + "w1.weight"], state[prefix + "w3.weight"] = state.pop(
        prefix + "w13.weight"
    ).chunk(2)


def _load_together(module: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    halves = [state.pop(f"{prefix}{name}.weight") for name in ("w1", "w3")]
    state[prefix + "w13.weight"] = torch.cat(halves)


def rotation(tokens: int, scale: float, device: torch.device) -> Tensor:
    """The cosine and sine `(tokens, 32, 2)` by which each pair of a head's channels turns."""
    pairs = torch.arange(HEAD_WIDTH // 2, device=device) / (HEAD_WIDTH // 2)
    angles = torch.arange(tokens, device=device)[:, None] * (scale * 10_000**-pairs)
    return torch.stack([angles.cos(), angles.sin()], -1)


class Projection(nn.Module):
    """Tokens to their queries, keys and values, each `(batch, heads, tokens, HEAD_WIDTH)`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width)
        self.q_norm = nn.RMSNorm(HEAD_WIDTH, RMS_EPSILON)
        self.k_norm = nn.RMSNorm(HEAD_WIDTH, RMS_EPSILON)

    def forward(self, x: Tensor, turn: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        qkv = self.qkv(x).unflatten(-1, (-1, HEAD_WIDTH, 3)).permute(4, 0, 2, 1, 3).contiguous()
        gains = torch.stack([self.q_norm.weight, self.k_norm.weight])[:, None, None, None]
        qk = F.rms_norm(qkv[:2].float(), (HEAD_WIDTH,), eps=RMS_EPSILON) * gains
        if turn is not None:
            turned = torch.view_as_complex(qk.unflatten(-1, (-1, 2))) * torch.view_as_complex(turn)
            qk = torch.view_as_real(turned).flatten(-2)
        q, k = qk.to(qkv.dtype)
        return q, k, qkv[2]


def heads(x: Tensor, width: int = HEAD_WIDTH) -> Tensor:
    """`(batch, tokens, channels)` as `(batch, heads, tokens, width)`."""
    return torch.unflatten(x, -1, (-1, width)).transpose(1, 2)


def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Attention, with the heads joined again: `(batch, tokens, width)`."""
    if not (q.is_cpu and q.dtype == torch.bfloat16):
        return F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
    # The CPU's fused kernel is no quicker in bfloat16 than in float32. Plain products are twice
    # as quick, while their scores fit the cache.
    batch = max(1, SCORES_IN_CACHE // (q.shape[1] * q.shape[2] * k.shape[2]))
    pieces = zip(
        (q * q.shape[-1] ** -0.5).split(batch), k.split(batch), v.split(batch), strict=True
    )
    return torch.cat([((q @ k.mT).softmax(-1) @ v).transpose(1, 2) for q, k, v in pieces]).flatten(
        2
    )


def packed_attention(layer: Any, x: Tensor, queries: int | None = None) -> Tensor:
    """Self-attention by the weights of an `nn.MultiheadAttention`, for the first `queries`."""
    width, weight, bias = x.shape[-1], layer.in_proj_weight, layer.in_proj_bias
    q = F.linear(x[:, :queries], weight[:width], bias[:width])
    k, v = F.linear(x, weight[width:], bias[width:]).chunk(2, -1)
    y: Tensor = layer.out_proj(
        attend(*(heads(part, width // layer.num_heads) for part in (q, k, v)))
    )
    return y


def modulate(x: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    return torch.addcmul(shift, F.layer_norm(x, x.shape[-1:]), 1 + scale)


class Stream(nn.Module):
    """One stream's part of a block. With `keys_only` it informs the others and is not updated."""

    def __init__(self, width: int, hidden: int, kernel: int, keys_only: bool = False) -> None:
        super().__init__()
        self.attn = Projection(width)
        self.adaLN_modulation = nn.Sequential(
            nn.SiLU(), nn.Linear(width, (2 if keys_only else 6) * width)
        )
        if not keys_only:
            self.linear1 = mixing(width, width, kernel)
            self.ffn = Glu(width, hidden, kernel)

    def before(
        self, x: Tensor, condition: Tensor, row: Tensor | None, turn: Tensor | None
    ) -> tuple[tuple[Tensor, Tensor, Tensor], tuple[Tensor, ...]]:
        """Queries, keys and values, and the modulation that `after` needs.

        `condition` is `(batch, 1 or tokens, width)`; or its distinct rows, with the `row` of each
        token.
        """
        modulation = self.adaLN_modulation(condition)
        if row is not None:
            modulation = F.embedding(row, modulation)
        shift, scale, *rest = modulation.split(x.shape[-1], -1)
        return self.attn(modulate(x, shift, scale), turn), tuple(rest)

    def after(self, x: Tensor, heard: Tensor, modulation: tuple[Tensor, ...]) -> Tensor:
        gate, shift, scale, ffn_gate = modulation
        x = torch.addcmul(x, gate, self.linear1(heard))
        return torch.addcmul(x, ffn_gate, self.ffn(modulate(x, shift, scale)))

    def forward(self, x: Tensor, condition: Tensor, row: Tensor | None, turn: Tensor) -> Tensor:
        """A fused block: the stream by itself."""
        qkv, modulation = self.before(x, condition, row, turn)
        return self.after(x, attend(*qkv), modulation)


class TimeEmbedding(nn.Module):
    """Phases stay in float32 at any precision: with a `top` of 10,000 nothing less holds them."""

    def __init__(self, size: int, width: int, top: float) -> None:
        super().__init__()
        self.half_size, self.top = size // 2, top
        self.mlp = nn.Sequential(nn.Linear(size, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, t: Tensor) -> Tensor:
        steps = torch.arange(self.half_size, device=t.device) / self.half_size
        phases = t.float()[:, None] * (self.top * (-math.log(10_000) * steps).exp())
        features = torch.cat([phases.cos(), phases.sin()], -1)
        y: Tensor = self.mlp(features.to(next(self.parameters()).dtype))
        return y


class FinalLayer(nn.Module):
    def __init__(self, width: int, channels: int) -> None:
        super().__init__()
        self.adaLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 2 * width))
        self.conv = Conv(width, channels, 7)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        y: Tensor = self.conv(modulate(x, *self.adaLN_modulation(condition).chunk(2, -1)))
        return y
