"""The U-Net's blocks. They are built as the checkpoint has them, and folded before use.

Maps are `(1, channels, time, frequency)`, channels last. One is work enough for a device, and
with no batch a query's shift is no more than a bias.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EPSILON = 1e-5
STRIP_VALUES = 1 << 21
REACH = 2  # rows on each side that a residual block sees


class Map(NamedTuple):
    """A block's input, made a strip at a time: at full size, fresh memory costs more than sums."""

    rows: int
    bins: int
    read: Callable[[int, int], Tensor]  # from the first row, up to the last

    @classmethod
    def of(cls, x: Tensor) -> "Map":
        return cls(x.shape[2], x.shape[3], lambda first, last: x[:, :, first:last])


class Norm(nn.Module):
    """A batch norm with its stored statistics, which stay float32."""

    STORED = ("weight", "bias", "running_mean", "running_var")
    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name in self.STORED:
            self.register_buffer(name, torch.empty(channels))

    def affine(self) -> tuple[Tensor, Tensor]:
        scale = self.weight * (self.running_var + EPSILON).rsqrt()
        return scale, self.bias - scale * self.running_mean

    def forward(self, x: Tensor) -> Tensor:
        """Channels are the last axis."""
        scale, offset = self.affine()
        return offset.addcmul(x, scale)


class Activation(Norm):
    """Batch norm, the query's shift and leaky ReLU."""

    film: nn.Linear  # given by the network, since the checkpoint keeps it elsewhere

    def shift(self, condition: Tensor) -> Tensor:
        """All that is added after the scale."""
        shift: Tensor = self.affine()[1] + self.film(condition)
        return shift

    def given(self, condition: Tensor) -> Callable[[Tensor], Tensor]:
        """With the shift in its bias, the norm is one affine step, in float32 for any input."""
        terms = self.running_mean, self.running_var, self.weight, self.bias + self.film(condition)
        return lambda x: F.leaky_relu_(F.batch_norm(x, *terms, eps=EPSILON))


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.bn1 = Activation(inputs)
        self.conv1 = nn.Conv2d(inputs, outputs, 3, bias=False)
        self.bn2 = Activation(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=(0, 1), bias=False)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def fold(self) -> None:
        """Moves the second norm's scale into the convolution before it."""
        self.conv1.weight.data = self.conv1.weight * self.bn2.affine()[0][:, None, None, None]

    def forward(self, source: Map, condition: Tensor) -> Tensor:
        rows, bins, weight = source.rows, source.bins, self.conv1.weight
        activate, shift = self.bn1.given(condition), self.bn2.shift(condition).to(weight.dtype)
        out = weight.new_empty(1, rows, bins, len(weight)).permute(0, 3, 1, 2)
        for start, end in strips(rows, bins * self.conv1.in_channels, weight.device):
            first, last = max(start - REACH, 0), min(end + REACH, rows)
            x = source.read(first, last)
            y = activate(x)
            if any(beyond := (first - (start - REACH), end + REACH - last)):
                y = F.pad(y, (0, 0, *beyond))
            y = F.leaky_relu_(F.conv2d(y, weight, shift, padding=(0, 1)))
            if start == 0:
                y[:, :, 0] = 0  # A row beyond the map is the second convolution's padding.
            if end == rows:
                y[:, :, -1] = 0
            skip = self.shortcut(x[:, :, start - first : end - first])
            torch.add(self.conv2(y), skip, out=out[:, :, start:end])
        return out


class Encoder(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_block1 = Residual(inputs, outputs)

    def forward(self, source: Map, condition: Tensor) -> Tensor:
        out: Tensor = self.conv_block1(source, condition)
        return out


class Decoder(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int]) -> None:
        super().__init__()
        self.bn1 = Activation(inputs)
        self.conv1 = nn.ConvTranspose2d(inputs, outputs, stride, stride, bias=False)
        self.conv_block2 = Residual(2 * outputs, outputs)

    def forward(self, x: Tensor, skip: Tensor, condition: Tensor) -> Tensor:
        activate, stride = self.bn1.given(condition), self.conv1.stride[0]

        def joined(first: int, last: int) -> Tensor:
            raised = self.conv1(activate(x[:, :, first // stride : -(-last // stride)]))
            raised = raised.narrow(2, first % stride, last - first)
            return torch.cat([raised, skip[:, :, first:last]], 1)

        out: Tensor = self.conv_block2(Map.of(skip)._replace(read=joined), condition)
        return out


def strips(rows: int, row_values: int, device: torch.device) -> Iterator[tuple[int, int]]:
    """Runs of rows that stay in a CPU's cache from step to step. A GPU takes all at once."""
    step = max(1, STRIP_VALUES // row_values) if device.type == "cpu" else rows
    return ((start, min(start + step, rows)) for start in range(0, rows, step))
