"""A training set in the form that the mixer wants: looped tapes of one length.

A tape holds clips of one label and one group (a recording or a speaker), with short gaps.
"""

import logging
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mmsep_daemon.engines.builtin.bands import RATE
from mmsep_daemon.training.library import Clip, validation_groups
from mmsep_protocol.errors import Code, MmsepError

TAPE_FRAMES = 15 * RATE

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tape:
    samples: Tensor  # (TAPE_FRAMES,) float16, at unit RMS
    label: str
    family: str
    group: str
    seconds: float  # of different sound in the whole group
    bandwidth_hz: float


def hold_out(clips: Sequence[Clip], tapes: list[Tape]) -> tuple[list[Tape], list[Tape]]:
    """The tapes to train on and to validate on. A small library spares what it can."""
    readable = {(tape.label, tape.group) for tape in tapes}
    clips = [clip for clip in clips if (clip.label, clip.group) in readable]
    groups = validation_groups(clips)
    validated = {clip.label for clip in clips if clip.group in groups}
    if len(validated) <= len({clip.label for clip in clips}) / 2:
        groups = validation_groups(clips, fewest=2)
    kept = [tape for tape in tapes if tape.group not in groups]
    held = [tape for tape in tapes if tape.group in groups]
    if all(len({tape.label for tape in part}) >= 2 for part in (kept, held)):
        return kept, held
    raise MmsepError(
        Code.BAD_REQUEST,
        "The library is too small to mix and to validate. "
        "It needs at least two labels, each with readable clips of two groups.",
    )


def record_tapes(clips: Sequence[Clip]) -> list[Tape]:
    groups = defaultdict(list)
    for clip in clips:
        groups[clip.label, clip.group].append(clip)
    with ThreadPoolExecutor() as pool:
        recorded = pool.map(_record_group, groups.values(), range(len(groups)))
        return [tape for tapes in recorded for tape in tapes]


def _record_group(clips: list[Clip], seed: int) -> list[Tape]:
    rng = np.random.default_rng(seed)
    signals = [signal for clip in clips if (signal := decode(clip.path)).any()]
    if not signals:
        return []
    frames = sum(map(len, signals))
    count = -(-frames // TAPE_FRAMES)
    joined = np.zeros(count * TAPE_FRAMES, np.float32)
    position = 0
    for index in cycle(rng.permutation(len(signals))):
        if position >= len(joined):
            break
        signal = signals[index][: len(joined) - position]
        joined[position : position + len(signal)] = signal
        position += len(signal) + _gap(len(signal), rng)
    tapes = joined.reshape(count, TAPE_FRAMES)
    fade = np.linspace(0, 1, RATE // 100)  # so that the loop's seam does not click
    tapes[:, : len(fade)] *= fade
    tapes[:, -len(fade) :] *= fade[::-1]
    first = clips[0]
    bandwidth_hz = min(RATE, *(clip.source_rate for clip in clips)) / 2
    return [
        Tape(
            torch.from_numpy((tape / tape.std()).astype(np.float16)),
            first.label,
            first.family,
            first.group,
            frames / RATE,
            bandwidth_hz,
        )
        for tape in tapes
        if tape.std() > 0
    ]


def _gap(clip_frames: int, rng: np.random.Generator) -> int:
    """Frames of silence after a clip. Ambiences often run on; events are sometimes far apart."""
    if clip_frames > 4.5 * RATE:
        return int(max(0, rng.uniform(-0.5, 0.6)) * RATE)
    return int(rng.uniform(0.03, 2.5 if rng.random() < 0.1 else 0.6) * RATE)


def decode(path: Path) -> NDArray[np.float32]:
    """The first channel at `RATE`; nothing if the file is damaged."""
    import soundfile  # here, so that the training loop runs where only torch is installed
    import soxr

    try:
        samples, rate = soundfile.read(path, dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        log.warning("Skipping %s: %s", path, error.error_string)
        return np.zeros(0, np.float32)
    if not np.isfinite(samples).all():
        log.warning("Skipping %s: some of its samples are not numbers.", path)
        return np.zeros(0, np.float32)
    return np.asarray(soxr.resample(samples[:, 0], rate, RATE))
