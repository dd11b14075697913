"""What the training steps of both built-in models share. Nothing here waits for the host."""

from collections.abc import Callable

import torch
from torch import Tensor


def capture(step: Callable[[], None]) -> Callable[[], None]:
    """Records the whole step as one CUDA graph, and returns what replays it."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        step()
    return graph.replay


def update_average(
    average: list[Tensor], current: list[Tensor], steps: Tensor, least: float
) -> None:
    """Moves a running average, by a share that falls with the steps until it is `least`."""
    change = torch._foreach_sub(current, average)
    torch._foreach_mul_(change, (20 / (20 + steps)).clamp(min=least))
    torch._foreach_add_(average, change)
