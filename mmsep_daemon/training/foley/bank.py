"""The training set as mel frames: every event and stretch of ambience, at several speeds."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmsep_daemon.engines.builtin.foley.checkpoint import Voice
from mmsep_daemon.engines.builtin.foley.events import LEAD
from mmsep_daemon.engines.builtin.foley.mel import (
    BANDS,
    FRAME_RATE,
    HOP,
    RATE,
    SILENCE,
    TOP_HZ,
    band_power,
    compress,
    edges_hz,
    loudness,
)
from mmsep_daemon.engines.builtin.foley.sketch import KNOTS, knot_weights, transpose
from mmsep_daemon.engines.builtin.foley.sounds import SOUNDS
from mmsep_daemon.training.foley import cuts
from mmsep_daemon.training.library import Clip
from mmsep_daemon.training.tapes import decode

FASTEST = 1.14
SHORTEST_BED = 3 * FRAME_RATE
BED_LOUDNESS = 0.1


@dataclass(frozen=True)
class Bank:
    power: Tensor  # (frames, BANDS)
    voices: tuple[Voice, ...]
    outlines: Tensor  # (speeds, voices, KNOTS + 1, BANDS)
    pieces: list[NDArray[np.int64]]
    """For each voice, `(pieces, speeds, 2)`: a piece's first frame in `power`, and its length."""

    @classmethod
    def of(cls, clips: Sequence[Clip], speeds: int, device: torch.device) -> "Bank":
        groups = defaultdict(list)
        for clip in clips:
            if clip.label in SOUNDS:
                groups[clip.label, clip.group].append(clip)
        rates = FASTEST ** np.linspace(-1, 1, speeds) if speeds > 1 else np.ones(1)
        power, voices, outlines, pieces, position = [], [], [], [], 0
        with ThreadPoolExecutor() as pool:
            cut = pool.map(partial(_cut_group, rates=rates), groups.values())
            for group, found in zip(groups.values(), cut, strict=True):
                if not found:
                    continue
                lengths = np.array([len(piece) for piece in found])
                firsts = position + lengths.cumsum() - lengths
                position += int(lengths.sum())
                power.append(torch.cat(found).to(device))
                pieces.append(np.stack([firsts, lengths], -1).reshape(-1, speeds, 2))
                voices.append(_voice(group, pieces[-1][:, speeds // 2, 1]))
                outlines.append(_outline(found[speeds // 2 :: speeds], SOUNDS[group[0].label].kind))
        transposed = torch.stack([transpose(torch.stack(outlines), rate) for rate in rates])
        return cls(torch.cat(power), tuple(voices), transposed.to(device), pieces)


def _outline(pieces: list[Tensor], kind: str) -> Tensor:
    outline = torch.full((KNOTS + 1, BANDS), SILENCE)
    if kind == "bed":
        outline[KNOTS] = compress(torch.cat(pieces).float()).mean(0)
        return outline
    frames = compress(torch.cat([piece[LEAD:] for piece in pieces]).float())
    weights = knot_weights(torch.cat([torch.arange(len(piece) - LEAD) for piece in pieces]))
    for knot, weight in enumerate(weights.T):
        outline[knot] = weight @ frames / weight.sum() if weight.any() else outline[knot - 1]
    return outline


def _voice(group: list[Clip], lengths: NDArray[np.int64]) -> Voice:
    """A voice with more to learn from is drawn more often, up to a point."""
    sound = group[0].label
    amount = lengths.sum() / SHORTEST_BED if SOUNDS[sound].kind == "bed" else len(lengths)
    return Voice(
        sound,
        round(float(min(amount, 9) ** 0.5), 1),
        min(TOP_HZ, *(clip.source_rate // 2 for clip in group)),
        tuple(int(length) - LEAD for length in np.percentile(lengths, [0, 50, 100])),
    )


def _cut_group(group: list[Clip], rates: NDArray[np.float64]) -> list[Tensor]:
    """The band power of each piece at each rate."""
    found = []
    for clip in group:
        kind = SOUNDS[clip.label].kind
        for piece in _cut(decode(clip.path), kind):
            for rate in rates:
                power = band_power(torch.from_numpy(soxr.resample(piece, RATE * rate, RATE)))
                power[:, edges_hz()[1:-1] > rate * clip.source_rate / 2] = 0
                if kind == "bed":
                    power = power[LEAD:-LEAD] * (BED_LOUDNESS / loudness(power).mean())
                else:
                    power = power[:-1] / loudness(power).max()
                found.append(power.bfloat16())
    return found


def _cut(samples: NDArray[np.float32], kind: str) -> list[NDArray[np.float32]]:
    """An event's samples start `LEAD` frames before it does."""
    if not samples.any():
        return []
    levels = loudness(band_power(torch.from_numpy(samples))).numpy()
    levels = 10 * np.log10(levels / levels.max() + 1e-10)
    if kind == "bed":  # without the fades at its ends
        first, last = np.flatnonzero(levels > np.median(levels) - 6)[[0, -1]]
        return [samples[first * HOP : last * HOP]] if last - first >= SHORTEST_BED else []
    padded = np.pad(samples, (LEAD * HOP, HOP))
    pieces = []
    for start, end in (cuts.hits if kind == "hit" else cuts.calls)(levels):
        piece = padded[start * HOP : (end + LEAD) * HOP].copy()
        rise = np.linspace(0, 1, HOP) ** 2
        piece[: HOP // 2] = 0
        piece[HOP // 2 : HOP // 2 + HOP] *= rise
        piece[-HOP:] *= rise[::-1]
        pieces.append(piece)
    return pieces
