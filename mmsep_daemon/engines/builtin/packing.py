"""How the built-in weights are kept small enough to ship."""

import torch
from torch import Tensor


def in_eight_bits(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Integers, and the step of each row by which to multiply them."""
    step = weight.abs().amax(tuple(range(1, weight.ndim)), keepdim=True).clamp(min=1e-12) / 127
    return (weight / step).round().to(torch.int8), step
