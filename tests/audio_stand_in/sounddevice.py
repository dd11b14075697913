"""Takes sounddevice's place where there is no PortAudio, and writes what it is played to a file.

It refuses what the real one refuses. `STAND_IN` is JSON that describes the device.
"""

import json
import os
import time
from pathlib import Path

DEVICE = json.loads(os.environ["STAND_IN"])
if DEVICE.get("library") is False:
    raise OSError("PortAudio library not found")
if DEVICE.get("crashes"):
    os._exit(134)


class PortAudioError(Exception):
    pass


def query_devices(*, kind):
    if not (outputs := DEVICE.get("outputs", 8)):
        raise PortAudioError("Error querying device -1")
    return {"name": "Stand-in", "max_output_channels": outputs, "default_samplerate": 44100.0}


def check_output_settings(*, channels, dtype, samplerate):
    if channels > DEVICE.get("outputs", 8) or samplerate != DEVICE.get("only", samplerate):
        raise PortAudioError("Invalid sample rate or number of channels")


class OutputStream:
    def __init__(self, *, samplerate, channels, dtype, latency):
        check_output_settings(channels=channels, dtype=dtype, samplerate=samplerate)
        self.rate, self.channels, self.dtype = samplerate, channels, dtype
        self.stopped = True
        self.file = Path(DEVICE["file"]).open("wb", 0)  # noqa: SIM115 (`close` closes it)

    def start(self):
        self.stopped = False

    def stop(self):
        self.stopped = True

    def close(self):
        self.file.close()

    def write(self, data):
        assert not self.stopped
        assert (data.dtype, data.shape[1], data.flags.c_contiguous) == (
            self.dtype,
            self.channels,
            True,
        )
        if self.file.tell() > DEVICE.get("unplugged_after", float("inf")):
            raise PortAudioError("Device unavailable")
        self.file.write(data.tobytes())
        time.sleep(DEVICE.get("pace", 0) * len(data) / self.rate)
