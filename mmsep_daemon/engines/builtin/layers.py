"""The built-in separator's layers. Feature maps are `(batch, frames, bands, channels)`."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

WIDE_BANDS = 16
HEAD_WIDTH = 64
EXCHANGE_WIDTH = 48
CURVES = 3  # for each token: the picture's activity, its hits, and whether it is shown
CURVE_WIDTH = 96


class Conv(nn.Module):
    """Convolution and batch norm over frames and bands."""

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.conv = (
            nn.Conv2d(inputs, outputs, stride, stride, bias=False)
            if stride
            else nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
        )
        self.norm: nn.Module = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = self.norm(self.conv(x.permute(0, 3, 1, 2)))
        return y.permute(0, 2, 3, 1)


class Residual(nn.Module):
    def __init__(self, channels: int, depth: int = 1) -> None:
        super().__init__()
        self.convs = nn.ModuleList(Conv(channels, channels) for _ in range(depth))

    def forward(self, x: Tensor) -> Tensor:
        y = x
        for conv in self.convs:
            y = F.silu(conv(y))
        return x + y


class Attention(nn.Module):
    """A pre-norm transformer layer on `(batch, tokens, width)`."""

    def __init__(self, width: int, expansion: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, expansion * width),
            nn.SiLU(),
            nn.Linear(expansion * width, width),
        )
        self.drop = nn.Dropout(dropout)

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, -1, HEAD_WIDTH)).permute(2, 0, 3, 1, 4)
        heard = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + self.drop(self.out(heard))
        y: Tensor = x + self.drop(self.mlp(x))
        return y


class BandAttention(Attention):
    """Attention over time, in each band by itself."""

    def forward(self, x: Tensor) -> Tensor:
        bands = x.transpose(1, 2)
        return super().forward(bands.flatten(0, 1)).view(bands.shape).transpose(1, 2).contiguous()


class Exchange(nn.Module):
    """Adds the bands to the summary, thinks there, and hands the result back to each band."""

    def __init__(self, channels: int, width: int, dropout: float) -> None:
        super().__init__()
        self.gather = nn.Sequential(
            nn.LayerNorm(channels),
            nn.Linear(channels, EXCHANGE_WIDTH),
            nn.Flatten(2),
            nn.Linear(WIDE_BANDS * EXCHANGE_WIDTH, width),
        )
        self.position = nn.Conv1d(width, width, 9, padding=4, groups=width)
        self.layers = nn.Sequential(*(Attention(width, 2, dropout) for _ in range(2)))
        self.scatter = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, WIDE_BANDS * EXCHANGE_WIDTH),
            nn.Unflatten(2, (WIDE_BANDS, EXCHANGE_WIDTH)),
            nn.Linear(EXCHANGE_WIDTH, channels),
        )

    def forward(self, x: Tensor, summary: Tensor) -> tuple[Tensor, Tensor]:
        summary = summary + self.gather(x)
        summary = self.layers(summary + F.silu(self.position(summary.mT)).mT)
        return x + self.scatter(summary), summary


class Rise(nn.Module):
    """One scale up. The summary says, for each moment, which channels of the skip matter."""

    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int], width: int) -> None:
        super().__init__()
        self.stride = stride
        self.up = nn.Linear(inputs, stride[0] * stride[1] * outputs)
        self.steer = nn.Linear(width, 2 * outputs)

    def forward(self, x: Tensor, skip: Tensor, summary: Tensor) -> Tensor:
        """`x` and `summary` hold a row for each query of each row of `skip`."""
        batch, frames, bands, channels = skip.shape
        shape = (batch, -1, summary.shape[1], frames // summary.shape[1], bands, channels)
        up: Tensor = self.up(x).unflatten(-1, (self.stride[0], -1)).transpose(2, 3).reshape(shape)
        scale, shift = self.steer(summary).view(*shape[:3], 1, 1, 2 * channels).chunk(2, -1)
        return torch.addcmul(up + shift, skip.reshape(shape), 1 + scale).view(-1, *skip.shape[1:])


class Follow(nn.Module):
    """Tells the head when the picture moves, and what in each band rises and falls with it."""

    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.read = nn.Sequential(
            nn.Conv1d(CURVES + 1, CURVE_WIDTH, 17, padding=8),
            nn.SiLU(),
            nn.Conv1d(CURVE_WIDTH, CURVE_WIDTH, 9, padding=4),
            nn.SiLU(),
        )
        self.probe = nn.Linear(CURVE_WIDTH, channels)
        self.likeness = nn.Sequential(nn.Linear(channels, channels), nn.SiLU())
        self.to_bands = nn.Linear(channels, 2 * channels)
        self.to_moments = nn.Linear(CURVE_WIDTH, 2 * channels)
        self.to_summary = nn.Linear(CURVE_WIDTH, 2 * width)

    def forward(self, x: Tensor, summary: Tensor, movement: Tensor) -> tuple[Tensor, Tensor]:
        """`movement` is `(batch, tokens, CURVES)`. A row of zeros changes nothing."""
        activity, hits, shown = movement.unbind(-1)
        swing = standardise(activity, shown)
        curve = self.read(torch.stack([activity, 2 * hits, shown, swing], 1).to(x.dtype)).mT
        probe = standardise(self.probe(curve), shown[..., None])
        heard = F.layer_norm(x, x.shape[-1:])
        correlation = (standardise(heard, shown[..., None, None]) * probe[:, :, None]).mean(1)
        by_band = self.to_bands(self.likeness(4 * correlation.to(x.dtype)))
        any_shown = shown.amax(1)[:, None, None].to(x.dtype)

        def change(values: Tensor, steering: Tensor) -> Tensor:
            scale, shift = steering.chunk(2, -1)
            return torch.addcmul(shift, values, scale).to(x.dtype)

        steering = by_band[:, None] + self.to_moments(curve)[:, :, None]
        return (
            x + any_shown[..., None] * change(heard, steering),
            summary + any_shown * change(summary, self.to_summary(curve)),
        )


def standardise(values: Tensor, shown: Tensor) -> Tensor:
    """To zero mean and about unit variance over the tokens that are shown; zero elsewhere."""
    count = shown.sum(1, keepdim=True).clamp(min=1)
    centred = (values - (values * shown).sum(1, keepdim=True) / count) * shown
    return centred * (centred.square().sum(1, keepdim=True) / count + 1e-3).rsqrt()
