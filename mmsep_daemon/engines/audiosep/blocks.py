"""The U-Net's blocks. They are built as the checkpoint has them, and folded before use.

Maps are `(1, channels, time, frequency)`, channels last. One fills any device, and with no batch
a query's shift is no more than a bias.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

EPSILON = 1e-5
STRIP_VALUES = 1 << 21
REACH = 2  # rows on each side that a residual block sees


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

    def apply_to(self, x: Tensor, condition: Tensor) -> Tensor:
        bias = self.bias + self.film(condition)
        x = F.batch_norm(x, self.running_mean, self.running_var, self.weight, bias, eps=EPSILON)
        return F.leaky_relu_(x)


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

    def forward(self, parts: Sequence[Tensor], condition: Tensor) -> Tensor:
        """The block on the channels of `parts`, joined."""
        rows, bins = parts[0].shape[2:]
        like = self.conv2.weight
        shift = self.bn2.shift(condition).to(like.dtype)
        out = like.new_empty(1, rows, bins, len(like)).permute(0, 3, 1, 2)
        for start, end in strips(rows, bins * self.conv1.in_channels, like.device):
            first, last = max(start - REACH, 0), min(end + REACH, rows)
            pieces = [part[:, :, first:last] for part in parts]
            x = torch.cat(pieces, 1) if len(pieces) > 1 else pieces[0]
            y = self.bn1.apply_to(x, condition)
            if beyond := (first - start + REACH, end + REACH - last):
                y = F.pad(y, (0, 0, *beyond)) if any(beyond) else y
            y = F.leaky_relu_(F.conv2d(y, self.conv1.weight, shift, padding=(0, 1)))
            if start == 0:
                y[:, :, 0] = 0
            if end == rows:
                y[:, :, -1] = 0
            skip = self.shortcut(x[:, :, start - first : end - first])
            torch.add(self.conv2(y), skip, out=out[:, :, start:end])
        return out


class Encoder(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.conv_block1 = Residual(inputs, outputs)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        x = self.conv_block1([x], condition)
        return x


class Decoder(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: tuple[int, int]) -> None:
        super().__init__()
        self.bn1 = Activation(inputs)
        self.conv1 = nn.ConvTranspose2d(inputs, outputs, stride, stride, bias=False)
        self.conv_block2 = Residual(2 * outputs, outputs)

    def forward(self, x: Tensor, skip: Tensor, condition: Tensor) -> Tensor:
        x = self.conv_block2([self.conv1(self.bn1.apply_to(x, condition)), skip], condition)
        return x


def strips(rows: int, row_values: int, device: torch.device) -> Iterator[tuple[int, int]]:
    """Runs of rows that stay in a CPU's cache from step to step. A GPU takes all at once."""
    step = max(1, STRIP_VALUES // row_values) if device.type == "cpu" else rows
    return ((start, min(start + step, rows)) for start in range(0, rows, step))
