"""Reads checkpoints without running their code, and fills networks that were never initialised."""

import pickle
import re
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from mmsep_protocol.errors import Code, MmsepError

WRAPPERS = ("state_dict", "generator")  # Lightning's and BigVGAN's

Network = TypeVar("Network", bound=nn.Module)


@dataclass(frozen=True)
class Weights:
    """A checkpoint's tensors, mapped from its file: only those that are used are read."""

    path: Path
    tensors: Mapping[str, Tensor]
    metadata: Mapping[str, str]

    @classmethod
    def read(cls, path: Path) -> "Weights":
        """Takes safetensors, or a PyTorch archive that holds nothing but data."""
        try:
            with path.open("rb") as file:
                is_archive = file.read(4) == b"PK\x03\x04"
            if not is_archive:
                with safe_open(path, "pt") as file:
                    tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
                    return cls(path, tensors, file.metadata() or {})
            if not zipfile.is_zipfile(path):
                raise refusal(path, "it is cut short")
            stored = torch.load(path, "cpu", weights_only=True, mmap=True)
        except OSError as error:
            raise refusal(path, error.strerror or str(error)) from None
        except SafetensorError as error:
            raise refusal(path, f"it is cut short, or is not a checkpoint ({error})") from None
        except pickle.UnpicklingError:
            raise refusal(path, "it holds code or objects, where only tensors are safe") from None
        except RuntimeError as error:
            raise refusal(path, f"it is damaged ({str(error).splitlines()[0]})") from None
        if not isinstance(stored, dict):
            raise refusal(path, "it holds no named tensors")
        stored = next((stored[w] for w in WRAPPERS if isinstance(stored.get(w), dict)), stored)
        return cls(path, {str(k): t for k, t in stored.items() if isinstance(t, Tensor)}, {})

    def __getitem__(self, key: str) -> Tensor:
        if key not in self.tensors:
            raise refusal(self.path, f'it lacks the tensor "{key}"')
        return self.tensors[key]

    def size(self, key: str, axis: int = 0) -> int:
        shape = self[key].shape
        if not -len(shape) <= axis < len(shape) or not shape[axis]:
            raise refusal(self.path, f'its tensor "{key}" has the wrong shape, {tuple(shape)}')
        return shape[axis]

    def count(self, prefix: str) -> int:
        """How many numbered layers follow `prefix`."""
        numbered = (re.match(rf"{re.escape(prefix)}(\d{{1,3}})\.", key) for key in self.tensors)
        return 1 + max((int(match[1]) for match in numbered if match), default=0)

    def replacing(self, tensors: Mapping[str, Tensor]) -> "Weights":
        return Weights(self.path, tensors, self.metadata)

    def fit(self, build: Callable[[], Network], prefix: str = "", ignore: str = "$^") -> Network:
        """`build()` with no values, once the keys under `prefix` are seen to match it.

        Keys in which the pattern `ignore` is found need not be there, nor be known.
        """
        with torch.device("meta"):
            network = build()
        wanted = {prefix + key: tensor for key, tensor in network.state_dict().items()}
        for key, tensor in wanted.items():
            if re.search(ignore, key):
                continue
            if self[key].shape != tensor.shape:
                shapes = f"{tuple(self[key].shape)}, not {tuple(tensor.shape)}"
                raise refusal(self.path, f'its tensor "{key}" has the shape {shapes}')
            if self[key].is_floating_point() != tensor.is_floating_point():
                raise refusal(self.path, f'its tensor "{key}" holds {self[key].dtype}')
        for key in self.tensors:
            if key.startswith(prefix) and key not in wanted and not re.search(ignore, key):
                raise refusal(self.path, f'its tensor "{key}" has no place in the network')
        return network

    def fill(
        self,
        network: Network,
        device: torch.device,
        dtype: torch.dtype,
        prefix: str = "",
        convert: Callable[[str, Tensor], Tensor] = lambda key, tensor: tensor,
    ) -> Network:
        """Gives the values to a network from `fit`, for inference. Its buffers stay float32."""
        buffers = dict(network.named_buffers())
        state = {}
        for key, like in network.state_dict().items():
            tensor = convert(key, self[prefix + key].to(device))
            # A buffer is copied, or it would keep the whole file mapped.
            state[key] = tensor.to(like.dtype, copy=True) if key in buffers else tensor.to(dtype)
        network.load_state_dict(state, assign=True)
        return network.eval().requires_grad_(False)


def refusal(path: Path, cause: str) -> MmsepError:
    return MmsepError(
        Code.BAD_MODEL, f"{path} cannot be loaded: {cause}. Download or copy it again."
    )
