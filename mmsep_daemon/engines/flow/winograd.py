"""Winograd's F(2, 3): two outputs of a three-tap convolution from four products in place of six.

Such convolutions are four fifths of the transformer's work, and a CPU is bound by its products.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mmsep_daemon.engines.flow.layers import Conv

GROWTH = 4 / 3  # of the weights that are replaced


class Winograd(nn.Module):
    """Stands in for a `Conv` with a kernel of 3, for inference."""

    def __init__(self, conv: Conv) -> None:
        super().__init__()
        first, middle, last = conv.weight.permute(2, 0, 1).contiguous()
        ends = first.float() + last
        halves = (((ends + sign * middle) / 2).to(middle.dtype) for sign in (1, -1))
        self.weight = nn.Parameter(torch.stack([first, *halves, last]), requires_grad=False)
        self.bias = conv.bias

    def forward(self, x: Tensor) -> Tensor:
        batch, tokens, _ = x.shape
        padded = F.pad(x, (0, 0, 1, 1 + tokens % 2))
        a, b, c, d = padded.unfold(1, 4, 2).unbind(-1)
        terms = x.new_empty(4, *a.shape)
        torch.sub(a, c, out=terms[0])
        torch.add(b, c, out=terms[1])
        torch.sub(c, b, out=terms[2])
        torch.sub(d, b, out=terms[3])
        early, plus, minus, late = terms.flatten(1, 2) @ self.weight.mT
        if self.bias is not None:
            plus += self.bias
        pairs = x.new_empty(len(plus), 2, plus.shape[1])
        torch.add(early.add_(minus), plus, out=pairs[:, 0])
        torch.add(late.sub_(minus), plus, out=pairs[:, 1])
        return pairs.view(batch, -1, plus.shape[1])[:, :tokens]


def use_winograd(network: nn.Module) -> None:
    """The network then no longer matches its checkpoint, and cannot be trained."""
    for name, child in network.named_children():
        if isinstance(child, Conv) and child.kernel_size == (3,):
            setattr(network, name, Winograd(child))
        else:
            use_winograd(child)
