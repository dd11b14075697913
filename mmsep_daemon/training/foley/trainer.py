"""One step of flow matching, in a form that a CUDA graph can hold."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor

from mmsep_daemon.engines.builtin.foley.network import Network, Prompt
from mmsep_daemon.engines.device import has_bfloat16
from mmsep_daemon.training.foley.bank import Bank
from mmsep_daemon.training.foley.scenes import Plan, realise
from mmsep_daemon.training.muon import Muon
from mmsep_daemon.training.stepping import capture, update_average

EMBEDDING_BOOST = 4  # A voice is drawn seldom, so its vector takes longer steps.


def flow_loss(network: Network, x: Tensor, noise: Tensor, t: Tensor, prompt: Prompt) -> Tensor:
    time = t[:, None, None]
    error = network(noise.lerp(x, time), t, prompt) - (x - noise)
    variance = time.square() + (1 - time).square()
    # Near the end most of the error is noise that no network could tell from texture.
    loss: Tensor = (error.square() * variance * (1.5 - time)).mean()
    return loss


class Trainer:
    """The network, its running average and its optimiser."""

    def __init__(
        self, network: Network, bank: Bank, plan: Plan, compiled: bool, graph: bool
    ) -> None:
        device = bank.power.device
        self.network = network.to(device)
        self.average = copy.deepcopy(self.network).eval()
        self.optimiser = Muon(self.network, device)
        self.steps = torch.zeros((), device=device)
        self.mean_loss = torch.zeros((), device=device)
        self._bank, self._plan = bank, Plan(*(part.to(device) for part in plan))
        self._autocast = torch.autocast(
            device.type, torch.bfloat16, enabled=has_bfloat16(device), cache_enabled=False
        )
        self._loss = torch.compile(flow_loss, dynamic=False) if compiled else flow_loss
        self._run: Callable[[], None] = self._step
        torch.backends.cudnn.benchmark = True
        if graph:
            self._run = capture(self._step)
        else:
            self._step()  # at a rate of zero: it only makes the optimiser's state

    def state(self) -> list[Tensor]:
        weights = [*self.network.parameters(), *self.average.parameters()]
        return [self.steps, *(weight.data for weight in weights), *self.optimiser.state()]

    def step(self, plan: Plan, rate: float) -> None:
        for held, part in zip(self._plan, plan, strict=True):
            held.copy_(part)
        self.optimiser.rate.fill_(rate)
        self._run()

    def _step(self) -> None:
        self.network.zero_grad()
        x, prompt = realise(self._bank, self._plan)
        strata = torch.arange(len(x), device=x.device) + torch.rand(len(x), device=x.device)
        t = (strata / len(x)) ** 1.3  # A sound's outline is settled early, in the heaviest noise.
        with self._autocast:
            loss = self._loss(self.network, x, torch.randn_like(x), t, prompt)
        loss.backward()
        with torch.no_grad():
            for weight in self.network.parameters():
                if weight.grad is not None:
                    weight.grad.nan_to_num_(0, 0, 0)
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1)
            voices = self.network.voice_embedding.weight
            before = voices.clone()
            self.optimiser.step()
            voices.lerp_(before, 1 - EMBEDDING_BOOST)
            self.steps += 1
            self.mean_loss.lerp_(loss, (1 / self.steps).clamp(min=0.005))
            average: list[Tensor] = list(self.average.parameters())
            update_average(average, list(self.network.parameters()), self.steps, 2e-3)
