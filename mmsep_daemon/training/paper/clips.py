"""Cuts a recording into the paper's clips, and looks at its picture."""

from collections.abc import Iterator
from contextlib import closing
from fractions import Fraction
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmsep_daemon.engines.flow.transformer import Config
from mmsep_daemon.engines.mmaudio.engine import PEAK
from mmsep_daemon.engines.mmaudio.mel import RATE
from mmsep_daemon.engines.mmaudio.parts import Parts
from mmsep_daemon.engines.mmaudio.sampler import picture_features
from mmsep_daemon.media.audio import open_audio
from mmsep_daemon.media.container import open_local, pictures
from mmsep_daemon.media.decoded import DecodedFile
from mmsep_daemon.media.pcm import Audio
from mmsep_daemon.media.source import Source, cut_short, unreadable
from mmsep_daemon.pipeline.features import FeatureCache
from mmsep_daemon.pipeline.level import audible, resample
from mmsep_daemon.pipeline.timeline import Timeline
from mmsep_daemon.training.paper.prepared import PICTURE, SPARE_S, quantise
from mmsep_protocol.messages import File, Segment, Separate

MOST_CLIPS = 5
SILENT = 1e-3  # A clip whose peak is this far below its recording's does not hold its sound.
BLOCK = 1 << 18


class Cutter:
    def __init__(self, parts: Parts, config: Config, seconds: float, scratch: Path) -> None:
        self._parts, self._config, self._seconds = parts, config, seconds
        self._cache = FeatureCache(scratch / "features.db", 16 << 20)

    def cut(self, path: Path, video: Path | None) -> tuple[dict[str, Tensor], list[str]]:
        """The tensors of a prepared set's file, and what is amiss with the recording."""
        with closing(open_audio(path)) as source:
            frames = round((self._seconds + SPARE_S) * source.rate)
            if not video and isinstance(source, DecodedFile) and _has_picture(path):
                video = path
            length = source.prepare(0, frames if video else None, _go_on)
            if cut_short(path, length / source.rate) in source.warnings:  # Its sound may be lost.
                raise unreadable(path, "it is shorter than its header says")
            tensors = {"samples": _clips(path, source, length, min(frames, length))}
            if not video:
                return tensors, source.warnings
            request = Separate(File(str(path)), picture=(Segment(str(video)),))
            with closing(Timeline(request, self._cache, source)) as timeline:
                seen = timeline.at(Fraction(0)).see(self._parts.eyes, self._seconds, _go_on)
            features = picture_features(self._config, self._seconds, seen)
            for name, tensor in zip(PICTURE, features, strict=True):
                tensors[name] = tensor.half() if tensor.is_floating_point() else tensor
            return tensors, source.warnings + timeline.warnings


def _clips(path: Path, source: Source, length: int, frames: int) -> Tensor:
    """Evenly spread, in mono, at the gain that makes the whole recording peak at `PEAK`."""
    weights, peak, loudest = _downmix(path, source, length)

    def cut(start: int) -> Audio:
        mono: Audio = (weights @ source.read(start, frames) * (PEAK / peak)).astype(np.float32)
        return resample(mono[None], source.rate, RATE)

    starts = np.linspace(0, length - frames, min(MOST_CLIPS, length // frames)).astype(int)
    clips = [clip for clip in map(cut, starts.tolist()) if np.abs(clip).max(initial=0) > SILENT]
    clips = clips or [cut(min(max(0, loudest - frames // 2), length - frames))]
    if not clips[0].size:
        raise unreadable(path, "it is too short")
    return quantise(torch.from_numpy(np.concatenate(clips)))


def _downmix(path: Path, source: Source, length: int) -> tuple[np.ndarray, float, int]:
    """The channels' weights, and the mix's peak with its place.

    That is their mean, or the loudest alone where they would cancel.
    """
    count = source.channels
    mixes = np.vstack([np.eye(count), np.full(count, 1 / count)])
    energies, peaks, places = np.zeros((3, count + 1))
    for start, block in _blocks(source, length):
        if audible(block):
            sizes = np.abs(mixes @ block)
            energies += np.square(sizes).sum(1)
            places = np.where(sizes.max(1) > peaks, start + sizes.argmax(1), places)
            peaks = np.maximum(peaks, sizes.max(1))
    if not peaks.any():
        raise unreadable(path, "it is silent")
    cancels = energies[-1] < 0.5 * energies[:-1].sum() / count**2
    chosen = int(energies.argmax()) if cancels else count
    return mixes[chosen], float(peaks[chosen]), int(places[chosen])


def _blocks(source: Source, length: int) -> Iterator[tuple[int, Audio]]:
    for start in range(0, length, BLOCK):
        yield start, source.read(start, min(BLOCK, length - start))


def _has_picture(path: Path) -> bool:
    with open_local(path) as container:
        return bool(pictures(container))


def _go_on() -> None:
    """Only a signal stops preparation."""
