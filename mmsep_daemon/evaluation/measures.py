"""How near an estimate is to the truth."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view

from mmsep_daemon.engines.mmaudio import mel
from mmsep_daemon.evaluation.sounds import Sound

MEL_RANGE_DB = 60
MEL_PEAK = 0.25  # well above the mel's own floor, and leaving a louder estimate unclipped
SILENCE_DB = -120
STEP_S = 0.005
TOLERANCE_S = 0.08


def mel_distance(estimate: Sound, truth: Sound, match_level: bool = False) -> float:
    """The mean difference in dB. It ignores phase, so it is fair to vocoded output."""
    gain = MEL_PEAK / np.abs(truth.samples).max()
    own = gain * np.sqrt(_power(truth) / (_power(estimate) or 1)) if match_level else gain
    found, true = (
        mel.log_mel(torch.from_numpy(sound.at(mel.RATE)) * float(scale)).numpy() * 20 / np.log(10)
        for sound, scale in ((estimate, own), (truth, gain))
    )
    floor, steps = true.max() - MEL_RANGE_DB, min(len(found), len(true))
    return float(np.abs(found[:steps].clip(floor) - true[:steps].clip(floor)).mean())


def leakage(estimate: Sound, mix: Sound) -> float:
    return float(10 * np.log10(max(_power(estimate) / _power(mix), 10 ** (SILENCE_DB / 10))))


def onsets(sound: Sound) -> list[float]:
    """When the level jumps by 10 dB to within 30 dB of its loudest, at least 0.1 s apart."""
    step = round(STEP_S * sound.rate)
    power = np.square(sound.samples, dtype=np.float64).mean(0)
    power = np.pad(power, (0, -len(power) % step)).reshape(-1, step).mean(1)
    silence = 10 ** (SILENCE_DB / 10)
    power = np.convolve(power, [0.5, 0.5])[:-1].clip(silence)  # of the 10 ms up to a step's end
    # The loudest from 60 to 20 ms before, so that an attack may take 20 ms to rise.
    before = sliding_window_view(np.pad(power, (12, 0), constant_values=silence), 9).max(1)[:-4]
    found: list[float] = []
    for index in np.flatnonzero((power > power.max() / 1000) & (power > 10 * before)):
        seconds = float(index * step / sound.rate)
        if not found or seconds - found[-1] >= 0.1:
            found.append(seconds)
    return found


def timing_errors(found: Sequence[float], hits: Sequence[float]) -> list[float]:
    """How late the onset is at each hit that has one. Both are sorted, and an onset serves once."""
    errors, used = [], 0
    for hit in hits:
        while used < len(found) and found[used] < hit - TOLERANCE_S:
            used += 1
        if used < len(found) and found[used] <= hit + TOLERANCE_S:
            errors.append(found[used] - hit)
            used += 1
    return errors


def _power(sound: Sound) -> float:
    return float(np.square(sound.samples, dtype=np.float64).mean())
