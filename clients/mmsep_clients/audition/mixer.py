"""Chooses what is heard. All stems run in step, so a switch is only a change of gains."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from mmsep_protocol.messages import Stem

FADE_S = 0.01
LETTERS = {"residual": "r", "mix": "m"}

Samples = NDArray[np.float32]


@dataclass(frozen=True)
class Voice:
    key: str
    name: str
    gains: tuple[bool, ...]
    """Which stems it is the sum of."""


def voices(stems: Sequence[Stem], nulls: bool) -> list[Voice]:
    """Targets, takes and the parts of a split are numbered, and come first."""
    found = []
    for index, stem in enumerate(stems):
        name = f'{stem.role} "{stem.query}"' if stem.role == "target" and stem.query else stem.role
        name = f"take {index + 1}" if stem.role == "foley" else name
        alone = tuple(other == index for other in range(len(stems)))
        found.append(Voice(LETTERS.get(stem.role, str(index + 1)), name, alone))
    if stems[0].role != "foley":
        parts = tuple(stem.role != "mix" for stem in stems)
        found.append(Voice("s", "source" if nulls else "targets plus residual", parts))
    return found


class Mixer:
    def __init__(self, choices: list[Voice], rate: int) -> None:
        self.voices = choices
        self.voice = choices[0]
        self._fade = round(FADE_S * rate)
        self._left = 0
        self._old = np.array(self.voice.gains, np.float32)

    def press(self, key: str) -> bool:
        """Whether the key chose another voice. `t` goes round the numbered ones; space, all."""
        after = self.voices.index(self.voice) + 1
        for voice in self.voices[after:] + self.voices[: after - 1]:
            if key in (voice.key, " ") or (key == "t" and voice.key.isdigit()):
                self._old = self._gains(np.array([self._left]))[0]  # It may be in mid-fade.
                self.voice, self._left = voice, self._fade
                return True
        return False

    def mix(self, stems: Samples) -> Samples:
        """`(stems, channels, frames)` to `(frames, channels)`. Outside a fade nothing is scaled."""
        frames = stems.shape[-1]
        gains = self._gains(np.maximum(self._left - np.arange(frames), 0))
        self._left = max(self._left - frames, 0)
        mixed: Samples = np.einsum("scf,fs->fc", stems, gains)
        return mixed

    def _gains(self, left: NDArray[np.int_]) -> Samples:
        new = np.array(self.voice.gains, np.float32)
        return (new + (self._old - new) * (left / self._fade)[:, None]).astype(np.float32)
