"""A GPU for machines that have none. It computes on the CPU, and enforces a GPU's rules.

Tensors that are sent to it say that they are there, and may not meet those that are not. It shows
nothing of a real GPU's kernels, rounding, memory or speed.
"""

from contextlib import contextmanager

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

# These take a tensor from elsewhere, for its values or only for its shape.
CROSSING = {"copy_", "__set__", "expand_as", "view_as", "_has_compatible_shallow_copy_type"}
INDEXING = {"__getitem__", "__setitem__"}
# Their result, or its shape, is not known until the device has caught up.
WAITING = {"item", "tolist", "nonzero", "unique", "masked_select", "bincount", "equal", "__bool__"}
WAITING |= {"__int__", "__float__", "__index__", "tensor", "as_tensor", "new_tensor"}


class PretendGpu(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device = torch.device(kind, 0)
        self.calls = self.recordings = 0
        self._recording = False

    @contextmanager
    def recording(self):
        """As a CUDA graph is recorded: nothing may wait for the device, or come from the host."""
        self._recording, self.recordings = True, self.recordings + 1
        try:
            yield
        finally:
            self._recording = False

    def stand_in(self, monkeypatch):
        """Also for the calls that only a real GPU could answer. It then computes in float32."""
        group = torch._C._group_tensors_by_device_and_dtype

        def grouped(*args):
            return {(g[0][0][0].device, dtype): g for (_, dtype), g in group(*args).items()}

        def replay(network, function, *inputs):
            with self.recording():
                return function(*inputs)

        def capture(step):
            step()
            return self.recording()(step)

        monkeypatch.setattr(torch._C, "_group_tensors_by_device_and_dtype", grouped)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: False)
        monkeypatch.setattr(torch.mps, "empty_cache", lambda: None)
        for name, replacement in {
            "engines.pool.working_dtype": lambda device: torch.float32,
            "engines.pool.free_bytes": lambda device: 1 << 40,
            "engines.mmaudio.sampler.replay": replay,
            "training.separator.capture": capture,
            "training.foley.trainer.capture": capture,
            "training.follower.choose_device": lambda: self.device,
            "training.foley.command.choose_device": lambda: self.device,
            "training.paper.team.choose_device": lambda: self.device,
        }.items():
            monkeypatch.setattr(f"mmsep_daemon.{name}", replacement)
        return self

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        if name == "__get__" and _is_there(args[0]):
            told = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
            if (attribute := function.__self__.__name__) in told:
                return told[attribute]
        if name in ("to", "cpu"):
            return self._move(*args, **kwargs) if name == "to" else self._move(args[0], "cpu")
        tensors = _tensors(args, kwargs)
        if name != "_parse_to" and kwargs.get("device") is not None:
            there = torch.device(kwargs["device"]).type == self.device.type
            kwargs["device"] = "cpu" if there else kwargs["device"]
        else:
            there = any(map(_is_there, tensors))
            if there:
                self._check_operands(name, args, tensors)
        if not there:
            return function(*args, **kwargs)
        assert not (self._recording and name in WAITING), f"{name} in a graph"
        result, self.calls = function(*args, **kwargs), self.calls + 1
        given = [tensor.untyped_storage() for tensor in tensors]
        for tensor in _tensors(result):
            if not any(tensor.untyped_storage() is storage for storage in given):
                self._place(tensor)
        return result

    def _check_operands(self, name, args, tensors):
        assert name not in ("numpy", "__array__"), "numpy cannot read a device's tensor"
        strangers = [tensor for tensor in tensors if tensor.dim() and not _is_there(tensor)]
        if name in INDEXING:
            assert _is_there(args[0]), "the host's tensor is indexed by the device's"
            indices = args[1] if isinstance(args[1], tuple) else args[1:2]
            masks = [index for index in _tensors(indices) if index.dtype == torch.bool]
            strangers += masks + [index for index in indices if isinstance(index, list)]
        if name in CROSSING | INDEXING:
            assert not (self._recording and strangers), f"{name} waits for the host in a graph"
        else:
            assert not strangers, f"{name} mixes tensors of the host and the device"

    def _move(self, tensor, *args, copy=False, **kwargs):
        like = next(iter(_tensors(args)), None)
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        if like is not None:
            there = _is_there(like)
        else:
            there = device.type == self.device.type if device else _is_there(tensor)
        moves = there != _is_there(tensor)
        assert not (self._recording and moves), "a transfer in a graph"
        layout = layout or torch.preserve_format
        result = tensor.to(
            "cpu" if there else device, dtype, False, copy or moves, memory_format=layout
        )
        return self._place(result) if there else result

    def _place(self, tensor):
        assert self.device.type != "mps" or tensor.dtype != torch.float64, "MPS has no float64"
        tensor.untyped_storage().is_there = True  # Views share it.
        return tensor


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, Tensor)]


def _is_there(tensor):
    return hasattr(tensor.untyped_storage(), "is_there")
