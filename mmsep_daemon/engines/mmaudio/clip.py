"""CLIP's two towers, on open_clip's layers. They say what is named, and what is shown.

The towers load separately. open_clip is imported only when one is built, since that takes seconds.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.flow.layers import packed_attention
from mmsep_daemon.engines.sight import View
from mmsep_daemon.engines.weights import Weights

VIEW = View(rate=8, width=384, height=384, fit="squash")
PATCH = 14
GRID = 27  # The last 6 rows and columns of a frame are not seen, as in training.
MEAN = (0.48145466, 0.4578275, 0.40821073)
DEVIATION = (0.26862954, 0.26130258, 0.27577711)
TOKENS = 77
VOCABULARY = 49_408
NOT_TEXT = r"^(visual\.|text_projection$|logit_scale$)"


@cache
def tokenizer() -> Any:
    from open_clip.tokenizer import SimpleTokenizer

    return SimpleTokenizer(context_length=TOKENS)


def _layers(width: int, depth: int, head_width: int) -> Any:
    from open_clip.transformer import QuickGELU, Transformer

    heads = max(2, width // head_width)
    return Transformer(-(-width // heads) * heads, depth, heads, act_layer=QuickGELU)


class TextTower(nn.Module):
    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.token_embedding = nn.Embedding(VOCABULARY, width)
        self.positional_embedding = nn.Parameter(torch.zeros(TOKENS, width))
        self.transformer = _layers(width, depth, 64)
        self.ln_final = nn.LayerNorm(width)

    @classmethod
    def fitting(cls, weights: Weights) -> "TextTower":
        tokenizer()  # imports open_clip, which must not happen on the meta device
        sizes = weights.size("ln_final.weight"), weights.count("transformer.resblocks.")
        return weights.fit(lambda: cls(*sizes), ignore=NOT_TEXT)

    @classmethod
    def load(cls, weights: Weights, device: torch.device, dtype: torch.dtype) -> "TextTower":
        return weights.fill(cls.fitting(weights), device, dtype)

    def forward(self, texts: Sequence[str]) -> Tensor:
        """Float32 `(texts, TOKENS, width)`: a unit vector for every token, padding included."""
        tokens = tokenizer()(list(texts)).to(self.positional_embedding.device)
        x = self.token_embedding(tokens) + self.positional_embedding
        causal = x.new_full((TOKENS, TOKENS), -torch.inf).triu(1)
        return F.normalize(self.ln_final(self.transformer(x, attn_mask=causal)).float(), dim=-1)


class ImageTower(nn.Module):
    def __init__(self, width: int, depth: int, outputs: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, width, PATCH, PATCH, bias=False)
        self.class_embedding = nn.Parameter(torch.zeros(width))
        self.positional_embedding = nn.Parameter(torch.zeros(1 + GRID**2, width))
        self.ln_pre, self.ln_post = nn.LayerNorm(width), nn.LayerNorm(width)
        self.transformer = _layers(width, depth, 80)
        self.proj = nn.Parameter(torch.zeros(width, outputs))

    @classmethod
    def fitting(cls, weights: Weights) -> "ImageTower":
        tokenizer()
        width, outputs = weights.size("visual.proj"), weights.size("visual.proj", 1)
        depth = weights.count("visual.transformer.resblocks.")
        return weights.fit(lambda: cls(width, depth, outputs), "visual.")

    @classmethod
    def load(cls, weights: Weights, device: torch.device, dtype: torch.dtype) -> "ImageTower":
        return weights.fill(cls.fitting(weights), device, dtype, "visual.")

    def forward(
        self, frames: Tensor, units: Tensor, check: Callable[[], None] = lambda: None
    ) -> Tensor:
        """Float32 unit vectors `(count, 1, outputs)`, from the arguments of `Eye.encode`."""
        pixels = normalise(frames[units[:, 0]].to(self.proj.device))
        x = self.conv1(pixels.to(self.proj.dtype)).flatten(2).mT
        x = torch.cat([self.class_embedding.expand(len(x), 1, -1), x], 1)
        x = self.ln_pre(x + self.positional_embedding)
        for block in self.transformer.resblocks:
            check()
            kept = 1 if block is self.transformer.resblocks[-1] else None  # only the class token
            x = x[:, :kept] + packed_attention(block.attn, block.ln_1(x), kept)
            x = x + block.mlp(block.ln_2(x))
        return F.normalize((self.ln_post(x) @ self.proj).float(), dim=-1)


def normalise(frames: Tensor) -> Tensor:
    """8-bit `(n, height, width, 3)` to CLIP's `(n, 3, height, width)`."""
    mean, deviation = torch.tensor([MEAN, DEVIATION], device=frames.device)
    return (frames / 255).sub(mean).div(deviation).permute(0, 3, 1, 2)
