"""The networks that are loaded, shared by all engines, and what to do when memory runs out."""

import logging
from collections.abc import Callable, Hashable
from typing import TypeVar, cast

import torch
from torch import Tensor, nn

from mmsep_daemon.engines.device import free_bytes, is_out_of_memory, release, working_dtype
from mmsep_protocol.errors import Code, MmsepError

WORKING_BYTES = 1 << 30  # left free beside the weights, for one window's activations

Network = TypeVar("Network", bound=nn.Module)

log = logging.getLogger(__name__)


class Pool:
    """Ask for a network each time that it is used, and keep no reference: it may be unloaded."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.dtype = working_dtype(device)
        self._held: dict[Hashable, tuple[str, nn.Module]] = {}  # the least recently used first

    @property
    def models(self) -> tuple[str, ...]:
        """The models that last used the networks that are loaded."""
        return tuple(sorted({model for model, _ in self._held.values()}))

    def get(self, model: str, key: Hashable, size: int, load: Callable[[], Network]) -> Network:
        """The network that `key` names. If need be, `size` bytes are freed and `load` is called."""
        if key in self._held:
            network = cast(Network, self._held.pop(key)[1])
        else:
            while self._held and free_bytes(self.device) < size + WORKING_BYTES:
                self._unload_oldest()
            log.info("Loading %s", key)
            network = self._load(load)
        self._held[key] = model, network
        return network

    def forget(self, model: str) -> None:
        self._held = {key: held for key, held in self._held.items() if held[0] != model}

    def batched(self, work: Callable[[slice], Tensor], count: int, batch: int) -> Tensor:
        """Joins `work` on `count` items, `batch` at a time.

        When memory runs out, the batch is halved; at one item, other networks are unloaded.
        """
        results, done = [], 0
        while done < count:
            batch = min(batch, count - done)
            try:
                results.append(work(slice(done, done + batch)))
                done += batch
                continue
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            log.warning("Out of memory with a batch of %d", batch)
            release(self.device)
            if batch > 1:
                batch //= 2
            elif len(self._held) > 1:
                self._unload_oldest()
            else:
                raise self._exhausted()
        return torch.cat(results)

    def _load(self, load: Callable[[], Network]) -> Network:
        while True:
            try:
                return load()
            except (RuntimeError, MemoryError) as error:
                if not is_out_of_memory(error):
                    raise
            if not self._held:
                release(self.device)
                raise self._exhausted()
            self._unload_oldest()

    def _unload_oldest(self) -> None:
        key = next(iter(self._held))
        log.info("Unloading %s", key)
        del self._held[key]
        release(self.device)

    def _exhausted(self) -> MmsepError:
        return MmsepError(
            Code.OUT_OF_MEMORY,
            f"The model does not fit in the {self.device.type} device's memory, even by itself and "
            "one item at a time. Close other programs that use it, or choose a smaller model.",
        )
