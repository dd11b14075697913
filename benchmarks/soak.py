"""Wears a daemon of its own with mixed jobs, cancels, disconnects and killed workers.

    python benchmarks/soak.py [--clients 8] [--jobs 2000] [--kills 50] [--minutes 30]

MMSEP_DEVICES=cpu,cpu gives it two workers. It prints its figures as JSON, and exits with status 1
if a promise of docs/promises.md was broken. All of it stays on loopback and in a temporary folder.
No worker is killed in the first fifth of the jobs or in the last, so that memory is compared
between two workers that have done as much.
"""

import argparse
import json
import multiprocessing
import os
import random
import re
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import psutil
import soundfile

from mmsep_clients import Client, MmsepError, launch
from mmsep_protocol import messages as m
from mmsep_protocol.home import Home

NULL = 2e-6
SOURCES = {  # channels, seconds, rate
    "mono.wav": (1, 1, 48000),
    "stereo.wav": (2, 2, 44100),
    "stereo.flac": (2, 1.5, 16000),
    "windows.wav": (1, 12, 8000),
}
KINDS = {
    "plain": ({}, 8),
    "upload": ({}, 4),
    "two queries": ({"queries": ("rain", "dog barking")}, 2),
    "split": ({"queries": (), "split": "dme"}, 1),
    "24 bits": ({"bits": 24}, 2),
    "region": ({"start": 0.25, "end": 0.75, "handles": 0.1}, 2),
    "negative": ({"negative": "music"}, 1),
    "past the end": ({"start": 99.0}, 1),
}


def make_media(folder):
    rng = np.random.default_rng(0)
    for name, (channels, seconds, rate) in SOURCES.items():
        soundfile.write(
            folder / name, rng.uniform(-0.2, 0.2, (int(seconds * rate), channels)), rate
        )


class Trial:
    """One job, from a client that may cancel it, or drop its connection and come back."""

    def __init__(self, folder, number):
        self.folder, self.rng = folder, random.Random(number)
        (self.kind,) = self.rng.choices(list(KINDS), [weight for _, weight in KINDS.values()])
        self.path = folder / self.rng.choice(list(SOURCES))
        samples, self.rate = soundfile.read(self.path, dtype="float32", always_2d=True)
        self.source = np.ascontiguousarray(samples.T)
        self.cancels, self.disconnects = self.rng.random() < 0.1, 0
        self.job, self.result, self.ending, self.faults, self.null = None, None, None, [], 0.0
        self._chunks, self._offset = [], 0

    def run(self, channel):
        """Returns the connection that the client is left with."""
        stream = channel.request(self._request())
        self.job = channel.receive(stream)[0].job
        if self.kind == "upload":
            channel.ask(m.Upload(self.job, 0), m.Ok, self.source.tobytes())
        if self.cancels:
            time.sleep(self.rng.random() * 0.2)
            channel.ask(m.Cancel(self.job), m.Ok)
        while not self.ending:
            if self.rng.random() < 0.04:
                channel.close()
                channel, self.disconnects = launch.connect(Home.find()), self.disconnects + 1
                stream = channel.request(m.Attach(self.job, self._offset, 2))
            self._receive(channel, stream)
        channel.ask(m.Status(), m.DaemonStatus)  # Anything after the end has now come.
        if channel.forget(stream):
            self.faults.append("its stream went on after its end")
        self._judge()
        self._chunks = self.source = None
        return channel

    def _request(self):
        fields = {"queries": ("rain",), **KINDS[self.kind][0]}
        upload = self.kind == "upload"
        return m.Separate(
            m.Samples(self.rate, *self.source.shape) if upload else m.File(str(self.path)),
            output=str(self.folder / "stems") if self.rng.random() < 0.7 else None,
            batch=self.rng.random() < 0.3,
            credit=2,
            **fields,
        )

    def _receive(self, channel, stream):
        try:
            reply, data = channel.receive(stream)
        except MmsepError as error:
            self.ending = error.code
            return
        if isinstance(reply, m.Chunk):
            if reply.offset != self._offset:
                self.faults.append("its stream skipped or repeated frames")
            self._chunks.append(np.frombuffer(data, "<f4").reshape(-1, reply.frames))
            self._offset += reply.frames
            channel.send(m.More(1, id=stream))
        elif isinstance(reply, m.Done):
            self.ending, self.result = "done", reply.result

    def _judge(self):
        allowed = {"worker_died", "bad_region" if self.kind == "past the end" else "done"}
        if self.ending not in allowed | ({"cancelled"} if self.cancels else set()):
            self.faults.append(f"it ended with {self.ending}")
        if result := self.result:
            stems = np.stack([soundfile.read(s.path, always_2d=True)[0].T for s in result.stems])
            source = self.source[:, result.start_frame :][:, : result.frames]
            self.null = float(np.abs(stems.sum(0) - source).max())
            if not self.null < NULL:
                self.faults.append("its stems do not null")
            if not np.array_equal(np.hstack(self._chunks), stems.reshape(-1, result.frames)):
                self.faults.append("its stream differs from its stems")


class Soak:
    def __init__(self, folder, args, client):
        self.folder, self.args, self.client = folder, args, client
        self.trials, self.kills = [], 0
        self._deadline = time.monotonic() + args.minutes * 60

    def work(self, numbers, kills=0):
        """Runs these jobs, and kills workers at even steps among them."""
        waiting, rng = iter(numbers), random.Random(0)
        with ThreadPoolExecutor(self.args.clients) as pool:
            clients = [pool.submit(self._client, waiting) for _ in range(self.args.clients)]
            killed = None
            while not all(client.done() for client in clients):
                time.sleep(rng.random() * 0.05)
                if time.monotonic() > self._deadline:
                    self.client.stop()
                    raise TimeoutError(f"Only {len(self.trials)} jobs ended in the time allowed.")
                due = (len(self.trials) - numbers[0]) * (kills + 1) // len(numbers)
                if self.kills < min(due, kills) and (workers := self.client.status().workers):
                    worker = rng.choice(workers)
                    if worker.jobs and worker.pid != killed:
                        psutil.Process(killed := worker.pid).kill()
                        self.kills += 1
            for client in clients:
                client.result()

    def usage(self):
        time.sleep(0.5)  # for the daemon to close its side of the clients' connections
        service = psutil.Process(self.client.status().pid)
        family = [service, *service.children(recursive=True)]
        files = psutil.Process.num_handles if psutil.WINDOWS else psutil.Process.num_fds
        return {
            "service_mib": round(service.memory_info().rss / 2**20, 1),
            "all_mib": round(sum(process.memory_info().rss for process in family) / 2**20, 1),
            "service_files": files(service),
            "all_files": sum(map(files, family)),
        }

    def faults(self):
        """What the clients saw, against the daemon's records, its log and the folder."""
        faults = [f"job {t.job} ({t.kind}): {fault}" for t in self.trials for fault in t.faults]
        seen = {trial.job: trial.ending for trial in self.trials}
        logs = "".join(path.read_text() for path in self.client.home.path.glob("daemon.log*"))
        if sorted(re.findall(r" service Job (\w+): (\w+)", logs)) != sorted(seen.items()):
            faults.append("the log does not hold one end for each job, as its client saw it")
        if any(seen[info.job] != (info.code or info.state) for info in self.client.jobs()):
            faults.append("a record differs from what the job's client saw")
        named = [Path(stem.path) for t in self.trials if t.result for stem in t.result.stems]
        folder = self.folder / "stems"
        if sorted(folder.iterdir()) != sorted(path for path in named if path.parent == folder):
            faults.append("the folder does not hold exactly the finished jobs' stems")
        if sum(trial.ending == "worker_died" for trial in self.trials) > 2 * self.kills:
            faults.append("killed workers took too many jobs with them")
        if self.kills < self.args.kills:
            faults.append("too few workers were killed: ask for more jobs")
        return faults

    def _client(self, waiting):
        channel = launch.connect(Home.find())
        try:
            for number in waiting:
                trial = Trial(self.folder, number)
                channel = trial.run(channel)
                self.trials.append(trial)
        finally:
            channel.close()


def time_status(pipe):
    """In a process of its own, so that the clients' work is not counted as the daemon's."""
    seconds = []
    with Client() as client, suppress(MmsepError):
        while client.running() and not pipe.poll(0.02):
            began = time.perf_counter()
            client.status()
            seconds.append(time.perf_counter() - began)
    pipe.send(seconds)


def soak(folder, args):
    make_media(folder)
    spawn, fifth, began = multiprocessing.get_context("spawn"), args.jobs // 5, time.monotonic()
    ours, theirs = spawn.Pipe()
    with closing(ours), Client() as client:
        run, service = Soak(folder, args, client), client.status().pid
        spawn.Process(target=time_status, args=(theirs,), daemon=True).start()
        try:
            run.work(range(fifth))
            warm = run.usage()
            run.work(range(fifth, args.jobs - fifth), args.kills)
            run.work(range(args.jobs - fifth, args.jobs))
            last, faults = run.usage(), run.faults()
            faults += ["the service was restarted"] * (client.status().pid != service)
            ours.send("enough")
            status_ms = 1000 * np.array(ours.recv())
        finally:
            client.stop()
    p50, p99, worst = np.percentile(status_ms, [50, 99, 100]).round(1)
    misses = [
        f"{name} moved by over 10%" for name in warm if abs(last[name] / warm[name] - 1) > 0.1
    ]
    return {
        "seconds": round(time.monotonic() - began),
        "load": round(psutil.getloadavg()[1], 1),
        "endings": Counter(trial.ending for trial in run.trials),
        "disconnects": sum(trial.disconnects for trial in run.trials),
        "kills": run.kills,
        "worst_null": max(trial.null for trial in run.trials),
        "after_warm_up": warm,
        "at_the_end": last,
        "status_ms": {"count": len(status_ms), "p50": p50, "p99": p99, "worst": worst},
        "faults": faults,
        "misses": misses + ["status took over 100 ms"] * int(p99 > 100),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("clients", 8), ("jobs", 2000), ("kills", 50), ("minutes", 30)):
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["MMSEP_HOME"] = str(Path(folder, "home"))
        figures = soak(Path(folder), args)
    print(json.dumps(figures, indent=1))
    return 1 if figures["faults"] or figures["misses"] else 0


if __name__ == "__main__":
    sys.exit(main())
