"""`--preview`, through a stand-in device, and through real PortAudio where it is installed."""

import json
import os
import re
import shlex
import signal
import subprocess
import sys
import termios
from contextlib import contextmanager
from ctypes.util import find_library

import numpy as np
import pytest
import soxr

import mmaudio_files
from helpers import MMSEP, NULL, ROOT, lines, mmsep, noise, read, wait_for, write
from mmsep_clients.audition.mixer import Mixer, voices
from mmsep_protocol.messages import Stem

RATE = 8000
ALSA = 'pcm.default {{ type file  format raw  file "{}"  slave.pcm {{ type null }} }}'


class Device:
    def __init__(self, folder):
        self.folder, self.file, self.log = folder, folder / "heard.raw", folder / "stderr"

    def stand_in(self, **device):
        device = json.dumps({"file": str(self.file), **device})
        return os.environ | {"PYTHONPATH": str(ROOT / "tests/audio_stand_in"), "STAND_IN": device}

    def real(self):
        """ALSA's only device is then a file, so nothing is heard in the room."""
        if sys.platform != "linux" or not find_library("portaudio"):
            pytest.skip("PortAudio on ALSA is not installed")
        config = self.folder / "asound.conf"
        config.write_text(ALSA.format(self.file))
        return os.environ | {"ALSA_CONFIG_PATH": str(config), "JACK_NO_START_SERVER": "1"}

    def heard(self, channels=2):
        return np.fromfile(self.file, "<f4").reshape(-1, channels).T

    def frames(self):
        return self.file.stat().st_size // 8 if self.file.exists() else 0

    def run(self, env, *args):
        done = mmsep(*args, "--preview", "--json", cwd=self.folder, env=env, input="q")
        assert done.returncode == 0, done.stdout + done.stderr
        (result,) = lines(done)
        return [read(stem["path"]) for stem in result["stems"]], result, done.stderr

    @contextmanager
    def terminal(self, env, *args):
        """A process, and a function that presses a key and waits until its news is printed."""
        ours, theirs = os.openpty()
        before = termios.tcgetattr(theirs)

        def press(keys, news):
            seen = len(self.log.read_text())
            os.write(ours, keys.encode())
            wait_for(lambda: news in self.log.read_text()[seen:])

        command = [MMSEP, *map(str, args), "--json"]
        pipes = {"stdin": theirs, "stdout": subprocess.PIPE, "cwd": self.folder, "env": env}
        with self.log.open("w") as log, subprocess.Popen(command, stderr=log, **pipes) as process:
            try:
                wait_for(lambda: "Keys:" in self.log.read_text())
                yield process, press
                process.wait(60)
            finally:
                process.kill()
        assert termios.tcgetattr(theirs) == before
        assert "Traceback" not in self.log.read_text()
        os.close(ours)
        os.close(theirs)


@pytest.fixture
def device(tmp_path):
    return Device(tmp_path)


def scene(device, channels, seconds):
    return write(device.folder / "scene.wav", noise(channels, seconds * RATE), RATE)


@pytest.mark.parametrize("kind", ["stand_in", "real"])
def test_it_plays_the_stems_own_samples(device, kind):
    env = getattr(device, kind)()
    (target, _), _, said = device.run(env, "separate", scene(device, 2, 20), "-q", "rain")
    assert np.array_equal(device.heard()[:, : 20 * RATE], target)
    assert not device.heard()[:, 20 * RATE :].any()
    assert "Keys" not in said


@pytest.mark.parametrize("kind", ["stand_in", "real"])
def test_it_starts_before_the_job_ends_and_buffers_and_ctrl_c_cancels(
    device, kind, long_wav, client
):
    env = getattr(device, kind)()  # Both take samples as fast as they come, and so catch up.
    with device.terminal(env, "separate", long_wav, "-q", "rain", "--preview") as (process, _):
        wait_for(lambda: "the model is slower than real time" in device.log.read_text())
        paused = device.frames()
        wait_for(lambda: device.frames() > paused + RATE)
        assert client.jobs()[-1].state == "running"
        process.send_signal(signal.SIGINT)
        assert json.loads(process.stdout.read())["error"]["code"] == "cancelled"
    assert (process.returncode, client.jobs()[-1].state) == (130, "cancelled")


def test_keys_switch_without_losing_a_frame_and_ctrl_c_keeps_the_stems(device):
    source = read(scene(device, 2, 20))
    (command,) = re.findall(r"^mmsep (sep.*)", (ROOT / "docs/audition.md").read_text("utf-8"), re.M)
    with device.terminal(device.stand_in(pace=1), *shlex.split(command)) as (process, press):
        press("l\x1bOQ\x1b[1;2Q", "Looping")  # F2 holds a Q.
        for key, name in [("r", "residual"), ("S", "source"), ("t", "target")]:
            press(key, f"Playing {name}")
            enough = device.frames() + RATE // 10
            wait_for(lambda enough=enough: device.frames() > enough)
        result = json.loads(process.stdout.readline())
        process.send_signal(signal.SIGINT)
        assert process.stdout.read() == b""
    assert process.returncode == 0
    heard = device.heard()
    frames = np.arange(heard.shape[1]) % source.shape[1]
    choices = np.stack([*(read(stem["path"]) for stem in result["stems"]), source])[..., frames]
    errors = np.abs(choices - heard).max(1)
    known = errors.min(0) < NULL
    order = errors.argmin(0)[known]
    assert [*order[np.diff(order, prepend=-1) != 0]][-3:] == [1, 2, 0]
    assert (~known).sum() <= 3 * RATE // 100


def test_takes_loop_until_q(device, own_home):
    mmaudio_files.write(device.folder / "files", separates=False)
    assert mmsep("models", "add", device.folder / "files", "--name", "gen").returncode == 0
    command = shlex.split("generate -q door --duration 3 --takes 2 --model gen --steps 1 --preview")
    with device.terminal(device.stand_in(pace=1), *command) as (process, press):
        press("l2", "Playing take 2")
        wait_for(lambda: device.frames() > 3.2 * 48000)
        press("q", "")
        result = json.loads(process.stdout.read())
    assert process.returncode == 0
    assert "[1] take 1  [2] take 2  [space]" in device.log.read_text()
    again = device.heard()[:, 3 * 48000 :]
    assert np.array_equal(again, read(result["stems"][1]["path"])[[0, 0], : again.shape[1]])


def test_surround_is_folded_and_resampled_for_a_device_that_takes_neither(device):
    env = device.stand_in(outputs=1, only=44100)
    (target, _), _, said = device.run(env, "separate", scene(device, 6, 2), "-q", "rain")
    folded = np.array([1, 1, 2**0.5, 2**0.5, 1, 1]) / 3**0.5 / 2 @ target
    assert np.abs(device.heard(1)[0] - soxr.resample(folded, RATE, 44100)).max() < NULL
    assert "6 channels folded down" in said


def test_every_channel_of_any_count_is_heard(device):
    code = (
        "from mmsep_clients.audition.speaker import fold\n"
        "assert fold(1, 2).tolist() == [[1, 1]] and fold(2, 2).tolist() == [[1, 0], [0, 1]]\n"
        "assert all(fold(n, 2).any(1).all() for n in range(1, 17))\n"
        "assert all(fold(n, 2)[2].all() for n in (3, 5, 6, 8))"
    )
    assert subprocess.run([sys.executable, "-c", code], env=device.stand_in()).returncode == 0


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"library": False}, "PortAudio did not load"),
        ({"crashes": True}, "PortAudio crashed"),
        ({"outputs": 0}, "no audio output device"),
        ({"unplugged_after": 999}, "audio output failed"),
    ],
)
def test_without_a_device_the_stems_are_still_written(device, fault, words):
    path = scene(device, 1, 2)
    stems, result, said = device.run(device.stand_in(**fault), "separate", path, "-q", "rain")
    assert np.abs(sum(stems) - read(path)).max() < NULL
    assert words in said + " ".join(result["warnings"])


def test_the_source_leaves_the_mix_out_and_a_switch_in_mid_fade_makes_no_step():
    stems = [Stem("target", "a"), Stem("target", "b"), Stem("residual"), Stem("mix")]
    mixer = Mixer(voices(stems, True), RATE)
    levels = np.array([1, 2, 4, 8], np.float32)[:, None, None]
    heard = []
    for key, frames in [("s", 90), ("m", 30), ("t", 7), ("t", 90), ("9", 5), (" ", 90)]:
        assert mixer.press(key) == (key != "9")
        heard.append(mixer.mix(np.tile(levels, frames))[:, 0])
    assert [heard[index][-1] for index in (0, 3, 5)] == [7, 2, 4]
    assert np.abs(np.diff(np.concatenate(heard))).max() < 0.1
    split = voices([Stem(role) for role in ("dialogue", "music", "effects")], True)
    assert [voice.key for voice in split] == ["1", "2", "3", "s"]
    assert "source" not in voices(stems, False)[-1].name


def test_a_command_loads_no_audio_library_until_it_plays():
    code = "import sys, mmsep_clients.cli.main, mmsep_clients.cli.work; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "sounddevice", "soxr"} & set(loaded)
