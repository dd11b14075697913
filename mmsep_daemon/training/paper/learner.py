"""One optimiser step, the running average of the weights, and all that a restart must restore."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import islice

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from mmsep_daemon.engines.flow.objective import flow_loss
from mmsep_daemon.engines.flow.transformer import Transformer
from mmsep_daemon.engines.mmaudio import vae
from mmsep_daemon.engines.mmaudio.mel import log_mel
from mmsep_daemon.training.paper.examples import Batch, Examples
from mmsep_daemon.training.paper.recipe import Means, Recipe, ema_decay
from mmsep_daemon.training.paper.team import Team
from mmsep_protocol.errors import Code, MmsepError

VALIDATION_EXAMPLES = 16, 256  # the fewest and the most
MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Loss(nn.Module):
    """Each example's loss. DDP needs every use of the weights to be inside one `forward`."""

    def __init__(self, network: Transformer, encoder: vae.Encoder, mixed_precision: bool) -> None:
        super().__init__()
        self.network, self._encode, self._mixed = network, encoder.forward, mixed_precision

    def forward(self, batch: Batch) -> Tensor:
        with torch.no_grad():
            target, mixture = (
                vae.draw(*self._encode(log_mel(samples[:, None])), batch.posterior)
                for samples in (batch.target, batch.mixture)
            )
        with torch.autocast(target.device.type, torch.bfloat16, enabled=self._mixed):
            return flow_loss(self.network, target, mixture, batch.features, batch.t, batch.noise)


class Learner:
    def __init__(
        self, network: Transformer, encoder: vae.Encoder, recipe: Recipe, means: Means, team: Team
    ) -> None:
        self.network, self._recipe, self._means, self._team = network, recipe, means, team
        self.step = 0
        self._learning = {name: w for name, w in network.named_parameters() if w.requires_grad}
        self._averages = {name: w.detach().clone() for name, w in self._learning.items()}
        self._optimiser = torch.optim.AdamW(
            self._learning.values(),
            betas=(0.9, 0.95),
            eps=1e-6 if recipe.mixed_precision else 1e-8,
            weight_decay=1e-6,
            fused=True,
        )
        if means.checkpointing:
            for block in (*network.joint_blocks, *network.fused_blocks):
                block.forward = partial(checkpoint, block.forward, use_reentrant=False)
        self._loss = Loss(network, encoder, recipe.mixed_precision)
        self._shared = None
        if team.size > 1:
            self._shared = DistributedDataParallel(self._loss, gradient_as_bucket_view=True)

    def learn(self, examples: Examples) -> Iterator[dict[str, float]]:
        """Takes the remaining steps, and yields the figures of each."""
        size = self._recipe.batch
        steps = range(self.step, self._recipe.steps)
        passes = len(self._passes(range(size)))
        batches = examples.batches(
            some for step in steps for some in self._passes(range(step * size, (step + 1) * size))
        )
        for _ in steps:
            loss = torch.zeros((), device=self._team.device)
            for index, batch in enumerate(islice(batches, passes), 1):
                loss += self._accumulate(batch, index == passes)
            yield {"loss": float(self._team.total(loss))} | self._update()

    @torch.no_grad()
    def validate(self, examples: Examples) -> float:
        """The loss of the averaged weights, which are those that a run delivers."""
        fewest, most = VALIDATION_EXAMPLES
        count = min(max(fewest, len(examples.targets)), most)
        total = torch.zeros((), device=self._team.device)
        with self._averaged():
            for batch in examples.batches(self._passes(range(count))):
                total += self._loss(batch.to(self._team.device)).sum()
        return float(self._team.total(total)) / count

    def result(self) -> dict[str, Tensor]:
        """The averaged weights, under the published keys."""
        with self._averaged():
            return {key: t.to("cpu", copy=True) for key, t in self.network.state_dict().items()}

    def state(self) -> dict[str, Tensor]:
        moments = {
            f"{kind}.{name}": self._optimiser.state[weight][kind]
            for name, weight in self._learning.items()
            for kind in MOMENTS
        }
        return self._own() | moments

    def restore(self, state: Mapping[str, Tensor], step: int) -> None:
        for key, tensor in self._own().items():
            tensor.copy_(state[key])
        moments = {
            index: {kind: state[f"{kind}.{name}"].clone() for kind in MOMENTS}
            for index, name in enumerate(self._learning)
        }
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": moments})
        self.step = step

    def _own(self) -> dict[str, Tensor]:
        """Frozen weights are left out: they come from the file that the run started from."""
        current = self._learning | dict(self.network.named_buffers())
        averages = {f"average.{name}": tensor for name, tensor in self._averages.items()}
        return {f"current.{name}": tensor.detach() for name, tensor in current.items()} | averages

    def _passes(self, numbers: range) -> list[Sequence[int]]:
        mine, size = self._team.share(numbers), self._means.micro_batch
        return [mine[first : first + size] for first in range(0, len(mine), size)]

    def _accumulate(self, batch: Batch, last: bool) -> Tensor:
        with self._shared.no_sync() if self._shared and not last else nullcontext():
            losses: Tensor = (self._shared or self._loss)(batch.to(self._team.device))
            loss = losses.sum() / self._recipe.batch
            (loss * self._team.size).backward()  # DDP takes the processes' mean
        return loss.detach()

    @torch.no_grad()
    def _update(self) -> dict[str, float]:
        weights: list[Tensor] = list(self._learning.values())
        norm = nn.utils.clip_grad_norm_(weights, 1.0)
        if not norm.isfinite():
            raise MmsepError(
                Code.BAD_MODEL,
                f"The gradient at step {self.step + 1} is not a number. What was saved before it "
                "is kept. Start a new run with a lower --rate, or with --no-mixed-precision.",
            )
        rate = self._optimiser.param_groups[0]["lr"] = self._recipe.rate_at(self.step)
        self._optimiser.step()
        self._optimiser.zero_grad()
        self.step += 1
        torch._foreach_lerp_(list(self._averages.values()), weights, 1 - ema_decay(self.step))
        return {"rate": rate, "gradient": float(norm)}

    @contextmanager
    def _averaged(self) -> Iterator[None]:
        current = {name: weight.data for name, weight in self._learning.items()}
        for name, weight in self._learning.items():
            weight.data = self._averages[name]
        try:
            yield
        finally:
            for name, weight in self._learning.items():
                weight.data = current[name]


def make_deterministic(device: torch.device) -> None:
    """For the whole process, and before it computes. Apple's GPUs lack such kernels."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(device.type != "mps")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
