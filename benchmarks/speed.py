"""Speed and memory of the built-in model on 48 kHz stereo, in a daemon of its own.

    python benchmarks/speed.py

It needs 4 GB of temporary disk space, and an otherwise idle machine.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

from mmsep_clients import Client, MmsepError
from mmsep_clients.cli.demo import RATE, rain, siren

MMSEP = Path(sys.executable).with_name("mmsep")


def record(path, seconds):
    scene = (siren() + rain(np.random.default_rng(0)))[: 10 * RATE]
    with soundfile.SoundFile(path, "w", RATE, 2, "PCM_24") as file:
        for _ in range(seconds // 10):
            file.write(scene)
    return path


def timed(action, repeats=5):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def shell(*arguments):
    return lambda: subprocess.run([MMSEP, *arguments], check=True, capture_output=True)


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


def main():
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["MMSEP_HOME"] = str(folder / "home")
        short, medium, long = (record(folder / f"{s}.wav", s) for s in (10, 300, 3600))
        separate = shell("separate", short, "-q", "siren", "-o", folder)
        client = Client()
        try:
            print(f"10 s from the shell, daemon cold: {timed(separate, 1):.2f} s")
            print(f"10 s from the shell, daemon warm: {timed(separate):.2f} s")
            print(f"mmsep status: {timed(shell('status')):.2f} s")
            print(f"mmsep --help: {timed(shell('--help')):.2f} s")
            first, stop = [], []
            for _ in range(5):
                began = time.perf_counter()
                job = client.separate(long, "siren", start=3000)
                next(job.chunks())
                first.append(time.perf_counter() - began)
                stop.append(timed(lambda job=job: cancel(job), 1))
            print(f"First samples in Python, 50 minutes in: {statistics.median(first):.2f} s")
            print(f"Slowest cancel: {max(stop):.2f} s")
            long_job(client, medium, folder)
            long_job(client, long, folder)
        finally:
            client.stop()


if __name__ == "__main__":
    main()
