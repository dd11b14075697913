"""Interleaved little-endian samples in a file: 32-bit float or 24-bit integer."""

from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

Audio = NDArray[np.float32]
"""Samples `(..., channels, frames)`, with full scale at 1."""

FULL_SCALE_24 = 1 << 23


def quantise(audio: Audio, bits: int) -> Audio:
    """The nearest values on the grid of `bits`. Nothing is clipped."""
    return audio if bits == 32 else np.round(audio * FULL_SCALE_24) / np.float32(FULL_SCALE_24)


def fits(audio: Audio, bits: int) -> bool:
    return bits == 32 or bool(audio.min() >= -1 and audio.max() < 1)


def interleave(audio: Audio, bits: int) -> bytes:
    """The bytes of `(channels, frames)` audio that is quantised and fits."""
    frames: Audio = np.stack(list(audio), axis=1, dtype="<f4")  # faster than a transpose
    if bits == 32:
        return frames.tobytes()
    return (frames * FULL_SCALE_24).astype("<i4").view(np.uint8).reshape(-1, 4)[:, :3].tobytes()


def read_frames(
    file: BinaryIO, start: int, frames: int, channels: int, bits: int = 32, header_bytes: int = 0
) -> Audio:
    """`(channels, frames)`. Raises `EOFError` if the file ends before them."""
    frame_bytes = channels * bits // 8
    file.seek(header_bytes + start * frame_bytes)
    data = file.read(frames * frame_bytes)
    if len(data) < frames * frame_bytes:
        raise EOFError("the file is shorter than it was")
    if bits == 32:
        samples = np.frombuffer(data, "<f4")
    else:
        padded = np.zeros((frames * channels, 4), np.uint8)
        padded[:, 1:] = np.frombuffer(data, np.uint8).reshape(-1, 3)
        samples = padded.view("<i4").astype("<f4") / np.float32(1 << 31)
    return np.array(samples.reshape(frames, channels).T, np.float32, order="C")
