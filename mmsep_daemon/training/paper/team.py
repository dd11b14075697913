"""The processes that torchrun starts, or one by itself."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from mmsep_daemon.engines.device import choose_device
from mmsep_protocol.errors import Code, MmsepError

PATIENCE = timedelta(days=7)  # One process may be preparing long after another has finished.

Item = TypeVar("Item")


@dataclass(frozen=True)
class Team:
    device: torch.device
    rank: int = 0
    size: int = 1
    _hosts: "dist.ProcessGroup | None" = None

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def share(self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def total(self, values: Tensor) -> Tensor:
        """The sum over all processes, on the CPU."""
        values = values.to("cpu", copy=True)
        if self.size > 1:
            dist.all_reduce(values, group=self._hosts)
        return values

    def wait(self) -> None:
        self.total(torch.zeros(1))

    def say(self, text: str) -> None:
        if self.leads:
            print(text, file=sys.stderr)


@contextmanager
def assemble() -> Iterator[Team]:
    device = choose_device()
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(device)
        return
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        if device.index >= (count := torch.cuda.device_count()):
            raise MmsepError(
                Code.BAD_REQUEST,
                f"There are more processes than this machine's {count} GPUs. "
                f"Give torchrun --nproc-per-node {count}.",
            )
        torch.cuda.set_device(device)
        dist.init_process_group("nccl", device_id=device)
    else:
        device = torch.device("cpu")
        dist.init_process_group("gloo")
    hosts = dist.new_group(backend="gloo", timeout=PATIENCE)
    assert isinstance(hosts, dist.ProcessGroup)
    team = Team(device, dist.get_rank(), dist.get_world_size(), hosts)
    yield team
    team.wait()  # not after an error: the others may never come, and torchrun ends them
    dist.destroy_process_group()
