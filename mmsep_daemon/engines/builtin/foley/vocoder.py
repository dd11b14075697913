"""From mel frames to samples by phase reconstruction, one piece after another."""

import torch
from torch import Tensor

from mmsep_daemon.engines.builtin.foley.mel import HOP, filters
from mmsep_daemon.engines.interface import Check
from mmsep_daemon.engines.stft import istft, stft

REACH = 8  # frames
ITERATIONS = 32
MOMENTUM = 0.95
TINY = 1e-14


class Vocoder:
    """Fast Griffin-Lim that constrains only each band's power, so noise keeps its fine grain.

    It serves one `Chain`, whose every piece starts with the last `2 * REACH` frames of the one
    before. The first half of those has been played, and is held as it was.
    """

    def __init__(self) -> None:
        self._tail: Tensor | None = None

    def speak(self, power: Tensor, noise: Tensor, check: Check) -> Tensor:
        """`(frames, BANDS)` to `(frames * HOP,)`, starting from `noise` of that length."""
        target, shares = torch.cat([power, power[-1:]]), filters()
        held = torch.linspace(3, -1, 2 * REACH * HOP).clamp(0, 1)

        def project(samples: Tensor) -> Tensor:
            spectrum = stft(samples, HOP)
            heard = torch.addcmul(spectrum.real.square(), spectrum.imag, spectrum.imag) @ shares
            result = istft(spectrum * ((target / (heard + TINY)).sqrt() @ shares.T), len(samples))
            if self._tail is not None:
                result[: len(held)].lerp_(self._tail, held)
            return result

        latest = guess = project(noise)
        for _ in range(ITERATIONS):
            check()
            previous, latest = latest, project(guess)
            guess = previous.lerp(latest, 1 + MOMENTUM)
        self._tail = latest[-len(held) :].clone()
        return latest
