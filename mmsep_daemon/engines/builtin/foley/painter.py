"""Samples one scene's mel frames from the network."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

import torch
from torch import Tensor

from mmsep_daemon.engines.builtin.foley.network import Network, Prompt
from mmsep_daemon.engines.flow.sampling import branches, guided, integrate
from mmsep_daemon.engines.interface import Check

STEPS = 12
GUIDANCE = 2.5
WARP = 1.5  # Steps are shortest in the heaviest noise, where a sound's outline is settled.
GUIDED_UNTIL = 0.5  # Later, only texture is left to make, which guidance would coarsen.


@dataclass(frozen=True)
class Painter:
    steps: int
    guidance: float
    away_from: Sequence[int]  # the sounds that guidance leads away from, in turn; 0 is any sound

    def paint(self, network: Network, prompt: Prompt, start: Tensor, check: Check) -> Tensor:
        """From the noise `start` `(1, frames, BANDS)`, ending at the prompt's known frames."""
        times = [(step / self.steps) ** WARP for step in range(self.steps + 1)]
        numbers = count()

        def velocity(x: Tensor, _: Tensor) -> Tensor:
            step = next(numbers)
            now, then = times[step : step + 2]
            guidance = self.guidance if now < GUIDED_UNTIL else 1
            other = prompt._replace(
                sound=torch.full_like(prompt.sound, self.away_from[step % len(self.away_from)]),
                voice=torch.zeros_like(prompt.voice),
            )
            prompts = [prompt if conditioned else other for conditioned in branches(guidance)]
            both = Prompt(*map(torch.cat, zip(*prompts, strict=True)))
            v = guided(lambda x, t: network(x, t, both), guidance)(
                x.expand(len(prompts), -1, -1), x.new_full((len(prompts),), now)
            )
            v = v.lerp(prompt.known - start, prompt.given[..., None])
            return v.mul((then - now) * self.steps)

        return integrate(velocity, start, self.steps, check)
