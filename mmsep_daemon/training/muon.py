"""Muon for matrices and convolutions, AdamW for the rest, in a form that a CUDA graph can hold."""

from collections import defaultdict

import torch
from torch import Tensor, nn

MOMENTUM = 0.95
DECAY = 0.1


class Muon:
    """Updates are orthogonalised, all matrices of one shape at once, and scaled to AdamW's size.

    Set the learning rate by filling `rate`.
    """

    def __init__(self, network: nn.Module, device: torch.device) -> None:
        self.rate = torch.zeros((), device=device)
        shapes: dict[tuple[int, int], list[Tensor]] = defaultdict(list)
        others = []
        for name, weight in network.named_parameters():
            shape = (len(weight), weight[0].numel())
            if min(shape) >= 32 and "embedding" not in name:
                shapes[shape].append(weight)
            else:
                others.append(weight)
        self.groups = list(shapes.values())
        self.momenta = [torch.zeros(len(g), *shape, device=device) for shape, g in shapes.items()]
        cuda = device.type == "cuda"
        self.adam = torch.optim.AdamW(
            others, self.rate, (0.9, 0.98), weight_decay=0.01, capturable=cuda, fused=cuda
        )

    @torch.no_grad()
    def step(self) -> None:
        self.adam.step()
        for weights, momentum in zip(self.groups, self.momenta, strict=True):
            gradient = torch.stack([w.grad.flatten(1) for w in weights if w.grad is not None])
            momentum.lerp_(gradient, 1 - MOMENTUM)
            update = _orthogonalise(gradient.lerp(momentum, MOMENTUM))
            update = update.float() * (0.2 * max(momentum.shape[1:]) ** 0.5 * self.rate)
            torch._foreach_mul_(weights, 1 - DECAY * self.rate)
            torch._foreach_sub_(
                weights, [u.view(w.shape) for u, w in zip(update, weights, strict=True)]
            )

    def state(self) -> list[Tensor]:
        """Every tensor that a resumed run needs. Complete after the first step."""
        return self.momenta + [t for state in self.adam.state.values() for t in state.values()]


def _orthogonalise(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring every singular value near to 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = (x / (x.norm(dim=(1, 2), keepdim=True) + 1e-7)).bfloat16()
    for _ in range(5):
        gram = x @ x.mT
        x = torch.baddbmm(
            x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445
        )
    return x.mT if tall else x
