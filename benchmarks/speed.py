"""Speed and memory of the built-in model: each feature through each interface, cold and warm.

    python benchmarks/speed.py [--full] [--through INTERFACE...]

It needs 4 GB of temporary disk space, and an otherwise idle machine. `--full` adds an hour of each
feature and a minute of 4K, which take 15 GB, and up to 40 minutes through each interface.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import numpy as np
import psutil
import seeded_model  # noqa: F401 (puts the tests' helpers on the path)
import soundfile
from interfaces import Work, command_line, osc_bridge, python, reaper_companion, shell
from machine import print_pace

import helpers
from mmsep_clients import Client, MmsepError
from mmsep_clients.cli.demo import RATE, rain, siren
from videos import write_video

SMALL, UHD = (640, 360), (3840, 2160)
INTERFACES = ("shell", "python", "osc", "reaper")


@cache
def recording(folder, seconds, channels=2):
    scene = np.tile((siren() + rain(np.random.default_rng(0)))[: min(seconds, 10) * RATE], 3)
    path = folder / f"{seconds}-{channels}.wav"
    with soundfile.SoundFile(path, "w", RATE, channels, "PCM_24", format="WAVEX") as file:
        for _ in range(max(1, seconds // 10)):
            file.write(scene[:, :channels] * np.linspace(1, 0.5, channels))
    return path


@cache
def video(folder, seconds, size):
    """A block that bounces on a textured floor, and never takes the same path twice."""
    width, height = size
    tiles = np.random.default_rng(0).integers(40, 120, (18, 32, 3), np.uint8)
    floor = tiles.repeat(height // 18, 0).repeat(width // 32, 1)

    def frame_at(time):
        frame, side = floor.copy(), height // 6
        x = round((0.45 + 0.35 * np.sin(0.37 * float(time))) * width)
        y = round((0.8 - 0.6 * abs(np.sin(5.1 * float(time)))) * height)
        frame[y : y + side, x : x + side] = 230
        return frame

    options = {"preset": "ultrafast", "crf": "23"}
    return write_video(folder / f"{seconds}-{height}.mp4", frame_at, seconds, options=options)


def works(folder, full):
    sound, picture = partial(recording, folder), partial(video, folder)
    for seconds, label in [(2, "2 s"), (60, "1 min"), (3600, "1 h")][: 2 + full]:
        for channels, layout in [(1, "mono"), (2, "stereo"), (6, "5.1")]:
            yield f"Separate {label}, {layout}", Work(seconds, "siren", sound(seconds, channels))
        yield f"Split {label}, stereo", Work(seconds, "", sound(seconds))
        for size in [SMALL, UHD][: 1 + (seconds <= (60 if full else 2))]:
            shown, name = picture(seconds, size), f"{label}, {size[1]}p"
            yield f"By picture {name}", Work(seconds, "siren", sound(seconds), shown)
            yield f"Foley {name}", Work(seconds, "footsteps", None, shown)


def timed(action, repeats=5):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def table(client, folder, full, through):
    """A cold run starts the daemon. No run finds its picture's features in the cache."""
    output = folder / "stems"

    def run(interface, work, cold=False):
        shutil.rmtree(output, ignore_errors=True)
        output.mkdir()
        if cold:
            client.stop()
        client.home.feature_cache.unlink(missing_ok=True)
        return f"{timed(partial(interface, work, output), 1):.2f}"

    with osc_bridge(output) as osc:
        known = dict(zip(INTERFACES, (command_line, python, osc, reaper_companion), strict=True))
        print(f"| Seconds | {' | '.join(through)} |\n|---|{'---|' * len(through)}")
        for name, work in works(folder, full):
            cold = name in ("Separate 2 s, mono", "Foley 2 s, 360p")
            for start in (True, False)[not cold :]:
                figures = " | ".join(run(known[interface], work, start) for interface in through)
                print(f"| {name}{', cold' * start} | {figures} |")


def long_job(client, path, folder):
    """In a new daemon, so that its peak is this job's own."""
    client.stop()
    client.separate(np.zeros(RATE), "siren", rate=RATE).wait()
    status = client.status()
    processes = [psutil.Process(pid) for pid in (status.pid, status.worker_pid)]
    began = time.perf_counter()
    job = client.separate(path, "siren", output=folder)
    peak, slowest_status = 0, 0
    while client.jobs()[-1].state in ("queued", "running"):
        peak = max(peak, sum(process.memory_info().rss for process in processes))
        slowest_status = max(slowest_status, timed(client.status, 1))
        time.sleep(0.05)
    result = job.wait()
    seconds, length = time.perf_counter() - began, result.frames / RATE
    print(
        f"{length / 60:g} min on {result.device}: {seconds:.1f} s, {length / seconds:.0f}x real "
        f"time, peak {peak >> 20} MiB, slowest status {slowest_status * 1000:.0f} ms"
    )


def cancel(job):
    job.cancel()
    with suppress(MmsepError):
        job.wait()


def waits(client, folder):
    separate = partial(shell, "separate", recording(folder, 10), "-q", "siren", "-o", folder)
    print(f"10 s from the shell: {timed(separate):.2f} s")
    for argument in ("status", "--help"):
        print(f"mmsep {argument}: {timed(partial(shell, argument)):.2f} s")
    path = recording(folder, 7200, 1)
    for start in (0, 7100):
        first, stop = [], []
        for _ in range(5):
            began = time.perf_counter()
            job = client.separate(path, "siren", start=start)
            next(job.chunks())
            first.append(time.perf_counter() - began)
            stop.append(timed(partial(cancel, job), 1))
        print(
            f"At {start} s: samples in {statistics.median(first):.2f} s, cancel {max(stop):.2f} s"
        )
    path.unlink()
    without_model = timed(partial(helpers.separate, recording(folder, 360), helpers.passing()), 3)
    print(f"All but the model: {360 / without_model:.0f}x real time")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true")
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    args = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["MMSEP_HOME"] = str(folder / "home")
        client = Client()
        try:
            print_pace()
            table(client, folder, args.full, args.through)
            print_pace()
            waits(client, folder)
            for seconds in (360, 3600):
                long_job(client, recording(folder, seconds), folder)
            print_pace()
        finally:
            client.stop()


if __name__ == "__main__":
    main()
