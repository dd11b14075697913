"""Runs a network as a CUDA graph. Launched one by one, its small kernels leave a GPU idle."""

from collections.abc import Callable, Hashable
from weakref import WeakKeyDictionary

import torch
from torch import Tensor, nn

SHAPES_KEPT = 8

_graphs: WeakKeyDictionary[nn.Module, dict[Hashable, "_Graph"]] = WeakKeyDictionary()


class _Graph:
    def __init__(self, function: Callable[..., Tensor], inputs: tuple[Tensor, ...]) -> None:
        self.inputs = [tensor.clone() for tensor in inputs]
        self.graph = torch.cuda.CUDAGraph()
        main, side = torch.cuda.current_stream(), torch.cuda.Stream()
        side.wait_stream(main)
        with torch.cuda.stream(side):
            function(*self.inputs)  # Libraries choose their kernels on a first call.
            side.synchronize()
            self.graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.output = function(*self.inputs)
            finally:
                self.graph.capture_end()
        main.wait_stream(side)


def replay(network: nn.Module, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
    """`function(*inputs)`, which must always be the same for one network, and never wait for it.

    It is recorded once for each set of shapes. The recordings go when the network does.
    """
    if not inputs[0].is_cuda:
        return function(*inputs)
    graphs = _graphs.setdefault(network, {})
    shapes = tuple(tensor.shape for tensor in inputs)
    with torch.cuda.device(inputs[0].device):
        if shapes not in graphs and len(graphs) == SHAPES_KEPT:
            del graphs[next(iter(graphs))]
            torch.cuda.empty_cache()  # Nothing else can use a recording's memory until then.
        graphs[shapes] = found = graphs.pop(shapes, None) or _Graph(function, inputs)
        for kept, tensor in zip(found.inputs, inputs, strict=True):
            kept.copy_(tensor)
        found.graph.replay()
        return found.output.clone()
