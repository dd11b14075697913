"""Synchformer's picture encoder, which says when things happen: 8 vectors for 16 frames."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.flow.layers import HEAD_WIDTH, attend, heads, packed_attention
from mmsep_daemon.engines.sight import View
from mmsep_daemon.engines.weights import Weights

VIEW = View(rate=25, width=224, height=224, fit="centre", span=16, stride=8)
SLOTS = 8  # each is a pair of frames
PATCH = 16
PLACES = 14 * 14
PREFIX = "vfeat_extractor."
UNUSED = r"\.patch_embed\."
EPSILON = 1e-6


class DividedAttention(nn.Module):
    """A patch attends to the class token and to its own slot, or to its own place over time."""

    def __init__(self, width: int, over_time: bool) -> None:
        super().__init__()
        self.over_time = over_time
        self.qkv, self.proj = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(x)
        q, k, v = map(heads, qkv.chunk(3, -1))
        whole = attend(q[:, :, :1], k, v)

        groups = qkv[:, 1:].unflatten(1, (SLOTS, PLACES))
        groups = groups.transpose(1, 2) if self.over_time else groups
        token = qkv[:, None, :1].expand(-1, groups.shape[1], -1, -1)
        q, k, v = map(heads, torch.cat([token, groups], 2).flatten(0, 1).chunk(3, -1))
        patches = attend(q[:, :, 1:], k, v).unflatten(0, (len(x), -1))
        patches = patches.transpose(1, 2) if self.over_time else patches
        y: Tensor = self.proj(torch.cat([whole, patches.flatten(1, 2)], 1))
        return y


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(width, EPSILON) for _ in range(3))
        self.timeattn = DividedAttention(width, over_time=True)
        self.attn = DividedAttention(width, over_time=False)
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )

    def forward(self, x: Tensor) -> Tensor:
        x = x + self.timeattn(self.norm3(x))
        x = x + self.attn(self.norm1(x))
        y: Tensor = x + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))
        return y


class Pooling(nn.Module):
    """One transformer layer over a slot, computed only for the class token that is kept."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.self_attn = nn.MultiheadAttention(width, width // HEAD_WIDTH, batch_first=True)
        self.norm1, self.norm2 = (nn.LayerNorm(width, EPSILON) for _ in range(2))
        self.linear1, self.linear2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, patches: Tensor) -> Tensor:
        token = self.cls_token.expand(len(patches), -1, -1)
        x = self.norm1(torch.cat([token, patches], 1))
        token = token + packed_attention(self.self_attn, x, 1)
        y: Tensor = token + self.linear2(F.gelu(self.linear1(self.norm2(token))))
        return y[:, 0]


class Synchformer(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        patch = (2, PATCH, PATCH)
        self.patch_embed_3d = nn.ModuleDict({"proj": nn.Conv3d(3, width, patch, patch)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + PLACES, width))
        self.temp_embed = nn.Parameter(torch.zeros(1, SLOTS, width))
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))
        self.norm = nn.LayerNorm(width, EPSILON)
        self.spatial_attn_agg = Pooling(width)

    @classmethod
    def fitting(cls, weights: Weights) -> "Synchformer":
        width = -(-weights.size(PREFIX + "cls_token", -1) // HEAD_WIDTH) * HEAD_WIDTH
        return weights.fit(lambda: cls(width, weights.count(PREFIX + "blocks.")), PREFIX, UNUSED)

    @classmethod
    def load(cls, weights: Weights, device: torch.device, dtype: torch.dtype) -> "Synchformer":
        return weights.fill(cls.fitting(weights), device, dtype, PREFIX)

    def forward(
        self, frames: Tensor, units: Tensor, check: Callable[[], None] = lambda: None
    ) -> Tensor:
        """Float32 `(count, SLOTS, width)`, from the arguments of `Eye.encode`."""
        pairs, slots = units.reshape(-1, 2).unique(dim=0, return_inverse=True)
        pixels = (
            frames[pairs].to(self.cls_token.device).unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH)
        )
        pixels = pixels.permute(0, 2, 3, 4, 1, 5, 6).flatten(3).flatten(1, 2) / 127.5 - 1
        embed = cast(nn.Conv3d, self.patch_embed_3d["proj"])
        patches = F.linear(pixels.to(embed.weight.dtype), embed.weight.flatten(1), embed.bias)
        x = patches[slots.view(-1, SLOTS)] + (self.pos_embed[:, 1:] + self.temp_embed[0, :, None])
        token = (self.cls_token + self.pos_embed[:, :1]).expand(len(x), -1, -1)
        x = torch.cat([token, x.flatten(1, 2)], 1)
        for block in self.blocks:
            check()
            x = block(x)
        pooled: Tensor = self.spatial_attn_agg(self.norm(x[:, 1:]).reshape(-1, PLACES, x.shape[-1]))
        return pooled.view(len(x), SLOTS, -1).float()
