"""The default output, for any channel count and rate. Call `output_device` before importing it."""

import numpy as np
import sounddevice
import soxr

from mmsep_clients.audition.mixer import Samples

LATENCY_S = 0.1  # long enough to fetch the next chunk, and short enough for a key


def fold(channels: int, outputs: int) -> Samples:
    """Gains `(channels, outputs)`, for one or two outputs, under which every channel is heard.

    A device's further outputs may have no speakers, and centre dialogue would be lost there.
    """
    centre = {6: [2, 3], 8: [2, 3]}.get(channels, [min(2, channels - 1)] if channels % 2 else [])
    sides = [channel for channel in range(channels) if channel not in centre]
    gains = np.zeros((channels, 2), np.float32)
    gains[centre] = 0.5**0.5
    gains[sides[::2], 0] = gains[sides[1::2], 1] = 1
    gains /= np.linalg.norm(gains, axis=0)
    return gains if outputs == 2 else gains.mean(1, keepdims=True)


class Speaker:
    """It writes and blocks, so the device sets the pace and no Python runs in its callback."""

    def __init__(self, channels: int, rate: int) -> None:
        device = sounddevice.query_devices(kind="output")
        outputs = min(2, device["max_output_channels"])
        self.name: str = device["name"]
        self._fold = fold(channels, outputs)
        self._silence = np.zeros((0, outputs), np.float32)
        self._resampler = None
        try:
            sounddevice.check_output_settings(channels=outputs, dtype="float32", samplerate=rate)
        except sounddevice.PortAudioError:
            self._resampler = soxr.ResampleStream(rate, device["default_samplerate"], outputs)
            rate = device["default_samplerate"]
        self._stream = sounddevice.OutputStream(
            samplerate=rate, channels=outputs, dtype="float32", latency=LATENCY_S
        )

    def play(self, samples: Samples) -> None:
        """`(frames, channels)`."""
        samples = np.ascontiguousarray(samples @ self._fold)
        self._write(self._resampler.resample_chunk(samples) if self._resampler else samples)

    def pause(self) -> None:
        """Plays out what it holds. A stream left to run dry may repeat its buffer."""
        if not self._stream.stopped:
            self._stream.stop()

    def finish(self) -> None:
        if self._resampler:
            self._write(self._resampler.resample_chunk(self._silence, last=True))
        self.pause()

    def close(self) -> None:
        """Drops whatever is still unplayed."""
        self._stream.close()

    def _write(self, samples: Samples) -> None:
        if len(samples):
            if self._stream.stopped:
                self._stream.start()
            self._stream.write(samples)
