"""Interleaved little-endian samples in a file: 32-bit float or 24-bit integer."""

from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

Audio = NDArray[np.float32]
"""Samples `(..., channels, frames)`, with full scale at 1."""

FULL_SCALE_24 = 1 << 23
INT_24 = np.dtype([("low", "<u2"), ("high", "i1")])


def quantise(audio: Audio, bits: int) -> Audio:
    """The nearest values on the grid of `bits`. Nothing is clipped."""
    if bits == 32:
        return audio
    steps = audio * FULL_SCALE_24
    np.rint(steps, out=steps)
    steps *= 1 / FULL_SCALE_24
    return steps


def fits(audio: Audio, bits: int) -> bool:
    return bits == 32 or bool(audio.min() >= -1 and audio.max() < 1)


def interleave(audio: Audio, bits: int) -> memoryview:
    """The bytes of `(channels, frames)` audio that is quantised and fits."""
    frames = np.empty(audio.shape[::-1], "<f4" if bits == 32 else INT_24)
    for column, row in zip(frames.T, audio, strict=True):  # faster than a transpose
        if bits == 32:
            column[:] = row
        else:
            whole = (row * FULL_SCALE_24).astype("<i4")
            column["low"], column["high"] = whole, whole >> 16
    return frames.reshape(-1).view(np.uint8).data


def read_frames(
    file: BinaryIO, start: int, frames: int, channels: int, bits: int = 32, header_bytes: int = 0
) -> Audio:
    """`(channels, frames)`. Raises `EOFError` if the file ends before them."""
    frame_bytes = channels * bits // 8
    file.seek(header_bytes + start * frame_bytes)
    data = file.read(frames * frame_bytes)
    if len(data) < frames * frame_bytes:
        raise EOFError("the file is shorter than it was")
    stored = np.frombuffer(data, "<f4" if bits == 32 else INT_24).reshape(frames, channels).T
    if bits == 32:
        return np.array(stored, np.float32, order="C")
    audio = np.array(stored["high"], np.float32, order="C")
    audio *= 1 << 16
    audio += stored["low"]
    audio /= FULL_SCALE_24
    return audio
